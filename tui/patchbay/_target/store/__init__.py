"""The history and old bytes kept in `.patchbay/`."""
