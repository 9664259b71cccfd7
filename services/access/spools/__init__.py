"""The folders that stand in for the files of users who share none with the pool."""
