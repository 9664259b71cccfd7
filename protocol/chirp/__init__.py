"""Chirp, by which a running job reads and sets its attributes, and reaches its owner's files.

A worker copies this package for its jobs, so it uses only the standard library, of Python 3.8 or later.
"""
