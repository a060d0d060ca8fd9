"""One patch's edits of one file, in order."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from patchbay._catalog.journal_record import Placement
from patchbay._edits.edit import Edit, EditState, Files, Finding
from patchbay._edits.hunk_edit import proper_subsets
from patchbay._target.core.hunks import Hunk

MAX_SPELLINGS = 12
MAX_GUESSES = 256
SHIPPED = "@shipped"  # the memo of an edit that the release had already, so that it is never reverted


def id_of(key: str) -> str:
    return key.partition("@")[0]


class EditStep(NamedTuple):
    edit: Edit
    slot: str  # names its memo in the record
    memo: str | None

    def fits(self, files: Files) -> bool:
        edit = self.edit
        return edit.fits(files, self.memo) or (edit.may_ship and edit.is_applied(files, self.memo))

    def fits_afresh(self, files: Files) -> bool:
        """Whether the edit fits these files both with its memo and without it.

        The memo can reveal tampering since the edit was last made, but applying it again does not use the
        memo.
        """
        return self.fits(files) and (self.memo is None or self._replace(memo=None).fits(files))


class Part:
    """One patch's edits of one stack: a file, or the few files that renames join.

    The `files` that its methods take are always the whole of that stack.
    """

    def __init__(
        self,
        key: str,
        steps: list[EditStep],
        journaled: bool,
        needs: frozenset[str] = frozenset(),
        placement: Placement | None = None,
    ) -> None:
        self.key = key
        self.id = id_of(key)
        self.steps = steps
        self.journaled = journaled
        self.needs = needs  # ids, with all that those need in turn
        self.placement = placement
        self.own_steps = [step for step in steps if step.memo != SHIPPED]
        edits = [step.edit for step in steps]
        self.incidental = all(edit.may_ship for edit in edits)  # being there proves nothing
        self.has_hunks = any(edit.hunks for edit in edits)
        self.by_text = any(edit.by_text for edit in edits)
        first_edits = {path: edit for edit in reversed(edits) for path in edit.paths}
        self.paths = sorted(first_edits)
        self.created = [path for path, edit in first_edits.items() if edit.creates and path == edit.paths[-1]]

    @property
    def hunks(self) -> list[Hunk]:
        return [hunk for step in self.steps for hunk in step.edit.hunks]

    @property
    def costly(self) -> bool:
        return any(step.edit.costly for step in self.steps)

    @property
    def downloads(self) -> bool:
        return any(step.edit.download for step in self.steps)

    def with_steps(self, steps: list[EditStep], placement: Placement | None = None) -> Part:
        return Part(self.key, steps, self.journaled, self.needs, placement)

    def reversals(self, files: Files) -> list[Files]:
        """The possible results of reverting this part in `files`, the likeliest first.

        Empty if it is not there, intact.
        """
        options = [files] if self.own_steps else []
        for edit, _, memo in reversed(self.own_steps):
            unmade = (
                {**option, **change}
                for option in options
                if edit.is_applied(option, memo)
                for change in edit.revert(option, memo)
            )
            options = list(islice(unmade, MAX_SPELLINGS))
        return options

    def loosened(self, files: Files) -> Part | None:
        """This part without the context that a neighbouring patch has changed."""
        edit = self.steps[0].edit.loosened(files) if len(self.steps) == 1 else None
        return self.with_steps([EditStep(edit, self.steps[0].slot, None)]) if edit else None

    def partly_shipped(self) -> Iterator[Part]:
        """Yields a variant of this part for each guess at which of its hunks or edits had shipped."""
        for shipped in islice(proper_subsets(len(self.steps)), MAX_GUESSES):
            yield self.with_shipped([self.steps[index] for index in shipped])
        for index, step in enumerate(self.steps):
            for memo in islice(step.edit.partial_memos(), MAX_GUESSES):
                yield self.with_steps(
                    [*self.steps[:index], step._replace(memo=memo), *self.steps[index + 1 :]]
                )

    def with_shipped(self, steps: list[EditStep]) -> Part:
        return self.with_steps(
            [step._replace(memo=SHIPPED) if step in steps else step for step in self.steps]
        )

    def made_steps(self, files: Files) -> list[EditStep]:
        return [
            step
            for step in self.own_steps
            if not step.edit.may_ship and step.edit.is_applied(files, step.memo)
            if not step.edit.is_chance(files)
        ]

    def without_traces(self, files: Files) -> Files:
        """`files` less each of this part's hunks and edits that is there, even if the others are not."""
        for edit, _, memo in reversed(self.own_steps):
            if edit.match(files, memo) or edit.is_applied(files, memo):
                files = {**files, **next(edit.revert(files, memo), {})}
        return files

    def is_chance(self, files: Files) -> bool:
        return any(step.edit.is_chance(files) for step in self.steps)

    def is_astray(self, files: Files) -> bool:
        """Whether `files` have some of this part's text, but not where its edit would have put it."""
        for edit, _, memo in reversed(self.own_steps):
            if edit.is_applied(files, memo):
                if edit.is_chance(files):
                    return True
                files = {**files, **next(edit.revert(files, memo), {})}
        return False

    def fits(self, files: Files) -> bool:
        walk = _Walk(files)
        return all(walk.advance(step) for step in self.own_steps)

    def misfits(self, files: Files) -> list[Finding]:
        """Why the part does not fit these very bytes. Empty if it does."""
        walk = _Walk(files)
        found = [
            finding
            for step in self.own_steps
            if not walk.advance(step)
            for finding in step.edit.misfits(walk.files, step.memo)
        ]
        made = any(finding.form is EditState.AFTER for finding in found)
        wrong = [finding for finding in found if finding.form is not EditState.AFTER]
        if made and not wrong:
            cause = (
                f"only {len(found)} of its {len(self.steps)} edits here are made."
                if len(found) < len(self.steps)
                else "the text to replace is not there, and nothing shows where it stood."
            )
            wrong = [Finding(EditState.NEITHER, self.paths[0], cause=cause)]
        return [finding._replace(partly_made=made or finding.partly_made) for finding in wrong]

    def applied(self, files: Files) -> tuple[Files, Part] | None:
        """Applies the part to exactly these bytes.

        Returns the new files and the part with its new memos, or None if it does not fit.
        """
        steps = []
        for step in self.steps:
            if step.memo == SHIPPED:
                steps.append(step)
            elif step.fits(files):
                steps.append(step._replace(memo=step.edit.remember(files)))
                files = {**files, **step.edit.apply(files)}
            else:
                return None
        return files, self.with_steps(steps)

    def cleared(self, files: Files) -> Files | None:
        """`files` with this part's lines reset to their unpatched text, if that text is known for certain."""
        for edit, _, memo in reversed(self.own_steps):
            form = edit.inspect(files, memo).form
            if form is EditState.AFTER:
                files = {**files, **next(edit.revert(files, memo), {})}
            elif form is EditState.NEITHER:
                files = {**files, **(edit.clear(files, memo) or {})}
            if self.fits(files) and not any(step.edit.may_ship for step in self.steps):
                break
        return files if self.fits(files) else None


class _Walk:
    """Goes through a part's edits, making one only when a later one has to see it."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self._owed: list[EditStep] = []

    def advance(self, step: EditStep) -> bool:
        # Making a costly edit loads LibCST, so first see whether this one fits without it.
        if not all(owed.edit.costly for owed in self._owed):
            self._settle()
        fits = step.fits(self.files)
        if not fits and self._owed:
            self._settle()
            fits = step.fits(self.files)
        if fits:
            self._owed.append(step)
        return fits

    def _settle(self) -> None:
        for step in self._owed:
            if step.fits(self.files):
                self.files = {**self.files, **step.edit.apply(self.files)}
        self._owed = []
