"""Restarts a server, and tries a write on it."""
