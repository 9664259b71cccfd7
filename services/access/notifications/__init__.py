"""Telling owners of their jobs."""
