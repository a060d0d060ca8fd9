"""Bytes from elsewhere: URLs, zips and published releases."""
