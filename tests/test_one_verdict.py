"""Asks every command about the same random upgrades. They must agree with each other, and with an oracle.

The oracle shares no code with Patchbay: it finds a line's function with `ast`, and really imports.
"""

import ast
import random
import subprocess
import zipfile
from functools import cache
from typing import NamedTuple

import pytest

from tests.support.cluster import Cluster
from tests.support.command import run_patchbay
from tests.support.exports import run_mod
from tests.support.index import Index
from tests.support.releases import release_wheel
from tests.support.venvs import Venv, unified

OLD, NEW = "0.35.0", "0.36.0"
MODEL, USER, LIB = "vllm/model.py", "vllm/user.py", "vllm/lib.py"
USER_TEXT = "import os\n\nSEP = os.sep\n"
BODY = "def {}(x):\n    a = 1\n    b = 2\n    c = 3\n    top = {}\n    d = 4\n    e = 5\n    return x\n\n\n"
lines_of = cache(str.splitlines)
EVENTS = ("nothing", "hand edit", "copy", "stray edit", "not upgraded")


class Upgrade(NamedTuple):
    old: str
    new: str
    lines: list[int]  # of `old`, counted from 0: each gets a patch


def function_at(text, line):
    """The dotted name of the definitions around a line."""
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
    return ".".join(name for name, first, last in _spans(text, kinds) if first <= line + 1 <= last)


@cache
def _spans(text, kinds):
    found = (node for node in ast.walk(ast.parse(text)) if isinstance(node, kinds))
    return [(node.name, node.lineno, node.end_lineno) for node in found]


def functions_with_its_context(upgrade, line):
    """Where the seven lines around one of the old file are in the new file."""
    window = tuple(lines_of(upgrade.old)[line - 3 : line + 4])
    return [function_at(upgrade.new, at) for at in _windows(upgrade.new).get(window, ())]


@cache
def _windows(text):
    lines, places = lines_of(text), {}
    for at in range(3, len(lines)):
        places.setdefault(tuple(lines[at - 3 : at + 4]), []).append(at)
    return places


def made_up(rng, breaks):
    """Four functions with one body. The upgrade reorders them, and may edit one that is patched."""

    def module(limits):
        return "".join(BODY.format(*pair) for pair in limits.items()) + "END = 1\n"

    names = ["one", "two", "three", "four"]
    patched = rng.sample(range(4), 2)
    limits = dict.fromkeys(rng.sample(names, 4))
    if breaks:
        limits[names[patched[0]]] = 9
    return Upgrade(module(dict.fromkeys(names)), module(limits), [10 * number + 4 for number in patched])


@cache
def real_twins():
    """Lines of model files with a twin in the next release, by whether only the twin is left there."""
    found = {True: [], False: []}
    with zipfile.ZipFile(release_wheel(OLD)) as old, zipfile.ZipFile(release_wheel(NEW)) as new:
        paths = sorted(set(old.namelist()) & set(new.namelist()))
        for path in (path for path in paths if "/models/" in path and path.endswith(".py")):
            if all(len(twins) >= 3 for twins in found.values()):
                break
            if old.getinfo(path).CRC == new.getinfo(path).CRC:
                continue
            upgrade = Upgrade(old.read(path).decode(), new.read(path).decode(), [])
            for line, text in list(enumerate(upgrade.old.splitlines()))[3:-4]:
                window = tuple(lines_of(upgrade.old)[line - 3 : line + 4])
                is_repeated = text.endswith(")") and len(_windows(upgrade.old)[window]) > 1
                places = functions_with_its_context(upgrade, line) if is_repeated else []
                own = places and function_at(upgrade.old, line)
                if own and set(places) - {own} and places.count(own) < 2:
                    found[own not in places].append(upgrade._replace(lines=[line]))
    return found


def real(rng, breaks):
    return rng.choice(real_twins()[breaks])


def mark(line):
    return f"  # patched {line}."


def is_sound(venv, upgrade):
    """Whether each patch is in its own function, once, and its import works."""
    text = venv.read(MODEL)
    for line in upgrade.lines:
        marked = [at for at, found in enumerate(text.splitlines()) if found.endswith(mark(line))]
        if [function_at(text, at) for at in marked] != [function_at(upgrade.old, line)]:
            return False
    imported = subprocess.run([venv.python, "-B", "-c", "from vllm.user import WIDTH"], capture_output=True)
    return imported.returncode == 0


def sources(venv):
    return {path: content for path, content in venv.contents().items() if path.startswith("vllm/")}


@pytest.mark.parametrize(
    ("source", "seed"),
    [
        *((made_up, seed) for seed in range(7)),
        *(pytest.param(real, seed, marks=pytest.mark.real) for seed in range(7)),
    ],
)
def test_all_commands_give_one_verdict(source, seed, catalog, tmp_path, monkeypatch):
    rng = random.Random(seed)
    # Each run of seven seeds has every kind of situation.
    kind = (*EVENTS, "edited upstream", "lost name")[seed % 7]
    upgrade = source(rng, breaks=kind == "edited upstream")
    old = {MODEL: upgrade.old, USER: USER_TEXT, LIB: "WIDTH = 1\n"}
    new = {**old, MODEL: upgrade.new, LIB: "DEPTH = 1\n" if kind == "lost name" else "WIDTH = 2\n"}
    carries = "WIDTH" in new[LIB] and all(
        function_at(upgrade.old, line) in functions_with_its_context(upgrade, line) for line in upgrade.lines
    )

    ids = ["imports", *(f"line-{line}" for line in upgrade.lines)]
    catalog.diff("imports", unified(USER, USER_TEXT, "from vllm.lib import WIDTH\n" + USER_TEXT))
    for line in upgrade.lines:
        lines = upgrade.old.splitlines()
        lines[line] += mark(line)
        catalog.diff(f"line-{line}", unified(MODEL, upgrade.old, "\n".join(lines) + "\n"))
    rng.shuffle(ids)
    profile = tmp_path / "prod.toml"
    profile.write_text(f"patches = {ids}\n")

    def on(venv, *args):
        return run_patchbay("--env", venv.root, "--patches", catalog.root, *args)

    cluster = Cluster(tmp_path, catalog, monkeypatch, "ab")
    first, second = rng.sample(list(cluster.nodes.values()), 2)
    for node in (first, second):
        node.ship(old, OLD)
        on(node, "sync", profile).ok()
        assert is_sound(node, upgrade)
    on(first, "export", "--all", "--format", "mod", "--output", tmp_path / "mod").ok()

    # Do the patches carry over to the new build?
    fresh, modded = Venv(tmp_path / "fresh"), Venv(tmp_path / "modded")
    for venv in (fresh, modded, first) if kind == "not upgraded" else (fresh, modded, first, second):
        venv.ship(new, NEW)
    shipped = sources(fresh)
    with Index(monkeypatch) as index:
        index.publish(NEW, new)
        statuses = {"matrix": on(fresh, "matrix", *ids, "--release", NEW, "--check").status}
        statuses["port"] = on(fresh, "port", *ids, "--release", NEW).status
    statuses |= {
        "overlay": on(fresh, "overlay", *ids, "--output", tmp_path / "overlay").status,
        "export": on(fresh, "export", *ids, "--format", "diff", "--output", tmp_path / "all.diff").status,
        "dry run": on(fresh, "sync", profile, "--dry-run").status,
        "apply": on(fresh, "apply", *ids).status,
        "mod": run_mod(tmp_path / "mod", modded).returncode,
        "apply --wiped": max(on(node, "apply", "--wiped").status for node in (first, second)),
    }
    assert statuses == dict.fromkeys(statuses, 0 if carries else 1)
    assert sources(fresh) == sources(modded)
    if kind == "lost name":
        for command in (("overlay",), ("export", "--format", "diff")):
            on(modded, *command, *ids, "--force", "--output", tmp_path / f"forced-{command[0]}").ok()
    assert is_sound(fresh, upgrade) if carries else sources(fresh) == shipped
    if carries:
        assert sources(first) == sources(fresh)

    # May the cluster start?
    if kind == "hand edit":
        first.edit(MODEL, mark(rng.choice(upgrade.lines)), "  # by hand")
    elif kind == "copy":
        first.write(MODEL, upgrade.new + "COPIED = 1\n")
    elif kind == "stray edit":
        first.write(LIB, new[LIB] + "DEBUG = 1\n")
    may_start = is_sound(first, upgrade) and is_sound(second, upgrade) and sources(first) == sources(second)
    assert may_start == (kind == "nothing")
    gates = {
        gate[0]: cluster.patchbay(*gate, "--json")
        for gate in (("status", "--check"), ("sync", profile, "--check"), ("audit", "--check"), ("verify",))
    }
    assert {name: ran.status for name, ran in gates.items()} == dict.fromkeys(gates, 0 if may_start else 1)
    blamed = [{row["patch"] for row in ran.json["findings"]} - {None} for ran in gates.values()]
    assert blamed[0] == blamed[1] == blamed[2] == blamed[3]
