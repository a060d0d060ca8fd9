"""The faults of a merge's result that neither the new build nor the patch on its base had."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from patchbay._edits.edit import Files
from patchbay._ops.port.base_search import BaseSearch, FittedForm
from patchbay._ops.port.fitting import sides
from patchbay._ops.port.merge.outcomes import MergeFault, new_syntax_error
from patchbay._ops.port.type_faults import IN_ONE_FILE, BaseCheck, changes_between, name_problems
from patchbay._ops.trial import Build, try_apply
from patchbay._planning.names.attributes import defines
from patchbay._planning.names.check import NameProblem, distinct, facts_of
from patchbay._planning.names.modules import NAME_TABLES
from patchbay._planning.state.bound_patch import BoundPatch
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import Change


class MergeCheck:
    """Finds the faults of a merged patch that the patch did not have on its `base`.

    `companions` are the patches that may be applied with this one.
    """

    def __init__(
        self,
        target: Build,
        base: FittedForm | None,
        companions: Sequence[BoundPatch],
        search: BaseSearch,
        fits: bool,
    ) -> None:
        self.notes: list[str] = []
        self._target = target
        self._companions = companions
        self._base_check = BaseCheck(target, search, base)
        # A base may be a guess, so it never excuses an error in a new form. Nor can the target be its own.
        self._excuses_errors = fits and base is not None and base.version != target.version

    def __call__(self, merged: Files) -> list[MergeFault]:
        changes = changes_between(self._target.contents(list(merged)), merged)
        found = self._base_check.faults(changes, self._target)
        new = self._base_check.new_among(self._unsupplied(changes, found))
        errors = {problem for change in changes for problem in facts_of(change).problems}
        old = distinct(problem for problem in found if problem in errors and problem not in new)
        if self._excuses_errors:
            self.notes = [f"{problem}. That was so on the old build too." for problem in old]
        else:
            new += old
        return [
            *filter(None, (new_syntax_error(*change) for change in changes)),
            *(
                MergeFault(fault.path, fault.line, fault.text, fault.name, fault.kind)
                for fault in distinct(new)
            ),
        ]

    def _unsupplied(self, changes: list[Change], problems: list[NameProblem]) -> list[NameProblem]:
        """A patch may use what another adds, without naming it in `needs`."""
        if all(problem.kind in IN_ONE_FILE for problem in problems):
            return problems
        build, added = self._with_companions
        still = name_problems(changes, build)

        def is_supplied(problem: NameProblem) -> bool:
            if problem.kind == "import":
                return problem not in still or (problem.module in NAME_TABLES and _supplies(added, problem))
            return problem.kind not in IN_ONE_FILE and _supplies(added, problem)

        return [problem for problem in problems if not is_supplied(problem)]

    @cached_property
    def _with_companions(self) -> tuple[Build, bytes]:
        """The target with the companions on, and the lines that they add, whether or not those fit.

        Each file is tried by itself, since a companion that awaits its port may fit only in some.
        """
        target, files, texts = self._target, dict[str, bytes | None](), []
        for path in dict.fromkeys(path for subject in self._companions for path in subject.paths):
            editing = [subject for subject in self._companions if path in subject.paths]
            texts += [sides(subject, path) for subject in editing]
            with suppress(PatchbayError):  # The file cannot be read.
                before = target.contents([path])
                patches = [subject.patch._replace(needs=(), other_forms=()) for subject in editing]
                after = try_apply(target.partial(target.version, before), patches).files
                files[path] = after.get(path, before[path])
                texts.append((before[path] or b"", files[path] or b""))
        added = (line for old, new in texts for line in set(new.splitlines()) - set(old.splitlines()))
        return target.with_files(files), b"\n".join([b"", *added, b""])


def _supplies(lines: bytes, problem: NameProblem) -> bool:
    """Whether another patch's lines define what is missing. To use it too is not enough."""
    name = re.escape(problem.name)
    form = rf"def .*\b{name}\b|\n +{name}: " if problem.kind == "call" else rf"[\"']{name}[\"'][:\]]"
    return defines(lines, problem.name) or re.search(form.encode(), lines) is not None
