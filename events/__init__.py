"""What is stored: the log, its commits and its events."""
