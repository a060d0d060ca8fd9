"""Patches for use without Patchbay."""
