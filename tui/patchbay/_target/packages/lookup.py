"""Finding a file in any installed package by the end of its path."""

from __future__ import annotations

from ..core.install import Install
from ..core.paths import path_problem
from .distributions import SiteFolder


def shipped_ending_with(install: Install, tail: str) -> set[str]:
    """The paths in any RECORD that end with these whole components, whether or not a patch removed them."""
    ending = f"/{tail}"
    found = set()
    for folder in (install.site_packages, *install.other_sites):
        for distribution in SiteFolder(folder).distributions:
            if ending in distribution.record:
                paths = (line.rsplit(",", 2)[0].strip('"') for line in distribution.record.splitlines())
                found |= {path for path in paths if path.endswith(ending) and not path_problem(path)}
    return found
