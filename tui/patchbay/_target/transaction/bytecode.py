"""Cached bytecode. Python trusts it over a source of the same size that changed within the same second."""

from __future__ import annotations

import os
from collections.abc import Iterable

from ..system import durable_writes, safe_reads

CACHE = "__pycache__"


def cached(sources: Iterable[str]) -> list[str]:
    """The `.pyc` files of these real paths, for every Python and level of optimisation."""
    stems: dict[str, list[str]] = {}
    for source in sources:
        folder, name = os.path.split(source)
        if name.endswith(".py"):
            stems.setdefault(os.path.join(folder, CACHE), []).append(name.removesuffix("py"))
    return [
        os.path.join(cache, name)
        for cache, prefixes in stems.items()
        if not os.path.islink(cache)
        for name in safe_reads.names_if_present(cache)
        if name.endswith(".pyc") and name.startswith(tuple(prefixes))
    ]


def drop(sources: Iterable[str]) -> set[str]:
    """Deletes the `.pyc` files of these sources, and returns the folders that it changed."""
    stale = cached(sources)
    for path in stale:
        durable_writes.remove(path)
    return {os.path.dirname(path) for path in stale}


def remove_if_only_bytecode(folder: str) -> None:
    """Removes a folder that is empty but for `__pycache__`.

    Left behind, it would still import, as a namespace package.
    """
    cache = os.path.join(folder, CACHE)
    if os.path.islink(folder) or os.path.islink(cache):
        return
    if safe_reads.names_if_present(folder) == [CACHE] and os.access(cache, os.W_OK):
        for name in safe_reads.names_if_present(cache):
            if os.path.isfile(os.path.join(cache, name)):
                durable_writes.remove(os.path.join(cache, name))
        durable_writes.remove_if_empty(cache)
    if os.access(os.path.dirname(folder), os.W_OK) and not os.path.ismount(folder):
        durable_writes.remove_if_empty(folder)
