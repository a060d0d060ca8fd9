"""Patches as they are stored: folders, `patch.toml` and bare diffs."""
