"""Making a patch: `add`, `capture` and `new`."""
