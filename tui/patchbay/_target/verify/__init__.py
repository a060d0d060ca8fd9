"""The target's half of `verify`."""
