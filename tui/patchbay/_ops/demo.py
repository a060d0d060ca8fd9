"""A throw-away environment to try things on."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from .dialogue import Dialogue
from .environments import Scope


@contextmanager
def demo_scope(version: str, patches: Sequence[str], dialogue: Dialogue) -> Iterator[Scope]:
    """On a copy of that release, or with an empty `version` on our own sample. Removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="patchbay-demo-") as folder:
        if version:
            from .releases import throwaway

            scope = Scope(throwaway(version, folder, dialogue), patches=patches)
        else:
            from .sample import build_sample

            sample = build_sample(folder)
            scope = Scope(sample.env, patches=(sample.catalog, *patches))
        with closing(scope):
            yield scope
