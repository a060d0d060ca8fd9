"""Importing what patches touch, and running their probes."""
