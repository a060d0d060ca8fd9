"""Four small releases in the cache, and a patch that has another state on each."""

import pytest

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.fetch import releases
from tests.support.index import Index
from tests.support.venvs import numbered, unified

OLD = numbered(40)
NEW = OLD.replace("= 5\n", "= 'five'\n")
SHIPPED = {
    "1.0": {},
    "2.0": {"vllm/a.py": OLD},
    "3.0": {"vllm/a.py": "moved = 1\n"},
    "4.0": {"vllm/a.py": NEW},
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch, Index(patch) as index:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        for version, files in SHIPPED.items():
            index.publish(version, files)
            releases.unpacked(version, Dialogue())
    return folder


@pytest.fixture(autouse=True)
def index(cache, catalog, monkeypatch):
    """It has nothing, so whatever is judged comes from the cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    catalog.diff("five", unified("vllm/a.py", OLD, NEW))
    with Index(monkeypatch) as server:
        yield server
