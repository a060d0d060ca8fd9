"""Launcher recipes, and what is remembered of each adopted mod."""
