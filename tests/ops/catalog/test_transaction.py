"""Stops each command that writes a patch at every call that changes the catalog."""

import json
import os
import shutil
import signal
import subprocess
from itertools import cycle
from pathlib import Path

import pytest

from patchbay._catalog.catalog import read_entry
from patchbay._cli.commands import make
from patchbay._ops.catalog import writer
from patchbay._ops.catalog.transaction import load_whole
from patchbay._target.core.errors import PatchbayError
from tests.support.command import COMMAND
from tests.support.faults import traced_fork
from tests.support.port_command import LONGER, NEARBY, diff, files_in
from tests.support.porting import PATH, WORKER, changed
from tests.support.venvs import Catalog


def appending(code):
    return f'[[edit]]\nkind = "append"\nfile = "{PATH}"\ncode = "{code}"\n'


def in_use(folder):
    """The files of a catalog's patches and adoption records."""
    hidden = (".saving", ".earlier", ".removed")
    return {name: data for name, data in files_in(folder).items() if not any(word in name for word in hidden)}


@pytest.fixture
def scenarios(patchbay, venv, catalog, tmp_path, monkeypatch):
    """Each prepares a catalog, and returns the function that changes it."""
    venv.ship({PATH: WORKER}, "0.1.0")

    def editor(copies):  # In this process, since strace would give a child the same fault.
        Path(copies[0]).write_text(changed(WORKER, "timeout=10", "timeout=90"))

    monkeypatch.setattr(make, "run_editor", editor)

    def command(*arguments):
        return lambda: patchbay(*arguments).status

    def replace():
        form = {"forms/0.2.0/form.toml": appending("OLD_FORM = 1"), "NOTES.md": "mine"}
        catalog.folder("fix", appending("OLD = 1"), form)
        manifest = '[[edit]]\nkind = "add-file"\nfile = "vllm/notes.txt"\nfrom = "NOTES.md"\n'
        Catalog(tmp_path / "new").folder("fix", manifest, {"NOTES.md": "theirs"})
        return command("add", tmp_path / "new/fix", "--replace")

    def edit():
        catalog.diff("fix", diff(*LONGER))
        return command("edit", "fix")

    def port():
        catalog.folder("fix", '[[edit]]\nkind = "diff"\nfrom = "a.diff"\n', {"a.diff": diff(*LONGER)})
        patchbay("apply", "fix").ok()
        venv.ship({PATH: changed(WORKER, *NEARBY)}, "0.2.0")
        return command("port", "fix")

    def remove():
        catalog.diff("fix", diff(*LONGER))
        catalog.folder("other", appending("OTHER = 1"))
        return command("remove", "fix", "other")

    def record():
        root = str(catalog.root)
        old = writer.save(root, "fix", {"patch.toml": appending("OLD = 1").encode()}, None, b"{}").patch

        def save():
            try:
                writer.save(root, "fix", {"patch.toml": appending("NEW = 1").encode()}, old, b"[]")
            except PatchbayError as error:
                return error.exit_status
            return 0

        return save

    def new():
        return command("new", "fix")

    return {scenario.__name__: scenario for scenario in (new, replace, edit, port, remove, record)}


@pytest.mark.real
@pytest.mark.parametrize("scenario", ["new", "replace", "edit", "port", "remove", "record"])
def test_a_fault_at_any_call_leaves_the_old_patch_or_the_new(
    scenarios, scenario, catalog, tmp_path, record_property
):
    change, root, start = scenarios[scenario](), catalog.root, tmp_path / "start"
    removed, copies = (Path(os.environ["XDG_STATE_HOME"], "patchbay", name) for name in ("removed", "edits"))
    shutil.copytree(root, start)
    before = in_use(root)
    assert change() == 0  # Here, so that no fork has anything left to import.
    after = in_use(root)

    def run(inject=None):
        for folder in (root, removed, copies):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(start, root)
        return traced_fork(change, root, tmp_path / "trace", inject)

    _, calls = run()
    errors, faults = cycle(["error=EIO", "error=ENOSPC"]), []
    for call in calls:
        kinds = ["signal=KILL:when={}", next(errors) + ":when={}"]
        if call.kind == "rename":  # Ctrl-C waits for the whole write. With +, undoing the write fails too.
            kinds += ["signal=INT:when={}", "error=EIO:when={}+"]
        faults += [(call, kind.format(call.ordinal)) for kind in kinds]
    outcomes = set()
    for call, fault in faults:
        status, made = run(f"{call.name}:{fault}")
        where, cause = f"{fault} at {call}", fault.partition(":")[0]
        assert call[:2] in [other[:2] for other in made], f"{where} missed"
        assert status in {"signal=KILL": [-signal.SIGKILL], "signal=INT": [0, 130]}.get(cause, [0, 1, 3]), (
            where
        )
        if status in (0, 1, 130):  # Nothing is left for the next command to do.
            assert in_use(root) == (before if status == 1 else after), where
        assert status != 3 or fault.endswith("+"), where
        assert not load_whole([str(root)]).broken, where
        assert in_use(root) in (before, after), where
        outcomes.add(in_use(root) == after)
        kept = {*files_in(root).values(), *files_in(removed).values()}
        assert kept >= {data for name, data in before.items() if not name.startswith(".adopted")}, where
        if in_use(root) == before and cause == "signal=KILL" and call.kind == "rename":
            assert change() == 0 and in_use(root) == after, f"{where} is in the way of another try"
    assert outcomes == {False, True}
    record_property("fault_points", len(faults))


@pytest.mark.real
def test_of_writers_at_once_each_saves_whole_or_is_refused(venv, catalog, tmp_path):
    venv.ship({PATH: WORKER})
    catalog.folder("fix", appending("N = 'first'"))
    manifest = '[[edit]]\nkind = "add-tree"\nfile = "vllm/tree"\nfrom = "tree"\n'
    names, writers = [f"writer-{number}" for number in range(3)], []
    for name in names:
        Catalog(tmp_path / name).folder("fix", manifest, {f"tree/{number}": name for number in range(20)})
    for name in names:
        arguments = [
            "--env",
            venv.root,
            "--patches",
            catalog.root,
            "add",
            tmp_path / name / "fix",
            "--replace",
        ]
        writers.append(subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL))
    while any(process.poll() is None for process in writers):
        assert len(set(load_whole([str(catalog.root)]).patches["fix"].definition.files.values())) <= 1
    saved = {name.encode() for name, process in zip(names, writers, strict=True) if process.returncode == 0}
    assert saved and {data for data in files_in(catalog.root).values() if data.startswith(b"writer")} == saved


def test_a_patch_that_changed_since_it_was_read_is_not_overwritten(patchbay, venv, catalog, monkeypatch):
    venv.ship({PATH: WORKER})
    catalog.diff("fix", diff(*LONGER))
    meanwhile = f"sed -i s/timeout=60/timeout=70/ {catalog.root}/fix.patch"
    monkeypatch.setenv("VISUAL", f"{meanwhile}; sed -i s/timeout=60/timeout=90/")
    assert patchbay("edit", "fix").status == 1
    assert files_in(catalog.root) == {"fix.patch": diff("timeout=10", "timeout=70").encode()}


@pytest.mark.parametrize("target", ["../outside/made", "link/made"])
def test_a_journal_from_elsewhere_moves_nothing_out_of_the_catalog(patchbay, catalog, tmp_path, target):
    (tmp_path / "outside").mkdir()
    (catalog.root / "link").symlink_to(tmp_path / "outside")
    (catalog.root / ".saving").mkdir()
    (catalog.root / ".saving/file").write_text("x")
    journal = {"ids": ["fix"], "moves": [[".saving/file", target]]}
    (catalog.root / ".saving/moves.json").write_text(json.dumps(journal))
    states = {patch_id: patch["state"] for patch_id, patch in patchbay("status", "--json").patches.items()}
    assert states["fix"] == "invalid" != states["hybrid-loader"] and not files_in(tmp_path / "outside")


def test_a_patch_whose_folder_is_a_link_is_replaced_through_it(catalog, tmp_path):
    Catalog(tmp_path / "elsewhere").folder("fix", appending("OLD = 1"))
    (catalog.root / "fix").symlink_to(tmp_path / "elsewhere/fix")
    root, new = str(catalog.root), appending("NEW = 1").encode()
    writer.save(root, "fix", {"patch.toml": new}, read_entry(root, "fix"))
    assert (catalog.root / "fix").is_symlink()
    assert in_use(tmp_path / "elsewhere") == {"fix/patch.toml": new}
