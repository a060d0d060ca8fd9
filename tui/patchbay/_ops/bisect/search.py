"""Finds the applied patch that makes a command fail.

Each trial is a write that is put in place and then rolled back. So the very same files come back,
the history gains nothing, and after a kill `recover` restores the start.
"""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence

from patchbay._catalog.catalog import Catalog
from patchbay._ops.bisect.disturbance import Disturbance
from patchbay._ops.bisect.health_check import HealthCheck
from patchbay._ops.blame.blame import blame
from patchbay._ops.blame.server_log import ServerLog
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Environment, on_all, require_writable
from patchbay._ops.status import Reading, read
from patchbay._ops.write.commit import dry_run_writes, trial
from patchbay._ops.write.proposal import Write, propose_from
from patchbay._ops.write.retry import recover
from patchbay._planning.change.intent import Intent, RefusedError
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint, Message
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.text import count

CANNOT_TELL_STATUS = 125  # as for git bisect


class BisectRun(NamedTuple):
    applied: tuple[str, ...]
    status: int | None  # None: stopped at the time limit, which is a failure
    output: tuple[str, ...]
    warnings: tuple[Message, ...] = ()  # of caches that may have served it the code of another run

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
    check: HealthCheck,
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
    readings = on_all(lambda each: read(each, catalog), environments)
    if broken_off := [each.environment for each in readings if each.ledger.interrupted]:
        recover(broken_off, keep_caches)
        readings = on_all(lambda each: read(each, catalog), environments)
    suspects = (
        [each for reading in readings for each in blame(reading, evidence).suspects] if evidence else []
    )
    named = [each.id for each in sorted(suspects, key=lambda each: each.closeness) if each.id]
    return _PatchSearch(readings, check, dialogue, on_run, keep_caches).result(named)


class _PatchSearch:
    """A binary search for how many patches, in the order of `_order`, must be on for the command to fail."""

    def __init__(
        self,
        readings: list[Reading],
        check: HealthCheck,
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
        self._rests_on = _rests_on(readings)
        self._order = _in_order(self._rests_on)
        self._runs: list[BisectRun] = []

    def result(self, suspects: Sequence[str]) -> Bisection:
        last = self._with_dependents([each for each in suspects if each in self._order][:1])
        order = self._order = (*(each for each in self._order if each not in last), *last)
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
            if patch_id in ids or self._rests_on[patch_id].intersection(found):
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
        if run.status != 0:
            details = [command, *([f"Its exit status was {run.status}."] if run.status else [])]
            for environment in (each.environment for each in self._readings):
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
        for each in self._readings:
            applied = {status.id for status in each.statuses() if status.is_on}
            off = tuple(patch_id for patch_id in reversed(self._order[size:]) if patch_id in applied)
            # Forced, so that a patch that someone else applied is tried too: its bytes come back anyway.
            (write,) = propose_from([each], Intent(off=off, force=True), None, "bisect")
            if set(write.request.patches) - set(off):
                propose_from([each], Intent(off=off), None)  # Raises, naming what force would have erased.
            writes.append(write._replace(request=write.request._replace(summary="bisect trial")))
        return writes

    def _try(self, size: int, writes: list[Write]) -> BisectRun:
        total = len(self._order)
        expected = max(2 + (total - 1).bit_length(), len(self._runs) + 1)
        label = f"Run {len(self._runs) + 1} of about {expected}: {size} of {total} on"
        with trial(writes, self._keep_caches) as warnings:
            try:
                outcome = self._check.run(lambda: self._dialogue.progress(label, len(self._runs), expected))
            except (KeyboardInterrupt, CancelledError):
                self._disturbance.refuse_other_builds()  # The caller would say that nothing has changed.
                raise
            self._disturbance.refuse_any(writes)
        run = BisectRun(self._order[:size], *outcome, tuple(warnings))
        self._runs.append(run)
        self._on_run(run)
        return run


def _rests_on(readings: Sequence[Reading]) -> dict[str, set[str]]:
    """For each patch that is on anywhere, oldest first: those that it needs or covers."""
    age: dict[str, int] = {}
    rests_on: dict[str, set[str]] = {}
    for each in readings:
        for status in each.statuses():
            if status.is_on:
                applied = each.survey.on_disk(status.id)
                age.setdefault(status.id, applied.remembered.number if applied.remembered else 0)
                rests_on.setdefault(status.id, set()).update(status.needs, applied.patch.needs)
                for cover in status.covered_by:
                    rests_on.setdefault(cover, set()).add(status.id)
    return {patch_id: rests_on[patch_id] & age.keys() for patch_id in sorted(age, key=age.__getitem__)}


def _in_order(rests_on: dict[str, set[str]]) -> tuple[str, ...]:
    """The patch ids, each after all that it rests on, as far as the nodes agree on that."""
    placed: dict[str, None] = {}
    waiting = list(rests_on)
    while waiting:
        ready = next((each for each in waiting if rests_on[each] <= placed.keys()), waiting[0])
        waiting.remove(ready)
        placed[ready] = None
    return tuple(placed)
