"""One file for each `kind` of `[[edit]]`, with a `build(table) -> list[Edit]`."""
