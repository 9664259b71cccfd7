"""Commands that read the log, as events, as a replay or in SQL, and that archive or prune it."""
