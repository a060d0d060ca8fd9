"""Patches for use without Patchbay. Each format is one module, with `render` and `USE`."""
