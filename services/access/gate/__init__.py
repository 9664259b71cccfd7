"""The gate: all that a joined machine sends to a stream, or asks for a job, is checked here first."""
