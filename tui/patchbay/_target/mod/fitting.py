"""Fits lowered patches to a build: exactly, or not at all. Pure."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple, Optional

from ..core.hunks import Match
from ..core.install import Snapshot, digest
from .bundle import BundledPatch, Clue, FileEdit

Files = dict[str, Optional[bytes]]


class Fitted(NamedTuple):
    files: Files
    applied: list[BundledPatch]
    notes: list[str]
    problems: list[str]


def fit(steps: Sequence[BundledPatch], snapshot: Snapshot, vllm_version: str | None) -> Fitted:
    """Peels off what is there already, last first, and then puts everything on in order."""
    files = dict(snapshot.files)
    present = set()
    for step in reversed(steps):
        unmade = [_turned(edit, files, made=False) for edit in step.edits]
        if all(change is not None for change in unmade):
            present.add(step.id)
            files.update(item for change in unmade if change for item in change.items())
    applied, notes, problems = [], [], []
    for step in steps:
        if step.id in present:
            notes.append(f"{step.id} is already there.")
        elif any(
            _as_shipped(clue.path, snapshot) and _holds(clue, snapshot.files) for clue in step.upstream_if
        ):
            notes.append(f"{step.id} is upstream: this release already has it.")
            continue
        elif obstacles := _ruled_out(step, snapshot, vllm_version):
            problems += [f"{step.id}: {obstacle}" for obstacle in obstacles]
            continue
        else:
            applied.append(step)
        for edit in step.edits:
            change = _turned(edit, files, made=True)
            if change is not None:
                files.update(change)
            elif _turned(edit, files, made=False) is None:
                problems += [f"{step.id}: {misfit}" for misfit in _misfits(edit, files)]
            elif step.id not in present and not _as_shipped(edit.new or edit.old or "", snapshot):
                problems.append(
                    f"{step.id}: {edit.new or edit.old} has the change, and its other files do not."
                )
    return Fitted(files if applied else dict(snapshot.files), applied, notes, problems)


def _turned(edit: FileEdit, files: Files, made: bool) -> Files | None:
    """The files that change when the edit is made, or unmade. None unless they hold the other form."""
    if edit.old is None:
        assert edit.new is not None
        expected, result = (None, edit.added) if made else (edit.added, None)
        return {edit.new: result} if files[edit.new] == expected else None
    if edit.new is None:
        # A mod carries no copy of what it removes, so unmade, the file stays away.
        return (
            {edit.old: None} if digest(files[edit.old]) == (edit.removed if made else digest(None)) else None
        )
    source, target = (edit.old, edit.new) if made else (edit.new, edit.old)
    content = files[source]
    if content is None or (source != target and files[target] is not None):
        return None
    match = Match(content, edit.hunks)
    if not (match.is_unmade if made else match.is_made):
        return None
    return {source: None, target: match.turned(made) if edit.hunks else content}


def _misfits(edit: FileEdit, files: Files) -> list[str]:
    if edit.new is not None and edit.new != edit.old and files[edit.new] is not None:
        return [f"{edit.new}: the name is taken by another file."]
    content = files[edit.old or ""]
    if content is None:
        return [f"{edit.old}: there is no such file."]
    if edit.new is None:
        return [f"{edit.old}: it is not the file that the patch removes."]
    return [
        f"{edit.old}:{hunk.line}, hunk {number}: "
        + ("fits in several places." if fits else "the text is neither the unpatched nor the patched form.")
        for number, (hunk, fits) in enumerate(zip(edit.hunks, Match(content, edit.hunks).fits), 1)
        if len(fits) != 1
    ] or [f"{edit.old}: only some of its hunks are applied."]


def _as_shipped(path: str, snapshot: Snapshot) -> bool:
    return snapshot.shipped.get(path) == digest(snapshot.files[path])


def _ruled_out(step: BundledPatch, snapshot: Snapshot, version: str | None) -> list[str]:
    causes = [f"{name} is not installed." for name in step.packages if name not in snapshot.packages]
    for clue in step.requires:
        if not _holds(clue, snapshot.files):
            causes.append(
                f"{clue.path} is missing" + "".join(f", or lacks {text!r}" for text in clue.strings) + "."
            )
    if step.versions and version and not admits(step.versions, version):
        causes.append(f"it is for vLLM {step.versions}, and this is {version}.")
    return causes


def _holds(clue: Clue, files: Files) -> bool:
    content = files[clue.path]
    if content is None or not clue.strings:
        return content is not None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(content)
    except (SyntaxError, ValueError, RecursionError):
        return False
    return set(clue.strings) <= {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}


def admits(versions: str, version: str) -> bool:
    """Compares release numbers alone. A source build that does not know its release is admitted."""
    have = _release(version)
    if not have or version.startswith(("0.1.dev", "0.0.0")):
        return True
    for operator, bound in re.findall(r"([<>=!~]+)\s*([^,\s]+)", versions):
        want = _release(bound)
        left, right = ([*numbers, *[0] * 8][:8] for numbers in (have, want))
        same = left[: len(want)] == want if bound.endswith("*") else left == right
        verdicts = {
            "!=": not same,
            "<": left < right,
            "<=": left <= right,
            ">": left > right,
            ">=": left >= right,
            "~=": left >= right and left[: len(want) - 1] == want[:-1],
        }
        if not verdicts.get(operator, same):
            return False
    return True


def _release(version: str) -> list[int]:
    match = re.match(r"v?(\d+(?:\.\d+)*)", version)
    return [int(number) for number in match[1].split(".")] if match else []
