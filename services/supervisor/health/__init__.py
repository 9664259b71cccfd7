"""Watching a pool, and telling its administrator."""
