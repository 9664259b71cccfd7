"""A run's processes: starting, measuring, limiting and checking them."""
