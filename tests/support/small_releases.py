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


@pytest.fixture(autouse=True)
def index(catalog, monkeypatch):
    """It has withdrawn them, so whatever is judged comes from the cache."""
    catalog.diff("five", unified("vllm/a.py", OLD, NEW))
    with Index(monkeypatch) as server:
        for version, files in SHIPPED.items():
            server.publish(version, files)
            releases.unpacked(version, Dialogue())
        server.withdraw_all()
        yield server
