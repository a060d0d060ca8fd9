"""Puts the result of a merge to `judge`, and keeps the faults that the merge brought about."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.patch import Definition, Patch, rebuild
from patchbay._edits.edit import Files
from patchbay._ops.catalog.definitions import definition_from_changes
from patchbay._ops.port.base_search import BaseSearch, FittedForm
from patchbay._ops.port.fitting import edits_in, tables_of, with_edits
from patchbay._ops.port.merge.outcomes import MergeFault, new_syntax_error
from patchbay._ops.port.type_faults import BaseCheck, changes_between
from patchbay._ops.trial import Build, case_of
from patchbay._ops.verdict import judge
from patchbay._pipeline.verdict import Depth
from patchbay._planning.names.attributes import defines
from patchbay._planning.names.check import NameProblem, distinct, new_file_problems, without
from patchbay._planning.names.merge_faults import hidden_by_star_import, suspect_code
from patchbay._planning.names.modules import NAME_TABLES
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import Change

_IN_ONE_FILE = ("undefined", "repeated")


class MergeCheck:
    """Finds the faults of a merged patch that the patch did not have on its `base`.

    `companions` are the patches that may be applied with this one.
    """

    def __init__(
        self,
        target: Build,
        base: FittedForm | None,
        companions: Sequence[Patch],
        search: BaseSearch,
        fits: bool,
    ) -> None:
        self.notes: list[str] = []
        self._target = target
        self._base = base
        self._companions = companions
        self._base_check = BaseCheck(target, search, base)
        self._fits = fits
        self._base_changes = changes_between(base.before, base.after) if base else []

    def __call__(self, merged: Files) -> list[MergeFault]:
        changes = changes_between(self._target.contents(list(merged)), merged)
        found = self._judged(changes, self._target, Depth.TYPED)
        errors = [problem for problem in found if problem.kind in _IN_ONE_FILE]
        local = [*errors, *self._suspects(changes, errors)]
        local = without(local, self._local_on_base) if local else []
        self.notes = [f"{old}. That was so on the old build too." for old in errors if old not in local]
        lacking = [problem for problem in found if problem not in errors]
        problems = distinct([*local, *(self._unsupplied_and_new(changes, lacking) if lacking else ())])
        return [
            *filter(None, (new_syntax_error(*change) for change in changes)),
            *(MergeFault(found.path, found.line, found.text, found.name, found.kind) for found in problems),
        ]

    def _judged(self, changes: list[Change], build: Build, depth: Depth) -> list[NameProblem]:
        """The problems that the verdict finds in these changes, as a patch on that build."""
        if not changes:
            return []
        before = {change.path: change.before for change in changes}
        after = {change.path: change.after for change in changes}
        patch = rebuild(definition_from_changes(Definition("merged", {}, {}), before, after, {}))
        build = build.with_files(before)
        case = case_of(build, build.survey(Catalog((), {patch.id: patch}, {}, {})), [patch.id], None)
        case = case._replace(depth=depth, on_base=self._base.before if self._base else {})
        return [problem for finding in judge([case]) for problem in finding.problems]

    def _suspects(self, changes: list[Change], reported: Sequence[NameProblem] = ()) -> list[NameProblem]:
        """What code may do on purpose. Without a base to compare with, only repeated definitions count."""
        patched = self._base.after if self._base else {}
        found = []
        for path, before, after in changes:
            found += suspect_code(path, before, after, flow=path in patched)
            found += hidden_by_star_import(path, after, patched.get(path))
        names = {(problem.path, problem.name) for problem in reported}
        return [problem for problem in found if (problem.path, problem.name) not in names]

    def _unsupplied_and_new(self, changes: list[Change], problems: list[NameProblem]) -> list[NameProblem]:
        """A patch may use what another adds, without naming it in `needs`. Its base may cost a download."""
        build, added = self._with_companions
        still = self._judged(changes, build, Depth.FULL)

        def is_supplied(problem: NameProblem) -> bool:
            if problem.kind == "import" and problem not in still:
                return True
            return (problem.kind != "import" or problem.module in NAME_TABLES) and _supplies(added, problem)

        return self._base_check.new_among([problem for problem in problems if not is_supplied(problem)])

    @cached_property
    def _local_on_base(self) -> list[NameProblem]:
        # A base may be a guess, so it never excuses an error in a new form. Nor can the target be its own.
        excuses_errors = self._fits and self._base and self._base.version != self._target.version
        errors = (problem for change in self._base_changes for problem in new_file_problems(*change))
        return [*self._suspects(self._base_changes), *(errors if excuses_errors else ())]

    @cached_property
    def _with_companions(self) -> tuple[Build, bytes]:
        """The target with those of the companions' edits that fit, and the lines that all their edits add.

        It goes edit by edit, since a companion may not have been ported yet.
        """
        build, added = self._target, [b""]
        for patch in self._companions:
            with suppress(PatchbayError):
                for edit in edits_in(tables_of(patch, self._target)):
                    before = build.contents(list(edit.paths))
                    after = with_edits(before, [edit]) or {}
                    build = build.with_files(after)
                    texts = [(before[path] or b"", content or b"") for path, content in after.items()]
                    for old, new in [hunk[:2] for hunk in edit.hunks] or texts:
                        added += set(new.splitlines()) - set(old.splitlines())
        return build, b"\n".join(added)


def _supplies(lines: bytes, problem: NameProblem) -> bool:
    """Whether another patch's lines define what is missing. To use it too is not enough."""
    name = re.escape(problem.name)
    form = rf"def .*\b{name}\b|\n +{name}: " if problem.kind == "call" else rf"[\"']{name}[\"'][:\]]"
    return defines(lines, problem.name) or re.search(form.encode(), lines) is not None
