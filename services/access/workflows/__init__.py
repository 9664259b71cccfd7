"""What access does for a workflow: read its files, run its scripts, submit its nodes, write its files."""
