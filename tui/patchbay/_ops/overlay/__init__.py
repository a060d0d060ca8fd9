"""Patched files in a folder of their own, to mount over an install that stays as it is."""
