"""The worker: it offers one machine, and runs what the scheduler matches to it."""
