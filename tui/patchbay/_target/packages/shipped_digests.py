"""The checksums of the original files: from RECORD, or in an editable install from git's HEAD."""

from __future__ import annotations

import os
from collections.abc import Collection

from ..core.digests import NOT_SHIPPED, digest
from ..core.install import Install
from ..core.paths import WORKSPACE
from .distributions import OWN_PREFIX, hash_fields, recorded_digest
from .resolver import Package, Packages


def shipped_paths(package: Package) -> Collection[str]:
    return package.checkout.tracked if package.editable else package.rows


def lack_of_evidence(package: Package) -> str | None:
    """Why a package has no checksums. None if it has, or if no installer put it there."""
    if shipped_paths(package):
        return None
    if package.name == WORKSPACE:
        return "it is the workspace, and no installer keeps checksums for that"
    if package.editable:
        return f"it runs from the sources in {package.root}, and {package.checkout.failure}"
    if package.name == "vllm" or package.site.named(package.name) or _is_claimed(package):
        return f"no readable RECORD in {package.site.folder} names it"
    return None


def _is_claimed(package: Package) -> bool:
    """Whether a distribution with no RECORD names the package in `top_level.txt`.

    Debian's packages and old eggs keep no more than that.
    """
    module = package.name.removesuffix(".py")
    return not module.startswith(OWN_PREFIX) and any(
        module in distribution.text("top_level.txt").split()
        for distribution in package.site.distributions
        if not distribution.record
    )


def shipped_digests(package: Package, paths: list[str]) -> dict[str, str]:
    """The original's digest for each path, or `NOT_SHIPPED`. A path is left out if that is not known."""
    is_absent = not os.path.lexists(package.root) and not package.site.named(package.name)
    if is_absent or package.name == WORKSPACE:
        return dict.fromkeys(paths, NOT_SHIPPED)
    if len(package.owners) == 1 and package.recorded_as == package.name:
        fields = hash_fields(package.owners[0].record, paths)
        listed = {path: recorded_digest(fields[path]) if path in fields else NOT_SHIPPED for path in paths}
        if any(listed.values()) and not any("," in path or '"' in path for path in paths):
            return {path: found for path, found in listed.items() if found is not None}
    if lack_of_evidence(package):
        return {}
    known = shipped_paths(package)
    digests = {path: NOT_SHIPPED for path in paths if path not in known}
    if package.editable:
        present = [path for path in digests if os.path.lexists(package.root + path[len(package.name) :])]
        for built in package.checkout.ignored(present):
            del digests[built]
        digests.update({path: digest(content) for path, content in package.checkout.contents(paths).items()})
        return digests
    for path in paths:
        recorded = recorded_digest(package.rows.get(path, ""))
        if recorded:
            digests[path] = recorded
    return digests


def git_contents(install: Install, paths: list[str]) -> dict[str, bytes]:
    """HEAD's bytes, for those of the paths that are in an editable package."""
    packages = Packages(install)
    contents = {}
    for package in dict.fromkeys(map(packages.of, paths)):
        if package.editable:
            contents.update(package.checkout.contents(paths))
    return contents
