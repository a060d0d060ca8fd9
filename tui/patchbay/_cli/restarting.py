"""What --restart adds to a command: its options, its progress, its signals and its report."""

from __future__ import annotations

import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from patchbay._cli.invocation import Invocation
from patchbay._cli.terminal import Terminal
from patchbay._ops.bisect import Check
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.option_values import START_SECONDS
from patchbay._ops.restart.cluster import Cluster, RestartOptions
from patchbay._ops.restart.trial import ServerCheck, Trial, try_on_server
from patchbay._ops.serving import read_serving
from patchbay._ops.write.commit import Done, Gate, Stopper, carry_out
from patchbay._ops.write.proposal import Write
from patchbay._reports.json_schema import messages_json
from patchbay._reports.lines import clock, prose
from patchbay._reports.restarts import trial_json, trial_report
from patchbay._target.core.errors import Message, PatchbayError
from patchbay._target.system import signals

_LOGGED_EVERY_SECONDS = 15


def options_of(call: Invocation) -> RestartOptions:
    args, keep_caches = call.args, getattr(call.args, "keep_caches", False)
    return RestartOptions(args.test, args.timeout or START_SECONDS, args.restart_with, keep_caches)


def check_restart(call: Invocation, environments: list[Environment]) -> None:
    """For a dry run: raises if the server could not be restarted."""
    Cluster(environments, options_of(call), call.terminal)


class Progress(Dialogue):
    """Shows a restart on the terminal, and turns each Ctrl-C into one cancel, where it is safe to stop."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._logged = ("", 0.0)
        self._is_pending = False

    def interrupt(self, *_: object) -> None:
        self._is_pending = True

    def progress(self, label: str, done: int = 0, total: int | None = None) -> None:
        self._raise_if_interrupted()
        self._terminal.progress(label, done, total)

    def server_progress(self, stage: str, seconds: float, log: Sequence[str]) -> None:
        self._raise_if_interrupted()
        line = self._terminal.joined(stage, clock(seconds), *log[-1:])
        if sys.stderr.isatty():
            self._terminal.progress(line)
        elif stage != self._logged[0] or time.monotonic() - self._logged[1] > _LOGGED_EVERY_SECONDS:
            self._terminal.warn(line if stage == self._logged[0] else stage)
            self._logged = stage, time.monotonic()

    def _raise_if_interrupted(self) -> None:
        if self._is_pending:
            self._is_pending = False
            raise CancelledError


@contextmanager
def to_its_verdict(call: Invocation) -> Iterator[Progress]:
    """Goes on after a dropped login, and takes SIGINT and SIGTERM as a request to cancel."""
    progress = Progress(call.terminal)
    cancelling = dict.fromkeys((signal.SIGINT, signal.SIGTERM), progress.interrupt)
    try:
        with signals.handling({**cancelling, signal.SIGHUP: lambda *_: None}):
            yield progress
    except CancelledError:
        raise KeyboardInterrupt from None


@contextmanager
def server_check(call: Invocation, environments: list[Environment]) -> Iterator[tuple[Check, Dialogue]]:
    """The server itself, as a bisect's check."""
    with to_its_verdict(call) as progress:
        check = ServerCheck(environments, options_of(call), progress)
        try:
            yield check, progress
        finally:
            notes = check.finish()
            call.envelope["notes"] = messages_json(notes)
            call.terminal.show(prose(notes))


def run_trial(
    call: Invocation,
    environments: list[Environment],
    plan: Callable[[], list[Write]] | None = None,
    gate: Gate | None = None,
    report_done: Callable[[Invocation, Done, bool], None] = lambda *_: None,
) -> tuple[Trial, int]:
    """Makes the planned write, if any, and tries it. Reports both, and returns the exit status too."""
    with to_its_verdict(call) as progress:

        def write(mark: Gate, stopper: Stopper) -> list[Done]:
            def both_gates(write: Write) -> list[Message]:
                return [*(gate(write) if gate else ()), *mark(write)]

            assert plan
            return carry_out(environments, plan, progress, both_gates, call.args.keep_caches, stopper)

        catalog = call.scope.catalog()
        trial = try_on_server(environments, write if plan else None, options_of(call), progress, catalog)
        call.envelope["restart"] = trial_json(trial)
        for done in trial.written:
            with suppress(PatchbayError):  # The verdict must be shown, even if a node is gone by now.
                report_done(call, _as_it_stands(done), trial.outcome != "taken-back")
        call.terminal.show(trial_report(trial))
    if trial.attempt is None:
        return trial, 128 + signal.SIGINT
    return trial, 0 if trial.outcome == "served" else 1


def _as_it_stands(done: Done) -> Done:
    """The write's result, with the servers that run now."""
    servers = read_serving(done.write.environment, None).servers
    return done._replace(servers=servers, files_as_started=False)
