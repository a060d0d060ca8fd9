"""What an exported mod runs."""
