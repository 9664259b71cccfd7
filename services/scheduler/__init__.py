"""The scheduler: the one writer of what happens to jobs."""
