"""Python executors: their calls, and the jobs that run those."""
