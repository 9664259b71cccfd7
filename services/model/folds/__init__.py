"""What each event does to the live state."""
