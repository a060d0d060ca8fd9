"""A small vLLM that is upgraded under a patch, for the tests of `port`."""

from typing import NamedTuple

import pytest

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Scope
from patchbay._ops.port.patch_port import PatchPort
from patchbay._ops.port.porter import Attempt, start_ports
from patchbay._ops.upgrade import UpgradeTable, table_of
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


class Ported(NamedTuple):
    attempts: list[Attempt]
    table: UpgradeTable

    def ok(self):
        assert not self.table.unsettled, self.table.rows
        return self

    @property
    def only(self):
        (attempt,) = self.attempts
        return attempt

    @property
    def outcomes(self):
        return [view.outcome.value for view in self.only.port.hunks]

    @property
    def reasons(self):
        """Why the open hunks are open."""
        return " ".join(view.why for view in self.only.port.open_hunks)

    @property
    def saved(self):
        return [attempt.id for attempt in self.attempts if attempt.result and attempt.result.folder]

    @property
    def rows(self):
        return {row.id: (row.outcome.name, row.next_step and row.next_step.verb) for row in self.table.rows}


@pytest.fixture
def port(venv, catalog):
    """Ports patches in turn. With `yes`, it takes the proposals."""

    def port(*ids, yes=False, start=None, **options):
        scope = Scope(str(venv.root), patches=[str(catalog.root)])
        porter, queue = start_ports(scope, list(map(str, ids)), Dialogue(), **options)
        answer = PatchPort.take_proposals if yes else lambda _: None
        attempts = porter.attempt_all(queue, scope.own_catalog, answer, start)
        return Ported(attempts, table_of(porter, attempts))

    return port
