"""Reads a plan's result as `status` would, before anything is written."""

from __future__ import annotations

from patchbay._planning.change.draft import Draft
from patchbay._planning.change.plan import Problem, covered
from patchbay._planning.state.bound_patch import earlier_key
from patchbay._planning.state.part import Part
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import Hint
from patchbay._target.core.hunks import lines_of
from patchbay._target.core.install import digest
from patchbay._target.core.requests import Change, Remembered


def survey_after(survey: Survey, draft: Draft, changes: list[Change], executable: tuple[str, ...]) -> Survey:
    by_key = dict(survey.subjects.by_key)
    newest = max((text.written_at for text in by_key.values()), default=0)
    for number, (patch_id, record) in enumerate(draft.records.items(), newest + 1):
        by_key.pop(earlier_key(patch_id), None)
        memory = Remembered(b"", number, survey.install.vllm_version, True) if record else None
        by_key[patch_id] = by_key[patch_id]._replace(record=record, remembered=memory)
    packages = survey.snapshot.packages | {change.path.partition("/")[0] for change in changes}
    snapshot = survey.snapshot._replace(files=draft.files, packages=packages, executable=executable)
    # The store will keep the bytes that this write replaces.
    stored = {
        **survey.subjects.stored,
        **{digest(change.before): change.before for change in changes if change.before is not None},
    }
    return Survey(survey.subjects._replace(by_key=by_key, stored=stored), snapshot, survey.install)


class ReadBack:
    """Checks the states that a plan would leave, and adds any problems and notes to the draft's."""

    def __init__(self, survey: Survey, draft: Draft, is_forced: bool) -> None:
        self.survey = survey
        self.problems = draft.problems
        self.notes = draft.notes
        self._is_forced = is_forced

    def check(self, after: Survey, on: list[str], off: list[str], changed: set[str]) -> None:
        """Adds a problem for each patch that would not end up as intended, even one outside the plan."""
        survey = self.survey
        for patch_id in on:
            if (status := after.status(patch_id)).state not in (State.PATCHED, State.UPSTREAM):
                way = "Give its edits more context, or apply it without the others."
                self.problems.append(
                    Problem(patch_id, "would not read as patched", (status.reason or "",), way)
                )
        for patch_id in off:
            is_still_on = survey.status(patch_id).is_on and after.status(patch_id).is_on
            if is_still_on and not after.echoes(patch_id, after.subjects.with_needs(on)):
                twice = Hint("Its change is there twice; see where", "audit")
                self.problems.append(Problem(patch_id, "would still read as patched", (), twice))
        skipped = {*on, *off, *survey.subjects.broken}
        for other in survey.ids:
            if other in skipped:
                continue
            shared = sorted(changed.intersection(survey.on_disk(other).paths))
            if shared and survey.status(other).is_on and not after.status(other).is_on:
                self._erases(other, after.status(other).state, on, off, shared)
            elif shared and self._is_forced and (path := self._overwrites(other, after, [*on, *off])):
                # It is no blocker, or --force would go on and take it off unasked.
                cause = f"{path}: that would also overwrite the lines of {other}."
                both = (
                    Hint("Force both back on", "apply", (other, *on), ("--force",))
                    if on
                    else Hint("Take both off", "revert", (other, *off), ("--force",))
                )
                self.problems.append(Problem((on or off)[0], "cannot be forced alone", (cause,), both))

    def _overwrites(self, other: str, after: Survey, named: list[str]) -> str | None:
        """A file in which the plan changes the lines of a drifted patch that has been applied."""
        survey = self.survey
        key = survey.texts(other)[0].key
        if (
            survey.status(other).state is not State.DRIFTED
            or survey.status(other).lost
            or not (survey.subjects.by_key[key].journaled or survey.verdict(key).traces)
        ):
            return None
        for part, stack in survey.stacks.of(key):
            lines = _own_lines(part).difference(
                *(_own_lines(theirs) for theirs in stack.parts.values() if theirs.id in named)
            )
            for path in part.paths:
                old, new = (lines_of(state.snapshot.files[path] or b"") for state in (survey, after))
                if any(old.count(line) != new.count(line) for line in lines if line.strip()):
                    return path
        return None

    def _erases(self, other: str, state: State, on: list[str], off: list[str], paths: list[str]) -> None:
        def touching(ids: list[str]) -> list[str]:
            return [patch_id for patch_id in ids if set(paths) & set(self.survey.on_disk(patch_id).paths)]

        is_ours = self.survey.on_disk(other).journaled
        swapped = [patch_id for patch_id in on if self.survey.status(patch_id).outdated]
        others = (key for key in self.survey.ids if key not in (other, *off))
        staying = (key for key in others if self.survey.status(key).is_on)
        needing = [key for key in staying if other in self.survey.subjects.with_needs([key])]
        if not is_ours and not needing and swapped and self.survey.echoes(other, swapped):
            self.notes.append(f"{other} makes the same change as the earlier text, so it comes off too.")
        elif culprits := touching(on):
            way = Hint("Take that off first", "revert", (other,))
            cause = f"{paths[0]}: it would leave {other} {state.value}."
            self.problems.append(Problem(culprits[0], f"collides with {other}", (cause,), way, (other,)))
        elif state is State.PRISTINE and not is_ours and needing:
            cause = f"{other} makes the same change, and would come off too."
            way = Hint("Take them off together", "revert", (*needing, *off))
            headline = f"is needed by {', '.join(needing)}"
            self.problems.append(Problem((touching(off) or off)[0], headline, (cause,), way, tuple(needing)))
        elif state is State.PRISTINE and not is_ours:
            self.notes.append(f"{other} makes the same change, so it comes off too.")
        else:
            self.problems.append(covered((touching(off) or off)[0], (other,), paths[0]))


def _own_lines(part: Part) -> set[bytes]:
    """The lines that a part adds or removes."""
    if part.placement:
        return {text for _, text in (*part.placement.added, *part.placement.removed)}
    return {line for hunk in part.hunks for line in set(lines_of(hunk.old)) ^ set(lines_of(hunk.new))}
