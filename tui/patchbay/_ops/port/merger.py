"""Merges one patch into the target, from the best base that can be had or else from its own context."""

from __future__ import annotations

from typing import Any

from patchbay._catalog.patch import Patch
from patchbay._diffs.file_diff import FileDiff
from patchbay._edits.edit import Edit
from patchbay._edits.text import unify
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.port.base_search import BaseSearch, FittedForm
from patchbay._ops.port.fitting import BY_TEXT, EditTable, edits_in, fits, paths_of, tables_of, with_edits
from patchbay._ops.port.merge.outcomes import PortedHunk, PortOutcome, replaced
from patchbay._ops.port.merge.outline import Outline
from patchbay._ops.port.merge.three_way import LineSpan, merge_file
from patchbay._ops.port.merge.without_base import merge_hunk, merge_text, unplaced_hunk
from patchbay._ops.port.merge_check import MergeCheck
from patchbay._ops.port.patch_port import Merged, PatchPort
from patchbay._ops.status import Reading
from patchbay._ops.trial import Build, try_apply, with_their_needs
from patchbay._ops.user_folders import record_functions
from patchbay._planning.state import status
from patchbay._planning.state.status import State
from patchbay._target.core.errors import Hint, PatchbayError
from patchbay._target.core.hunks import Match, lines_of

_EDITED_SINCE = (
    "The file has this change, but was edited after it was installed. The proposal drops the hunk."
)
_LOOK_ALIKE = "It fits as it is, but the code that it was written for has changed. Check where it lands"


class Merger:
    """Merges one patch into the target.

    `order` lists it among the patches that are applied with it, bottom first.
    """

    def __init__(
        self,
        patch_id: str,
        order: list[str],
        target: Reading,
        build: Build,
        journal: Reading,
        dialogue: Dialogue,
    ) -> None:
        self._survey, self._build, self._journal = target.survey, build, journal
        self._subject = self._survey.subjects.by_key[patch_id]
        self._status = self._survey.status(patch_id)
        self._needs = self._patches(self._survey.subjects.with_needs([patch_id])[:-1])
        # A series often names no `needs`, so it may depend on any earlier patch.
        below = self._patches(order[: order.index(patch_id)])
        self._neighbours = [patch for patch in below if patch not in self._needs]
        by_key, others = self._survey.subjects.by_key, dict.fromkeys([*order, *self._survey.ids])
        self._companions = [by_key[other] for other in others if other != patch_id and other in by_key]
        self._search = BaseSearch(self._subject.patch, build, self._needs, self._neighbours, dialogue)

    def merge(self, start: str | None) -> PatchPort:
        base = self._base(start)
        # A diff whose file has gone can seem to name another package. The base's paths tell.
        lacking = status.missing_package(self._subject, self._survey.snapshot)
        if lacking and (base is None or set(self._subject.paths) <= set(base.before)):
            raise PatchbayError(f"{self._status.id} cannot be ported to this build.", [lacking])
        as_it_is = None
        if fits(self._status):
            as_it_is = self._search.on(self._build, self._subject.patch, partly_shipped=True)
        if as_it_is:
            port = self._port_in_place(as_it_is, base)
        else:
            port = self._port(self._from_base(base), base) if base else self._from_context()
        port.notes += self._search.notes
        return port

    def _base(self, start: str | None) -> FittedForm | None:
        search, patch_id, was_on = self._search, self._status.id, self._journal.survey
        if start and (found := search.on_release(start)):
            return found
        found = None
        if was_on.install != self._survey.install and patch_id in was_on.subjects.by_key:
            installed = Build(self._journal.environment, was_on)  # The target is a release.
            form = was_on.subjects.by_key[patch_id].patch
            found = search.on(installed, form, partly_shipped=True) if fits(was_on.status(patch_id)) else None
        found = found or search.recorded(self._journal)
        if start and not found and not fits(self._status):
            way = Hint("Name the release that it was written for, or search for that", "port", (patch_id,))
            raise PatchbayError(
                f"{patch_id} does not fit vLLM {start}, so it cannot be ported from there.", [], way
            )
        if start:
            search.notes.append(f"It does not fit vLLM {start}, so it was not ported from there.")
        if found or fits(self._status):
            return found
        memory = self._journal.ledger.remembered.get(patch_id)
        return search.among_releases([memory.vllm_version if memory else None])

    def _port_in_place(self, as_it_is: FittedForm, base: FittedForm | None) -> PatchPort:
        """Makes the port of a patch that fits as it is, checking against its base where the hunks land.

        Fitting is not always enough: it may match similar lines elsewhere, or a name may be gone.
        """
        if base:  # Until this port is answered, no write may take a look-alike.
            record_functions(self._status.id, self._subject.functions_in(base.before))
        if base is None or base.form.form_folder != as_it_is.form.form_folder:
            return self._port(self._from_base(as_it_is), base or as_it_is)
        meant = self._from_base(base)
        has_conflict = any(hunk.outcome is PortOutcome.CONFLICT for hunk in meant.hunks)
        changes = [change for hunk in meant.hunks for change in hunk.replacements]
        files = replaced(meant.target.contents([change.path for change in changes]), changes)
        lands_elsewhere = {**as_it_is.before, **files} != as_it_is.after
        repeats = any(placed.is_repeat for hunk in meant.hunks for placed in hunk.placements)
        is_clean = all(hunk.outcome.is_clean for hunk in meant.hunks)
        if repeats or is_clean or (lands_elsewhere and not has_conflict):
            return self._port(meant, base)
        now = self._from_base(as_it_is)
        port = self._port(now._replace(hunks=_flag_misplaced_hunks(now.hunks, meant.hunks)), base)
        if has_conflict and not port.open_hunks:
            port.notes.append(Hint(_LOOK_ALIKE, "diff", (port.id,)))
        return port

    def _from_base(self, base: FittedForm) -> Merged:
        target = self._target(base.under)
        hunks = self._hunks(_hunks_from_base(base, _Target(target)))
        return Merged(base.form, base.tables, base.under, target, hunks, base.version)

    def _from_context(self) -> PatchPort:
        """Makes the port from the patch's own context lines, when no base was found.

        An earlier patch is put under it if the hunks then merge better.
        """
        form = self._search.forms[0]

        def attempt(under: list[Patch]) -> PatchPort:
            target = self._target(under)
            tables = tables_of(form, target)
            hunks = self._hunks(_hunks_from_context(tables, _Target(target)))
            return self._port(Merged(form, tables, under, target, hunks), None)

        def badness(port: PatchPort) -> int:
            outcomes = [view.outcome for view in port.hunks if view.outcome is not PortOutcome.FITS]
            return sum(map(list(PortOutcome).index, outcomes))

        under, best = self._needs, attempt(self._needs)
        for other in self._neighbours:
            if not badness(best) or best.files.keys().isdisjoint(self._survey.status(other.id).files):
                continue
            more = with_their_needs(self._survey, [*(patch.id for patch in under), other.id])
            if try_apply(self._build, more).fits and badness(port := attempt(more)) < badness(best):
                under, best = more, port
        return best

    def _port(self, merged: Merged, intended: FittedForm | None) -> PatchPort:
        """The port of a merge, whose faults are compared with those of the patch as it was `intended`."""
        checks = MergeCheck(merged.target, intended, self._companions, self._search, fits(self._status))
        port, form = PatchPort(merged, checks), merged.form
        if fits(self._status) and not port.open_hunks:
            port.notes += checks.notes
        if status.ruled_out_by_version(self._subject._replace(patch=form), self._survey.install):
            port.is_for_other_versions = True
            port.notes.append(f"It is marked as being for vLLM {form.versions} only.")
        return port

    def _target(self, under: list[Patch]) -> Build:
        """The build that the patch is ported to, with its dependencies applied."""
        trial = try_apply(self._build, under)
        if not trial.fits:
            stuck = trial.problems[0].patch
            raise PatchbayError(
                f"{self._status.id} rests on {stuck}, which does not fit this build.",
                next_step=Hint("Port them together", "port", (stuck, self._status.id)),
            )
        return self._build.with_files(trial.files)

    def _hunks(self, merged: list[PortedHunk]) -> list[PortedHunk]:
        """Marks every hunk upstream if the patch is, and for review if it seems so only in an edited file."""
        survey = self._survey
        if self._status.state is State.UPSTREAM:
            return [hunk._replace(outcome=PortOutcome.UPSTREAM, why="", placements=()) for hunk in merged]

        def is_edited(path: str) -> bool:
            stack = survey.stacks.at(path)
            return stack is not None and path in survey.snapshot.shipped and not stack.reaches_shipped

        return [
            hunk._replace(outcome=PortOutcome.REVIEW, why=_EDITED_SINCE)
            if hunk.outcome is PortOutcome.UPSTREAM and is_edited(hunk.path)
            else hunk
            for hunk in merged
        ]

    def _patches(self, ids: list[str]) -> list[Patch]:
        by_key = self._survey.subjects.by_key
        return [by_key[patch_id].patch for patch_id in ids if patch_id in by_key]


def _flag_misplaced_hunks(now: list[PortedHunk], meant: list[PortedHunk]) -> list[PortedHunk]:
    """Marks for review each hunk that fits in another function than the one that it was written for."""
    intended_places = {(hunk.path, hunk.old.text): hunk.place for hunk in meant if not hunk.outcome.is_clean}

    def marked(hunk: PortedHunk) -> PortedHunk:
        was = intended_places.get((hunk.path, hunk.old.text), hunk.place)
        if was == hunk.place or hunk.outcome is not PortOutcome.FITS:
            return hunk
        why = f"It was written for {was or 'the module'}, and its lines fit in {hunk.place or 'the module'}."
        return hunk._replace(outcome=PortOutcome.REVIEW, why=why)

    return [marked(hunk) for hunk in now]


class _Target:
    """A build as the merge reads it: each file is outlined once."""

    def __init__(self, build: Build) -> None:
        self.contents, self.files_with, self.ending_with = build.contents, build.files_with, build.ending_with
        self._outlines: dict[str, Outline | None] = {}

    def outline(self, path: str) -> Outline | None:
        if path not in self._outlines:
            content = self.contents([path])[path]
            self._outlines[path] = None if content is None else Outline(path, lines_of(content))
        return self._outlines[path]


def _hunks_from_base(base: FittedForm, target: _Target) -> list[PortedHunk]:
    diffs = [diff for table in base.tables for diff in table.diffs]
    hunks = []
    for path, before in base.before.items():
        own = [table for table in base.tables if path in paths_of(table.edits)]
        by_text = any(table.keys["kind"] in BY_TEXT for table in own)
        fitting = None if by_text else _where_it_fits(path, own, diffs, target)
        hunks += fitting or merge_file(path, before, base.after[path], target, _spans(path, before, diffs))
    return hunks


def _hunks_from_context(tables: list[EditTable], target: _Target) -> list[PortedHunk]:
    diffs = [diff for table in tables for diff in table.diffs]
    hunks: list[PortedHunk] = []
    for path in paths_of(edits_in(tables)):
        if (fitting := _where_it_fits(path, tables, diffs, target)) is not None:
            hunks += fitting
            continue
        for table in tables:
            for diff in table.diffs:
                if (diff.new or diff.old) == path:
                    hunks += _of_diff(diff, target)
            for edit in table.edits:
                if not table.is_diff and edit.paths[-1] == path:
                    hunks += _of_edit(table.keys, edit, target)
    return hunks


def _where_it_fits(
    path: str, tables: list[EditTable], diffs: list[FileDiff], target: _Target
) -> list[PortedHunk] | None:
    edits = [edit for edit in edits_in(tables) if path in edit.paths]
    before = target.contents(paths_of(edits))
    if (after := with_edits(before, edits)) is None:
        return None
    return merge_file(path, before[path], after[path], target, _spans(path, before[path], diffs))


def _of_diff(diff: FileDiff, target: _Target) -> list[PortedHunk]:
    old, new = (b"".join(hunk.old for hunk in diff.hunks), b"".join(hunk.new for hunk in diff.hunks))
    path = diff.new or diff.old or ""
    if not diff.old or not diff.new:
        return merge_file(path, old if diff.old else None, new if diff.new else None, target)
    if diff.old != diff.new:
        why = f"The patch makes this file from {diff.old}, which has changed."
        return [unplaced_hunk(path, lines_of(old), lines_of(new), target.outline(path), 0, why)]
    return [merged for hunk in diff.hunks for merged in merge_hunk(path, hunk, target)]


def _of_edit(keys: dict[str, Any], edit: Edit, target: _Target) -> list[PortedHunk]:
    path = edit.paths[-1]
    if keys["kind"] == "replace":
        return merge_text(path, unify(keys["old"]), unify(keys["new"]), target, edit.place or None)
    before = {path: None} if edit.creates else target.contents([path])
    if (after := with_edits(before, [edit])) is not None:
        return merge_file(path, before[path], after[path], target)
    if edit.is_applied(before, None) and (without := next(edit.revert(before, None), None)):
        return merge_file(path, without[path], before[path], target)
    finding = edit.inspect(before, None)
    code = next((keys[key] for key in ("new", "code", "entries") if key in keys), "")
    old, new = (lines_of(text.encode(errors="replace")) for text in (finding.expected, code))
    return [unplaced_hunk(path, old, new, target.outline(path), (finding.line or 1) - 1, finding.describe())]


def _spans(path: str, content: bytes | None, diffs: list[FileDiff]) -> list[LineSpan]:
    """The lines of the diff's own hunks, where one diff changes the file."""
    own = [diff for diff in diffs if diff.old == diff.new == path]
    if content is None or len(own) != 1:
        return []
    match = Match(content, own[0].hunks)
    return [(match.line_at(fits[0].start) - 1, match.line_at(fits[0].end) - 1) for fits in match.fits if fits]
