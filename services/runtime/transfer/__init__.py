"""What access and workers both know of moving a job's files. It all runs as the job's owner."""
