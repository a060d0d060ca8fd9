"""Splits every patch by file, and reads each file's stack."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from patchbay._edits.edit import Files
from patchbay._planning.state.bound_patch import BoundPatch, BoundPatches
from patchbay._planning.state.layers import Replay
from patchbay._planning.state.part import EditStep, Part
from patchbay._planning.state.search import is_shipped
from patchbay._planning.state.stack import Stack
from patchbay._target.core.install import Snapshot

StackPaths = tuple[str, ...]


class StackIndex:
    def __init__(self, subjects: BoundPatches, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._stored = subjects.stored
        self._needs: dict[str, frozenset[str]] = {}
        for key in subjects.with_needs(subjects.by_key):
            direct = subjects.needs_of(key)
            self._needs[key] = frozenset(direct).union(*(self._needs.get(need, ()) for need in direct))
        readable = [s for s in subjects.by_key.values() if not snapshot.unreadable.keys() & s.paths]
        self._place_of = _places(readable)
        self._parts = {subject.key: self._split(subject) for subject in readable}
        self._members: dict[StackPaths, list[Part]] = {}
        for key in _likely_order(subjects):
            for place, part in self._parts.get(key, {}).items():
                self._members.setdefault(place, []).append(part)
        self._stacks: dict[StackPaths, Stack] = {}
        self._changed_paths: dict[StackPaths, list[str]] = {}

    def of(self, key: str) -> Iterator[tuple[Part, Stack]]:
        for place, part in self._parts.get(key, {}).items():
            yield part, self._stack(place)

    def at(self, path: str) -> Stack | None:
        return self._stack(self._place_of[path]) if path in self._place_of else None

    def wanted_digests(self) -> set[str]:
        """The digests of earlier contents that would help to read files that the journal cannot explain."""
        shipped = self._snapshot.shipped
        wanted = {
            name for path, ground in self._unreplayed.items() for name in (ground, shipped.get(path, ""))
        }
        return wanted - {""} - self._stored.keys()

    def lacking_originals(self) -> dict[str, str]:
        """The checksum of each file whose reading is unsure for want of its original."""
        return {
            path: self._snapshot.shipped[path]
            for path in self._unreplayed
            if self._stack(self._place_of[path]).layers.doubtful and self._snapshot.shipped[path]
        }

    @cached_property
    def _unreplayed(self) -> dict[str, str]:
        """The changed files that the journal does not fully explain, each with the digest of its ground."""
        found = {}
        for place, parts in self._members.items():
            for path in self._changed(place):
                content = self._snapshot.files[path]
                replay = Replay(part for part in parts if part.paths == [path])
                shipped = self._snapshot.shipped.get(path, "")
                if replay.ground != shipped or (replay.placements and not replay.exactly(content)):
                    found[path] = replay.ground
        return found

    def _changed(self, place: StackPaths) -> list[str]:
        """The files that do not have the checksum that they shipped with."""
        if place not in self._changed_paths:
            files, shipped = self._snapshot.files, self._snapshot.shipped
            self._changed_paths[place] = [
                path for path in place if not is_shipped({path: files[path]}, shipped)
            ]
        return self._changed_paths[place]

    def _stack(self, place: StackPaths) -> Stack:
        if place not in self._stacks:
            top, shipped = only(self._snapshot.files, place), self._snapshot.shipped
            is_changed = bool(self._changed(place))
            self._stacks[place] = Stack(top, shipped, self._members[place], self._stored, is_changed)
        return self._stacks[place]

    def _split(self, subject: BoundPatch) -> dict[StackPaths, Part]:
        record = subject.record if subject.journaled else None
        memos, placements = (record.memos, record.placements) if record else ({}, {})
        steps: dict[StackPaths, list[EditStep]] = {}
        counts: dict[str, int] = {}
        for edit in subject.edits:
            path = edit.paths[0]
            counts[path] = counts.get(path, 0) + 1
            slot = f"{path}#{counts[path]}"
            steps.setdefault(self._place_of[path], []).append(EditStep(edit, slot, memos.get(slot)))
        parts = {}
        for place, found in steps.items():
            placement = placements.get(found[0].edit.paths[0])
            parts[place] = Part(subject.key, found, subject.journaled, self._needs[subject.key], placement)
        return parts


def only(files: Files, paths: Iterable[str]) -> Files:
    return {path: files[path] for path in paths}


def _places(subjects: list[BoundPatch]) -> dict[str, StackPaths]:
    """Each path with all the paths that renames join it to."""
    place_of: dict[str, StackPaths] = {}
    for edit in (edit for subject in subjects for edit in subject.edits):
        joined = tuple(sorted({member for path in edit.paths for member in place_of.get(path, (path,))}))
        place_of.update(dict.fromkeys(joined, joined))
    return place_of


def _likely_order(subjects: BoundPatches) -> list[str]:
    """The patches' keys, in the likeliest order of reverting.

    Those that Patchbay applied come first, the newest first, and a patch comes before what it needs.
    """

    def applied_at(key: str) -> int:
        subject = subjects.by_key[key]
        return subject.remembered.number if subject.remembered and subject.journaled else -1

    keys = [key for key in subjects.with_needs(subjects.by_key) if key in subjects.by_key]
    return sorted(keys, key=applied_at)[::-1]


# Makes all patches use one path for a file that has two, since patches stack by path.
#
# A package that a `.pth` adds from a subfolder has a short path, such as `cutlass/a.py`, and the one in
# RECORD. Where both are in use, all take the one in RECORD.


def with_one_path(
    subjects: BoundPatches, recorded_paths: Callable[[list[str]], dict[str, str]]
) -> BoundPatches:
    """Returns the patches with each short path replaced by its path in RECORD, where both are in use.

    `recorded_paths` asks the target, so it is called only if one path ends with another.
    """
    paths = {
        path for subject in subjects.by_key.values() for path in subject.paths if not path.startswith("vllm/")
    }
    tails = {path[index + 1 :] for path in paths for index, letter in enumerate(path) if letter == "/"}
    if not (suspects := sorted(path for path in paths & tails if "/" in path)):
        return subjects
    longer = {short: long for short, long in recorded_paths(suspects).items() if long in paths}
    return subjects._replace(
        by_key={key: _moved(subject, longer) for key, subject in subjects.by_key.items()}
    )


def _moved(subject: BoundPatch, longer: dict[str, str]) -> BoundPatch:
    edits = [
        edit.at(longer[edit.paths[0]]) if len(edit.paths) == 1 and edit.paths[0] in longer else edit
        for edit in subject.edits
    ]
    return subject.with_edits(edits)
