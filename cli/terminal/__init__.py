"""Printing for people, and reading from them."""
