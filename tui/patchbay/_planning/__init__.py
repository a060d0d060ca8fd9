"""Pure planning: bytes and patches in; states, new bytes or all the problems out."""
