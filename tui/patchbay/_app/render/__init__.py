"""From text to styled rows."""
