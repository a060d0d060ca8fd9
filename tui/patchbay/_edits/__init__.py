"""Edits: pure, invertible changes to bytes."""
