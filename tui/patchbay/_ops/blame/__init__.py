"""Naming the patch behind a crash, from the server's log."""
