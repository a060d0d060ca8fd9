"""One write, all or none."""
