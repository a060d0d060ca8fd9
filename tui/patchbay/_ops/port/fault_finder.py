"""The checks on a merged patch: it compiles, and the new build has the names that it uses."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from patchbay._catalog.patch import Patch
from patchbay._edits.edit import Files
from patchbay._ops.port.base_search import BaseSearch, FittedForm
from patchbay._ops.port.builds import BuildFiles, PartialBuild
from patchbay._ops.port.form_edits import edits_in, tables_of
from patchbay._planning.names.check import new_name_problems
from patchbay._porting.checks import MergeFault, compiles, new_syntax_error, repeated_definitions
from patchbay._target.core.errors import PatchbayError


class FaultFinder:
    """`intended` is the patch on a build that it was meant for. `companions` are applied with it."""

    def __init__(
        self, target: BuildFiles, intended: FittedForm | None, companions: Sequence[Patch], search: BaseSearch
    ) -> None:
        self._target = target
        self._intended = intended
        self._companions = companions
        self._search = search

    def __call__(self, merged: Files) -> list[MergeFault]:
        before = self._target.contents(list(merged))
        changes = [(path, before[path], content) for path, content in merged.items()]
        faults: list[MergeFault] = []

        def check_syntax(path: str, tree: ast.Module | None) -> None:
            if tree is None or not compiles(path, tree):
                faults.extend(filter(None, [new_syntax_error(path, before[path], merged[path])]))

        problems = new_name_problems(changes, self._target, on_parsed=check_syntax)
        if any(each.kind == "import" for each in problems):
            lacking = {each.text for each in new_name_problems(changes, self._with_companions)}
            problems = [
                each
                for each in problems
                if each.kind != "import" or (each.text in lacking and each.text not in self._never_there)
            ]
        faults += [MergeFault(each.path, each.line, each.text, each.name) for each in problems]
        for path, content in merged.items():
            on_purpose = self._intended.after.get(path) if self._intended else None
            faults += repeated_definitions(path, content, before[path], on_purpose)
        return faults

    @cached_property
    def _with_companions(self) -> BuildFiles:
        """A patch may import what another adds, without naming it in `needs`."""
        added: dict[str, bytes | None] = {}
        for patch in self._companions:
            with suppress(PatchbayError):
                tables = tables_of(patch, self._target)
                for edit in edits_in(tables):
                    files = {**self._target.contents(list(edit.paths)), **added}
                    added.update(edit.apply(files) if edit.fits(files, None) else {})
        return PartialBuild(self._target.version, added, self._target)

    @cached_property
    def _never_there(self) -> set[str]:
        """The imports that the old release lacked too. Something else installs those."""
        old = self._intended and self._search.whole_release(self._intended)
        if not old or not self._intended:
            return set()
        changes = [
            (path, self._intended.before[path], content) for path, content in self._intended.after.items()
        ]
        return {each.text for each in new_name_problems(changes, old)}
