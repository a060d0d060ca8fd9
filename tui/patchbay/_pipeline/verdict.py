"""The verdict on "these patches, on that build", as typed findings.

An exported mod carries this part. `_ops/verdict.py` adds what only Patchbay can judge, and compares nodes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum, IntEnum
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog, is_built_in
from patchbay._pipeline.reading import EnvironmentLayout, Target
from patchbay._planning.change.plan import Problem, RefusedError
from patchbay._planning.change.planner import misordered
from patchbay._planning.names.check import NameProblem, name_faults
from patchbay._planning.names.modules import bound_by, parse
from patchbay._planning.state.status import PatchStatus, State
from patchbay._planning.state.survey import Survey
from patchbay._planning.state.verdicts import doubled_files, why_erased
from patchbay._target.caches import prebuilt
from patchbay._target.core.errors import Hint, Message, option_hint
from patchbay._target.core.install import digest
from patchbay._target.core.requests import Change, Ledger
from patchbay._target.core.text import count, few_in_a_line
from patchbay._target.store import history

INTERRUPTED = Hint("A write was interrupted here. Finish or cancel it", "recover")
MAX_NAMED = 5


def run_faults(target: Target, survey: Survey, ids: Collection[str]) -> dict[str, list[NameProblem]]:
    """The problems that these applied patches bring and that running code can meet, by patch."""
    faults = name_faults(survey, ids, EnvironmentLayout(target)) if ids else {}
    real = {
        patch_id: [one for one in problems if not one.for_typing] for patch_id, problems in faults.items()
    }
    return {patch_id: problems for patch_id, problems in real.items() if problems}


class Past(NamedTuple):
    """What a write knows of the builds that its patches come from."""

    survey: Survey | None = None  # before the write, which replaces the history's record
    exported_for: Sequence[str] = ()  # the versions that a mod was made for
    exported_with: Collection[str] = ()  # the names that were at fault there already
    shipped: Collection[str] = ()  # the patches that never went on there, so that it shows nothing of them

    def broken_by_build(self, target: Target, patch_id: str, problem: NameProblem) -> bool:
        """Whether the patch comes from another build, which had the name that this one lacks."""
        if problem.kind not in ("import", "undefined"):
            return False
        link, install = target
        if self.exported_for and patch_id not in self.shipped:
            return install.vllm_version not in self.exported_for and problem.name not in self.exported_with
        if self.survey is None:
            return False
        applied = self.survey.texts(patch_id)[0]
        if problem.kind == "import":
            made_for = applied.remembered.vllm_version if applied.remembered else applied.patch.base
            return made_for not in (None, install.vllm_version)
        if applied.journaled or not applied.record or problem.path not in applied.record.before:
            return False
        earlier = link.call(history.stored, install, [applied.record.before[problem.path]])
        return any(problem.name in bound_by(tree) for tree in map(parse, earlier.values()) if tree)


class Kind(Enum):
    """What was found: its name in JSON, and words that complete a sentence about the patch or the node."""

    INVALID = "invalid", "cannot be read"
    DRIFTED = "drifted", "is drifted"
    INAPPLICABLE = "inapplicable", "is inapplicable"
    COLLIDES = "collides", "cannot be on with the others"
    DROPPED = "dropped", "should be on, and is not"
    NOT_APPLIED = "not_applied", "is not applied"
    UNWANTED = "unwanted", "should be off"
    OUT_OF_ORDER = "out_of_order", "has its patches in another order"
    UNTRIED = "untried", "was adopted on another build"
    PARTLY_ADOPTED = "partly_adopted", "holds only part of its mod"
    CANNOT_RUN = "cannot_run", "cannot run"
    NO_EFFECT = "no_effect", "cannot take effect"
    APPLIED_TWICE = "applied_twice", "is applied twice"
    UNVERIFIED = "unverified", "did not pass verification"
    HIDES_UPSTREAM = "hides_upstream", "hides upstream's changes"
    START_FAILS = "start_fails", "fails"
    NOT_LASTING = "not_lasting", "has a change that does not last"
    UNDONE_AT_START = "undone_at_start", "has a change that its next start undoes"
    STALE_CACHE = "stale_cache", "may start with old code from its cache"
    NOT_JUDGED = "not_judged", "could not be judged"
    STRAY_EDITS = "stray_edits", "has edits that the recipe does not make"
    SOURCE_CHANGED = "source_changed", "is not as it was adopted"
    UNSETTLED = "unsettled", "has an unfinished write"
    NODES_DIFFER = "nodes_differ", "differs between nodes"
    SERVERS_DIFFER = "servers_differ", "has servers that run different code"
    AWAITS_RESTART = "awaits_restart", "awaits a restart"

    def __init__(self, json_name: str, headline: str) -> None:
        self.json_name = json_name
        self.headline = headline


class Weight(IntEnum):
    """What a finding does. Each weight also does what the lighter ones do."""

    SAID = 0
    FAILS_GATE = 1  # every --check, and `verify`
    FAILS_WRITE = 2  # the write goes on, and its exit status is 1
    REFUSES_WRITE = 3  # one that is to put the finding's patch on


class Finding(NamedTuple):
    kind: Kind
    patch: str | None  # None: it is about the node, or all the nodes
    reason: str  # whole sentences, which need not name the patch or the node
    next_step: Hint | None = None
    weight: Weight = Weight.FAILS_GATE
    node: str | None = None  # filled in by `judge_build`; None for a finding about all the nodes
    problems: tuple[NameProblem, ...] = ()  # those behind CANNOT_RUN, each with its line

    @property
    def summary(self) -> str:
        return f"{self.patch or self.node or 'the cluster'} {self.kind.headline}"

    @property
    def messages(self) -> list[Message]:
        text = f"{self.patch} {self.kind.headline}. {self.reason}".rstrip() if self.patch else self.reason
        return [message for message in (text, self.next_step) if message]


class Depth(IntEnum):
    """How much a judgement may cost."""

    QUICK = 0  # a plain `status`, and the app's first paint
    FULL = 1  # writes, gates and `verify`
    TYPED = 2  # `port` and `matrix`, which may run a type checker


class Case(NamedTuple):
    """The question for one node: are these patches sound on that build?"""

    target: Target
    survey: Survey  # the files as they are, or as a plan would leave them
    ids: Sequence[str]  # the patches in question, on or off
    wanted: Sequence[str] = ()  # those of them that must be on
    profile: str | None = None  # the file that lists `wanted`: they must be in its order, and all others off
    changes: Sequence[Change] = ()  # what `survey` has and the disk does not have yet
    ledger: Ledger | None = None
    node: str | None = None
    depth: Depth = Depth.FULL
    catalog: Catalog | None = None
    expected: Mapping[str, str] = {}  # the digests that a recipe's mods leave, by path
    known: Sequence[Finding] = ()  # found on the way here, such as the planner's refusals
    past: Past = Past()

    @property
    def is_whole(self) -> bool:
        """Whether the whole environment is in question, and not only some patches."""
        return self.profile is not None or set(in_question(self.survey)) <= set(self.ids)

    @property
    def statuses(self) -> list[PatchStatus]:
        known = set(self.survey.ids)
        return [self.survey.status(patch_id) for patch_id in self.ids if patch_id in known]

    @property
    def applied(self) -> list[str]:
        """The patches in question that are on."""
        return [status.id for status in self.statuses if status.is_on]


def in_question(survey: Survey) -> list[str]:
    """The patches to judge when none is named: all but the built-in ones that are for other builds."""

    def is_for_other_builds(status: PatchStatus) -> bool:
        is_unfit = status.state is State.INAPPLICABLE or status.needs_port
        return is_unfit and is_built_in(status.source) and not survey.is_dropped(status.id)

    return [patch_id for patch_id in survey.ids if not is_for_other_builds(survey.status(patch_id))]


Judgement = Callable[[Case], Iterable[Finding]]


def judge_build(case: Case, more: Sequence[Judgement] = ()) -> list[Finding]:
    """Return all that is wrong with a case. `more` are the judgements that a mod cannot carry."""
    found = [*case.known, *(finding for judgement in (*JUDGEMENTS, *more) for finding in judgement(case))]
    return list(dict.fromkeys(finding._replace(node=case.node) for finding in found))


def messages_of(findings: Iterable[Finding]) -> list[Message]:
    return list(dict.fromkeys(message for finding in findings for message in finding.messages))


def fails_gate(findings: Iterable[Finding]) -> bool:
    return any(finding.weight >= Weight.FAILS_GATE for finding in findings)


def fails_write(findings: Iterable[Finding]) -> bool:
    return any(finding.weight >= Weight.FAILS_WRITE for finding in findings)


def admit(findings: Iterable[Finding], wanted: Collection[str], force: bool) -> list[Finding]:
    """Return the findings that a write goes on with, or raise RefusedError.

    Only a `wanted` patch can refuse it, so nothing stops a rollback.
    """
    problems, admitted = [], []
    for finding in findings:
        is_forceable = finding.kind is not Kind.NOT_APPLIED
        if finding.weight is not Weight.REFUSES_WRITE:
            admitted.append(finding)
        elif finding.patch is None or finding.patch not in wanted or (force and is_forceable):
            admitted.append(finding._replace(weight=Weight.FAILS_GATE))
        else:
            problem = Problem(finding.patch, finding.kind.headline, (finding.reason,), finding.next_step)
            if is_forceable:
                problem = problem._replace(forceable=True, last_resort=option_hint("Do it anyway", "--force"))
            problems.append(problem)
    if problems:
        raise RefusedError(problems)
    return admitted


def judge_states(case: Case) -> Iterator[Finding]:
    """Find each patch that is not in the state that it should be in."""
    known, wanted = set(case.survey.ids), set(case.wanted)
    excused = {finding.patch for finding in case.known if finding.weight is Weight.REFUSES_WRITE}
    for patch_id in case.ids:
        if patch_id not in known:
            if patch_id in wanted:
                yield Finding(Kind.INVALID, patch_id, "There is no patch of that name.")
        elif patch_id not in excused and (finding := _wrong_state(case.survey, patch_id, patch_id in wanted)):
            yield finding
    if case.profile is None:
        return
    for patch_id in unwanted(case.survey, wanted):
        reason = "It is on." if case.survey.status(patch_id).is_on else "Part of it is there."
        yield Finding(Kind.UNWANTED, patch_id, reason, Hint("Take it off", "revert", (patch_id,)))


def _wrong_state(survey: Survey, patch_id: str, is_wanted: bool) -> Finding | None:
    status = survey.status(patch_id)
    state, reason = status.state, status.reason or ""
    if state in (State.PATCHED, State.UPSTREAM):
        return None
    if survey.is_dropped(patch_id):
        return _dropped(status)
    if state is State.INVALID:
        return Finding(Kind.INVALID, patch_id, reason, status.hint)
    if state is State.DRIFTED:
        return Finding(Kind.DRIFTED, patch_id, reason, status.hint)
    if not is_wanted:
        return None
    if state is State.INAPPLICABLE:
        return Finding(Kind.INAPPLICABLE, patch_id, reason, status.hint)
    return Finding(
        Kind.NOT_APPLIED, patch_id, "", Hint("Put it on", "apply", (patch_id,)), Weight.REFUSES_WRITE
    )


def _dropped(status: PatchStatus) -> Finding:
    if status.lost and status.lost.fits and not status.lost.edited:
        way = Hint("Put it back", "apply", flags=("--wiped",))
    elif status.state is State.PRISTINE:
        way = Hint("Put it back", "apply", (status.id,))
    elif status.lost and (status.needs_port or status.hint is None):
        way = Hint("Carry what was wiped to this build", "port", flags=("--wiped",))
    else:
        way = status.hint or Hint("See why", "status", (status.id,))
    return Finding(
        Kind.DROPPED, status.id, status.reason or "Its files were replaced.", way, Weight.FAILS_WRITE
    )


def unwanted(survey: Survey, wanted: Collection[str]) -> list[str]:
    """The patches that are in the files, whole or in part, and that `wanted` does not explain."""
    statuses = list(map(survey.status, survey.ids))
    explained = {path for status in statuses if status.is_on for path in status.files}

    def is_there(status: PatchStatus) -> bool:
        if status.is_on:
            return not survey.echoes(status.id, wanted)
        if status.lost or status.state is not State.DRIFTED:
            return bool(status.lost and status.lost.left_behind)
        # Traces in a file that an applied patch edits may well be that patch's.
        has_traces = survey.verdict(status.id).traces and not explained.intersection(status.files)
        return has_traces or bool(survey.remnants(status.id)) or survey.texts(status.id)[0].journaled

    return [status.id for status in statuses if status.id not in wanted and is_there(status)]


def _unsettled(case: Case) -> Iterator[Finding]:
    if case.ledger and case.ledger.interrupted:
        way = INTERRUPTED._replace(lead="Finish or cancel it")
        yield Finding(Kind.UNSETTLED, None, "A write was interrupted here.", way)
    elif case.ledger and case.ledger.busy:
        yield Finding(Kind.UNSETTLED, None, "A write is under way, so these states may be about to change.")


def _wrong_order(case: Case) -> Iterator[Finding]:
    if case.profile and not any(judge_states(case)) and (ids := misordered(case.survey, case.wanted)):
        reason = f"The files would differ if {', '.join(ids)} had gone on in the order that is asked for."
        yield Finding(Kind.OUT_OF_ORDER, None, reason, Hint("Reapply them", "sync", (case.profile,)))


def _stray_edits(case: Case) -> Iterator[Finding]:
    """Find the files that differ from what a recipe's mods write, though all its patches are on."""
    files = case.survey.snapshot.files
    paths = [path for path, left in case.expected.items() if path in files and digest(files[path]) != left]
    if paths and not any(judge_states(case)):
        reason = (
            f"The recipe's patches are on, but other edits make {few_in_a_line(paths, MAX_NAMED)} differ "
            "from what its mods write. If the build itself has changed, adopt the recipe again."
        )
        yield Finding(Kind.STRAY_EDITS, None, reason, Hint("See the edits", "audit", flags=("--diff",)))


def _loaded_instead(case: Case) -> Iterator[Finding]:
    """Find the patched files that are never read, since something else is loaded in their place."""
    link, install = case.target
    files = case.survey.snapshot.files

    def warnings(ids: Iterable[str]) -> list[str]:
        paths = {path for patch_id in ids for path in case.survey.status(patch_id).files if files.get(path)}
        if case.depth is Depth.QUICK:
            paths = set(filter(prebuilt.is_kernel_source, paths))
        return link.call(prebuilt.warnings, install, sorted(paths)) if paths else []

    if not warnings(case.applied):  # Asked of them all first, since each question is a round trip.
        return
    for patch_id in case.applied:
        yield from (Finding(Kind.NO_EFFECT, patch_id, warning) for warning in warnings([patch_id]))


def _not_there_once(case: Case) -> Iterator[Finding]:
    """Find the patches that a later one erased, and those whose change was made a second time."""
    for patch_id in case.applied:
        if reason := why_erased(case.survey, patch_id):
            way = Hint(
                "If they are a recipe's mods, add the recipe again. See what is on top", "status", (patch_id,)
            )
            yield Finding(Kind.NO_EFFECT, patch_id, reason, way)
        elif paths := doubled_files(case.survey, patch_id):
            reason = f"{few_in_a_line(paths, MAX_NAMED)} has a second copy of its change."
            way = Hint("Put the original back, then apply it again", "restore", tuple(paths))
            yield Finding(Kind.APPLIED_TWICE, patch_id, reason, way)


def _cannot_run(case: Case) -> Iterator[Finding]:
    """Find the names and imports that the patches use, and that the patched build lacks."""
    if case.depth is Depth.QUICK:
        return
    survey, changed = case.survey, {change.path for change in case.changes}
    # A write can also break a patch that it leaves on, by taking away what that one uses.
    others = [patch_id for patch_id in survey.ids if changed and survey.status(patch_id).is_on]
    for patch_id, problems in run_faults(case.target, survey, dict.fromkeys(case.applied + others)).items():
        # One that is on already must not stop a write that is about the others.
        is_written = not changed or not changed.isdisjoint(survey.status(patch_id).files)
        refuses = is_written and any(
            problem.at_import or case.past.broken_by_build(case.target, patch_id, problem)
            for problem in problems
        )
        yield cannot_run(patch_id, problems, Weight.REFUSES_WRITE if refuses else Weight.FAILS_GATE)


def cannot_run(patch_id: str, problems: Sequence[NameProblem], weight: Weight = Weight.FAILS_GATE) -> Finding:
    """One finding for a patch's problems, which tells each once however many files have it."""
    by_text: dict[str, list[NameProblem]] = {}
    for problem in sorted(problems, key=lambda problem: not problem.at_import):
        by_text.setdefault(problem.text, []).append(problem)
    sentences = [
        f"{first}, and in {count(len(others), 'other file')}." if others else f"{first}."
        for first, *others in by_text.values()
    ]
    if len(sentences) > MAX_NAMED:
        sentences[MAX_NAMED:] = [f"And {len(sentences) - MAX_NAMED} more like these."]
    way = Hint("Mend it", "edit", (patch_id,))
    return Finding(Kind.CANNOT_RUN, patch_id, " ".join(sentences), way, weight, problems=tuple(problems))


JUDGEMENTS: tuple[Judgement, ...] = (
    _unsettled,
    judge_states,
    _wrong_order,
    _stray_edits,
    _loaded_instead,
    _not_there_once,
    _cannot_run,
)
