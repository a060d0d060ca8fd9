"""The version of everything that is installed in an environment."""

from __future__ import annotations

from ..core.install import Install
from .resolver import Packages


def installed_versions(install: Install) -> dict[str, str]:
    """The version of each distribution, and of Python.

    Of several site folders, the first with a name counts.
    """
    packages = Packages(install)
    versions = {"python": install.python_version} if install.python_version else {}
    for folder in packages.site_folders:
        here: dict[str, set[str]] = {}  # An install copied over another leaves two records.
        for distribution in packages.site(folder).distributions:
            if distribution.name[:1].isalnum():  # pip leaves "~ame" behind when it is interrupted
                here.setdefault(distribution.name, set()).add(distribution.version or "unknown")
        versions = {**{name: " and ".join(sorted(found)) for name, found in here.items()}, **versions}
    return versions
