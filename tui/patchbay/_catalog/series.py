"""Reads the series file of quilt or StGit, which lists diffs in order, with their options."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.text import decoded

SERIES = "series"

_OPTIONS = r"(?:\s+(?:-R?p\s*\d{1,3}|--strip[= ]\d+|-R|--reverse))*"


class Listed(NamedTuple):
    path: str
    reverse: bool
    strip: int
    error: PatchbayError | None  # why its line cannot be used


def listed_in(series: str, content: bytes) -> Iterator[Listed]:
    folder, seen = os.path.dirname(series), set()
    for number, line in enumerate(os.fsdecode(decoded(content)[0]).splitlines(), 1):
        entry = re.sub(r"(^|\s)#.*", "", line).strip()
        if not entry:
            continue
        name, *_ = re.split(r"\s+(?=-)", entry, maxsplit=1)
        path, options = os.path.normpath(os.path.join(folder, name)), entry[len(name) :]
        if not os.path.isfile(path) and os.path.isfile(usual := os.path.join(folder, "patches", name)):
            path = os.path.normpath(usual)  # quilt also reads a series that lies beside patches/.
        error = None
        if not re.fullmatch(_OPTIONS, options):
            way = "A series takes -pN and -R."
            error = PatchbayError(f"{series}:{number}: {options.strip()} is not known.", next_step=way)
        elif path in seen:
            error = PatchbayError(f"{series}:{number}: {name} is listed twice.", next_step="Delete one.")
        elif not os.path.isfile(path):
            title = f"{series}:{number}: there is no file {name!r}."
            error = PatchbayError(title, next_step="Correct that line, or put # before it.")
        seen.add(path)
        # quilt adds -p1 unless a word starts with -p, and `patch` obeys the last.
        strip = int(["1", *re.findall(r"\s-p\s*(\d{1,3})", options)][-1])
        yield Listed(path, "-R" in options or "--reverse" in options, strip, error)
