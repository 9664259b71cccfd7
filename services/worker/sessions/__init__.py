"""Terminals and pipes of processes in jobs. The keeper holds them, so they outlive the worker."""
