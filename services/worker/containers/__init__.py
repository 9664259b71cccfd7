"""Running jobs in containers."""
