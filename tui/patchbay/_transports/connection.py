"""One connection to a target. Any number of threads may make calls over it at once."""

from __future__ import annotations

import contextlib
import functools
import itertools
import marshal
import os
import queue
import re
import select
import threading
import time
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from patchbay import _target
from patchbay._target.core.errors import Hint, Message, PatchbayError, option_hint
from patchbay._target.core.requests import is_write_step
from patchbay._target.rpc import server, wire
from patchbay._target.system import subprocesses
from patchbay._target.system.files import read_regular, walk
from patchbay._target.system.subprocesses import PIPE, Child
from patchbay._transports.route import LinkError, Route, masked, quoted, timeout_seconds

KEPT_STDERR_BYTES = 16 << 10
MAX_BANNER_BYTES = 1 << 20
EXIT_SECONDS = 2.0
FACT = "patchbay-fact "
_FACT_LINE = re.compile(FACT.encode() + rb"([a-z-]+)=([!-~]*)\n")


class SilenceError(Exception):
    """Nothing arrived in time."""


def run_briefly(command: list[str], seconds: float) -> tuple[bool, str]:
    """Runs a command, and returns whether it succeeded in time, with its output if so and else its error."""
    try:
        status, output, complaint = subprocesses.run(command, seconds, environment=_without_prompts())
    except OSError as error:
        return False, f"{command[0]}: {error.strerror}"
    if status is None:
        return False, f"{command[0]} did not answer within {seconds:g} s"
    return status == 0, (complaint if status else output).decode(errors="replace")


def _without_prompts() -> dict[str, str]:
    return {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}


class ClientProcess:
    """A running client, with reads that time out and its stderr kept. One thread reads, and one writes."""

    def __init__(self, command: list[str], timeout: float) -> None:
        # In its own session: Ctrl-C does not reach it in mid-write, and it has no terminal to prompt on.
        self._process = process = Child(
            command, environment=_without_prompts(), stdin=PIPE, stdout=PIPE, stderr=PIPE, group_only=True
        )
        assert process.stdin and process.stdout and process.stderr
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._timeout = timeout
        self._poll = select.poll()
        self._poll.register(self._stdout, select.POLLIN)
        self._poll.register(self._stderr, select.POLLIN)
        self.banner = ""  # what came in place of a greeting: docker prints some errors there
        self._unread = b""
        self._complaint = b""
        self._facts: dict[str, str] = {}
        self._facts_changed = threading.Condition()

    @property
    def complaint(self) -> str:
        return self._complaint.decode(errors="replace")

    @property
    def status(self) -> int | None:
        return self._process.status

    def fact(self, key: str) -> str | None:
        """What the route's own command reported on stderr, beside the link."""
        with self._facts_changed:
            self._facts_changed.wait_for(lambda: key in self._facts or self._stderr.closed, self._timeout)
            return self._facts.get(key)

    def expect(self, pattern: re.Pattern[bytes]) -> re.Match[bytes]:
        """Reads until `pattern` matches, past whatever a login prints. Raises SilenceError or EOFError."""
        deadline = time.monotonic() + self._timeout
        seen = b""
        while not (match := pattern.search(seen)):
            if len(seen) > MAX_BANNER_BYTES or time.monotonic() > deadline:
                raise SilenceError
            chunk = self._read(1 << 16, deadline)
            if not chunk:
                self.banner = seen[-KEPT_STDERR_BYTES:].decode(errors="replace")
                raise EOFError
            seen += chunk
        self._unread = seen[match.end() :]
        return match

    def read(self, size: int) -> bytes:
        if self._unread:
            chunk, self._unread = self._unread[:size], self._unread[size:]
            return chunk
        return self._read(size, time.monotonic() + self._timeout)

    def write(self, content: bytes) -> None:
        rest = memoryview(content)
        while rest:
            rest = rest[self._stdin.write(rest) :]

    def close_input(self) -> None:
        self._stdin.close()

    def kill(self) -> None:
        self._process.stop()

    def end(self, wait: bool) -> None:
        """Read the rest of its stderr, and leave no process behind."""
        self._poll.unregister(self._stdout)
        deadline = time.monotonic() + (EXIT_SECONDS if wait else 0)
        # Not until stderr ends: an ssh ControlPersist master may keep it open.
        while self.status is None and time.monotonic() < deadline:
            if self._poll.poll(2):
                self._read_stderr()
        self._process.stop()
        if self._poll.poll(0):
            self._read_stderr()
        self._stdout.close()
        with self._facts_changed:
            self._stderr.close()
            self._facts_changed.notify_all()

    def _read(self, size: int, deadline: float) -> bytes:
        while True:
            ready = dict(self._poll.poll(max(0, deadline - time.monotonic()) * 1000))
            if self._stderr.fileno() in ready:
                self._read_stderr()
            if self._stdout.fileno() in ready:
                return self._stdout.read(size)
            if time.monotonic() >= deadline:
                raise SilenceError

    def _read_stderr(self) -> None:
        chunk = self._stderr.read(1 << 16)
        if not chunk:
            self._poll.unregister(self._stderr)
        stderr = self._complaint + chunk
        with self._facts_changed:
            self._facts.update((key.decode(), value.decode()) for key, value in _FACT_LINE.findall(stderr))
            self._facts_changed.notify_all()
        self._complaint = _FACT_LINE.sub(b"", stderr)[-KEPT_STDERR_BYTES:]


PULSES_PER_TIMEOUT = 8
# The target waits longer than we do, so that it gives up on a write only after we have.
TARGET_PATIENCE_IN_TIMEOUTS = 2


class _Call(NamedTuple):
    frame: bytes
    reply: queue.SimpleQueue[tuple[bool, Any]]


class Connection:
    """Starts our code on a target in the background, and carries calls to it.

    Calls that only read are sent at once, to be there when Python starts.
    """

    def __init__(self, route: Route, env: str | None) -> None:
        self.failure: PatchbayError | None = None
        self.child: ClientProcess | None = None
        self.was_closed = False
        self.was_greeted = False  # so a call may have run
        self._route = route
        self._timeout = timeout_seconds()
        self._user_id = 0
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._waiting: dict[int, _Call] = {}
        self._outbox: queue.SimpleQueue[_Call | None] = queue.SimpleQueue()
        self._wrote = False
        self._greeted = threading.Event()
        self._reader = threading.Thread(target=self._run, args=(env,), daemon=True)
        self._reader.start()

    def call(self, function: Callable[..., object], args: object, kwargs: object) -> Any:
        """Runs `function` on the target, and returns its result or raises its error."""
        if is_write_step(function):
            self._greeted.wait()  # Until then, `close` kills the client without waiting for a roll-back.
        number, name = next(self._numbers), wire.name_of(function)
        try:
            frame = wire.encode((number, name, args, kwargs))
        except wire.WireError as error:
            raise PatchbayError(
                f"{name} cannot be sent to {self._route.name}.",
                [str(error)],
                "Run Patchbay on the target itself.",
            ) from error
        call = _Call(frame, queue.SimpleQueue())
        with self._lock:
            if self.failure:
                raise _copy(self.failure)
            self._waiting[number] = call
            self._wrote |= is_write_step(function)
            self._outbox.put(call)
        succeeded, result = call.reply.get()
        if not succeeded:
            raise result
        return result

    def established(self) -> ClientProcess | None:
        self._greeted.wait()
        return self.child

    def close(self) -> None:
        """Hangs up, and fails every unanswered call.

        It waits for the target to end only if that may have to roll back, since waiting costs a round trip.
        """
        self.was_closed = True
        busy = self._wrote or bool(self._waiting)
        self._fail(LinkError(f"The link to {self._route.name} was closed."))
        if self._route.makes_its_target:
            self._greeted.wait()  # a container that is half made could not be removed
            self._reader.join(self._timeout if self._wrote or not busy else 0)
        elif self._greeted.is_set() and busy:
            self._reader.join(self._timeout)
        elif not self._greeted.is_set() and self.child:
            self.child.kill()

    def _run(self, env: str | None) -> None:
        failure: PatchbayError = LinkError(f"The link to {self._route.name} failed.")
        try:
            child = self._start(env)
            self.was_greeted = True
            self._greeted.set()
            failure = self._listen(child)
        except PatchbayError as error:
            failure = error
        finally:
            self._fail(failure)
            self._greeted.set()

    def _start(self, env: str | None) -> ClientProcess:
        for argv in start_commands(env):
            command = self._route.command(argv)
            try:
                child = self.child = ClientProcess(command, self._timeout)
            except OSError as error:
                raise self._unreachable(
                    f"{command[0]} cannot be run here ({error.strerror})",
                    "",
                    f"Install {command[0]}, or put it on PATH.",
                ) from error
            threading.Thread(target=self._send, args=(child, self._new_outbox()), daemon=True).start()
            try:
                greeting = child.expect(GREETING)
            except (EOFError, SilenceError) as error:
                self._outbox.put(None)
                child.end(wait=isinstance(error, EOFError))
                if self._route.lacks(argv[0], child.complaint + child.banner):
                    continue
                if NO_PYTHON in child.complaint:
                    break
                raise self._not_greeted(child, isinstance(error, SilenceError)) from error
            self._user_id = int(greeting[1])
            return child
        raise self._unreachable(
            "it has no Python 3.9 or later, on PATH or in the usual places",
            "",
            option_hint("Name the Python that runs vLLM there", "--env", "/path/to/bin/python"),
        )

    def _new_outbox(self) -> queue.SimpleQueue[_Call | None]:
        """Starts a new queue with every unanswered call, since a client that failed to start lost some."""
        with self._lock:
            self._outbox = queue.SimpleQueue()
            for call in [None] if self.failure else self._waiting.values():
                self._outbox.put(call)
            return self._outbox

    def _not_greeted(self, child: ClientProcess, silent: bool) -> LinkError:
        output = child.complaint or child.banner
        if silent:
            fallback = (
                f"its Python did not answer within {self._timeout:g} s",
                "Check that it is up and that its login asks for nothing, or raise PATCHBAY_TIMEOUT.",
            )
        elif child.status == INPUT_TAKEN_STATUS:
            fallback = (
                "something in its login reads input that is meant for Python",
                "Check that its login asks for nothing, and starts no other shell, when it has no terminal.",
            )
        else:
            fallback = (
                f"the connection ended with status {child.status} before Python started",
                "Check that you can run a command there by hand.",
            )
        cause, next_step = self._route.explain(output) or fallback
        return self._unreachable(cause, output, next_step)

    def _unreachable(self, cause: str, complaint: str, next_step: Message) -> LinkError:
        return LinkError(f"Cannot reach {self._route.name}: {cause}.", quoted(complaint), next_step)

    def _listen(self, child: ClientProcess) -> LinkError:
        next_step: Message = Hint(
            "Once it can be reached, see where it stands", "status", scope=("--on", self._route.name)
        )
        try:
            while True:
                self._deliver(wire.receive(child.read))
        except EOFError:
            child.end(wait=True)
            killed = child.status in (137, -9)
            cause = "its process was killed" if killed else f"it dropped (status {child.status})"
        except SilenceError:
            child.end(wait=False)
            cause = f"it was silent for {self._timeout:g} s"
        except wire.WireError as error:
            child.end(wait=False)
            cause = f"it sent something that is not a reply ({masked(str(error))})"
            next_step = "Check that nothing started by its login keeps printing, and try again."
        return LinkError(f"Lost the link to {self._route.name}: {cause}.", quoted(child.complaint), next_step)

    def _deliver(self, message: Any) -> None:
        match message:
            case (int(number), True, result):
                outcome = (True, result)
            case (int(number), False, PatchbayError() as error):
                error = _copy(error)
                self._route.advise(error, self._user_id)
                outcome = (False, error)
            case _:
                raise wire.WireError("a frame answers no call")
        with self._lock:
            call = self._waiting.pop(number, None)
        if call:
            call.reply.put(outcome)
        elif not self.failure:
            raise wire.WireError("a frame answers no call")

    def _send(self, child: ClientProcess, outbox: queue.SimpleQueue[_Call | None]) -> None:
        pulse = self._timeout / PULSES_PER_TIMEOUT
        # If the pipe breaks, the reader finds out why.
        with contextlib.suppress(OSError):
            try:
                child.write(opening(pulse, self._timeout * TARGET_PATIENCE_IN_TIMEOUTS))
                while True:
                    try:
                        call = outbox.get(timeout=pulse)
                    except queue.Empty:
                        child.write(wire.PULSE)
                        continue
                    if call is None or self.failure:
                        return
                    child.write(call.frame)
            finally:
                child.close_input()

    def _fail(self, failure: PatchbayError) -> None:
        with self._lock:
            self.failure = self.failure or failure
            waiting, self._waiting = self._waiting, {}
            self._outbox.put(None)
        for call in waiting.values():
            call.reply.put((False, _copy(self.failure)))


def _copy(error: PatchbayError) -> PatchbayError:
    """Copies an error for one caller, with control characters masked."""
    copy = type(error).__new__(type(error))
    details, steps = (
        [masked(message) if isinstance(message, str) else message for message in messages]
        for messages in (error.details, error.steps)
    )
    PatchbayError.__init__(copy, masked(error.title), details, steps)
    return copy


# Starts our code on a target that has only Python: the command line, and the source that it reads.


def package_sources(package: str) -> dict[str, bytes]:
    """Every Python file of a package such as "_target", by a path such as "_target/core/errors.py"."""
    root = os.path.dirname(_target.__path__[0])
    paths = sorted(entry.path for entry in walk(os.path.join(root, package)))
    return {os.path.relpath(path, root): read_regular(path) for path in paths if path.endswith(".py")}


GREETING = re.compile(rb"\x01patchbay (\d+)\n")
NO_PYTHON = "patchbay: no Python"
INPUT_TAKEN_STATUS = 97
# Our code is sent before Python is known to be there. Should a login read it instead, this comes first:
# to a question it says no, and a shell that runs it ends.
_PREAMBLE = f"no=1; exit {INPUT_TAKEN_STATUS}\n".encode() * 16 + b"\0"

# Both programs are one line without ', \ or !, so that they survive any login shell.
GREET_AND_BOOT = (
    "import sys,os,marshal,zlib;"
    "sys.version_info<(3,9) and os._exit(2);"
    'i=open(os.dup(0),"rb");'
    f"zlib.crc32(i.read({len(_PREAMBLE)}))=={zlib.crc32(_PREAMBLE)} or os._exit({INPUT_TAKEN_STATUS});"
    'print(chr(1)+"patchbay",os.geteuid(),flush=True);'
    "sys.excepthook=lambda *e:(sys.__excepthook__(*e),os._exit(70));"
    "s,m,*t=marshal.load(i);"
    "exec(s);"
    "start(m,i,*t)"
)
# Status 1, 2, 126 or 127 is from a Python that is too old or broken, before it read anything.
_FIND_PYTHON = (
    'boot=$1; shift; for p in python3 python "$@" "$VIRTUAL_ENV/bin/python3" /opt/venv/bin/python '
    "/opt/*/bin/python3 /usr/local/bin/python3 /usr/bin/python3 /venv/bin/python /app/.venv/bin/python "
    '/workspace/.venv/bin/python "$HOME/.venv/bin/python" "$HOME/venv/bin/python" '
    "/usr/local/bin/python3.*[0-9] /usr/bin/python3.*[0-9]; do "
    'command -v "$p" >/dev/null || continue; "$p" -I -S -B -c "$boot"; s=$?; '
    f"case $s in 1|2|126|127) ;; *) exit $s;; esac; done; echo {NO_PYTHON} >&2; "
    # Ending with our code unread makes podman reset the link, and drop what it has yet to pass on.
    "sleep 1 2>/dev/null; exit 1"
)
_PYTHONS_WITHOUT_SHELL = ("python3", "/opt/venv/bin/python", "/opt/env/bin/python", "python")


def start_commands(env: str | None) -> list[list[str]]:
    """Commands that start our code; the later ones are for a container without a shell."""
    near_env = []
    if env and not env.startswith("-"):
        is_python = os.path.basename(env).startswith("python")
        near_env = [env] if is_python else [env.partition("/lib/python")[0] + "/bin/python"]
    return [
        ["sh", "-c", _FIND_PYTHON, "sh", GREET_AND_BOOT, *near_env],
        *(
            [python, "-I", "-S", "-B", "-c", GREET_AND_BOOT]
            for python in (*near_env, *_PYTHONS_WITHOUT_SHELL)
        ),
    ]


def opening(pulse: float, patience: float) -> bytes:
    """What a target's Python reads first: the boot program, all of `_target`, and the server's settings."""
    program, modules = _packed_code()
    return _PREAMBLE + marshal.dumps((program, modules, wire.name_of(server.serve), pulse, patience), 2)


@functools.cache
def _packed_code() -> tuple[bytes, bytes]:
    """The source of the boot program, and the compressed sources of `_target` by their paths inside it."""
    files = {path.removeprefix("_target/"): source for path, source in package_sources("_target").items()}
    return files["rpc/boot.py"], zlib.compress(marshal.dumps(files, 2))
