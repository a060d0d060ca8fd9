"""Tries a write on the server, and takes it back if the server does not answer."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Literal, NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._ops.api_keys import ApiKeys
from patchbay._ops.bisect import HealthResult
from patchbay._ops.blame.blame import Blame, blame, ranked
from patchbay._ops.blame.server_log import ServerLog
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Environment, attempt_each, on_all
from patchbay._ops.history import propose_last_good, propose_step, read_ledgers
from patchbay._ops.hookless_starts import cover_before_start, doubts_after_start
from patchbay._ops.origins import origins_of
from patchbay._ops.restart.cluster import Attempt, Cluster, Failure, RestartOptions
from patchbay._ops.status import read
from patchbay._ops.write.commit import (
    Done,
    Gate,
    Stopper,
    commit,
    dry_run_writes,
    mark_what_was_serving,
)
from patchbay._ops.write.hookless_builds import has_live_kernel_build, require_no_live_kernel_build
from patchbay._ops.write.proposal import Write
from patchbay._pipeline.verdict import Kind
from patchbay._target.core.errors import Hint, Message, PatchbayError, option_hint
from patchbay._target.packages import snapshots
from patchbay._target.servers import asking
from patchbay._target.store import history
from patchbay._target.store.history import Mark

# Makes the write, and passes what it is given on to `commit` or `carry_out`.
Writer = Callable[[Gate, Stopper], Sequence[Done]]

Outcome = Literal[
    "served",
    "taken-back",
    "kept",  # a rollback that did not cure a server that was down already
    "failed",  # and there was no write to take back
    "stuck",  # the write could not be taken back
]


class Trial(NamedTuple):
    outcome: Outcome
    written: Sequence[Done]
    before: str | None  # the old server's answer
    attempt: Attempt | None  # None: cancelled
    blame: Blame | None = None
    # After a write was taken back:
    second: Attempt | None = None  # None: the operator did not wait for it
    was_restarted: bool = True  # False: the old server never stopped
    notes: Sequence[Message] = ()
    way_back: Hint | None = None  # for a server that is left down

    @property
    def is_up(self) -> bool:
        """Whether the server answered at the end."""
        last = self.second if self.outcome in ("taken-back", "stuck") else self.attempt
        return last is not None and last.is_up


def try_on_server(
    environments: Sequence[Environment],
    write: Writer | None,
    options: RestartOptions,
    dialogue: Dialogue,
    catalog: Catalog,
    made: Sequence[Done] = (),
) -> Trial:
    """Makes the write, restarts the server, and takes the write back if that fails or is cancelled.

    In place of `write`, `made` is a write that has just been made. With neither, it only restarts. It raises
    only before anything has changed, as when the restart could lose a container.
    """
    cluster = Cluster(environments, options, dialogue)
    reply = cluster.ask_as_found()
    if reply.kind == asking.UNASKABLE and not options.test:
        raise PatchbayError(
            "The server cannot be asked, so nothing was changed.",
            [f"{reply.text[0].upper()}{reply.text[1:]}."],
            option_hint("Give a request of your own", "--test", "COMMAND"),
        )
    for done in made:
        _mark(done.write.environment, Mark(history.UNTRIED))
    written = list(map(_as_restarted, _make(write, cluster, options) if write else made))
    trial = Trial("served", written, reply.answer, None)
    try:
        cluster.mind_edits(cover_before_start, catalog)
        trial = _judge(trial, cluster, environments, catalog, cluster.was_down(reply))
        if trial.is_up:
            cluster.mind_edits(doubts_after_start, catalog)
    finally:
        notes = cluster.settle()
    way_back = None if trial.is_up else _way_back(environments)
    return trial._replace(notes=[*trial.notes, *notes], way_back=way_back)


def _make(write: Writer, cluster: Cluster, options: RestartOptions) -> Sequence[Done]:
    """Makes the write. If that fails after the server was stopped for it, starts the server again."""
    is_stopped = False

    def stop_if_needed(writes: Sequence[Write]) -> None:
        nonlocal is_stopped
        if options.command:  # Only that command can stop it.
            require_no_live_kernel_build(writes, can_restart=False)
        elif has_live_kernel_build(writes):
            dry_run_writes(writes)  # A refusal should find the server still up.
            with suppress(PatchbayError):
                mark_what_was_serving(writes, dict.fromkeys(write.environment for write in writes))
            is_stopped = True
            cluster.stop()

    try:
        return write(mark_untried, stop_if_needed)
    except PatchbayError as error:
        if is_stopped:
            ending = "is starting again."
            with suppress(CancelledError):
                failure = cluster.start(with_test=False, stage="Starting the old code").failure
                ending = f"is down. {failure.reason}" if failure else "is up again."
            error.details.append(f"The server was stopped for this write, and {ending}")
            error.steps += cluster.settle()
        raise


def _stop_nothing(writes: Sequence[Write]) -> None:
    """For a write that must go ahead, or whose server is stopped already."""


def _way_back(environments: Sequence[Environment]) -> Hint:
    """The first that would change something. A recreated container knows of no state that served."""
    with suppress(PatchbayError):
        if any(write.request.changes for write in propose_last_good(environments)):
            return Hint("Go back to the newest state that served", "undo", flags=("--last-good", "--restart"))
    with suppress(PatchbayError):
        request = propose_step(environments, "undo")[0].request
        if not any(request.records.values()):  # It would put no patch back on.
            lead = f"No other state is known to have served. To {request.summary}"
            return Hint(lead, "undo", flags=("--restart",))
    return Hint("No other state is known to have served. See what was changed", "audit")


def _as_restarted(done: Done) -> Done:
    """The restart judges this node's caches anew."""
    outdated = Kind.STALE_CACHE, done.write.environment.label
    findings = [finding for finding in done.write.findings if (finding.kind, finding.node) != outdated]
    return done._replace(write=done.write._replace(findings=findings))


def can_bring_back(environments: Sequence[Environment]) -> bool:
    """Whether the server is down, and `--restart` knows how to start it."""
    with suppress(PatchbayError):
        return Cluster(environments, RestartOptions(), Dialogue()).is_down
    return False


def with_restart(found: Blame) -> Blame:
    """Makes each suspect's remedy restart the server too."""

    def advise(hint: Message) -> Message:
        return hint._replace(flags=(*hint.flags, "--restart")) if isinstance(hint, Hint) else hint

    return found._replace(suspects=[one._replace(hint=advise(one.hint)) for one in found.suspects])


def mark_untried(write: Write) -> list[Message]:
    link, install = write.environment
    if write.is_made_here:
        link.call(history.mark_open_write, install)
    return []


def _judge(
    trial: Trial, cluster: Cluster, environments: Sequence[Environment], catalog: Catalog, was_down: bool
) -> Trial:
    written = [done for done in trial.written if done.entry]
    with suppress(CancelledError):
        trial = trial._replace(attempt=cluster.restart())
    if moved := _moved_on(written):
        note = f"{moved[0].label} has had another write meanwhile, or its container was replaced."
        return _not_run(trial, {moved[0]: [note]})
    if trial.attempt and not trial.attempt.failure:
        if undone := _undone_by_the_start(written):
            return _not_run(trial, undone)
        if outdated := cluster.doubts_of_caches():
            return _not_run(trial, outdated, "The server may run old code from its cache.")
        mark_all(environments, trial.attempt)
        return trial
    is_kept = trial.attempt is not None and was_down and all(_is_rollback(done.write) for done in written)
    find_blame = partial(_blame, cluster.logs() if trial.attempt else {}, catalog, cluster.keys)
    if is_kept or not written:
        trial = trial._replace(outcome="kept" if written else "failed", blame=find_blame())
        if trial.attempt:
            mark_all(environments, trial.attempt, trial.blame)
        return trial
    return _take_back(trial, cluster, environments, catalog, find_blame)


def _not_run(
    trial: Trial,
    causes: Mapping[Environment, Sequence[Message]],
    reason: str = "The server does not run this write.",
) -> Trial:
    failure = Failure("start", reason, next(iter(causes)))
    outcome: Outcome = "stuck" if any(done.entry for done in trial.written) else "failed"
    notes = [note for found in causes.values() for note in found]
    return trial._replace(
        outcome=outcome, attempt=Attempt(None, 0, failure), second=trial.attempt, notes=notes
    )


def _take_back(
    trial: Trial,
    cluster: Cluster,
    environments: Sequence[Environment],
    catalog: Catalog,
    find_blame: Callable[[], Blame | None],
) -> Trial:
    written = [done for done in trial.written if done.entry]
    trial = trial._replace(outcome="taken-back", was_restarted=not cluster.is_as_found())
    if trial.was_restarted:
        with suppress(PatchbayError):  # A node that cannot be reached says so below.
            cluster.stop()
    trial = trial._replace(blame=find_blame())
    try:
        undo(written)
    except PatchbayError as error:
        trial = trial._replace(outcome="stuck", notes=[error.title, *error.details, *error.steps])
    for done in written:
        assert done.entry
        _mark(done.write.environment, _mark_for(trial.attempt, trial.blame), done.entry.number)
    with suppress(CancelledError):
        if trial.was_restarted:
            cluster.mind_edits(cover_before_start, catalog)  # The old code has another folder.
            trial = trial._replace(second=cluster.start(with_test=False, stage="Starting the old code"))
            assert trial.second
            if trial.outcome == "taken-back":
                mark_all(environments, trial.second)
            if trial.second.is_up:
                doubts = [note for notes in cluster.doubts_of_caches().values() for note in notes]
                trial = trial._replace(notes=[*trial.notes, *doubts])
        else:
            reply = cluster.ask_as_found()
            failure = None if reply.is_up else Failure("request", f"The request failed: {reply.text}.")
            trial = trial._replace(second=Attempt(reply.answer, 0, failure))
    return trial


def undo(written: Sequence[Done]) -> list[Done]:
    """Takes back a write that has just been made, on all its nodes. It cannot be cancelled."""
    entries = {done.write.environment: done.entry for done in written if done.entry}
    if any(done.write.hosts for done in written):  # Their history is there even if the container is new.
        was_undo = written[0].write.request.action == "undo"
        return commit(
            propose_step(list(entries), "redo" if was_undo else "undo"), Dialogue(), stopper=_stop_nothing
        )

    def plan(node: Environment) -> Write:
        return Write(node, node.call(history.inverse_request, entries[node]))

    return commit(on_all(plan, list(entries)), Dialogue(), stopper=_stop_nothing)


def _is_rollback(write: Write) -> bool:
    return not write.plan.applied if write.plan else write.request.action != "redo"


def _moved_on(written: Sequence[Done]) -> list[Environment]:
    """The nodes whose newest entry is no longer this write's."""

    def has_moved_on(done: Done) -> bool:
        # A write that reached the host outlives its container, so only the host's history counts.
        link, install = (done.write.hosts or [done.write])[0].environment
        newest = link.call(history.entries, install, 1)
        return [entry.group for entry in newest] != [done.entry and done.entry.group]

    moved = attempt_each(has_moved_on, written)
    return [done.write.environment for done, has in zip(written, moved, strict=True) if has is True]


def _undone_by_the_start(written: Sequence[Done]) -> dict[Environment, list[str]]:
    """Reads the written files again, and names those that are no longer as written, with their origins."""

    def undone(done: Done) -> list[str]:
        node, changes = done.write.environment, done.write.request.changes
        now = node.call(snapshots.snapshot, [change.path for change in changes]).files
        paths = [path for path, _, after in changes if path not in now or now[path] != after]
        said = {path: f" {origin.sentence}" for path, origin in origins_of(node, paths).items()}
        return [f"{path} is no longer as it was written.{said.get(path, '')}" for path in paths]

    results = zip(written, attempt_each(undone, written), strict=True)
    return {
        done.write.environment: [found.one_line()] if isinstance(found, PatchbayError) else found
        for done, found in results
        if found
    }


def _blame(logs: dict[Environment, bytes], catalog: Catalog, keys: ApiKeys) -> Blame | None:
    """What `blame` says of the node whose log has the likeliest suspect, or else an error."""
    nodes = [node for node, log in logs.items() if log.strip()]
    results = attempt_each(lambda node: blame(read(node, catalog), ServerLog(logs[node]), keys=keys), nodes)
    found = [result for result in results if isinstance(result, Blame)]
    if suspects := ranked(found):
        return found[suspects[0][0]]
    return next((result for result in found if result.error), None)


def mark_all(environments: Sequence[Environment], attempt: Attempt, found: Blame | None = None) -> None:
    """Notes in each node's history how its present state fared."""
    mark = _mark_for(attempt, found)._replace(group=os.urandom(8).hex())
    attempt_each(lambda node: _mark(node, mark), environments)


def _mark_for(attempt: Attempt | None, found: Blame | None) -> Mark:
    if attempt is None:
        return Mark(history.CANCELLED)
    if attempt.failure is None:
        return Mark(history.SERVED)
    error = found.error[:300] if found and found.error else ""
    return Mark(history.FAILED, reason=f"{attempt.failure.reason} {error}".strip())


def _mark(node: Environment, mark: Mark, number: int | None = None) -> None:
    with suppress(PatchbayError):  # Someone who may restart the server may not own its files.
        number = read_ledgers([node])[0].newest_entry if number is None else number
        node.call(history.mark, number, mark)


# `bisect --restart`: each run is a start of the server itself.
# An open write would not outlive a container's restart. So each run's write is committed, and then undone.


class ServerCheck:
    """A check for `bisect`. Call `finish` however that ends."""

    command = ()

    def __init__(
        self, environments: Sequence[Environment], options: RestartOptions, dialogue: Dialogue
    ) -> None:
        self._environments = environments
        self._cluster = Cluster(environments, options, dialogue)
        self._was_down = self._cluster.was_down(self._cluster.ask_as_found())
        self._attempt: Attempt | None = None
        self._came_up: list[Sequence[Write]] = []
        self._has_run = self._is_stopped = self._keep_caches = False

    @contextmanager
    def in_place(self, writes: Sequence[Write], keep_caches: bool) -> Iterator[None]:
        self._has_run, self._keep_caches, self._attempt = True, keep_caches, None
        self._stop()
        with self._written(writes):
            try:
                yield
            finally:
                if self._attempt:
                    mark_all(self._environments, self._attempt)
                    if self._attempt.is_up:
                        self._came_up.append(writes)
                if writes:
                    self._stop()

    def run(self, tick: Callable[[], None]) -> HealthResult:
        self._is_stopped = False
        self._attempt = self._cluster.start()
        failure = self._attempt.failure
        if failure is None:
            return HealthResult(0, ())
        return HealthResult(
            failure.status if failure.step == "test" else 1, (*failure.output, failure.reason)
        )

    def finish(self) -> list[Message]:
        """Leaves a server that was up, or starting, running, and says how it is left."""
        notes: list[Message] = []
        if self._has_run and not self._was_down:
            try:
                notes = [self._bring_back()]
            except CancelledError:
                notes = ["The server is starting."]
        elif self._is_stopped:
            notes = ["The server was down, and is left stopped."]
        return [*notes, *self._cluster.settle()]

    def _bring_back(self) -> str:
        """Starts it with the most patches that let it come up. Otherwise how it was started could be lost."""
        if self._is_stopped or self._attempt is None or [] not in self._came_up:
            writes = min(self._came_up, key=_patches_off, default=[])
            with suppress(PatchbayError):
                self._stop()
            with self._written(writes):
                attempt = self._cluster.start(with_test=False)
            if attempt.failure:
                return f"The server is down. {attempt.failure.reason}"
            if off := sorted({patch for write in writes for patch in write.request.patches}):
                return f"The server is up, but was started without {', '.join(off)}."
        return "The server is up, with the files as they are."

    def _stop(self) -> None:
        if not self._is_stopped:
            self._cluster.stop()
            self._is_stopped = True

    @contextmanager
    def _written(self, writes: Sequence[Write]) -> Iterator[None]:
        written = (
            commit(writes, Dialogue(), mark_untried, self._keep_caches, stopper=_stop_nothing)
            if writes
            else []
        )
        try:
            yield
        finally:
            if written:
                undo(written)


def _patches_off(writes: Sequence[Write]) -> int:
    return sum(len(write.request.patches) for write in writes)
