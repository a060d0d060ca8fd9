import pytest

from tests.support.venvs import unified


class Bench:
    """Makes patches, and reads their states through the command line."""

    def __init__(self, patchbay, catalog):
        self._patchbay = patchbay
        self._catalog = catalog

    def diff(self, patch_id, text, old, new, path="vllm/a.py", context=3, manifest=None):
        """Adds the diff from `text` to `text` with one replacement, and returns the latter."""
        assert text.count(old) == 1
        after = text.replace(old, new)
        diff = unified(path, text, after, context)
        if manifest is None:
            self._catalog.diff(patch_id, diff)
        else:
            edit = '\n[[edit]]\nkind = "diff"\nfrom = "x.diff"\n'
            self._catalog.folder(patch_id, manifest + edit, {"x.diff": diff})
        return after

    def status(self, patch_id):
        return self._patchbay("status", "--json").ok().patches[patch_id]

    def states(self, *ids):
        patches = self._patchbay("status", "--json").ok().patches
        return [patches[patch_id]["state"] for patch_id in ids]

    def refused(self, *words):
        ran = self._patchbay(*words)
        assert ran.status == 1, ran.out + ran.err
        return ran.err


@pytest.fixture
def bench(patchbay, catalog):
    return Bench(patchbay, catalog)
