"""Finds the files of a package that hold some text."""

from __future__ import annotations

from ..core.install import Install
from ..system.safe_reads import bytes_or_empty
from .resolver import Packages
from .snapshots import walk


def python_files_with(install: Install, package: str, text: bytes) -> list[str]:
    root = Packages(install).real_path(package)
    sources = (path for path in walk(root, package, {}) if path.endswith(".py"))
    return sorted(path for path in sources if text in bytes_or_empty(root + path[len(package) :]))
