"""Runs a mod against a throw-away view of an environment, with no network and no other process in reach."""

from __future__ import annotations

import gc
import marshal
import os
import select
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NoReturn

from ..core.errors import PatchbayError
from ..core.hints import Hint, Message, option_hint
from ..core.install import Install
from ..core.requests import Change
from ..system import tasks
from ..system.subprocesses import KEPT_OUTPUT_BYTES, TICK_SECONDS, fork
from . import side_effects as kinds
from .effects import Effects, Tally, failed_connections
from .mod_run import USUAL_SITES, ModRun, python_of, variables
from .side_effects import SideEffect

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
                answer = pipe.read()
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
    if not answer:
        raise PatchbayError("The sandbox was killed, so nothing was adopted.", next_step="Is memory short?")
    result = marshal.loads(answer)
    if len(result) == 2:
        steps = [step if isinstance(step, str) else Hint(*step) for step in result[1]]
        raise PatchbayError(result[0], next_step=steps)
    status, output, changes, left_out, obstacles, rewritten, copied_again = result
    return Effects(
        status,
        output,
        [Change(*each) for each in changes],
        [SideEffect(*each) for each in left_out],
        [SideEffect(*each) for each in obstacles],
        rewritten,
        copied_again,
    )


def _no_sandbox(cause: str) -> PatchbayError:
    return PatchbayError(f"The sandbox could not start, so the mod was not run: {cause}.", [], _OTHER_WAYS)


def _cause(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


def _plain(values: Iterable[object]) -> list[object]:
    """The values with named tuples turned into plain ones, which marshal can take."""
    return [tuple(value) if isinstance(value, tuple) else value for value in values]


def _supervise(answer: int, install: Install, mod: ModRun) -> NoReturn:
    """In the forked child: runs the sandbox, writes the result or the error to `answer`, and exits.

    It must never return into its parent's code, whatever is raised.
    """
    result: tuple[Any, ...] = ()
    try:
        gc.disable()  # the parent's objects would close descriptors that are ours by now
        os.dup2(answer, 3, inheritable=False)
        os.closerange(4, os.sysconf("SC_OPEN_MAX"))
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
        effects = _as_process_one(install, mod)
        lists: tuple[Iterable[object], ...] = (
            effects.changes,
            effects.left_out,
            effects.obstacles,
            effects.rewritten,
            effects.copied_again,
        )
        result = (effects.status, effects.output, *map(_plain, lists))
    except PatchbayError as error:
        result = (error.title, _plain(error.steps))
    except BaseException as error:
        refusal = _no_sandbox(_cause(error))
        result = (refusal.title, _plain(refusal.steps))
    finally:
        with suppress(BaseException), open(3, "wb") as pipe:
            pipe.write(marshal.dumps(result))
        os._exit(0)


def _as_process_one(install: Install, mod: ModRun) -> Effects:
    from . import sandbox_syscalls
    from .sandbox_root import SHIMS, WORKSPACE_FOLDER, SandboxRoot

    sandbox_syscalls.isolate()
    sandbox_syscalls.die_with_parent()
    if first := fork():
        os.close(3)
        os.waitpid(first, 0)
        os._exit(0)
    # Every other process of the namespace ends with this one. It alone still sees the real files.
    sandbox_syscalls.die_with_parent()
    sandbox_syscalls.forbid_tracing()
    os.setsid()
    os.umask(0o022)
    tally = Tally(install, mod, WORKSPACE_FOLDER)
    view = SandboxRoot(install, tally)
    view.build(mod)
    environment = {
        **variables(
            install, USUAL_SITES[0] if os.path.isdir(view.root + USUAL_SITES[0]) else install.site_packages
        ),
        "PATH": f"{SHIMS}:{os.path.dirname(python_of(install))}:{_SYSTEM_PATH}",
        "HOME": "/root",
        "LANG": "C.UTF-8",
        "WORKSPACE_DIR": WORKSPACE_FOLDER,
        **mod.variables,
    }
    reader, writer = os.pipe()
    complaints, complain = os.pipe()
    script = fork()
    if script == 0:
        try:
            sandbox_syscalls.enter(view.root)
            os.chdir(mod.folder)
            for number, descriptor in enumerate((os.open(os.devnull, os.O_RDONLY), writer, writer)):
                os.dup2(descriptor, number)
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            sandbox_syscalls.drop_privileges()
            os.execvpe(mod.argv[0], mod.argv, environment)
        except BaseException as error:
            os.write(complain, _cause(error).encode())
        finally:
            os._exit(127)
    os.close(writer)
    os.close(complain)
    if complaint := os.read(complaints, 4096):
        raise _no_sandbox(complaint.decode())
    status, output = _follow(script, reader, mod.seconds)
    if _end_the_rest() and status is not None:
        tally.leave_out(kinds.PROCESS)
    if failed_connections():
        tally.leave_out(kinds.NETWORK)
    try:
        view.tally_differences()
    except OSError as error:
        raise PatchbayError(f"What the mod changed cannot be read: {_cause(error)}.") from error
    return tally.effects(status, output)


def _follow(script: int, reader: int, seconds: float) -> tuple[int | None, str]:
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


def _end_the_rest() -> bool:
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
