"""Plans a write: turns an intent into new file contents, or into the problems that prevent it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from patchbay._planning.change.draft import Draft
from patchbay._planning.change.plan import (
    Intent,
    Plan,
    Problem,
    RefusedError,
    as_one_plan,
    drifted,
    out_of_order,
)
from patchbay._planning.change.read_back import ReadBack, survey_after
from patchbay._planning.execute_bits import plan_bits
from patchbay._planning.state.bound_patch import bottom_first
from patchbay._planning.state.part import Part
from patchbay._planning.state.placing import PlacedPart, is_at_stated_lines, place
from patchbay._planning.state.status import PatchStatus, State, Verdict
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import Hint
from patchbay._target.core.hunks import lines_of
from patchbay._target.core.requests import Change

NEAR = 40  # lines between the hunks of two patches that are worth trying on one another


def written_on(survey: Survey, patch_id: str, others: Collection[str]) -> Iterator[str]:
    """Those of `others` that the patch would rest on, although it also fits without them, at another line."""
    for part, stack in survey.stacks.of(patch_id):
        matches = (step.edit.match(stack.top, None) for step in part.steps if len(stack.parts) > 1)
        if not any(match and match.is_unapplied and not is_at_stated_lines(match) for match in matches):
            continue
        for other in stack.parts.values():
            if other is part or other.key not in others or patch_id in other.needs or not _feeds(other, part):
                continue
            lower = place(stack.layers, other)
            upper = place(lower.layers, part) if isinstance(lower, PlacedPart) else None
            if isinstance(upper, PlacedPart) and other.key in upper.layers.by_key[part.key].rests_on:
                yield other.key


def _feeds(lower: Part, upper: Part) -> bool:
    """Whether `lower` adds a line that a hunk of `upper` looks for, at about the same place."""
    return any(
        (set(lines_of(below.new)) - set(lines_of(below.old))).intersection(lines_of(above.old))
        for below in lower.hunks
        for above in upper.hunks
        if below.line and above.line and abs(below.line - above.line) <= NEAR
    )


def make_plan(survey: Survey, intent: Intent, stored: Mapping[str, bytes] = {}) -> Plan:
    """Returns the plan that carries out `intent`.

    `stored` holds earlier bytes by digest, for --force. Raises RefusedError.
    """
    is_whole, intent = intent.others_off, with_dependencies(survey, intent)
    erased: list[str] = []
    while True:
        try:
            extended = intent._replace(off=(*intent.off, *erased))
            plan = _in_a_working_order(survey, extended, stored)
        except RefusedError as refusal:
            if is_whole and not erased and (from_scratch := _plan_from_scratch(survey, intent, stored)):
                return from_scratch
            more = [other for other in refusal.blockers if other not in (*intent.on, *intent.off, *erased)]
            if not intent.force or not more:
                raise
            erased += more
        else:
            if is_whole and _leaves_unwanted(survey, plan.after, intent):
                plan = _plan_from_scratch(survey, intent, stored) or plan
            elif is_whole:
                plan = _reordered(survey, extended, stored, plan)
            notes = tuple(f"Forcing erases {other}, which was in the way." for other in erased)
            return plan._replace(notes=(*notes, *plan.notes), erasures=notes)


def _reordered(survey: Survey, intent: Intent, stored: Mapping[str, bytes], plan: Plan) -> Plan:
    """Returns `plan`, or one that reapplies some patches if the intent's order gives other bytes.

    So a profile gives the same bytes whatever was on before.
    """
    moved = [
        patch_id
        for patch_id in out_of_order(plan.after, intent.on)
        if patch_id not in plan.applied and survey.status(patch_id).is_on
    ]
    # A download may be a placeholder as yet, and its order changes nothing.
    edits = (edit for patch_id in moved for edit in survey.subjects.by_key[patch_id].edits)
    downloaded = {edit.download.path for edit in edits if edit.download}
    if moved:
        with suppress(RefusedError):
            ordered = _in_a_working_order(survey, intent, stored, moved)
            if {change.path for change in {*ordered.changes} ^ {*plan.changes}} - downloaded:
                said = {_is_applied(patch_id) for patch_id in moved}
                notes = [note for note in ordered.notes if note not in said]
                notes.append(f"To get the order that is asked for, it reapplies {', '.join(moved)}.")
                applied = tuple(key for key in intent.on if key in (*ordered.applied, *moved))
                return ordered._replace(applied=applied, notes=tuple(notes))
    return plan


def misordered(survey: Survey, ids: Sequence[str]) -> tuple[str, ...]:
    """Those of these applied patches that would give other bytes if they had gone on in this order."""
    unchanged = Plan((), (), (), {}, (), survey, {}, ())
    return _reordered(survey, Intent(on=tuple(ids)), {}, unchanged).applied


def _in_a_working_order(
    survey: Survey, intent: Intent, stored: Mapping[str, bytes], moved: Sequence[str] = ()
) -> Plan:
    """Plans the intent, and if that is refused, tries the patches in other orders.

    A `replace` may edit a line that a hunk also changes, and then the two apply in one order only.
    `moved` are applied patches that go on again.
    """
    try:
        return _Planner(survey, intent, stored).plan(moved)
    except RefusedError as refusal:
        if all(problem.may_go_first for problem in refusal.problems):
            first = [problem.patch for problem in reversed(refusal.problems)]
            reordered = with_dependencies(survey, intent._replace(on=(*first, *intent.on)))
            with suppress(RefusedError):
                return _Planner(survey, reordered, stored).plan(moved)
        if lifted := _dependents_of_outdated(survey, intent):
            with suppress(RefusedError):
                return _Planner(survey, intent, stored).plan(list(dict.fromkeys([*moved, *lifted])))
        raise


def _leaves_unwanted(before: Survey, after: Survey, intent: Intent) -> bool:
    """Whether the plan leaves on an unwanted patch, other than one whose change the wanted ones also make."""
    wanted = set(intent.on)
    left_on = [
        patch_id for patch_id in before.ids if patch_id not in wanted and before.status(patch_id).is_on
    ]
    return any(
        _counts_as_applied(after, patch_id, wanted) for patch_id in left_on if patch_id not in intent.off
    )


def _plan_from_scratch(survey: Survey, intent: Intent, stored: Mapping[str, bytes]) -> Plan | None:
    """Plans a sync as reverting every patch and then applying the wanted ones.

    None if it cannot. Two recipes may stack one patch in different orders, or have two patches that make the
    same edit.
    """
    staying = [patch_id for patch_id in intent.on if survey.status(patch_id).is_on]
    current = [patch_id for patch_id in staying if not survey.status(patch_id).outdated]
    twins = [
        patch_id
        for patch_id in survey.ids
        if patch_id not in (*staying, *intent.off) and survey.status(patch_id).is_on
    ]
    if intent.force or not (staying or intent.off) or not _can_reapply(survey, current):
        return None
    try:
        cleared = _Planner(survey, Intent(off=(*intent.off, *twins, *staying)), stored).plan()
        plan = _in_a_working_order(cleared.after, intent._replace(off=()), stored)
    except RefusedError:
        return None
    return as_one_plan(survey, cleared, plan, staying)


def _can_reapply(survey: Survey, ids: list[str]) -> bool:
    return all(
        survey.status(patch_id).state is State.PATCHED
        and not any(edit.download for edit in survey.subjects.by_key[patch_id].edits)
        for patch_id in ids
    )


def _dependents_of_outdated(survey: Survey, intent: Intent) -> list[str]:
    """The applied patches that rest on an outdated one which the intent updates, lowest first.

    Empty unless all of them can be reverted and reapplied unchanged.
    """
    swapped = [patch_id for patch_id in intent.on if survey.status(patch_id).outdated]
    if not swapped:
        return []
    lifted = [
        patch_id
        for patch_id in survey.ids
        if patch_id not in (*swapped, *intent.off) and survey.status(patch_id).is_on
        if not set(swapped).isdisjoint(survey.in_order([patch_id]))
    ]
    if not _can_reapply(survey, lifted):
        return []
    return [patch_id for patch_id in survey.in_order(lifted) if patch_id in lifted]


def with_dependencies(survey: Survey, intent: Intent) -> Intent:
    """Returns the intent with the needs of `on` added, each before the patch that needs it.

    The patches that `put_back` and `others_off` stand for are added to `on` and `off`.
    """
    on = list(intent.on)
    if intent.put_back:
        wiped = (status.id for status in map(survey.status, survey.ids) if status.lost and status.lost.fits)
        on += survey.in_order(
            key for key in wiped if set(intent.held_back).isdisjoint(survey.in_order([key]))
        )
    known = set(survey.ids)
    on = bottom_first(on, lambda patch_id: survey.status(patch_id).needs if patch_id in known else ())
    on = [patch_id for patch_id in on if patch_id in known]
    off = list(intent.off)
    if intent.others_off:
        staying = set(on)
        off += [
            patch_id
            for patch_id in survey.ids
            if patch_id not in staying and _counts_as_applied(survey, patch_id, staying)
        ]
    return intent._replace(on=tuple(on), off=tuple(dict.fromkeys(off)))


def _counts_as_applied(survey: Survey, patch_id: str, staying: set[str]) -> bool:
    status = survey.status(patch_id)
    if status.state is State.INVALID or (status.is_on and survey.echoes(patch_id, staying)):
        return False
    ours = survey.texts(patch_id)[0].record is not None
    return status.is_on or ours or (status.state is State.DRIFTED and bool(survey.remnants(patch_id)))


def _is_applied(patch_id: str) -> str:
    return f"{patch_id} is already applied."


def _is_upstream(patch_id: str) -> str:
    return f"{patch_id} is upstream: this release already has it."


def _conflict(patch_id: str, other: str, is_asked_for: bool) -> Problem:
    headline = f"conflicts with {other}"
    if is_asked_for:
        return Problem(patch_id, headline, (), "Apply only one of them.")
    return Problem(patch_id, headline, (), Hint("Take that off first", "revert", (other,)), (other,))


class _Planner:
    def __init__(self, survey: Survey, intent: Intent, stored: Mapping[str, bytes]) -> None:
        self.survey = survey
        self.intent = intent
        self.draft = Draft(survey, intent.force, stored)
        self.problems = self.draft.problems
        self.notes = self.draft.notes
        self._swapped = [key for key in intent.on if survey.status(key).outdated]  # The old text comes off.

    def plan(self, lifted: Sequence[str] = ()) -> Plan:
        """Builds the plan and checks it, or raises RefusedError.

        `lifted` are applied patches that are reverted first, and then reapplied.
        """
        survey, draft = self.survey, self.draft
        off = [patch_id for patch_id in self.intent.off if self._must_revert(patch_id)]
        on = [patch_id for patch_id in self.intent.on if self._must_apply(patch_id)]
        self._check_declared(on, off)
        draft.revert([*off, *filter(self._replaces_earlier_text, on), *lifted])
        for patch_id in off:
            if self.intent.force and not survey.status(patch_id).is_on:
                draft.scrub(patch_id)
        rank = {patch_id: number for number, patch_id in enumerate(self.intent.on)}
        self._apply_all(sorted([*on, *lifted], key=lambda patch_id: rank.get(patch_id, len(rank))))
        for index, patch_id in enumerate(self.intent.on):
            # In a series, one patch may take out what shipped, and a later one put it back.
            if patch_id not in on and draft.has_undone(patch_id, self.intent.on[:index]):
                self._apply_all([patch_id])
                on.append(patch_id)
                self.notes[:] = [note for note in self.notes if note != _is_upstream(patch_id)]
        if self.problems:
            raise RefusedError(self.problems)
        before = survey.snapshot.files
        changes = [
            Change(path, before[path], new) for path, new in draft.files.items() if new != before[path]
        ]
        gone = [*(key for key in off if survey.status(key).is_on), *self._swapped]
        leaving = [(key, survey.on_disk(key).bits) for key in gone]
        leaving.sort(key=lambda pair: -survey.on_disk(pair[0]).position)
        on = [*(key for key in self.intent.on if survey.status(key).wrong_mode and key not in on), *on]
        planned = plan_bits(
            leaving, [survey.subjects.by_key[key].bits for key in on], survey.snapshot, changes
        )
        after = survey_after(survey, draft, changes, planned.executable)
        ReadBack(survey, draft, self.intent.force).check(
            after, [*on, *lifted], off, {change.path for change in changes}
        )
        if self.problems:
            raise RefusedError(self.problems)
        self.notes += [f"{key}: {gap}" for key in on for gap in survey.subjects.by_key[key].gaps]
        return Plan(
            tuple(on),
            tuple(off),
            planned.changes,
            draft.records,
            tuple(self.notes),
            after,
            draft.steps,
            planned.bits,
        )

    def _refuse(self, patch_id: str, headline: str, why: PatchStatus | Verdict) -> None:
        self.problems.append(Problem(patch_id, headline, (why.reason or "",), why.hint))

    def _must_revert(self, patch_id: str) -> bool:
        status = self.survey.status(patch_id)
        if status.state is State.INVALID:
            self._refuse(patch_id, "cannot be read", status)
            return False
        if status.lost and not status.lost.left_behind:
            self.notes.append(f"{patch_id} was wiped already, so it is only forgotten.")
        if status.is_on or status.lost:
            return True
        ours = self.survey.texts(patch_id)[0].record is not None
        if status.state is State.DRIFTED and (ours or self._differs_from_shipped(patch_id)):
            if not self.intent.force:
                self.problems.append(drifted(self.survey, patch_id, "revert"))
            return self.intent.force
        if ours:
            self.notes.append(f"{patch_id} is not on the disk, so it is only forgotten.")
        elif status.state is State.UPSTREAM:
            self.notes.append(f"{patch_id} ships with this release, so it stays.")
        else:
            self.notes.append(f"{patch_id} is not applied.")
        return ours

    def _differs_from_shipped(self, patch_id: str) -> bool:
        """Whether a drifted patch's files hold part of it, have unexplained edits, or cannot be read.

        False for a patch that is drifted only because the release differs, or another patch is there.
        """
        parts = self.survey.stacks.of(patch_id)
        readable = not self.survey.snapshot.unreadable.keys() & self.survey.status(patch_id).files
        return not readable or any(
            part in stack.present or not stack.reaches_shipped for part, stack in parts
        )

    def _must_apply(self, patch_id: str) -> bool:
        status = self.survey.status(patch_id)
        if patch_id in self.intent.off:
            needing = [other for other in self.intent.on if patch_id in self.survey.status(other).needs]
            cause = f"is needed by {', '.join(needing)}" if needing else "is asked to go both on and off"
            self.problems.append(Problem(patch_id, cause, next_step="Leave it out of one of the two."))
        elif status.idle:
            self._refuse(patch_id, "is applied, but has no effect", status)
        elif status.wrong_mode:
            return self._is_reverted_with_another(patch_id)  # Else its bits are all that it lacks.
        elif status.state is State.PATCHED and self._is_reverted_with_another(patch_id):
            return True
        elif status.state is State.PATCHED:
            self.notes.append(_is_applied(patch_id))
        elif status.state is State.UPSTREAM:
            self.notes.append(_is_upstream(patch_id))
        elif status.state is State.INVALID:
            self._refuse(patch_id, "cannot be read", status)
        else:
            return True
        return False

    def _replaces_earlier_text(self, patch_id: str) -> bool:
        """Whether an earlier text of it is applied, or has left files behind after an upgrade."""
        status = self.survey.status(patch_id)
        has_leftovers = status.lost is not None and bool(status.lost.left_behind)
        return status.outdated or (has_leftovers and len(self.survey.texts(patch_id)) > 1)

    def _is_reverted_with_another(self, patch_id: str) -> bool:
        """Whether it reads as patched only thanks to a patch that is to be reverted."""
        return any(self._reverted_with_others(patch_id))

    def _reverted_with_others(self, patch_id: str) -> list[bool]:
        """For each file that has its change, whether a patch that is to be reverted made that."""
        return [
            part.key not in stack.layers.by_key
            and bool(stack.layers.keys_of((*self.intent.off, *self._swapped)))
            for part, stack in self.survey.stacks.of(self.survey.on_disk(patch_id).key)
            if part in stack.present
        ]

    def _check_declared(self, on: list[str], off: list[str]) -> None:
        """Adds a problem for each `needs` or `conflicts` that the plan would violate."""
        survey = self.survey
        subjects = survey.subjects.by_key

        def stays(patch_id: str) -> bool:
            return patch_id in subjects and patch_id not in off and survey.status(patch_id).is_on

        needed_by: dict[str, list[str]] = {}
        for subject in subjects.values():
            patch, is_current = subject.patch, subject.key == subject.patch.id
            if is_current or patch.id not in self.intent.on:  # An earlier text's needs go with it.
                for need in patch.needs:
                    if need in off and survey.status(need).is_on and stays(patch.id):
                        needed_by.setdefault(need, []).append(patch.id)
            if not is_current:
                continue
            for rival in patch.conflicts:
                for new, other in ((patch.id, rival), (rival, patch.id)):
                    if new in on and (stays(other) or other in on[: on.index(new)]):
                        self.problems.append(_conflict(new, other, is_asked_for=other in on))
        for need, others in needed_by.items():
            way = Hint("Take them off together", "revert", (*others, need))
            self.problems.append(Problem(need, f"is needed by {', '.join(others)}", (), way, tuple(others)))

    def _apply_all(self, ids: list[str]) -> None:
        """Applies these patches to the draft, and adds a problem for each that cannot be applied.

        One that does not fit yet may fit on top of another, so the rest are retried until none applies.
        """
        admitted = dict.fromkeys(filter(self._is_admitted, ids))
        waiting = bottom_first(admitted, lambda key: self._dependencies_among(key, admitted))
        while waiting:
            left = [patch_id for patch_id in waiting if not self.draft.apply(patch_id)]
            if len(left) == len(waiting):
                break
            waiting = left
        for patch_id in waiting:
            status = self.survey.status(patch_id)
            in_the_way = set(status.collides_with) - set(self.intent.off)
            if broken := self.survey.subjects.by_key[patch_id].unreadable:  # Only its old text was tried.
                self.problems.append(Problem(patch_id, "cannot be read", (broken.error,), broken.hint))
            elif status.state is State.INAPPLICABLE:
                self._refuse(patch_id, "is inapplicable", status)
            elif in_the_way:
                self.problems.append(drifted(self.survey, patch_id, "apply"))
            elif not (
                self.intent.force and status.state is State.DRIFTED and self.draft.apply(patch_id, force=True)
            ):
                self.problems.append(self.draft.obstacles(patch_id))

    def _dependencies_among(self, patch_id: str, others: Collection[str]) -> list[str]:
        needs = [need for need in self.survey.subjects.needs_of(patch_id) if need in others]
        return [*needs, *written_on(self.survey, patch_id, others)]

    def _is_admitted(self, patch_id: str) -> bool:
        """Whether the patch is worth trying: it fits, or another patch of this plan could make it fit.

        If not, it adds the problem.
        """
        status, verdict = self.survey.status(patch_id), self.survey.verdict(patch_id)
        if status.state is State.PRISTINE or verdict.state in (State.PRISTINE, State.PATCHED):
            return True
        if verdict.state is State.INAPPLICABLE:
            if not verdict.findings:
                self._refuse(patch_id, "is inapplicable", verdict)
            return bool(verdict.findings)
        wiped = status.lost is not None and status.lost.fits
        is_half_on = verdict.incomplete and not all(self._reverted_with_others(patch_id))
        if verdict.final or (is_half_on and not (self.intent.force or wiped or status.outdated)):
            self.problems.append(drifted(self.survey, patch_id, "apply"))
            return False
        return True
