"""Results as lines, hints and JSON, for both front ends."""
