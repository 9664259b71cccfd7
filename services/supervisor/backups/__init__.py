"""Backing a pool up, and restoring it."""
