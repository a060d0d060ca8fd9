"""One connection to a target. Any number of threads may make calls over it at once."""

from __future__ import annotations

import contextlib
import itertools
import queue
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from patchbay._target.core.errors import Hint, Message, PatchbayError, option_hint
from patchbay._target.core.requests import is_write_step
from patchbay._target.rpc import wire
from patchbay._transports.client import ClientProcess, SilenceError
from patchbay._transports.opening import GREETING, INPUT_TAKEN_STATUS, NO_PYTHON, opening, start_commands
from patchbay._transports.route import LinkError, Route, masked, quoted, timeout_seconds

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
