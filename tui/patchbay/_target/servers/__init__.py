"""A running server: where it listens, asking it, and stopping and starting it."""
