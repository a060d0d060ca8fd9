"""Diffs, replacements and structural edits in one file, put on and taken off in random orders."""

import random

import pytest

from patchbay._catalog.patch import Definition, rebuild
from patchbay._planning.change.plan import RefusedError
from tests.support.memory_install import MemoryInstall, diff_patch
from tests.support.venvs import unified

PATH = "vllm/a.py"
SHIPPED = '''"""A module."""
import sys

TABLE = {
    "a": 1,
}


def one(x):
    limit = None
    size = 1
    return make(x, page=1, mode=2)


def two(x):
    limit = None
    size = 2
    return x


LAST = 1
'''
# By id: the edit, and text that the file has just when it is on.
EDITS = {
    "import": ({"kind": "add-import", "code": "import os"}, "import os"),
    "append": ({"kind": "append", "code": "APPENDED = 1"}, "APPENDED"),
    "append2": ({"kind": "append", "code": "FURTHER = 1"}, "FURTHER"),
    "entry": ({"kind": "add-entries", "dictionary": "TABLE", "entries": '"b": 2'}, '"b": 2'),
    "entry2": ({"kind": "add-entries", "dictionary": "TABLE", "entries": '"c": 3'}, '"c": 3'),
    "define": ({"kind": "add-definition", "before": "two", "code": "def new():\n    pass\n"}, "def new"),
    "define2": ({"kind": "add-definition", "before": "two", "code": "def more():\n    pass\n"}, "def more"),
    "argument": (
        {
            "kind": "set-argument",
            "function": "one",
            "call": "make",
            "argument": "page",
            "old": "1",
            "new": "8",
        },
        "page=8",
    ),
    "mode": ({"kind": "replace", "old": "mode=2", "new": "mode=3"}, "mode=3"),
    "rewrite": (
        {"kind": "rewrite-statements", "function": "two", "old": "size = 2", "new": "size = 9"},
        "size = 9",
    ),
    "after": ({"kind": "replace", "old": "    size = 1\n", "new": "    size = 1\n    check()\n"}, "check()"),
}
DIFFS = {
    "limit": ("None\n    size = 2", "7\n    size = 2", "def two(x):\n    limit = 7"),
    "a": ('"a": 1', '"a": 5', '"a": 5'),
    "last": ("LAST = 1\n", "LAST = 1\nEND = 1\n", "END = 1"),
}
SIGNS = {name: edit[-1] for name, edit in {**EDITS, **DIFFS}.items()}


def patches():
    for name, (keys, _) in EDITS.items():
        yield rebuild(Definition(name, {"edit": [{"file": PATH, **keys}]}, {}))
    for name, (old, new, _) in DIFFS.items():
        yield diff_patch(name, unified(PATH, SHIPPED, SHIPPED.replace(old, new)))


def play(seed, line_end, journal):
    rng, shipped = random.Random(seed), SHIPPED.replace("\n", line_end).encode()
    install, on = MemoryInstall({PATH: shipped}, patches()), set()
    for name in rng.choices(sorted(SIGNS), k=14):
        survey, text = install.survey(), install.files[PATH].decode().replace(line_end, "\n")
        assert {other for other in SIGNS if SIGNS[other] in text} == on
        states = {other: survey.status(other).state.value for other in SIGNS}
        assert states == {other: "patched" if other in on else "pristine" for other in SIGNS}, seed
        try:
            install.write(survey, **{"off" if name in on else "on": (name,)})
        except RefusedError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
        on ^= {name}
        if not journal:
            install.forget()
    install.write(others_off=True)
    assert install.files[PATH] == shipped, seed


@pytest.mark.parametrize("journal", [True, False])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_each_reads_right_and_comes_off_alone(line_end, journal):
    for seed in range(4):
        play(seed, line_end, journal)
