"""`roost app`."""
