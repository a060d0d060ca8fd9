"""Ways to run `_target` on a target. Each file in `schemes` is one kind of `--on`."""
