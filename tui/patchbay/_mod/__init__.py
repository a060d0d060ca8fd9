"""The program of an exported mod: it loads its patches, and reads, plans and commits as `apply` does."""
