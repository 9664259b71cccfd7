"""The log: its events, its commits, and the requests that lead to them."""
