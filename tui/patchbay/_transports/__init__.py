"""Ways to run the writer on a target. Each file in `schemes` is one kind of `--on`."""
