"""Makes all patches use one path for a file that has two, since patches stack by path.

A package that a `.pth` adds from a subfolder has a short path, such as `cutlass/a.py`, and the one in RECORD.
Where both are in use, all take the one in RECORD.
"""

from __future__ import annotations

from collections.abc import Callable

from patchbay._planning.state.bound_patch import BoundPatch, BoundPatches


def with_one_path(
    subjects: BoundPatches, recorded_paths: Callable[[list[str]], dict[str, str]]
) -> BoundPatches:
    """Returns the patches with each short path replaced by its path in RECORD, where both are in use.

    `recorded_paths` asks the target, so it is called only if one path ends with another.
    """
    paths = {path for each in subjects.by_key.values() for path in each.paths if not path.startswith("vllm/")}
    tails = {path[index + 1 :] for path in paths for index, letter in enumerate(path) if letter == "/"}
    if not (suspects := sorted(path for path in paths & tails if "/" in path)):
        return subjects
    longer = {short: long for short, long in recorded_paths(suspects).items() if long in paths}
    return subjects._replace(by_key={key: _moved(each, longer) for key, each in subjects.by_key.items()})


def _moved(subject: BoundPatch, longer: dict[str, str]) -> BoundPatch:
    edits = [
        edit.at(longer[edit.paths[0]]) if len(edit.paths) == 1 and edit.paths[0] in longer else edit
        for edit in subject.edits
    ]
    return subject.with_edits(edits)
