"""`roost cloud`."""
