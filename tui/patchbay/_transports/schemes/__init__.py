"""One file for each kind of `--on`, named as its prefix is. Each has `route(spec, rest, via)`."""
