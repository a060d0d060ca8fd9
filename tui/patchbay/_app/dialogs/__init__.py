"""Boxes over a page."""
