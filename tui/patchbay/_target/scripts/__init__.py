"""Running someone's script and learning what it changed."""
