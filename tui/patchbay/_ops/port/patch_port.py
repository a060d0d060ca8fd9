"""The port of one patch to one build: its hunks, the saved answers to them, and the form that results."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.patch import Patch, rebuild
from patchbay._edits.edit import Files
from patchbay._ops.catalog.definitions import definition_from_changes
from patchbay._ops.catalog.writer import new_form_folder
from patchbay._ops.port.fitting import EditTable, edits_in, paths_of, with_edits
from patchbay._ops.port.merge.outcomes import PortedHunk, PortOutcome, Replacement, replaced
from patchbay._ops.port.merge.resolution import Answer, Decision, EditorText, HunkView, Resolution
from patchbay._ops.port.merge_check import MergeCheck
from patchbay._ops.trial import Build
from patchbay._ops.user_folders import read_record, state_dir
from patchbay._planning.comparison import Comparison
from patchbay._target.core.codec import encode
from patchbay._target.core.errors import Hint, Message, PatchbayError
from patchbay._target.core.install import digest
from patchbay._target.system.files import replace_file


class Merged(NamedTuple):
    """A form of a patch, merged into a build."""

    form: Patch
    tables: list[EditTable]
    under: list[Patch]  # the patches that it goes on top of, bottom first
    target: Build  # with those applied
    hunks: list[PortedHunk]
    base: str | None = None  # the version that it was merged from; None: from its own context


class PatchPort:
    """A port in progress: its hunks, numbered from 0, and the answers to them.

    Every answer is kept at once; nothing else is written until it is saved.
    """

    def __init__(self, merged: Merged, find_faults: MergeCheck) -> None:
        self._form, self._tables, self._under, target, hunks, self.base = merged
        self.id, self.version = self._form.id, target.version
        self.unproven_start = self._form.form_folder if self._form.is_unproven else None
        self.notes: list[Message] = []
        self.is_for_other_versions = False  # its `versions` rule the target out
        places = [place for hunk in hunks for place in (*hunk.replacements, hunk.new) if place]
        paths = [place.path for place in (*places, *_undoing(hunks))]
        self.files = target.contents([*paths_of(edits_in(self._tables)), *paths])
        self._saved = SavedAnswers(self.id, hunks, self.files)
        self._resolution = Resolution(hunks, self.files, find_faults)

    @property
    def hunks(self) -> list[HunkView]:
        return self._resolution.views()

    @property
    def open_hunks(self) -> list[HunkView]:
        return [view for view in self.hunks if view.is_open]

    def proposal(self, number: int) -> list[Comparison]:
        """What the hunk would do to the new build."""
        after = replaced(self.files, self.hunks[number].replacements)
        return [Comparison(path, self.files[path], content) for path, content in after.items()]

    def resume(self) -> int:
        """Takes up the answers of an earlier, unfinished port. Returns how many there are."""
        self._resolution.answers = self._saved.load()
        return len(self._resolution.answers)

    def forget_answers(self) -> None:
        self._saved.forget()

    def take(self, number: int) -> None:
        """Takes a proposal, or keeps a hunk in spite of the name check. Only where `can_take`."""
        if not self.hunks[number].can_take:
            raise PatchbayError("There is no proposal for this hunk.", next_step="Edit it, or drop it.")
        self._resolution.take(number)
        self._saved.keep(self._resolution.answers)

    def take_proposals(self) -> None:
        """Takes the proposals that pass the checks, for --yes.

        These answers are not kept, since nobody has seen the proposals.
        """
        self._resolution.take_proposals()

    def drop(self, number: int) -> None:
        self._resolution.answers[number] = Answer(Decision.DROPPED)
        self._saved.keep(self._resolution.answers)

    def reopen(self, number: int) -> None:
        self._resolution.answers.pop(number, None)
        self._saved.keep(self._resolution.answers)

    def editor_text(self, number: int) -> EditorText:
        text = self._resolution.editor_text(number)
        if text is None:
            later = Hint("Drop this hunk; once the port is saved, make its change", "edit", (self.id, "PATH"))
            raise PatchbayError("The new build has no file to edit for this hunk.", next_step=later)
        return text

    def edit(self, number: int, content: bytes) -> None:
        """Answers a hunk with `content`, the edited `editor_text`. The hunk may still be open afterwards."""
        self._resolution.edit(number, content)
        self._saved.keep(self._resolution.answers)

    def result(self) -> Files:
        """The files that the ported patch changes, with it on."""
        return self._resolution.result()

    def new_form(self, catalog: Catalog, stands_alone: bool = True) -> Patch | None:
        """Builds the ported form in memory.

        None if the patch needs no other form. The patch's present forms become its `other_forms`. Unless it
        `stands_alone`, text that still fits gets a form too, to name its dependencies.
        """
        if self.open_hunks:
            raise PatchbayError(f"{self.id} has hunks that need an answer, so nothing was saved.")
        before, after = self.files, self.result()
        edits = edits_in(self._tables)
        needs = {need for patch in (self._form, *self._under) for need in patch.needs}
        unnamed = [patch.id for patch in self._under if patch.id not in needs]
        is_complete = not self.is_for_other_versions and (stands_alone or not unnamed)
        if is_complete and with_edits(before, edits, True) == {**before, **after}:
            return None
        if not after:
            before, after = self._as_upstream()
            if not after:
                way = Hint("If you no longer need it, delete it", "remove", (self.id,))
                raise PatchbayError(f"No hunk of {self.id} is left, so nothing was saved.", next_step=way)
        patch = catalog.patches.get(self.id, self._form)
        folder = new_form_folder(patch, self.version)
        definition = definition_from_changes(self._form.definition, before, after, {}, folder, self._tables)
        manifest = definition.manifest
        manifest.pop("base", None)
        if self.version:
            manifest["base"] = self.version
        if self.is_for_other_versions:
            manifest["versions"] = f"=={self.version}"
        if unnamed:
            manifest["needs"] = [*self._form.needs, *unnamed]
        others = tuple(form._replace(other_forms=()) for form in patch.forms)
        return rebuild(definition, patch.source)._replace(form_folder=folder, other_forms=others)

    def _as_upstream(self) -> tuple[Files, Files]:
        """The files without and with the hunks that the new build already has.

        A form made from them reads `upstream` there.
        """
        shipped = [view.hunk for view in self.hunks if view.outcome is PortOutcome.UPSTREAM]
        without = replaced(self.files, _undoing(shipped))
        return {**self.files, **without}, {path: self.files[path] for path in without}


def _undoing(hunks: list[PortedHunk]) -> list[Replacement]:
    return [placed.undo for hunk in hunks for placed in hunk.placements if placed.undo]


class SavedAnswers:
    """The file that holds one port's answers.

    It is named by a digest of the hunks and files, since the answers hold only for those.
    """

    def __init__(self, patch_id: str, hunks: Sequence[PortedHunk], files: Files) -> None:
        situation = [
            [(hunk.path, hunk.old, hunk.patched, hunk.replacements) for hunk in hunks],
            sorted((path, digest(content)) for path, content in files.items()),
        ]
        name = f"{patch_id}-{digest(repr(situation).encode())[:16]}.json"
        self._path = os.path.join(state_dir(), "ports", name)
        self._count, self._files = len(hunks), files

    def load(self) -> dict[int, Answer]:
        """The saved answers, by hunk number. A damaged file counts as no answers."""
        answers = read_record(dict[int, Answer], self._path) or {}
        paths = {change.path for answer in answers.values() for change in answer.replacements}
        return answers if paths <= set(self._files) and set(answers) <= set(range(self._count)) else {}

    def keep(self, answers: Mapping[int, Answer]) -> None:
        try:
            replace_file(self._path, json.dumps(encode(answers)).encode())
        except OSError as error:
            raise PatchbayError(
                f"Your answer counts for now, but cannot be kept in {self._path}: {error.strerror}.",
                next_step="Finish the port before you quit, or point XDG_STATE_HOME at a writable folder.",
            ) from None

    def forget(self) -> None:
        with suppress(OSError):
            os.remove(self._path)
