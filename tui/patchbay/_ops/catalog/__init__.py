"""Changing a catalog: what a patch is to hold, and the one writer that saves it."""
