"""One file for each kind of `--on`, with its `Route`. `targets.py` lists them."""
