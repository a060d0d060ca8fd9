"""A small vLLM that is upgraded under a patch, for the tests of `port`."""

import pytest

from tests.support.index import Index
from tests.support.porting import HELPER, PATH, WORKER, changed
from tests.support.venvs import unified

LONGER = ("timeout=10", "timeout=60")
COMMAS = ('" ".join', '", ".join')
NEARBY = ("config.timeout", "config.timeout_s")  # in the context of LONGER
ADJACENT = ("config.retries", "config.attempts")
CLASHING = ("timeout=10", "timeout=30")


@pytest.fixture(autouse=True)
def index(monkeypatch):
    with Index(monkeypatch) as server:
        yield server


@pytest.fixture(autouse=True)
def ship(venv):
    def ship(version, *pairs, **others):
        venv.ship({PATH: changed(WORKER, *pairs), "vllm/b.py": HELPER, **others}, version)

    ship("0.1.0")
    return ship


def diff(*pairs, old=WORKER):
    return unified(PATH, old, changed(old, *pairs))


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def state(patchbay, patch_id="fix"):
    return patchbay("status", "--json").patches[patch_id]["state"]


def outcomes(ran):
    return [hunk["outcome"] for hunk in ran.json["port"][0]["hunks"]]


@pytest.fixture
def wipe(patchbay, catalog, ship):
    """Applies `fix`, and then upgrades."""

    def wipe(patch, *upstream, **others):
        catalog.diff("fix", diff(*patch))
        patchbay("apply", "fix").ok()
        ship("0.2.0", *upstream, **others)

    return wipe
