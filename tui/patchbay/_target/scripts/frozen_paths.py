"""Finds paths that a script worked out while it ran, and wrote into a file as fixed text."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from ..core.requests import Change


def frozen_paths(changes: Iterable[Change], folders: Iterable[str], own_files: Iterable[bytes]) -> list[str]:
    """Each new path under one of `folders`, with its file. One that `own_files` spell out is deliberate."""
    starts = b"|".join(re.escape(os.fsencode(folder)) for folder in folders if folder.strip("/"))
    pattern = re.compile(rb"(?<![\w./~-])(?:%s)(?:/[\w.@+/-]*|(?![\w.-]))" % starts)
    spelled_out = {path for content in own_files for path in pattern.findall(content)}
    return [
        f"{os.fsdecode(found)} in {path}"
        for path, before, after in changes
        for found in set(pattern.findall(after or b"")) - set(pattern.findall(before or b"")) - spelled_out
    ]
