"""The server of chirp, by which a job reads and sets its attributes, and reaches its owner's files."""
