"""`roost dag`."""
