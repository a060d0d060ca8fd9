"""Runs a command for real, and learns what it changed by comparing the files before and after."""

from __future__ import annotations

import os
import signal
import stat
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress

from ..core.errors import PatchbayError
from ..core.hints import Hint
from ..core.install import Install
from ..system import durable_writes, signals, subprocesses
from ..system.safe_reads import names_or_empty, read_regular, text_or_empty
from ..transaction import write_lock
from .backup import Baseline
from .effects import USUAL_SITES, Effects, Tally, failed_connections, python_shim, variables
from .sandbox import NETWORK_TRIED
from .watchdog import Watchdog

_NO_LASTING_EFFECT = ("/proc", "/sys", "/dev", "/run", "/tmp", "/var/tmp")


def record(install: Install, argv: list[str], attached: bool) -> Effects:
    """Whatever the command does, the packages are as they were on return: its changes come back as data.

    With `attached`, it reads our stdin and writes to our stderr.
    """
    with ExitStack() as stack:
        stack.callback(os.close, write_lock.acquire(install.site_packages))
        tally = Tally(install)
        baseline = _baseline(install, tally)
        stack.callback(baseline.close)
        environment = _environment(install, stack.enter_context(tempfile.TemporaryDirectory()))
        output = stack.enter_context(tempfile.TemporaryFile())

        def after_a_kill(command: int) -> None:
            if command:
                _kill_with_descendants(command)
            baseline.put_back(baseline.changed())

        watchdog = Watchdog(after_a_kill)
        stack.callback(watchdog.dismiss)
        process = _start(argv, {**os.environ, **environment}, None if attached else output.fileno())
        watchdog.tell(process.pid)

        changed: list[str] | None = None

        def put_back() -> None:
            _end(process, with_its_group=not attached)
            if failures := baseline.put_back(baseline.changed() if changed is None else changed):
                raise PatchbayError(
                    f"{argv[0]} made changes that could not be taken back.",
                    failures[:20],
                    [Hint("See them", "audit"), "Then reinstall those packages."],
                )

        signals.guard()
        signals.before_dying.append(put_back)
        try:
            status = process.wait()
            watchdog.tell(0)  # the pid may be another's from now on
            _end(process, with_its_group=not attached)
            changed = baseline.changed()
            _compare(baseline, changed, tally)
        finally:
            with signals.uninterrupted():
                signals.before_dying.remove(put_back)
                put_back()
        return tally.effects(status, subprocesses.tail_of(output))


def in_throwaway_container(
    install: Install, argv: list[str], files: dict[str, bytes], settings: dict[str, str], seconds: float
) -> Effects:
    """As `sandbox.run`, where the container is the sandbox. Only for one that is about to be removed."""
    for alias in USUAL_SITES:
        if not os.path.lexists(alias):
            os.makedirs(os.path.dirname(alias), exist_ok=True)
            os.symlink(install.site_packages, alias)
        if not os.path.lexists(f"{alias}/vllm"):
            os.symlink(install.package_dir, f"{alias}/vllm")
    tally = Tally(install)
    baseline = _baseline(install, tally)
    try:
        with tempfile.TemporaryDirectory() as shims:
            environment = {"WORKSPACE_DIR": os.getcwd(), **_environment(install, shims), **settings}
            started, failed_before = time.time_ns(), failed_connections()
            time.sleep(0.02)  # file times lag the clock by up to a tick
            status, output = subprocesses.run_beside(argv, files, environment, seconds)
        if failed_connections() > failed_before:
            tally.leave_out(NETWORK_TRIED)
        changed = baseline.changed()
        _compare(baseline, changed, tally)
        _note_writes_elsewhere(tally, started)
        baseline.put_back(changed)  # so that the patch's state reads as it does in the image
        return tally.effects(status, output)
    finally:
        baseline.close()


def _baseline(install: Install, tally: Tally) -> Baseline:
    try:
        return Baseline(tally.roots, os.path.realpath(install.package_dir))
    except OSError as error:
        raise PatchbayError(
            "The packages could not be saved first, so the command was not run.",
            [durable_writes.cause(error)],
            f"Make room in {tempfile.gettempdir()}, or set TMPDIR.",
        ) from error


def _environment(install: Install, shims: str) -> dict[str, str]:
    for name in ("python", "python3"):
        durable_writes.create_file(f"{shims}/{name}", python_shim(install), 0o755)
    programs = [shims, *([os.path.dirname(install.python)] if install.python else [])]
    path = os.pathsep.join([*programs, os.environ.get("PATH", os.defpath)])
    return {**variables(install, install.site_packages), "PATH": path}


def _start(argv: list[str], environment: dict[str, str], output: int | None) -> subprocess.Popen[bytes]:
    try:
        if output is None:
            return subprocess.Popen(argv, env=environment, stdout=2)
        return subprocesses.start_apart(argv, environment, output)
    except OSError as error:
        raise PatchbayError(
            f"{argv[0]} cannot be run: {error.strerror}.", next_step="For a script, write: -- bash SCRIPT"
        ) from error


def _end(process: subprocess.Popen[bytes], with_its_group: bool) -> None:
    if with_its_group:
        subprocesses.kill_group(process)
    elif process.returncode is None:
        _kill_with_descendants(process.pid)
    if process.returncode is None:
        with suppress(ChildProcessError):  # not `wait`, whose lock a signal may have interrupted
            process.returncode = os.waitstatus_to_exitcode(os.waitpid(process.pid, 0)[1])


def _kill_with_descendants(pid: int) -> None:
    """Left running, a script's child would write after the roll-back."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGSTOP)
        for task in names_or_empty(f"/proc/{pid}/task"):
            for child in text_or_empty(f"/proc/{pid}/task/{task}/children").split():
                _kill_with_descendants(int(child))
        os.kill(pid, signal.SIGKILL)


def _compare(baseline: Baseline, changed: list[str], tally: Tally) -> None:
    for path in changed:
        before = baseline.mode(path)
        after = os.stat(path) if os.path.exists(path) else None
        kinds = {stat.S_IFMT(mode) for mode in (before, after.st_mode if after else None) if mode}
        is_new_link = os.path.islink(path) and os.readlink(path) != baseline.link(path)
        if is_new_link or kinds not in ({stat.S_IFREG}, {stat.S_IFDIR}):
            tally.note_special(path)
        elif kinds == {stat.S_IFREG}:
            verb = "added" if before is None else "changed" if after else "removed"
            if not tally.is_wanted(path, verb, after.st_size if after else 0):
                continue
            content = baseline.content(path)
            if before is not None and content is None:
                tally.refuse("It changes large or compiled files", path)
                continue
            tally.add(path, content, read_regular(path) if after else None)
            if after:
                tally.note_mode(path, before, after.st_mode)


def _note_writes_elsewhere(tally: Tally, since_ns: int) -> None:
    folders = ["/"]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    if entry.stat(follow_symlinks=False).st_ctime_ns > since_ns:
                        tally.is_wanted(entry.path, "wrote", 0)
                elif entry.path not in _NO_LASTING_EFFECT and entry.path not in tally.roots:
                    folders.append(entry.path)
