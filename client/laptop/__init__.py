"""Working with a pool that does not see the caller's files. Only a user who has logged in loads this."""
