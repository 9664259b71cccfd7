"""A head's broker: finding it, running it, and looking after its store."""
