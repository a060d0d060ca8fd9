"""Every patch of several catalog folders. Nothing in them is ever executed."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from patchbay._catalog.limits import MAX_PATCHES
from patchbay._catalog.patch import ID_RULE, Patch, is_id
from patchbay._catalog.reader import DIFF_SUFFIXES, MANIFEST, read_diff, read_folder
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.core.hints import Hint
from patchbay._target.core.named_tuple import NamedTuple


class Broken(NamedTuple):
    source: str
    error: str
    hint: Hint | None = None


class Catalog(NamedTuple):
    folders: tuple[str, ...]
    patches: dict[str, Patch]
    broken: dict[str, Broken]
    shadowed: dict[str, list[str]]  # by id: the later entries that lost to the first
    replaced: Patch | None = None  # in a catalog as it will be: the text that is about to make way


def load(folders: Iterable[str]) -> Catalog:
    """Reads every patch in these folders. Earlier folders win, and one that does not exist is empty."""
    unique = {os.path.realpath(folder): os.path.abspath(folder) for folder in folders}
    catalog = Catalog(tuple(unique.values()), {}, {}, {})
    for folder in catalog.folders:
        for patch_id, source in listing(folder):
            if patch_id in catalog.patches or patch_id in catalog.broken:
                catalog.shadowed.setdefault(patch_id, []).append(source)
                continue
            try:
                catalog.patches[patch_id] = _read(patch_id, source)
            except PatchbayError as error:
                catalog.broken[patch_id] = Broken(source, error.one_line(), error.hint)
    return catalog


def listing(folder: str) -> Iterator[tuple[str, str]]:
    """Each entry's id and path, without reading it."""
    try:
        names = sorted(os.listdir(folder))
    except FileNotFoundError:
        return
    except OSError as error:
        raise UsageError(f"Cannot list the folder of patches {folder}: {error.strerror}.") from None
    if len(names) > MAX_PATCHES:
        raise UsageError(
            f"{folder} has more than {MAX_PATCHES} entries.", next_step="Is it the right folder?"
        )
    for name in names:
        path = os.path.join(folder, name)
        if name.startswith("."):
            continue
        if os.path.isdir(path):
            if any(os.path.lexists(os.path.join(path, marker)) for marker in (MANIFEST, "run.sh")):
                yield name, path
        elif name.lower().endswith(DIFF_SUFFIXES):
            yield name.rpartition(".")[0], path


def _read(patch_id: str, source: str) -> Patch:
    if not is_id(patch_id):
        raise PatchbayError(f"{source}: its name cannot be an id.", next_step=f"Rename it with {ID_RULE}.")
    if not source.endswith(f"/{patch_id}"):  # A diff's id is its name less the suffix.
        return read_diff(patch_id, source)
    if not os.path.lexists(os.path.join(source, MANIFEST)):
        adopt = Hint("Adopt it", "add", (source,))
        raise PatchbayError(f"{source} is a mod, and has no {MANIFEST}.", next_step=adopt)
    return read_folder(patch_id, source)
