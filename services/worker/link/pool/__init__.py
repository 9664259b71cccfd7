"""Another Roost pool as a link's far end."""
