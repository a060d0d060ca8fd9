"""Keys, strictly in order."""
