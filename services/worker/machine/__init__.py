"""The machine itself: what it offers, and its owner's policy."""
