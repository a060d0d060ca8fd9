"""From logical paths to files, and what each package shipped."""
