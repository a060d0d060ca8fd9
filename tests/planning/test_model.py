"""Random applies, reverts, undos, redos and outside edits, against a model that knows only sets."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from tests.support.command import run_patchbay
from tests.support.venvs import Catalog, Venv, unified

A, B, NEW = "vllm/a.py", "vllm/b.py", "vllm/new/added.py"
# Each patch's and each outside edit's lines, by file. `over` rewrites what `under` wrote.
PLACES = {
    "near": {A: 5},
    "both": {A: 15, B: 15},
    "under": {A: 25},
    "over": {A: 25},
    "adds": {B: 5, NEW: 0},
    "note-a": {A: 35},
    "note-b": {B: 35},
}
PATCHES = ["near", "both", "under", "over", "adds"]
choices = st.lists(st.sampled_from(PATCHES), min_size=1, max_size=3, unique=True)


def render(path, made):
    if path == NEW:
        return "added = True\n" if "adds" in made else None
    lines = [f"line_{number} = {number}\n" for number in range(40)]
    for name in sorted((name for name in made if path in PLACES[name]), key=list(PLACES).index):
        lines[PLACES[name][path]] = f"changed = {name!r}\ninserted = {name!r}\n"
    return "".join(lines)


def view(made, paths):
    return {path: render(path, made) for path in paths}


class Operator(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.venv, self.catalog = Venv(self.folder / "venv"), Catalog(self.folder / "catalog")
        self.venv.ship(view(set(), [A, B]))
        for name in PATCHES:
            below = {"under"} if name == "over" else set()
            diffs = [
                unified(path, render(path, below), render(path, below | {name})) for path in PLACES[name]
            ]
            needs = f"needs = {sorted(below)}\n"
            self.catalog.folder(name, needs + '[[edit]]\nkind = "diff"\nfrom = "d"', {"d": "".join(diffs)})
        self.made = set()
        self.undos, self.redos = [], []

    def teardown(self):
        shutil.rmtree(self.folder)

    def run(self, *words):
        return run_patchbay("--env", self.venv.root, "--patches", self.catalog.root, *words)

    def wrote(self, made):
        if toggled := made ^ self.made:
            paths = {path for name in toggled for path in PLACES[name]}
            self.undos.append((toggled, view(self.made, paths), view(made, paths)))
            self.redos.clear()
            self.made = made

    @rule(ids=choices)
    def apply(self, ids):
        self.run("apply", *ids).ok()
        self.wrote(self.made | set(ids) | ({"under"} if "over" in ids else set()))

    @rule(ids=choices)
    def revert(self, ids):
        left = self.made - set(ids)
        refused = "over" in left and "under" not in left
        assert self.run("revert", *ids).status == refused
        if not refused:
            self.wrote(left)

    @rule(verb=st.sampled_from(["undo", "undo", "redo"]))
    def step(self, verb):
        source, sink, side = (self.undos, self.redos, 2) if verb == "undo" else (self.redos, self.undos, 1)
        possible = bool(source) and source[-1][side] == view(self.made, source[-1][side])
        assert self.run(verb).status == (not possible)
        if possible:
            sink.append(source.pop())
            self.made = self.made ^ sink[-1][0]

    @rule(name=st.sampled_from(["note-a", "note-b"]))
    def edit_from_outside(self, name):
        self.made = self.made ^ {name}
        [path] = PLACES[name]
        self.venv.write(path, render(path, self.made))

    @invariant()
    def the_disk_and_the_states_agree_with_the_model(self):
        files = {path: data.decode() for path, data in self.venv.contents().items() if path in (A, B, NEW)}
        assert files == {path: text for path, text in view(self.made, [A, B, NEW]).items() if text}
        patches = self.run("status", "--json", *PATCHES).ok().patches
        expected = {name: "patched" if name in self.made else "pristine" for name in PATCHES}
        assert {name: patch["state"] for name, patch in patches.items()} == expected


TestOperator = pytest.mark.real(Operator.TestCase)  # for its length alone
TestOperator.settings = settings(
    max_examples=25,
    stateful_step_count=20,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
