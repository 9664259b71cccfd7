"""`roost.Executor`: Python functions as calls that a pool runs."""
