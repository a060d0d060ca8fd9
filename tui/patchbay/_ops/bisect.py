"""Finds the applied patch that makes a command fail.

Each trial is a write that is put in place and then rolled back. So the very same files come back,
the history gains nothing, and after a kill `recover` restores the start.
"""

from __future__ import annotations

import os
import select
import shlex
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from patchbay._catalog.catalog import Catalog
from patchbay._ops.blame.blame import blame
from patchbay._ops.blame.server_log import ServerLog
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Environment, on_all, require_writable
from patchbay._ops.status import Reading, read_all
from patchbay._ops.write.commit import dry_run_writes, recover_writes, trial
from patchbay._ops.write.proposal import Write, propose_from
from patchbay._planning.change.plan import Intent, RefusedError
from patchbay._target.core.errors import Hint, PatchbayError, UsageError, option_hint
from patchbay._target.core.text import count
from patchbay._target.packages import resolver, snapshots
from patchbay._target.scripts.masking import Mask
from patchbay._target.system.subprocesses import PIPE, TICK_SECONDS, Child

KEPT_LINES = 20
MAX_LINE_BYTES = 4096
GRACE_SECONDS = 10.0  # for a server to free its GPU


class HealthResult(NamedTuple):
    status: int | None  # None: stopped at the time limit
    output: tuple[str, ...]  # its last lines


class Check(Protocol):
    """What a bisect runs with each set of patches."""

    @property
    def command(self) -> Sequence[str]:
        """Empty if the check is a start of the server itself."""

    def in_place(self, writes: Sequence[Write], keep_caches: bool) -> AbstractContextManager[None]:
        """Makes the writes for the length of the block."""

    def run(self, tick: Callable[[], None]) -> HealthResult: ...


class HealthCheck(NamedTuple):
    command: Sequence[str]
    seconds: float | None = None
    echo: Callable[[str], None] = lambda line: None

    def in_place(self, writes: Sequence[Write], keep_caches: bool) -> AbstractContextManager[None]:
        return trial(writes, keep_caches)

    def run(self, tick: Callable[[], None]) -> HealthResult:
        """Runs the command until it ends or times out. `tick` is called often, and may raise to stop it."""
        try:
            child = Child(self.command, stdout=PIPE, grace=GRACE_SECONDS)
        except OSError as error:
            way = Hint("Run a pipeline or a list of commands", "bisect", flags=("--", "sh", "-c", "COMMANDS"))
            raise UsageError(f"Cannot run {self.command[0]}: {error.strerror}.", next_step=way) from None
        with child:
            assert child.stdout
            output = _Output(child.stdout.fileno(), self.echo, Mask({}, self.command[1:], os.environ))
            deadline = time.monotonic() + (self.seconds or float("inf"))
            try:
                while (status := child.status) is None and time.monotonic() < deadline:
                    tick()
                    output.follow(TICK_SECONDS)
            finally:
                # A server left over from one run would answer the next with the wrong code.
                child.stop(pause=output.hold)
            return HealthResult(status, output.ending())


class _Output:
    def __init__(self, descriptor: int, echo: Callable[[str], None], mask: Mask) -> None:
        self._descriptor = descriptor
        self._mask = mask
        self._echo = echo
        self._unfinished = b""
        self._lines: deque[str] = deque(maxlen=KEPT_LINES)

    def take(self, seconds: float) -> bytes:
        if not select.select([self._descriptor], [], [], seconds)[0]:
            return b""
        chunk = os.read(self._descriptor, 1 << 20)
        if not chunk:
            time.sleep(seconds / 10)  # It closed its output, and may still run for long.
        return chunk

    def follow(self, seconds: float) -> None:
        self._show(self.take(seconds))

    def hold(self, seconds: float) -> None:
        """Buffers output without showing it, so that the pipe does not fill. The terminal may be gone."""
        self._unfinished = (self._unfinished + self.take(seconds))[-(1 << 20) :]

    def ending(self) -> tuple[str, ...]:
        self._show(self.take(0))
        self._show(b"\n" if self._unfinished else b"")
        return tuple(self._lines)

    def _show(self, chunk: bytes) -> None:
        *lines, unfinished = (self._unfinished + chunk).split(b"\n")
        self._unfinished = unfinished[-MAX_LINE_BYTES:]
        for line in lines:
            # Of a progress bar, only how it ended.
            shown = self._mask.data(line.rstrip(b"\r").rpartition(b"\r")[2])
            text = shown[:MAX_LINE_BYTES].decode(errors="replace")
            self._lines.append(text)
            self._echo(text)


# Notices when something else changes an environment while the command runs.

_RULE = "It must not patch or reinstall vLLM, replace its container, or stop Patchbay's link."


class Disturbance:
    """Watches the files of every applied patch, and the builds of their packages."""

    def __init__(self, readings: Sequence[Reading]) -> None:
        self._files = {
            reading.environment: {
                path: reading.survey.snapshot.files[path]
                for status in reading.statuses()
                if status.is_on
                for path in reading.survey.on_disk(status.id).paths
            }
            for reading in readings
        }
        self._builds = dict(zip(self._files, on_all(self._builds_of, list(self._files)), strict=True))

    def refuse_other_builds(self) -> None:
        def compare(environment: Environment) -> None:
            now = self._builds_of(environment)
            if replaced := [name for name, was in self._builds[environment].items() if now[name] != was]:
                raise PatchbayError(
                    f"{', '.join(replaced)} was replaced by another build while the command ran, "
                    "so the bisect stopped.",
                    ["The new build's files were left as they are."],
                    [_RULE, Hint("See which patches fit now", "status")],
                )

        on_all(compare, list(self._files))

    def refuse_any(self, trial: Sequence[Write]) -> None:
        self.refuse_other_builds()
        changes = {write.environment: write.request.changes for write in trial}

        def compare(environment: Environment) -> None:
            changed = {change.path: change.after for change in changes.get(environment, ())}
            expected = {**self._files[environment], **changed}
            files = environment.call(snapshots.snapshot, list(expected)).files
            if moved := [path for path, content in expected.items() if files.get(path) != content]:
                raise PatchbayError(
                    "Files changed while the command ran, so its result means nothing.", moved, _RULE
                )

        on_all(compare, list(self._files))

    def _builds_of(self, environment: Environment) -> dict[str, str]:
        packages = sorted({"vllm", *(path.partition("/")[0] for path in self._files[environment])})
        return {name: environment.call(resolver.identity, name) for name in packages}


CANNOT_TELL_STATUS = 125  # as for git bisect


class BisectRun(NamedTuple):
    applied: tuple[str, ...]
    status: int | None  # None: stopped at the time limit, which is a failure
    output: tuple[str, ...]

    @property
    def verdict(self) -> str:
        return {0: "passes", CANNOT_TELL_STATUS: "cannot tell", None: "times out"}.get(self.status, "fails")


class Bisection(NamedTuple):
    suspects: tuple[str, ...]  # one, unless the states between them could not be tried
    passes_with: tuple[str, ...]
    revert: tuple[str, ...]  # the suspects, and all that would have to come off with them
    runs: tuple[BisectRun, ...]

    @property
    def culprit(self) -> str | None:
        return self.suspects[0] if len(self.suspects) == 1 else None


def bisect(
    environments: Sequence[Environment],
    catalog: Catalog,
    check: Check,
    dialogue: Dialogue,
    on_run: Callable[[BisectRun], None] = lambda run: None,
    evidence: ServerLog | None = None,
    keep_caches: bool = False,
) -> Bisection:
    """Finds the patch that makes `check` fail, by running it with fewer patches on.

    Raises PatchbayError when no patch is to blame. However it ends, the files are as they were. With
    `evidence`, the second run is without the patch that `blame` suspects most.
    """
    require_writable(environments)
    readings = read_all(environments, catalog)
    if interrupted := [reading.environment for reading in readings if reading.ledger.interrupted]:
        recover_writes(interrupted)
        readings = read_all(environments, catalog)
    suspects = []
    if evidence:
        suspects = [suspect for reading in readings for suspect in blame(reading, evidence).suspects]
    named = [suspect.id for suspect in sorted(suspects, key=lambda suspect: suspect.closeness) if suspect.id]
    return _PatchSearch(readings, check, dialogue, on_run, keep_caches).result(named)


class _PatchSearch:
    """A binary search for how many patches, in the order of `_order`, must be on for the command to fail."""

    def __init__(
        self,
        readings: list[Reading],
        check: Check,
        dialogue: Dialogue,
        on_run: Callable[[BisectRun], None],
        keep_caches: bool,
    ) -> None:
        self._readings = readings
        self._check = check
        self._dialogue = dialogue
        self._on_run = on_run
        self._keep_caches = keep_caches
        self._disturbance = Disturbance(readings)
        self._depends_on = _depends_on(readings)
        self._order = _in_order(self._depends_on)
        self._runs: list[BisectRun] = []

    def result(self, suspects: Sequence[str]) -> Bisection:
        last = self._with_dependents([patch for patch in suspects if patch in self._order][:1])
        order = self._order = (*(patch for patch in self._order if patch not in last), *last)
        all_off = self._check_that_it_fails()
        good, bad = 0, len(order)
        untried = set(range(1, bad))

        def narrow(size: int) -> None:
            nonlocal good, bad
            untried.remove(size)
            try:
                writes = self._plan(size)
            except RefusedError:
                return  # These patches only come off together.
            status = self._try(size, writes).status
            if status == 0:
                good = size
            elif status != CANNOT_TELL_STATUS:
                bad = size

        if bad - len(last) in untried:
            narrow(bad - len(last))
        if not good:
            self._check_that_it_passes(all_off)
        while between := sorted(size for size in untried if good < size < bad):
            narrow(min(between, key=lambda size: abs(2 * size - good - bad)))
        revert = self._with_dependents(order[good:bad])
        return Bisection(order[good:bad], order[:good], tuple(revert), tuple(self._runs))

    def _with_dependents(self, ids: Sequence[str]) -> list[str]:
        found: list[str] = []
        for patch_id in self._order:
            if patch_id in ids or self._depends_on[patch_id].intersection(found):
                found.append(patch_id)
        return found

    def _check_that_it_fails(self) -> list[Write]:
        """Raises unless the command fails with every patch on. Returns the writes that take them all off."""
        if not self._order:
            way = Hint("Look for other changes", "audit")
            raise PatchbayError("No patch is applied, so there is nothing to bisect.", next_step=way)
        all_off = dry_run_writes(self._plan(0))  # A refusal should not have to wait for a slow command.
        command, patches = shlex.join(self._check.command), count(len(self._order), "patch", "patches")
        run = self._try(len(self._order), [])
        if run.status in (0, CANNOT_TELL_STATUS) and not command:
            raise PatchbayError(
                f"The server answers with {patches} on, and no test fails, so there is nothing to find.",
                next_step=option_hint("Give a test that fails on the wrong answer", "--test", "COMMAND"),
            )
        if run.status in (0, CANNOT_TELL_STATUS):
            raise PatchbayError(
                f"The command {run.verdict} with {patches} on, so there is nothing to find.",
                [command],
                f"It has to fail on the fault, with any exit status but 0 and {CANNOT_TELL_STATUS}.",
            )
        return all_off

    def _check_that_it_passes(self, all_off: list[Write]) -> None:
        command = shlex.join(self._check.command)
        run = self._try(0, all_off)
        if run.status != 0 and not command:
            raise PatchbayError(
                "The server fails even with every patch off, so none of them can be blamed.",
                run.output[-3:],
                Hint("Look for other changes", "audit"),
            )
        if run.status != 0:
            details = [command, *([f"Its exit status was {run.status}."] if run.status else [])]
            for environment in (reading.environment for reading in self._readings):
                details += [
                    f"{environment.label}: pid {process.pid} is serving, with the code that it began with."
                    for process in environment.link.serving(environment.install)[:1]
                ]
            raise PatchbayError(
                f"The command {run.verdict} even with every patch off, so none of them can be blamed.",
                details,
                ["It has to start its own vLLM.", Hint("Look for other changes", "audit")],
            )

    def _plan(self, size: int) -> list[Write]:
        writes = []
        for reading in self._readings:
            applied = {status.id for status in reading.statuses() if status.is_on}
            off = tuple(patch_id for patch_id in reversed(self._order[size:]) if patch_id in applied)
            # Forced, so that a patch that someone else applied is tried too: its bytes come back anyway.
            (write,) = propose_from([reading], Intent(off=off, force=True), None, "bisect")
            if set(write.request.patches) - set(off):
                propose_from([reading], Intent(off=off), None)  # Raises, naming what force would have erased.
            writes.append(write._replace(request=write.request._replace(summary="bisect trial")))
        return writes

    def _try(self, size: int, writes: list[Write]) -> BisectRun:
        total = len(self._order)
        expected = max(2 + (total - 1).bit_length(), len(self._runs) + 1)
        label = f"Run {len(self._runs) + 1} of about {expected}: {size} of {total} on"
        with self._check.in_place(writes, self._keep_caches):
            try:
                outcome = self._check.run(lambda: self._dialogue.progress(label, len(self._runs), expected))
            except (KeyboardInterrupt, CancelledError):
                self._disturbance.refuse_other_builds()  # The caller would say that nothing has changed.
                raise
            self._disturbance.refuse_any(writes)
        run = BisectRun(self._order[:size], *outcome)
        self._runs.append(run)
        self._on_run(run)
        return run


def _depends_on(readings: Sequence[Reading]) -> dict[str, set[str]]:
    """For each patch that is on anywhere, oldest first: those that it needs or covers."""
    age: dict[str, int] = {}
    depends_on: dict[str, set[str]] = {}
    for reading in readings:
        for status in reading.statuses():
            if status.is_on:
                applied = reading.survey.on_disk(status.id)
                age.setdefault(status.id, applied.written_at)
                depends_on.setdefault(status.id, set()).update(status.needs, applied.patch.needs)
                for cover in status.covered_by:
                    depends_on.setdefault(cover, set()).add(status.id)
    return {patch_id: depends_on[patch_id] & age.keys() for patch_id in sorted(age, key=age.__getitem__)}


def _in_order(depends_on: dict[str, set[str]]) -> tuple[str, ...]:
    """The patch ids, each after all that it depends on, as far as the nodes agree on that."""
    placed: dict[str, None] = {}
    waiting = list(depends_on)
    while waiting:
        ready = next((patch for patch in waiting if depends_on[patch] <= placed.keys()), waiting[0])
        waiting.remove(ready)
        placed[ready] = None
    return tuple(placed)
