"""Support for structural edits of Python files."""
