"""Finds the sources that differ from RECORD, at a small part of an audit's cost."""

from __future__ import annotations

import os
from contextlib import suppress

from ..core.digests import digest
from ..core.install import Install
from ..system.safe_reads import bytes_or_empty
from .distributions import record_lines, recorded_digest
from .resolver import Packages


def edited_sources(install: Install) -> list[str]:
    """vLLM's Python files that differ from RECORD.

    One with its recorded size, and no newer than RECORD, is not read.
    """
    package = Packages(install).of("vllm")
    edited = []
    for owner in package.owners:
        with suppress(OSError):
            installed = os.stat(os.path.join(owner.folder, "RECORD")).st_mtime
            for path, *fields in (line.rsplit(",", 2) for line in record_lines(owner.record, "vllm")):
                if path.endswith(".py") and path[0] != '"' and fields[1:]:
                    real, (hashed, size) = package.root + path[len("vllm") :], fields
                    if _may_differ(real, size, installed) and recorded_digest(hashed) not in (
                        None,
                        digest(bytes_or_empty(real)),
                    ):
                        edited.append(path)
    return edited


def _may_differ(real: str, size: str, installed: float) -> bool:
    try:
        status = os.stat(real)
    except OSError:
        return False
    return str(status.st_size) != size or status.st_mtime > installed
