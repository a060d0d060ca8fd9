"""Giving a patch a new text: `edit` and `capture --into`."""
