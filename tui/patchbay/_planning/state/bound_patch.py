"""The patches to judge in one environment: the catalog's, and those that only its journal still has."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from patchbay._catalog.catalog import Broken, Catalog
from patchbay._catalog.journal_record import Record, decode, shareable
from patchbay._catalog.patch import Patch, rebuild
from patchbay._diffs.commit_order import BitChanges
from patchbay._edits.edit import Edit, Files, Functions, PackageLayout
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import Remembered


def earlier_key(patch_id: str) -> str:
    """The key for the applied version of a patch, once the catalog's differs. No id can hold an @."""
    return f"{patch_id}@applied"


class BoundPatch(NamedTuple):
    key: str
    patch: Patch
    edits: tuple[Edit, ...]  # bound to this environment
    notes: tuple[str, ...]
    unplaced: str | None  # why its files cannot be placed here
    record: Record | None
    remembered: Remembered | None
    bits: BitChanges = BitChanges()
    gaps: tuple[str, ...] = ()  # changes that its diffs mention and do not hold
    paths: Sequence[str] = ()  # the files that `edits` and `bits` change
    unreadable: Broken | None = None  # the catalog's text, for which the history's copy stands in

    def with_edits(self, edits: Iterable[Edit]) -> BoundPatch:
        edits = tuple(edits)
        paths = dict.fromkeys([*(path for edit in edits for path in edit.paths), *self.bits.on])
        return self._replace(edits=edits, paths=list(paths))

    def knowing(self, functions: Functions) -> BoundPatch:
        """This patch, with its hunks held to these functions."""
        if not functions:
            return self
        patch = self.patch.knowing(functions)
        return self._replace(patch=patch, edits=tuple(edit.within(patch.functions) for edit in self.edits))

    def functions_in(self, files: Files) -> Functions:
        """The function of each hunk that surely fits these files, which are of a build that it was for."""
        found: dict[str, str] = {}
        for edit in self.edits:
            if edit.by_text and set(edit.paths) <= files.keys() and edit.fits(files, None):
                found.update({} if edit.twin(files) else edit.functions(files))
                files = {**files, **edit.apply(files)}
        return found

    def is_from_another_build(self, version: str | None) -> bool:
        base = self.patch.base
        return base is not None and base.partition("+")[0] != (version or "").partition("+")[0]

    def on_version(self, version: str | None) -> BoundPatch:
        """This patch for a build of that version, where the line numbers of its `base` prove nothing."""
        if not self.is_from_another_build(version):
            return self
        return self._replace(edits=tuple(edit.from_another_build() for edit in self.edits))

    @property
    def trees(self) -> list[str]:
        return sorted({edit.tree for edit in self.edits if edit.tree})

    @property
    def journaled(self) -> bool:
        return self.remembered is not None and self.remembered.same_install

    @property
    def written_at(self) -> int:
        """The number of the write that applied it. 0 if there was none."""
        return self.remembered.number if self.remembered else 0

    @property
    def position(self) -> int:
        """The patch's rank in the order of applying, also within one write. 0 if unknown."""
        placements = self.record.placements if self.record else {}
        return max((placement.order for placement in placements.values()), default=0)


class BoundPatches(NamedTuple):
    by_key: dict[str, BoundPatch]
    broken: dict[str, Broken]
    shadowed: dict[str, list[str]]
    stored: Mapping[str, bytes] = {}  # earlier bytes of their files, by digest

    def paths(self) -> list[str]:
        """Every file that judging them reads."""
        paths: set[str] = set()
        for subject in self.by_key.values():
            paths.update(subject.paths)
            paths.update(condition.path for condition in subject.patch.requires + subject.patch.upstream_if)
        return sorted(paths)

    def trees(self) -> list[str]:
        return sorted({tree for subject in self.by_key.values() for tree in subject.trees})

    def with_needs(self, ids: Iterable[str]) -> list[str]:
        """These and all that they need, each after its needs."""
        return bottom_first(ids, self.needs_of)

    def needs_of(self, key: str) -> Sequence[str]:
        return self.by_key[key].patch.needs if key in self.by_key else ()


def bottom_first(ids: Iterable[str], beneath: Callable[[str], Sequence[str]]) -> list[str]:
    """Returns `ids` and all that they depend on through `beneath`, each after its dependencies."""
    ordered: list[str] = []
    seen = set()
    todo = [(patch_id, False) for patch_id in reversed(list(ids))]
    while todo:
        patch_id, ready = todo.pop()
        if ready:
            ordered.append(patch_id)
        elif patch_id not in seen:
            seen.add(patch_id)
            todo += [(patch_id, True), *((below, False) for below in reversed(beneath(patch_id)))]
    return ordered


def gather(
    catalog: Catalog, remembered: Mapping[str, Remembered], layout: PackageLayout, version: str | None
) -> BoundPatches:
    by_key = {patch.id: _bind(patch, layout).on_version(version) for patch in catalog.patches.values()}
    broken = dict(catalog.broken)
    for patch_id, memory in remembered.items():
        current = by_key.get(patch_id)
        try:
            record = decode(patch_id, memory.record)
            texts = (current.patch.definition, shareable(current.patch.definition)) if current else ()
            # An earlier release may have stored more than is stored now.
            same = record.definition in texts or shareable(rebuild(record.definition).definition) in texts
            applied = current if current and same else _bind(rebuild(record.definition), layout)
        except PatchbayError as error:
            if current:
                by_key[patch_id] = current._replace(notes=(*current.notes, error.one_line()))
            else:
                broken.setdefault(patch_id, Broken("", error.one_line(), error.hint))
            continue
        if not current:
            unreadable = broken.pop(patch_id, None)
            cause = unreadable.error if unreadable else "Its patch file is gone."
            note = f"{cause} You can still take it off, since the history has a copy."
            applied = applied._replace(notes=(*applied.notes, note), unreadable=unreadable)
        key = patch_id if same or not current else earlier_key(patch_id)
        if current and not same:
            by_key[patch_id] = current.knowing(record.functions)
        by_key[key] = applied._replace(key=key, record=record, remembered=memory).knowing(record.functions)
    subjects = BoundPatches(by_key, broken, catalog.shadowed)
    _break_circles(subjects)
    _drop_reversed_needs(subjects)
    return subjects


def _bind(patch: Patch, layout: PackageLayout) -> BoundPatch:
    try:
        bound = [edit.bind(layout) for edit in patch.edits]
    except PatchbayError as error:
        return BoundPatch(patch.id, patch, (), (), error.one_line(), None, None)
    edits = tuple(edit for one in bound for edit in one.edits)
    notes = tuple(note for one in bound for note in one.notes)
    bits = BitChanges(
        {path: bit for one in bound for path, bit in one.bits.on.items()},
        {path: bit for one in reversed(bound) for path, bit in one.bits.off.items()},
    )
    unplaced = None if edits or bits.on else " ".join(["It changes no file that is installed.", *notes])
    gaps = tuple(gap for one in bound for gap in one.gaps)
    subject = BoundPatch(patch.id, patch, (), notes, unplaced, None, None, bits, gaps)
    return subject.with_edits(edits).knowing(patch.functions)


def _break_circles(subjects: BoundPatches) -> None:
    position = {key: number for number, key in enumerate(subjects.with_needs(subjects.by_key))}
    for key, subject in subjects.by_key.items():
        for need in subject.patch.needs:
            if position[need] >= position[key]:
                cause = f"Its needs go in a circle through {need}. Take one out of `needs` in patch.toml."
                subjects.by_key[key] = subject._replace(
                    unplaced=cause, patch=subject.patch._replace(needs=())
                )


def _drop_reversed_needs(subjects: BoundPatches) -> None:
    """Drops from an older applied version of a patch each need that now depends on that patch.

    Such a circle arises after two patches have changed places.
    """

    def needs_of_any_text(patch_id: str) -> list[str]:
        return [*subjects.needs_of(patch_id), *subjects.needs_of(earlier_key(patch_id))]

    for key, subject in subjects.by_key.items():
        patch = subject.patch
        if key != patch.id:
            needs = [need for need in patch.needs if patch.id not in bottom_first([need], needs_of_any_text)]
            subjects.by_key[key] = subject._replace(patch=patch._replace(needs=tuple(needs)))
