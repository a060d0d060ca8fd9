"""The checks on a merged patch: it compiles, and the new build has the names that it uses."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from patchbay._catalog.patch import Patch
from patchbay._edits.edit import Files
from patchbay._ops.port.base_search import BaseSearch, FittedForm
from patchbay._ops.port.builds import BuildFiles, PartialBuild, TargetBuild
from patchbay._ops.port.form_edits import edits_in, tables_of
from patchbay._planning.names.check import new_name_problems
from patchbay._porting.attributes import lost_members, missing_from_modules, new_accesses
from patchbay._porting.checks import MergeFault, compiles, new_syntax_error, repeated_definitions
from patchbay._target.core.errors import PatchbayError


class FaultFinder:
    """`intended` is the patch on a build that it was meant for. `companions` may go on with it."""

    def __init__(
        self,
        target: TargetBuild,
        intended: FittedForm | None,
        companions: Sequence[Patch],
        search: BaseSearch,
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
            faults += self._attribute_faults(path, before[path], merged)
        return faults

    def _attribute_faults(self, path: str, before: bytes | None, merged: Files) -> list[MergeFault]:
        content = merged[path]
        if not content or not path.endswith(".py") or not (accesses := new_accesses(before, content)):
            return []

        def missing(build: BuildFiles, changed: Files) -> list[MergeFault]:
            return missing_from_modules(path, content, accesses, PartialBuild(None, changed, build))

        def is_in_package(name: bytes) -> bool:
            patched = (*merged.items(), *self._companions_text.items())
            return any(name in (text or b"") for other, text in patched if other != path) or bool(
                self._target.files_with(name, path.partition("/")[0])
            )

        faults = missing(self._target, merged)
        if faults:
            faults = [each for each in missing(self._target, self._companions_text) if each in faults]
        if faults and self._intended and self._old_release:
            faults = [each for each in faults if each not in missing(self._old_release, self._intended.after)]
        old = self._intended.before.get(path) if self._intended else None
        return faults + (lost_members(path, content, accesses, old, is_in_package) if old else [])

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
    def _companions_text(self) -> Files:
        """Their files, with the lines that each would add, since some may not have been ported yet."""
        added: dict[str, list[bytes]] = {}
        for patch in self._companions:
            with suppress(PatchbayError):
                for edit in edits_in(tables_of(patch, self._target)):
                    lines = added.setdefault(edit.paths[-1], [])
                    for hunk in edit.hunks:
                        lines += set(hunk.new.splitlines()) - set(hunk.old.splitlines())
        files = self._with_companions.contents(list(added))
        return {path: b"\n".join([text, *added[path]]) for path, text in files.items() if text is not None}

    @cached_property
    def _old_release(self) -> BuildFiles | None:
        return self._search.whole_release(self._intended) if self._intended else None

    @cached_property
    def _never_there(self) -> set[str]:
        """The imports that the old release lacked too. Something else installs those."""
        if not self._old_release or not self._intended:
            return set()
        changes = [
            (path, self._intended.before[path], content) for path, content in self._intended.after.items()
        ]
        return {each.text for each in new_name_problems(changes, self._old_release)}
