"""The throw-away sample behind `--demo`."""
