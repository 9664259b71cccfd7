"""What the scheduler tells without changing anything."""
