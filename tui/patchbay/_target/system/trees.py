"""The one way to list a folder's entries and to walk a tree."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from itertools import islice
from operator import attrgetter


def entries_in(folder: str, limit: int | None = None) -> list[os.DirEntry[str]]:
    """A folder's entries, in order of name. With `limit`, only that many are read. Raises OSError."""
    with os.scandir(folder) as entries:
        return sorted(islice(entries, limit), key=attrgetter("name"))


def is_folder(entry: os.DirEntry[str]) -> bool:
    """A link to a folder is not one."""
    return entry.is_dir(follow_symlinks=False)


def walk(
    top: str,
    skip: Callable[[os.DirEntry[str]], bool] | None = None,
    on_error: Callable[[str, OSError], object] | None = None,
) -> Iterator[os.DirEntry[str]]:
    """Everything below `top`, in order of name, each folder just before its contents. No link is followed.

    An entry that `skip` accepts is left out, with all below it. A folder that cannot be listed raises
    OSError, unless `on_error` is there to be told.
    """

    def listed(folder: str) -> list[os.DirEntry[str]]:
        try:
            return entries_in(folder)[::-1]
        except OSError as error:
            if on_error is None:
                raise
            on_error(folder, error)
            return []

    waiting = listed(top)
    while waiting:
        entry = waiting.pop()
        if skip is None or not skip(entry):
            yield entry
            if is_folder(entry):
                waiting += listed(entry.path)


def ignore(folder: str, error: OSError) -> None:
    """An `on_error` for a walk that takes what it can read."""
