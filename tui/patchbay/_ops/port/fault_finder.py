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
from patchbay._planning.names.attributes import Attributes, accesses_at_risk
from patchbay._planning.names.check import new_name_problems
from patchbay._planning.names.merge_faults import may_surprise, surprises
from patchbay._planning.names.modules import Modules, aliases_of, module_name
from patchbay._planning.names.within_file import NameProblem
from patchbay._porting.checks import MergeFault, compiles, new_syntax_error
from patchbay._target.core.errors import PatchbayError


class FaultFinder:
    """Finds the syntax errors and missing names in a patch's merged files.

    `intended` is the patch on a build that it was meant for. `companions` may go on with it. A patch that
    `fits` needs no merge, so the faults that it had on the old build too are only `notes`.
    """

    def __init__(
        self,
        target: TargetBuild,
        intended: FittedForm | None,
        companions: Sequence[Patch],
        search: BaseSearch,
        fits: bool,
    ) -> None:
        self.notes: list[str] = []
        self._fits = fits
        self._target = target
        self._intended = intended
        self._companions = companions
        self._search = search

    def __call__(self, merged: Files) -> list[MergeFault]:
        before = self._target.contents(list(merged))
        changes = [(path, before[path], content) for path, content in merged.items()]
        faults: list[MergeFault] = []
        aliases: dict[str, dict[str, str]] = {}
        odd: list[str] = []

        def look_at(path: str, tree: ast.Module | None) -> None:
            if tree is None or not compiles(path, tree):
                faults.extend(filter(None, [new_syntax_error(path, before[path], merged[path])]))
            if tree is not None:
                aliases[path] = aliases_of(path, tree)
                odd.extend([path] if may_surprise(path, tree) else [])

        problems = new_name_problems(changes, self._target, self._target.mentioning, look_at)
        if any(each.kind == "import" for each in problems):
            others = new_name_problems(changes, self._with_companions, self._target.mentioning)
            lacking = {each.text for each in others}
            problems = [
                each
                for each in problems
                if each.kind != "import" or (each.text in lacking and each.text not in self._never_there)
            ]
        for path in odd:
            said = {each.name for each in problems if each.path == path}
            found = surprises(path, (before[path], merged[path]), self._old_versions(path))
            problems += [each for each in found if each.name not in said]
        if self._fits and problems:
            old = [each for each in problems if (each.path, each.text) in self._faults_on_old_build]
            self.notes = [f"{each}. That was so on the old build too." for each in old]
            problems = [each for each in problems if each not in old]
        for path, its in aliases.items():
            problems += self._attribute_problems(path, before[path], merged, its)
        return faults + [
            MergeFault(each.path, each.line, each.text, each.name, each.kind) for each in problems
        ]

    def _attribute_problems(
        self, path: str, before: bytes | None, merged: Files, aliases: dict[str, str]
    ) -> list[NameProblem]:
        accesses = accesses_at_risk(before, merged[path] or b"")
        old = self._old_versions(path)
        earlier = b"\n".join([before or b"", (old and old[0]) or b""])

        def is_in_package(name: str) -> bool:
            word = name.encode()
            patched = (*merged.items(), *self._companions_lines.items())
            return any(word in (text or b"") for other, text in patched if other != path) or bool(
                set(self._target.files_with(word, path.partition("/")[0])) - {path}
            )

        def found(attributes: Attributes) -> list[NameProblem]:
            lost = attributes.lost_members(path, accesses, earlier, is_in_package)
            return attributes.missing(path, accesses, aliases) + lost

        def only(problems: list[NameProblem], are: bool, among: list[NameProblem]) -> list[NameProblem]:
            return [each for each in problems if (each.text in {other.text for other in among}) == are]

        problems = found(Attributes(Modules(self._target, merged)))
        if problems:
            pending = {module_name(each): lines or b"" for each, lines in self._companions_lines.items()}
            problems = only(
                problems, True, found(Attributes(Modules(self._with_companions, merged), pending))
            )
        if problems:  # What the new build reads itself comes from somewhere.
            problems = only(problems, False, found(Attributes(Modules(self._target, {}))))
        if problems and self._intended and self._old_release:
            was = Attributes(Modules(self._old_release, self._intended.after))
            problems = only(problems, False, was.missing(path, accesses, aliases))
        return problems

    def _old_versions(self, path: str) -> tuple[bytes | None, bytes | None] | None:
        old = self._intended
        return (old.before.get(path), old.after[path]) if old and path in old.after else None

    def _old_problems(self, old: FittedForm, build: BuildFiles) -> list[NameProblem]:
        changes = [(path, old.before[path], content) for path, content in old.after.items()]
        return new_name_problems(changes, build, self._target.mentioning)

    @cached_property
    def _faults_on_old_build(self) -> set[tuple[str, str]]:
        """The name problems, other than imports, that the patch had on its base too, as (path, text).

        Empty unless the patch's base is another build than the target.
        """
        if not self._intended or self._intended.version == self._target.version:
            return set()
        problems = self._old_problems(self._intended, self._target)
        return {(each.path, each.text) for each in problems if each.kind != "import"}

    @cached_property
    def _with_companions(self) -> BuildFiles:
        """The target with those edits of the companion patches that fit.

        A patch may import what another adds, without naming it in `needs`.
        """
        added: dict[str, bytes | None] = {}
        for patch in self._companions:
            with suppress(PatchbayError):
                tables = tables_of(patch, self._target)
                for edit in edits_in(tables):
                    files = {**self._target.contents(list(edit.paths)), **added}
                    added.update(edit.apply(files) if edit.fits(files, None) else {})
        return PartialBuild(self._target.version, added, self._target)

    @cached_property
    def _companions_lines(self) -> Files:
        """The lines that the companion patches' hunks add to each file, even if they are not ported yet."""
        added: dict[str, list[bytes]] = {}
        for patch in self._companions:
            with suppress(PatchbayError):
                for edit in edits_in(tables_of(patch, self._target)):
                    lines = added.setdefault(edit.paths[-1], [])
                    for hunk in edit.hunks:
                        lines += set(hunk.new.splitlines()) - set(hunk.old.splitlines())
        return {path: b"\n".join([b"", *lines, b""]) for path, lines in added.items()}

    @cached_property
    def _old_release(self) -> BuildFiles | None:
        return self._search.whole_release(self._intended) if self._intended else None

    @cached_property
    def _never_there(self) -> set[str]:
        """The imports that the old release lacked too. Something else installs those."""
        if not self._old_release or not self._intended:
            return set()
        return {each.text for each in self._old_problems(self._intended, self._old_release)}
