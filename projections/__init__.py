"""DuckDB views of the log, now or as of any event."""
