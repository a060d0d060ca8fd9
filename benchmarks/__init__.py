"""Patchbay beside its baselines, in one run: `python -m benchmarks --help`."""
