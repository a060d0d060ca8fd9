"""Locates installed packages and their files, and reads their checksums from install time."""
