"""Fetching a run's inputs from URLs, and sending its outputs to them."""
