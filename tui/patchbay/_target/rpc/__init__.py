"""The far end of a link."""
