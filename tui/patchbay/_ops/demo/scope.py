"""A throw-away environment to try things on."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from patchbay._catalog.builtin import builtin_folder
from patchbay._ops.caches import caches_left_alone
from patchbay._ops.demo.sample import add_drift, build_sample
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Scope
from patchbay._ops.user_folders import user_catalog


class _DemoScope(Scope):
    def __init__(self, env: str, patches: Sequence[str], further: Sequence[str]) -> None:
        super().__init__(env, patches=patches)
        self._further = further

    @property
    def catalog_folders(self) -> list[str]:
        return [*self.patches, *self._further, builtin_folder()]


@contextmanager
def demo_scope(
    version: str, patches: Sequence[str], dialogue: Dialogue, read_only: bool = False
) -> Iterator[Scope]:
    """Yields a scope on a temporary copy of that release, or on the sample if `version` is empty.

    The operator's own catalog is for real releases, so the sample goes without it.
    """
    with caches_left_alone(), tempfile.TemporaryDirectory(prefix="patchbay-demo-") as folder:
        if version:
            from patchbay._ops.fetch.releases import throwaway

            site = throwaway(version, folder, dialogue)
            scope = _DemoScope(site, patches, [user_catalog(), add_drift(site, folder)])
        else:
            sample = build_sample(folder)
            scope = _DemoScope(sample.env, (sample.catalog, *patches), [])
        with closing(scope):
            scope.read_only = read_only
            yield scope
