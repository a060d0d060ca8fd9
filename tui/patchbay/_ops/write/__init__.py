"""Proposing a write, and committing it on every node."""
