"""The processes of a pool. They meet only on the broker."""
