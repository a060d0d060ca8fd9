"""Runs a mod with a container as its sandbox. The container must be removed straight afterwards."""

from __future__ import annotations

import os
import shutil
import stat
import tempfile
import time
from contextlib import closing, suppress

from ..core.errors import PatchbayError
from ..core.install import Install
from ..packages.workspace import workspace_of
from ..system import subprocesses, tasks, trees
from ..system.safe_reads import names_or_empty, read_regular, text_or_empty
from . import side_effects as kinds
from .command_capture import compare, script_variables, take_baseline
from .effects import Effects, Tally, failed_connections
from .mod_run import USUAL_SITES, ModRun

_SCRATCH = ("/proc", "/sys", "/dev", "/run")  # Writes here are no lasting effect.


def run(token: str, install: Install, mod: ModRun) -> Effects:
    """Runs the mod in this container, and returns what it changed. Nothing is put back."""
    mod.require_safe_names()
    with tasks.running(token), tempfile.TemporaryDirectory() as shims, tempfile.TemporaryFile() as output:
        workspace = workspace_of(install)
        os.makedirs(workspace, exist_ok=True)
        _add_aliases(install)
        shutil.rmtree(mod.folder, ignore_errors=True)
        mod.unpack("")
        tally = Tally(install, mod, workspace)
        tally.write_base("")
        variables = {**os.environ, "WORKSPACE_DIR": workspace, **script_variables(install, shims)}
        elsewhere = _files_elsewhere(tally)
        with closing(take_baseline(install, tally)) as baseline:
            time.sleep(0.02)  # File times lag the clock by up to a tick.
            failed_before = failed_connections()
            with _start(mod, {**variables, **mod.variables}, output.fileno()) as child:
                status = child.wait(mod.seconds)
                if status is not None and _any_process_after(child.pid):
                    tally.leave_out(kinds.PROCESS)
            if failed_connections() > failed_before:
                tally.leave_out(kinds.NETWORK)
            compare(baseline, baseline.changed(), tally)
        tally.compare_base("")
        _compare_elsewhere(tally, elsewhere, _files_elsewhere(tally))
        return tally.effects(status, subprocesses.tail_of(output))


def variables_among(names: list[str]) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


def _add_aliases(install: Install) -> None:
    for alias in USUAL_SITES:
        if not os.path.lexists(alias):
            os.makedirs(os.path.dirname(alias), exist_ok=True)
            os.symlink(install.site_packages, alias)
        if not os.path.lexists(f"{alias}/vllm"):
            os.symlink(install.package_dir, f"{alias}/vllm")


def _start(mod: ModRun, variables: dict[str, str], output: int) -> subprocesses.Child:
    try:
        return subprocesses.Child(mod.argv, environment=variables, folder=mod.folder, stdout=output)
    except OSError as error:
        title = f"{mod.argv[0]} cannot be run in the image: {error.strerror}."
        raise PatchbayError(title, next_step="Use an image that has it.") from error


def _any_process_after(first: int) -> bool:
    """Whether a live process has a pid above `first`. Only the mod starts processes in this container.

    A mark in `environ` would not do: that is empty during an exec.
    """
    pids = [name for name in names_or_empty("/proc") if name.isdigit() and int(name) > first]
    states = (text_or_empty(f"/proc/{pid}/stat").rpartition(") ")[2][:1] for pid in pids)
    return any(state not in ("", "Z") for state in states)


def _files_elsewhere(tally: Tally) -> dict[str, int]:
    """Each file outside the packages, with the time at which it last changed."""
    found = {}
    for entry in trees.walk(
        "/", lambda each: each.path in _SCRATCH or each.path in tally.roots, trees.ignore
    ):
        if not trees.is_folder(entry):
            with suppress(OSError):
                found[entry.path] = entry.stat(follow_symlinks=False).st_ctime_ns
    return found


def _compare_elsewhere(tally: Tally, before: dict[str, int], after: dict[str, int]) -> None:
    for path in before.keys() - after.keys():
        if not tally.is_scratch(path):
            tally.is_wanted(path, kinds.REMOVED_OUTSIDE, 0)
    for path, changed_at in after.items():
        if before.get(path) == changed_at:
            continue
        status = os.lstat(path)
        if tally.is_scratch(path):
            tally.note_temporary(path)
        elif not stat.S_ISREG(status.st_mode):
            tally.note_special(path)
        elif tally.is_wanted(
            path, kinds.CHANGED_OUTSIDE if path in before else kinds.ADDED_OUTSIDE, status.st_size
        ):
            tally.add(path, None, read_regular(path))
            tally.note_mode(path, None, status.st_mode)
