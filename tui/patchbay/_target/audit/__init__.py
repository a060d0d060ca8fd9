"""The target's half of `audit`."""
