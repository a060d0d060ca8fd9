"""The judgement that `port` and `matrix` add: attributes and calls that a new build has broken."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

from ty import find_ty_bin

from patchbay._edits.edit import Files
from patchbay._ops.dialogue import Dialogue, Impatient
from patchbay._ops.environments import Environment
from patchbay._ops.fetch import releases
from patchbay._ops.port.base_search import RELEASES_AT_ONCE, BaseSearch, FittedForm
from patchbay._ops.port.fitting import patches_under
from patchbay._ops.trial import Build, try_apply
from patchbay._pipeline.verdict import Case
from patchbay._planning.form_choice import release_numbers
from patchbay._planning.names.attributes import (
    defines,
    is_made_at_run_time,
    new_attribute_reads,
    new_lost_members,
)
from patchbay._planning.names.check import (
    NameProblem,
    by_patch,
    edited_lines,
    facts_of,
    files_of,
    new_name_problems,
    patched_files,
    python_changes,
    without,
)
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.python_source import has_word
from patchbay._target.core.requests import Change
from patchbay._target.packages import bulk_reads
from patchbay._target.system import subprocesses


class BaseCheck:
    """Tells a build's problems from those that the patch had on its base too."""

    def __init__(self, target: Build, search: BaseSearch, base: FittedForm | None) -> None:
        self._target, self._search, self._base = target, search, base

    def new_among(self, problems: list[NameProblem]) -> list[NameProblem]:
        """The problems that the patch did not have on its base. With no base to ask, that is all of them."""
        if self._target.version in (form.base for form in self._search.forms[:1]):
            return [problem for problem in problems if problem.kind == "import"]
        told = {problem.name for problem in problems if problem.kind != "unknown"}
        problems = [
            problem
            for problem in problems
            if problem.kind != "unknown" or (problem.name not in told and self._was_defined(problem.name))
        ]
        if not problems or not self._base or not self._release:
            return problems
        changes = changes_between(self._base.before, self._base.after)
        release = self._release.with_files(try_apply(self._release, self._base.under).files)
        problems = without(problems, new_name_problems(changes, release, {}))
        if any(problem.kind != "import" for problem in problems):
            # By name, since the wording names types, and a hunk may have moved to another file.
            known = _type_problems(changes, release, self._base.before)
            had = {(problem.kind, problem.name) for problem in known}
            problems = [problem for problem in problems if (problem.kind, problem.name) not in had]
        return problems

    def _was_defined(self, name: str) -> bool:
        """Whether vLLM once had this attribute. Else it may be any other package's."""
        files = {**(self._base.before if self._base else {})}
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
    problems = [*_type_problems(changes, build, case.on_base or {}), *_read_and_nowhere(changes, build)]
    found = by_patch(survey, case.applied, problems)
    if case.on_base is not None:
        return found
    faults, fresh = {}, disk.with_files(unpatched)
    for patch_id, its in found.items():
        patch = survey.subjects.by_key[patch_id].patch
        search = BaseSearch(patch, fresh, patches_under(survey, patch_id), [], Dialogue())
        base = search.recorded(None)
        if patch.base and (base is None or base.version == fresh.version):
            with suppress(PatchbayError):  # A nightly is on no index.
                base = search.on_release(patch.base.partition("+")[0], unasked=True)
        if new := BaseCheck(fresh, search, base).new_among(its):
            faults[patch_id] = new
    return faults


def _type_problems(changes: list[Change], build: Build, on_base: Files) -> list[NameProblem]:
    return [*new_type_problems(changes, build), *new_lost_members(changes, build, build.files_with, on_base)]


def _read_and_nowhere(changes: list[Change], build: Build) -> list[NameProblem]:
    """The attributes that the changes read, whose names are in no file of vLLM's."""
    others = [
        content or b""
        for path, content in build.changed.items()
        if all(path != change.path for change in changes)
    ]
    reads = [
        read for read in new_attribute_reads(changes) if not any(has_word(text, read.name) for text in others)
    ]
    link, install = build.environment
    names = sorted({read.name for read in reads})
    absent = link.call(bulk_reads.absent_words, install, "vllm", names) if names else []
    return [read for read in reads if read.name in absent]


def changes_between(before: Files, after: Files) -> list[Change]:
    return python_changes((path, before[path], content) for path, content in after.items())


# Asks `ty` for the attributes and call arguments that a change gets wrong on a build.

MAX_SECONDS = 300
FILES_AT_ONCE = 500

# The rules that mean an exception wherever the line runs, whether or not its annotations are true.
_RULES = {
    "missing-attribute": "attribute",
    "missing-argument": "call",
    "unknown-argument": "call",
    "too-many-positional-arguments": "call",
    "parameter-already-assigned": "call",
    "positional-only-parameter-as-kwarg": "call",
}
# With torch out of view, `1 - tensor` passes for a number.
_GUESSED_TYPE = re.compile(r"Object of type `(int|float|bool|None|Literal\[.*\]|int \| float)`")
_SOURCE = ".source"  # No import can name it.
_PYTHON = "3.12"  # of vLLM's images
_SETTINGS = f"""\
[environment]
python-version = "{_PYTHON}"
python-platform = "linux"
python = "../python"
root = ["."]
"""


def new_type_problems(changes: Sequence[Change], build: Build) -> list[NameProblem]:
    """What `ty` finds in vLLM's files after these changes, and not before them."""
    changes = [change for change in changes if change.path.startswith("vllm/")]
    after = {change.path: change.after for change in changes}
    found = [
        problem
        for problem in _check(build, after, [change.path for change in changes if facts_of(change).parses])
        if problem.kind != "attribute" or not is_made_at_run_time(problem.name, after)
    ]
    if not found:
        return []
    is_edited = {change.path: edited_lines(change.before, change.after) for change in changes}
    found.sort(key=lambda problem: not is_edited[problem.path](problem.line, problem.line))
    before = {change.path: change.before for change in changes}
    return without(found, _check(build, before, sorted({one.path for one in found if before[one.path]})))


def _check(build: Build, files: Files, paths: list[str]) -> list[NameProblem]:
    """Checks some files of a build that has `files` in place of its own."""
    if not paths:
        return []
    try:
        with TemporaryDirectory(prefix="patchbay-ty-") as scratch:
            root = Path(scratch, "site")
            _lay_out(root / "vllm", _sources(build.environment)[0], "vllm/", {**build.changed, **files})
            # With no other package in view, the result is the same on every machine.
            Path(scratch, f"python/lib/python{_PYTHON}/site-packages").mkdir(parents=True)
            (root / "ty.toml").write_text(_SETTINGS)
            argv = [find_ty_bin(), "check", "--config-file=ty.toml", "--output-format=gitlab", "--exit-zero"]
            ran = subprocesses.run([*argv, *paths], MAX_SECONDS, environment={}, folder=str(root))
        if ran.status == 0:
            return list(_problems_in(ran.stdout))
        cause = ran.stderr.decode(errors="replace").strip()[-500:] or f"no answer in {MAX_SECONDS} s"
    except OSError as error:
        cause = str(error)
    raise PatchbayError(
        "The type checker ty could not be run, so attributes and calls are unchecked.",
        [cause],
        "Check that TMPDIR has room, or reinstall Patchbay.",
    )


def _problems_in(report: bytes) -> Iterator[NameProblem]:
    for entry in json.loads(report):
        text = entry["description"].partition(": ")[2]
        if (kind := _RULES.get(entry["check_name"])) and not _GUESSED_TYPE.match(text):
            quoted = re.findall(r"`([^`]+)`", text) or [text]
            name = quoted[-1] if kind == "attribute" else quoted[0].rpartition(".")[2]
            path, line = entry["location"]["path"], entry["location"]["positions"]["begin"]["line"]
            yield NameProblem(path, line, kind, name, text[:1].lower() + text[1:].replace("`", ""))


def _lay_out(folder: Path, source: Path, prefix: str, files: Files) -> None:
    """Makes `folder` look like `source` with these files in it. All that they leave alone is a link."""
    folder.mkdir(parents=True)
    changed = {path[len(prefix) :].partition("/")[0] for path in files if path.startswith(prefix)}
    # Through one link, so that the others are short enough to take no disk block, which is slow to free.
    (folder / _SOURCE).symlink_to(source)
    for name in set(os.listdir(source) if source.is_dir() else ()) - changed:
        os.symlink(f"{_SOURCE}/{name}", f"{folder}/{name}")
    for name in changed:
        if (content := files.get(prefix + name)) is not None:
            (folder / name).write_bytes(content)
        elif any(path.startswith(f"{prefix}{name}/") for path in files):
            _lay_out(folder / name, source / name, f"{prefix}{name}/", files)


@lru_cache(maxsize=64)
def _sources(environment: Environment) -> tuple[Path, TemporaryDirectory[str] | None]:
    """A folder on this machine with vLLM's Python files. A copy lasts as long as the second value."""
    link, install = environment
    paths = link.call(bulk_reads.python_files, install, "vllm")  # For a release, this fetches them.
    if link.is_local:
        return Path(install.package_dir), None
    copy, build = TemporaryDirectory(prefix="patchbay-ty-"), Build(environment)
    for start in range(0, len(paths), FILES_AT_ONCE):
        for path, content in build.contents(paths[start : start + FILES_AT_ONCE]).items():
            Path(copy.name, path).parent.mkdir(parents=True, exist_ok=True)
            Path(copy.name, path).write_bytes(content or b"")
    return Path(copy.name, "vllm"), copy
