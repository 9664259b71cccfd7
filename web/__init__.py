"""The dashboard that `roost web` serves: a read-only view of a pool, over the client."""
