"""The older part of the log, in compressed files: their format, their catalog, and how they are read."""
