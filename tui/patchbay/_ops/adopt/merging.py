"""Merges a mod with the earlier mods whose work it takes back, since its patch cannot lie on theirs."""

from __future__ import annotations

from patchbay._catalog.catalog import Catalog
from patchbay._ops.adopt.mod_runner import ModResult
from patchbay._ops.profiles import with_needs
from patchbay._target.core.requests import Change


def sharing_files(below: dict[str, set[str]], result: ModResult) -> list[str]:
    changed = {change.path for change in result.effects.changes}
    return [each for each, files in below.items() if files & changed]


def to_merge(below: dict[str, set[str]], result: ModResult, catalog: Catalog) -> list[str]:
    """The ids to merge: earlier patches that share a file with the mod, and those that depend on them.

    A patch depends on another if it needs it or shares a file with it.
    """
    found = sharing_files(below, result)
    for merged in found:
        found += [
            each
            for each, files in below.items()
            if each not in found and (files & below[merged] or merged in with_needs([each], catalog))
        ]
    return [each for each in below if each in found]


def merged_result(result: ModResult, unpatched: dict[str, bytes | None]) -> ModResult:
    """The mod's result, extended with the changes of the merged patches.

    `unpatched` holds those patches' files with every patch off.
    """
    before = {**{path: content for path, content, _ in result.effects.changes}, **unpatched}
    changes = [Change(path, before[path], result.files.get(path, before[path])) for path in sorted(before)]
    net = [each for each in changes if each.before != each.after]
    return result._replace(effects=result.effects._replace(changes=net))
