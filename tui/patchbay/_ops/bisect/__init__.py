"""Finding the patch that makes a command fail."""
