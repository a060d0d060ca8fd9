"""Asks another machine for draft tokens."""
