"""Runs a mod against a throw-away view of an environment, with no network and no other process in reach."""

from __future__ import annotations

import gc
import os
import select
import shutil
import signal
import stat
import tempfile
import time
from contextlib import closing, suppress
from typing import NoReturn

from ..core.errors import Hint, Message, PatchbayError, option_hint
from ..core.install import Install
from ..packages.resolver import workspace_of
from ..rpc import wire
from ..system import files, subprocesses, tasks
from ..system.files import names_or_empty, read_regular, text_or_empty
from ..system.subprocesses import KEPT_OUTPUT_BYTES, TICK_SECONDS, fork
from . import sandbox_root
from .command_capture import compare, script_variables, take_baseline
from .effects import Effects, Tally, failed_connections
from .masking import Mask
from .mod_run import USUAL_SITES, ModRun, python_of, variables, watching_steps
from .sandbox_root import SHIMS, WORKSPACE_FOLDER, SandboxRoot
from .side_effects import ADDED_OUTSIDE, CHANGED_OUTSIDE, NETWORK, PROCESS, REMOVED_OUTSIDE

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_OTHER_WAYS: list[Message] = [
    option_hint("Run it as root, or against an image", "--on", "image:NAME"),
    Hint(
        "Or run the script for real (undo takes it back)",
        "capture",
        flags=("--id", "ID", "--", "bash", "run.sh"),
    ),
]


def run(token: str, install: Install, mod: ModRun) -> Effects:
    """Runs the mod in a sandbox, and returns what it changed there.

    Nothing on the machine changes, and nothing outlives the call.
    """
    mod.require_safe_names()
    if os.geteuid() not in (0, os.stat(install.package_dir).st_uid):
        raise _no_sandbox(f"{install.package_dir} belongs to another user, so the script could not edit it")
    with tasks.running(token) as task:
        reader, writer = os.pipe()
        child = fork()
        if child == 0:
            _supervise(writer, install, mod)
        os.close(writer)
        try:
            with open(reader, "rb") as pipe:
                waiting = select.poll()
                waiting.register(pipe, select.POLLIN)
                while not waiting.poll(TICK_SECONDS * 1000):
                    task.check()
                result: Effects | PatchbayError = wire.receive(pipe.read)
        except EOFError:
            title = "The sandbox was killed, so nothing was adopted."
            raise PatchbayError(title, next_step="Is memory short?") from None
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    if isinstance(result, PatchbayError):
        raise result
    return result


def _no_sandbox(cause: str) -> PatchbayError:
    return PatchbayError(f"The sandbox could not start, so the mod was not run: {cause}.", [], _OTHER_WAYS)


def _cause(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


def _supervise(answer: int, install: Install, mod: ModRun) -> NoReturn:
    """In the forked child: runs the sandbox, writes the result or the error to `answer`, and exits.

    It must never return into its parent's code, whatever is raised.
    """
    frame = b""
    try:
        gc.disable()  # the parent's objects would close descriptors that are ours by now
        os.dup2(answer, 3, inheritable=False)
        os.closerange(4, os.sysconf("SC_OPEN_MAX"))
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
        frame = wire.encode(_as_process_one(install, mod))
    except PatchbayError as error:
        frame = wire.encode(error)
    except BaseException as error:
        frame = wire.encode(_no_sandbox(_cause(error)))
    finally:
        with suppress(BaseException), open(3, "wb") as pipe:
            pipe.write(frame)
        os._exit(0)


def _as_process_one(install: Install, mod: ModRun) -> Effects:
    sandbox_root.isolate()
    sandbox_root.die_with_parent()
    if first := fork():
        os.close(3)
        os.waitpid(first, 0)
        os._exit(0)
    # Every other process of the namespace ends with this one. It alone still sees the real files.
    sandbox_root.die_with_parent()
    sandbox_root.forbid_tracing()
    os.setsid()
    os.umask(0o022)
    tally = Tally(install, mod, WORKSPACE_FOLDER)
    mask = Mask(mod.variables, mod.arguments)
    view = SandboxRoot(install, tally)
    view.build(mod)
    site = USUAL_SITES[0] if os.path.isdir(view.root + USUAL_SITES[0]) else install.site_packages
    environment = {
        **variables(install, site),
        "PATH": f"{SHIMS}:{os.path.dirname(python_of(install))}:{_SYSTEM_PATH}",
        "HOME": "/root",
        "LANG": "C.UTF-8",
        "WORKSPACE_DIR": WORKSPACE_FOLDER,
        **mod.variables,
    }
    environment.update(watching_steps(environment))
    reader, writer = os.pipe()
    error_reader, error_writer = os.pipe()
    script = fork()
    if script == 0:
        try:
            sandbox_root.enter(view.root)
            os.chdir(mod.folder)
            for number, descriptor in enumerate((os.open(os.devnull, os.O_RDONLY), writer, writer)):
                os.dup2(descriptor, number)
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            sandbox_root.drop_privileges()
            os.execvpe(mod.argv[0], mod.argv, environment)
        except BaseException as error:
            os.write(error_writer, _cause(error).encode())
        finally:
            os._exit(127)
    os.close(writer)
    os.close(error_writer)
    if failure := os.read(error_reader, 4096):
        raise _no_sandbox(failure.decode())
    status, output = _wait_for(script, reader, mod.seconds)
    if _kill_leftovers() and status is not None:
        tally.leave_out(PROCESS)
    if failed_connections():
        tally.leave_out(NETWORK)
    try:
        view.tally_differences()
    except OSError as error:
        raise PatchbayError(f"What the mod changed cannot be read: {_cause(error)}.") from error
    return tally.mod_effects(status, output, mask, view.root)


def _wait_for(script: int, reader: int, seconds: float) -> tuple[int | None, str]:
    """Waits for the script, and returns its status (None at the time limit) and the end of its output.

    It does not wait for the output to close, since a background process may keep that open.
    """
    deadline, output, status, watched = time.monotonic() + seconds, b"", None, [reader]
    while time.monotonic() < deadline:
        if select.select(watched, [], [], 0.01 if status is None else 0)[0]:
            chunk = os.read(reader, KEPT_OUTPUT_BYTES)
            output = (output + chunk)[-KEPT_OUTPUT_BYTES:]
            watched = watched if chunk else []
        if status is not None:
            break
        ended, code = os.waitpid(script, os.WNOHANG)
        status = os.waitstatus_to_exitcode(code) if ended else None
    return status, output.decode(errors="replace")


def _kill_leftovers() -> bool:
    """Kills whatever still runs in the namespace, and returns whether there was anything."""
    was_running = False
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            continue
        was_running = True
        if os.getpid() == 1:  # only there does -1 mean this namespace alone
            os.kill(-1, signal.SIGKILL)
        while True:
            os.wait()
    return was_running


# Runs a mod with a container as its sandbox. The container must be removed straight afterwards.

_SCRATCH = ("/proc", "/sys", "/dev", "/run")  # Writes here are no lasting effect.


def run_in_image(token: str, install: Install, mod: ModRun) -> Effects:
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
        variables.update(mod.variables)
        mask = Mask(mod.variables, mod.arguments, os.environ)
        elsewhere = _files_elsewhere(tally)
        with closing(take_baseline(install, tally)) as baseline:
            time.sleep(0.02)  # File times lag the clock by up to a tick.
            failed_before = failed_connections()
            with _start(mod, {**variables, **watching_steps(variables)}, output.fileno()) as child:
                status = child.wait(mod.seconds)
                if status is not None and _any_process_after(child.pid):
                    tally.leave_out(PROCESS)
            if failed_connections() > failed_before:
                tally.leave_out(NETWORK)
            compare(baseline, baseline.changed(), tally)
        tally.compare_base("")
        _compare_elsewhere(tally, elsewhere, _files_elsewhere(tally))
        return tally.mod_effects(status, subprocesses.tail_of(output), mask, "")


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
    for entry in files.walk(
        "/", lambda entry: entry.path in _SCRATCH or entry.path in tally.roots, files.ignore
    ):
        if not files.is_folder(entry):
            with suppress(OSError):
                found[entry.path] = entry.stat(follow_symlinks=False).st_ctime_ns
    return found


def _compare_elsewhere(tally: Tally, before: dict[str, int], after: dict[str, int]) -> None:
    for path in before.keys() - after.keys():
        if not tally.is_scratch(path):
            tally.is_wanted(path, REMOVED_OUTSIDE, 0)
    for path, changed_at in after.items():
        if before.get(path) == changed_at:
            continue
        status = os.lstat(path)
        if tally.is_scratch(path):
            tally.note_temporary(path)
        elif not stat.S_ISREG(status.st_mode):
            tally.note_special(path)
        elif tally.is_wanted(path, CHANGED_OUTSIDE if path in before else ADDED_OUTSIDE, status.st_size):
            tally.add(path, None, read_regular(path))
            tally.note_mode(path, None, status.st_mode)
