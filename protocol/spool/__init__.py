"""A user's side of a spool, the folder on the head that stands in for files that the pool does not see."""
