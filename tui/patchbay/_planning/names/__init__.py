"""Names that a change leaves undefined, missing or repeated, found without importing anything."""
