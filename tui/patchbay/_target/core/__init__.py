"""Pure values and functions that both ends of a link use."""
