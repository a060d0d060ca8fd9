"""Checking patches by running them."""
