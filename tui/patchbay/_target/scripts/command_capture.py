"""Runs a command for real, and learns what it changed by comparing the files before and after."""

from __future__ import annotations

import os
import stat
import tempfile
from contextlib import ExitStack

from ..core.errors import PatchbayError
from ..core.hints import Hint
from ..core.install import Install
from ..system import durable_writes, process_family, signals, subprocesses, tasks
from ..system.safe_reads import path_and_cause, read_regular
from ..transaction import write_lock
from . import side_effects as kinds
from .backup import Baseline
from .effects import Effects, Tally
from .mod_run import python_shim, variables
from .watchdog import Watchdog


def run(token: str, install: Install, argv: list[str], attached: bool) -> Effects:
    """Runs the command, returns what it changed, and puts the packages back as they were.

    With `attached`, the command reads our stdin and writes to our stderr.
    """
    with ExitStack() as stack:
        stack.enter_context(tasks.running(token))
        stack.callback(os.close, write_lock.acquire(install.site_packages))
        tally = Tally(install)
        baseline = take_baseline(install, tally)
        stack.callback(baseline.close)
        environment = script_variables(install, stack.enter_context(tempfile.TemporaryDirectory()))
        output = stack.enter_context(tempfile.TemporaryFile())
        mark = process_family.new_mark()

        def after_a_kill(command: int) -> None:
            process_family.end_family(command, mark, 0, None)
            baseline.put_back(baseline.changed())

        watchdog = Watchdog(after_a_kill)
        stack.callback(watchdog.dismiss)
        child = _start(argv, {**os.environ, **environment}, None if attached else output.fileno(), mark)
        watchdog.tell(child.pid)

        changed: list[str] | None = None

        def put_back() -> None:
            child.stop()
            if failures := baseline.put_back(baseline.changed() if changed is None else changed):
                raise PatchbayError(
                    f"{argv[0]} made changes that could not be taken back.",
                    failures[:20],
                    [Hint("See them", "audit"), "Then reinstall those packages."],
                )

        signals.guard()
        signals.before_dying.append(put_back)
        try:
            status = child.wait()
            watchdog.tell(0)  # Another process may get its pid from now on.
            child.stop()
            changed = baseline.changed()
            compare(baseline, changed, tally)
        finally:
            with signals.uninterrupted():
                signals.before_dying.remove(put_back)
                put_back()
        return tally.effects(status, subprocesses.tail_of(output))


def take_baseline(install: Install, tally: Tally) -> Baseline:
    try:
        return Baseline(tally.roots, os.path.realpath(install.package_dir))
    except OSError as error:
        raise PatchbayError(
            "The packages could not be saved first, so the command was not run.",
            [path_and_cause(error)],
            f"Make room in {tempfile.gettempdir()}, or set TMPDIR.",
        ) from error


def script_variables(install: Install, shims: str) -> dict[str, str]:
    for name in ("python", "python3"):
        durable_writes.create_file(f"{shims}/{name}", python_shim(install), 0o755)
    programs = [shims, *([os.path.dirname(install.python)] if install.python else [])]
    path = os.pathsep.join([*programs, os.environ.get("PATH", os.defpath)])
    return {**variables(install, install.site_packages), "PATH": path}


def _start(argv: list[str], environment: dict[str, str], output: int | None, mark: str) -> subprocesses.Child:
    try:
        if output is None:
            return subprocesses.Child(
                argv, environment=environment, mark=mark, attached=True, stdin=None, stdout=2, stderr=None
            )
        return subprocesses.Child(argv, environment=environment, mark=mark, stdout=output)
    except OSError as error:
        raise PatchbayError(
            f"{argv[0]} cannot be run: {error.strerror}.", next_step="For a script, write: -- bash SCRIPT"
        ) from error


def compare(baseline: Baseline, changed: list[str], tally: Tally) -> None:
    for path in changed:
        before = baseline.mode(path)
        after = os.stat(path) if os.path.exists(path) else None
        types = {stat.S_IFMT(mode) for mode in (before, after.st_mode if after else None) if mode}
        is_new_link = os.path.islink(path) and os.readlink(path) != baseline.link(path)
        if is_new_link or types not in ({stat.S_IFREG}, {stat.S_IFDIR}):
            tally.note_special(path)
        elif types == {stat.S_IFREG}:
            kind = kinds.CHANGED_OUTSIDE if after else kinds.REMOVED_OUTSIDE
            if not tally.is_wanted(
                path, kinds.ADDED_OUTSIDE if before is None else kind, after.st_size if after else 0
            ):
                continue
            content = baseline.content(path)
            if before is not None and content is None:
                tally.refuse(kinds.LARGE_FILES, path)
                continue
            tally.add(path, content, read_regular(path) if after else None)
            if after:
                tally.note_mode(path, before, after.st_mode)
