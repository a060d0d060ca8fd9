"""What `port` and `matrix` add to the verdict: the faults that a patch did not have on its base."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import cast

from patchbay._edits.edit import Files
from patchbay._ops.dialogue import Dialogue, Impatient
from patchbay._ops.environments import Environment
from patchbay._ops.fetch import releases
from patchbay._ops.port.base_search import RELEASES_AT_ONCE, BaseSearch, FittedForm
from patchbay._ops.port.fitting import patches_under
from patchbay._ops.port.type_checker import new_type_problems
from patchbay._ops.trial import Build, try_apply
from patchbay._pipeline.verdict import Case
from patchbay._planning.names.attributes import (
    defines,
    new_attribute_reads,
    new_lost_members,
)
from patchbay._planning.names.check import (
    NameProblem,
    by_patch,
    facts_of,
    files_of,
    new_name_problems,
    patched_files,
    python_changes,
    without,
)
from patchbay._planning.names.merge_faults import hidden_by_star_import, suspect_code
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.python_source import has_word
from patchbay._target.core.requests import Change
from patchbay._target.core.versions import release_numbers
from patchbay._target.packages import bulk_reads

# The kinds of fault that a file shows by itself, and those that rest on a guess at an object's type.
IN_ONE_FILE = frozenset({"undefined", "repeated"})
_TYPED = frozenset({"attribute", "call", "unknown"})


class BaseCheck:
    """Tells a build's faults from those that the patch had on its base too."""

    def __init__(self, target: Build, search: BaseSearch, base: FittedForm | None) -> None:
        self._target, self._search, self._base = target, search, base
        self._before, self._after = (base.before, base.after) if base else ({}, {})

    def faults(self, changes: list[Change], build: Build) -> list[NameProblem]:
        """Every fault that these changes add to a build."""
        found = [*name_problems(changes, build), *_type_problems(changes, build, self._before)]
        told = {(problem.path, problem.name) for problem in found if problem.kind in IN_ONE_FILE}
        return found + [one for one in self._suspects(changes) if (one.path, one.name) not in told]

    def new_among(self, problems: list[NameProblem]) -> list[NameProblem]:
        """The problems that the patch did not have on its base. With no base to ask, that is all of them."""
        if self._target.version == self._search.forms[0].base:  # It is known to run here.
            problems = [problem for problem in problems if problem.kind not in _TYPED]
        told = {problem.name for problem in problems if problem.kind != "unknown"}
        problems = [
            problem
            for problem in problems
            if problem.kind != "unknown" or (problem.name not in told and self._was_defined(problem.name))
        ]
        return without(problems, self._on_base({problem.kind for problem in problems}), _likeness)

    def _on_base(self, kinds: set[str]) -> Iterator[NameProblem]:
        """The patch's faults on its base. Only these kinds are sought, since some cost a download."""
        changes = changes_between(self._before, self._after)
        if kinds & IN_ONE_FILE:
            yield from (problem for change in changes for problem in facts_of(change).problems)
            yield from self._suspects(changes)
        if kinds - IN_ONE_FILE and self._base and self._release:
            release = self._release.with_files(try_apply(self._release, self._base.under).files)
            yield from (problem for problem in name_problems(changes, release) if problem.kind == "import")
            if kinds & _TYPED:
                yield from _type_problems(changes, release, self._before)

    def _suspects(self, changes: list[Change]) -> Iterator[NameProblem]:
        """What code may do on purpose. Without a base to compare with, only repeated definitions count."""
        for path, before, after in changes:
            yield from suspect_code(path, before, after, flow=path in self._after)
            yield from hidden_by_star_import(path, after, self._after.get(path))

    def _was_defined(self, name: str) -> bool:
        """Whether vLLM once had this attribute. Else it may be any other package's."""
        files = dict(self._before)
        if release := self._release or self._nearest_release:
            files.update(release.contents(release.files_with(name.encode(), "vllm")))
        return any(defines(content or b"", name) for content in files.values())

    @cached_property
    def _release(self) -> Build | None:
        return self._search.whole_release(self._base) if self._base else None

    @cached_property
    def _nearest_release(self) -> Build | None:
        """The nearest other release that the patch fits. It may not run there, so that excuses nothing."""
        found, here = None, release_numbers(self._target.version)
        with suppress(PatchbayError):
            published = releases.published(Impatient(Dialogue()))
            earlier = [one for one in published if release_numbers(one) < here]
            found = self._search.among_releases(earlier[::-1][:RELEASES_AT_ONCE])
        return self._search.whole_release(found) if found else None


def faults_as_applied(case: Case) -> dict[str, list[NameProblem]]:
    """The attributes and arguments that a case's patches get wrong, by patch. One check serves them all."""
    survey, disk = case.survey, Build(cast(Environment, case.target))
    build, changes = disk.with_files(files_of(survey)), patched_files(survey, case.applied)
    unpatched = {path: stack.base[path] for path in build.changed if (stack := survey.stacks.at(path))}
    faults, fresh = {}, disk.with_files(unpatched)
    for patch_id, its in by_patch(survey, case.applied, _type_problems(changes, build, {})).items():
        patch = survey.subjects.by_key[patch_id].patch
        search = BaseSearch(patch, fresh, patches_under(survey, patch_id), [], Dialogue())
        base = search.recorded(None)
        if patch.base and (base is None or base.version == fresh.version):
            with suppress(PatchbayError):  # A nightly is on no index.
                base = search.on_release(patch.base.partition("+")[0], unasked=True)
        if new := BaseCheck(fresh, search, base).new_among(its):
            faults[patch_id] = new
    return faults


def _likeness(problem: NameProblem) -> tuple[str, str]:
    """What a fault keeps on another build: its hunk may move to another file, and types may be renamed."""
    return problem.kind, problem.name if problem.kind in _TYPED else problem.text


def name_problems(changes: list[Change], build: Build) -> list[NameProblem]:
    """The undefined names, failing imports and repeats that running code can meet."""
    return [one for one in new_name_problems(changes, build, build.changed) if not one.for_typing]


def _type_problems(changes: list[Change], build: Build, on_base: Files) -> list[NameProblem]:
    return [
        *new_type_problems(changes, build),
        *new_lost_members(changes, build, build.files_with, on_base),
        *_read_and_nowhere(changes, build),
    ]


def _read_and_nowhere(changes: list[Change], build: Build) -> list[NameProblem]:
    """The attributes that the changes read, whose names are in no file of vLLM's."""
    own = {change.path for change in changes}
    others = b"\n".join(content or b"" for path, content in build.changed.items() if path not in own)
    reads = [read for read in new_attribute_reads(changes) if not has_word(others, read.name)]
    names = sorted({read.name for read in reads})
    absent = build.environment.call(bulk_reads.absent_words, "vllm", names) if names else []
    return [read for read in reads if read.name in absent]


def changes_between(before: Files, after: Files) -> list[Change]:
    return python_changes((path, before[path], content) for path, content in after.items())
