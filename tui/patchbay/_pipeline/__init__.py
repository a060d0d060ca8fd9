"""Reads an install and plans a write to it. Patchbay and an exported mod both run this code."""
