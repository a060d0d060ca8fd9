"""Stops and starts the server on all its nodes, and judges one start: by a real request, then by --test."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple, TypeVar

from patchbay._catalog.catalog import Catalog
from patchbay._ops.api_keys import ApiKeys
from patchbay._ops.bisect import HealthCheck
from patchbay._ops.dialogue import CancelledError, Dialogue, in_background
from patchbay._ops.environments import Environment, attempt_each, on_all, require_writable
from patchbay._ops.mounted_caches import caches_at_risk, set_aside_before_start
from patchbay._ops.option_values import START_SECONDS
from patchbay._ops.restart.ways import RESTART_WITH, RestartCommand, StartError, Way, way_of
from patchbay._target.core.errors import Message, PatchbayError, option_hint
from patchbay._target.discovery.server_logs import MAX_LINES
from patchbay._target.servers import asking
from patchbay._target.servers.asking import Reply
from patchbay._target.servers.listening import ServerProcess

Result = TypeVar("Result")
Step = Literal["start", "request", "test"]

SHOWN_LINES = 20
_MAX_TEXT = 300
_TICK_SECONDS = 0.1
_BEFORE_SECONDS = 30.0  # for the old server's answer
_RAY_SECONDS = 60.0  # for Ray to end the workers of a server that has gone
_IDLE_SECONDS = 60.0  # that a container which seems to start no server gets to do so
_SILENCE_SECONDS = 60.0  # that a link may be lost, or an API that listens may stay silent
_LAST_WORDS_SECONDS = 1.0  # a server logs its traceback after it has sent the error


class RestartOptions(NamedTuple):
    test: str | None = None  # a shell command
    seconds: float = START_SECONDS  # for a start until its answer, and again for the test
    command: str | None = None  # --restart-with
    keep_caches: bool = False


class Failure(NamedTuple):
    step: Step
    reason: str
    node: Environment | None = None  # where it showed
    output: Sequence[str] = ()  # the last lines of the test, or else of that node's log
    status: int | None = None  # of the test


class Attempt(NamedTuple):
    """One start of the server."""

    answer: str | None  # to the fixed prompt
    seconds: float
    failure: Failure | None = None

    @property
    def is_up(self) -> bool:
        """Whether the server answered, even if it then failed --test."""
        return self.failure is None or self.failure.step == "test"


class _FailedError(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Cluster:
    """The server of one node or several. Making one changes nothing, and raises if it cannot be restarted.

    A cancel is raised only while it waits for a server, never between a stop and the start that follows.
    """

    def __init__(
        self, environments: Sequence[Environment], options: RestartOptions, dialogue: Dialogue
    ) -> None:
        self._options, self._dialogue = options, dialogue
        self._command = RestartCommand(options.command) if options.command else None
        self._ways = on_all(lambda environment: way_of(environment, self._command), environments)
        if not any(way.is_head for way in self._ways):
            raise PatchbayError(
                "None of these nodes has the server's API, so nothing was changed.",
                ["They have only workers, or the server is dead."],
                [option_hint("Name every node, the head too", "--on", "TARGET"), RESTART_WITH],
            )
        self.keys = ApiKeys(*environments, command=options.command or "")
        self._stage, self._stage_began = "", 0.0
        self._log: Sequence[str] = ()
        self._is_cancelled = False
        self._notes: list[Message] = []
        for way in self._ways:
            self.keys.learn(way.environment, way.found)

    def ask_as_found(self) -> Reply:
        """The reply of the server that was there before any restart."""
        require_writable([way.environment for way in self._ways])
        heads = [(way, server) for way in self._ways for server in way.found if server.has_api]
        if not heads:
            return Reply(asking.SILENT, "it is down")
        self._begin("Asking the server")
        return self._patiently(lambda: self._ask(*heads[0], _BEFORE_SECONDS), can_cancel=True)

    def was_down(self, reply: Reply) -> bool:
        """Whether the server is known to have been down, given `ask_as_found`. One that is slow is not."""
        return self.is_down if reply.kind == asking.SILENT else reply.kind == asking.FAILED

    @property
    def is_down(self) -> bool:
        """Whether it was found dead or crashing, by its processes and containers alone."""
        if any(server.has_api and server.is_ready for way in self._ways for server in way.found):
            return False
        return any(way.has_crashed for way in self._ways) or not any(way.may_be_up for way in self._ways)

    def is_as_found(self) -> bool:
        """Whether the processes that were there at first are all still running, and no others."""
        with suppress(PatchbayError):
            return any(way.found for way in self._ways) and all(
                [server.identity for server in way.look().servers]
                == [server.identity for server in way.found]
                for way in self._ways
            )
        return False

    def stop(self) -> None:
        """Stops every node that it can, and then raises for any that it could not."""
        self._begin("Stopping the server")
        self._patiently(lambda: on_all(lambda way: way.stop(), self._ways))
        deadline = time.monotonic() + (0 if self._command else _RAY_SECONDS)
        while time.monotonic() < deadline and any(map(_has_ray_workers, self._ways)):
            self._tick()
            time.sleep(5 * _TICK_SECONDS)
        self._patiently(lambda: on_all(lambda way: way.end_idle_workers(), self._ways))

    def restart(self, with_test: bool = True, stage: str = "Starting the server") -> Attempt:
        try:
            self.stop()
        except PatchbayError as error:
            if not self._command:
                with suppress(_FailedError):  # The nodes that did stop must not stay down.
                    self._patiently(self._start_all)
            return Attempt(None, 0, Failure("start", f"It could not be stopped: {error.one_line()}"))
        return self.start(with_test, stage)

    def start(self, with_test: bool = True, stage: str = "Starting the server") -> Attempt:
        """Starts the stopped server, workers first, and waits for its answer."""
        began, answer = time.monotonic(), None
        try:
            self._begin(stage)
            self._patiently(self._start_all)
            answer = self._await_answer(began + self._options.seconds)
            seconds = time.monotonic() - began
            if with_test and self._options.test:
                self._run_test(self._options.test)
            self._await_servers(time.monotonic() + _SILENCE_SECONDS)  # The request may have killed a node.
        except _FailedError as failed:
            return Attempt(answer, time.monotonic() - began, self._with_log(failed.failure))
        return Attempt(answer, seconds)

    def mind_edits(self, step: Callable[[Environment, Catalog], list[Message]], catalog: Catalog) -> None:
        """Runs a step that concerns other tools' patches and the cache, and keeps its notes."""
        nodes = [] if self._options.keep_caches else [way.environment for way in self._ways]
        for notes in on_all(lambda node: step(node, catalog), nodes):
            self._notes += notes

    def doubts_of_caches(self) -> dict[Environment, list[Message]]:
        """The nodes whose new server may run old code from a cache, with what to do."""
        nodes = [way.environment for way in self._ways]
        by_code = not self._options.keep_caches

        def doubts(node: Environment) -> list[Message]:
            caches = caches_at_risk(node, by_code)
            return caches.doubts_after_start(by_command=by_code and bool(self._command)) if caches else []

        results = attempt_each(doubts, nodes)
        return {
            node: [found.one_line()] if isinstance(found, PatchbayError) else found
            for node, found in zip(nodes, results, strict=True)
            if found
        }

    def logs(self) -> dict[Environment, bytes]:
        """Each node's log of the latest start. It may hold API keys."""
        logs = attempt_each(lambda way: way.log(MAX_LINES), self._ways)
        return {
            way.environment: log for way, log in zip(self._ways, logs, strict=True) if isinstance(log, bytes)
        }

    def settle(self) -> list[Message]:
        return [*dict.fromkeys(self._notes), *(note for way in self._ways for note in way.settle())]

    def _head(self) -> Way:
        """A container that was down may have been taken for the head, and turn out to need no server."""
        return max(self._ways, key=lambda way: (way.is_head, way.needs_server))

    def _start_all(self) -> None:
        if not self._options.keep_caches:
            nodes = [way.environment for way in self._ways]
            for notes in on_all(partial(set_aside_before_start, by_command=bool(self._command)), nodes):
                self._notes += notes
        failures = []
        for is_head in (False, True):
            ways = [way for way in self._ways if way.is_head == is_head]
            for way, result in zip(ways, attempt_each(lambda way: way.start(), ways), strict=True):
                if result:
                    failures.append(Failure("start", result.one_line(), way.environment))
        if failures:
            raise _FailedError(failures[0])
        if self._command:
            self._command.run()

    def _await_answer(self, deadline: float) -> str | None:
        heads = self._await_servers(deadline)
        self._begin("Asking the server")
        replies = [self._await_reply(way, server, deadline) for way, server in heads]
        return replies[0].answer

    def _await_servers(self, deadline: float) -> list[tuple[Way, ServerProcess]]:
        """Waits until every node has its server and each API listens, and returns those that have one."""
        began = reached = expected = logged = time.monotonic()
        while True:
            watched = self._watch()
            now = time.monotonic()
            lost = [(way, error) for way, error in watched if isinstance(error, PatchbayError)]
            found = [(way, servers) for way, servers in watched if isinstance(servers, list)]
            heads = [(way, server) for way, servers in found for server in servers if server.has_api]
            is_whole = not lost and all(servers or not way.needs_server for way, servers in found)
            if is_whole and heads and all(server.is_ready for _, server in heads):
                return heads
            reached = reached if lost else now
            if now - reached > _SILENCE_SECONDS:
                raise _FailedError(Failure("start", lost[0][1].one_line(), lost[0][0].environment))
            if now > deadline:
                raise _FailedError(Failure("start", f"It did not answer within {self._options.seconds:g} s."))
            is_expected = self._command or self._head().needs_server
            expected = now if is_expected else expected
            if now - expected > _IDLE_SECONDS:
                raise _FailedError(Failure("start", "The container is up, but runs no server."))
            if not heads and not lost:
                self._require_command_at_work()
            if now - logged > 1:
                logged = now
                with suppress(PatchbayError):
                    self._log = self._last_lines(self._head().log(SHOWN_LINES))
            # A long start is looked at less often, since each look takes CPU from it.
            for _ in range(min(1 + int(now - began) // 4, 10)):
                self._tick(can_cancel=True)
                time.sleep(_TICK_SECONDS)

    def _watch(self) -> list[tuple[Way, list[ServerProcess] | PatchbayError]]:
        """Each node's servers, or why it cannot be reached. Raises if one has died."""

        def watch(way: Way) -> list[ServerProcess]:
            servers = way.watch()
            self.keys.learn(way.environment, servers)
            return servers

        watched = list(zip(self._ways, attempt_each(watch, self._ways), strict=True))
        for way, result in watched:
            if isinstance(result, StartError):
                raise _FailedError(Failure("start", result.title, way.environment))
        return watched

    def _require_command_at_work(self) -> None:
        try:
            if (
                self._command
                and self._command.is_long_over()
                and not any(way.is_booting for way in self._ways)
            ):
                raise StartError("The --restart-with command has ended, and no server is running.")
        except StartError as error:
            raise _FailedError(Failure("start", error.title)) from None

    def _await_reply(self, way: Way, server: ServerProcess, deadline: float) -> Reply:
        silence_ends = min(deadline, time.monotonic() + _SILENCE_SECONDS)
        while True:
            ask = partial(self._ask, way, server, max(deadline - time.monotonic(), 1))
            reply = self._patiently(ask, can_cancel=True, meanwhile=self._watch)
            if reply.kind == asking.ANSWERED or (reply.kind == asking.UNASKABLE and self._options.test):
                return reply
            if reply.kind != asking.SILENT or time.monotonic() > silence_ends:
                time.sleep(_LAST_WORDS_SECONDS)
                raise _FailedError(Failure("request", f"The request failed: {reply.text}.", way.environment))
            self._watch()
            time.sleep(_TICK_SECONDS)

    def _ask(self, way: Way, server: ServerProcess, seconds: float) -> Reply:
        try:
            kind, text = way.link.call(asking.ask, server.process.pid, seconds)
        except PatchbayError as error:
            kind, text = asking.SILENT, error.title
        text = self.keys.hide(text)[:_MAX_TEXT]
        return Reply(kind, text if kind == asking.ANSWERED else text.rstrip("."))

    def _run_test(self, command: str) -> None:
        self._begin("Testing the server")

        def echo(line: str) -> None:
            self._log = [*self._log, self.keys.hide(line)][-SHOWN_LINES:]

        check = HealthCheck(["sh", "-c", command], self._options.seconds, echo)
        status, _ = check.run(lambda: self._tick(can_cancel=True))
        if status != 0:
            ending = "took too long" if status is None else f"ended with status {status}"
            raise _FailedError(Failure("test", f"The test {ending}.", None, self._log, status))

    def _with_log(self, failure: Failure) -> Failure:
        if failure.step != "test":
            failed = (way for way in self._ways if way.environment == failure.node)
            way = next(failed, None) or self._head()
            with suppress(PatchbayError):
                return failure._replace(output=self._last_lines(way.log(MAX_LINES)))
        return failure

    def _last_lines(self, log: bytes) -> list[str]:
        """Without API keys. Of a progress bar, only how it stands."""
        text = re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", log[-(64 << 10) :].decode(errors="replace"))
        lines = (line.rstrip().rpartition("\r")[2][:_MAX_TEXT] for line in self.keys.hide(text).split("\n"))
        return [line for line in lines if line][-SHOWN_LINES:]

    # Progress, and cancelling.

    def _begin(self, stage: str) -> None:
        self._stage, self._stage_began, self._log = stage, time.monotonic(), ()

    def _tick(self, can_cancel: bool = False) -> None:
        try:
            self._dialogue.server_progress(self._stage, time.monotonic() - self._stage_began, self._log)
        except CancelledError:
            self._is_cancelled = True
        if can_cancel and self._is_cancelled:
            self._is_cancelled = False
            raise CancelledError

    def _patiently(
        self, work: Callable[[], Result], can_cancel: bool = False, meanwhile: Callable[[], object] = tuple
    ) -> Result:
        """Runs `work` in a thread, and shows the time pass. `meanwhile` is called about once a second."""
        future: Future[Result] = Future()
        self._tick(can_cancel)
        in_background(work, future)
        ticks = 0
        while not wait([future], _TICK_SECONDS).done:
            self._tick(can_cancel)
            if (ticks := ticks + 1) % 10 == 0:
                meanwhile()
        return future.result()


def _has_ray_workers(way: Way) -> bool:
    with suppress(PatchbayError):
        return bool(way.look().ray_workers)
    return False
