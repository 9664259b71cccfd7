"""Saving and restoring a job's processes with CRIU, which never has more rights than the job's owner."""
