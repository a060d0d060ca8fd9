"""From a logical path to the real one: where each top-level name of an environment lives."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ..core.digests import digest
from ..core.errors import PatchbayError
from ..core.install import Install
from ..core.paths import WORKSPACE, path_problem
from ..discovery.editables import Redirects
from ..system.safe_reads import is_package, is_within
from .distributions import Distribution, SiteFolder, record_lines, rows_of
from .workspace import is_held, workspace_of

if TYPE_CHECKING:
    from .git_checkout import Checkout


class Package:
    """A top-level folder or file, which need not exist."""

    def __init__(self, name: str, root: str, site: SiteFolder, editable: bool) -> None:
        self.name = name
        self.root = root
        self.site = site
        self.editable = editable
        self._owners: list[Distribution] | None = None
        self._rows: dict[str, str] | None = None
        self._checkout: Checkout | None = None

    @property
    def exists(self) -> bool:
        """Whether it is on the disk. The workspace always counts, since the first write to it makes it."""
        return self.name == WORKSPACE or os.path.lexists(self.root)

    @property
    def owners(self) -> list[Distribution]:
        if self._owners is None:
            has_none = self.editable or self.name == WORKSPACE
            self._owners = [] if has_none else self.site.owners(self.recorded_as)
        return self._owners

    @property
    def recorded_as(self) -> str:
        """Its path in RECORD: its name, unless a .pth file adds a subfolder of the site to sys.path."""
        site = os.path.realpath(self.site.folder)
        is_deeper = os.path.dirname(self.root) not in (site, self.site.folder) and is_within(self.root, site)
        is_plain = not self.editable and os.path.basename(self.root) == self.name
        return os.path.relpath(self.root, site) if is_deeper and is_plain else self.name

    @property
    def rows(self) -> dict[str, str]:
        """RECORD's hash field, by logical path."""
        if self._rows is None:
            self._rows = rows_of(self.owners, self.recorded_as)
            if skipped := len(self.recorded_as) - len(self.name):
                self._rows = {path[skipped:]: field for path, field in self._rows.items()}
        return self._rows

    @property
    def checkout(self) -> Checkout:
        if self._checkout is None:
            from .git_checkout import Checkout

            self._checkout = Checkout(self.name, self.root)
        return self._checkout


class Packages:
    """Finds an environment's packages, and caches what it finds. Make a new one for each operation."""

    def __init__(self, install: Install) -> None:
        self._install = install
        self._sites: dict[str, SiteFolder] = {}
        self._redirects: dict[str, Redirects] = {}
        self._added: dict[str, list[tuple[str, bool]]] = {}
        self._packages: dict[str, Package] = {}
        self._real_folders: dict[str, str] = {}

    @property
    def site_folders(self) -> tuple[str, ...]:
        return (self._install.site_packages, *self._install.other_sites)

    def site(self, folder: str) -> SiteFolder:
        if folder not in self._sites:
            self._sites[folder] = SiteFolder(folder)
        return self._sites[folder]

    def redirects(self, folder: str) -> Redirects:
        if folder not in self._redirects:
            self._redirects[folder] = Redirects(self.site(folder))
        return self._redirects[folder]

    def added_by_code(self, folder: str) -> list[tuple[str, bool]]:
        """The folders that this site's `.pth` files add by running code, and whether each goes first."""
        if folder not in self._added:
            self._added[folder] = []
            for lines in self.redirects(folder).code.values():
                for line in lines:
                    if ".path.insert" in line or ".path.append" in line or "addsitedir" in line:
                        from .pth_code import added_folders

                        self._added[folder] += added_folders(line, folder)
        return self._added[folder]

    def of(self, path: str) -> Package:
        name = path.partition("/")[0]
        if name not in self._packages:
            root, folder, editable = self._locate(name)
            self._packages[name] = Package(name, root, self.site(folder), editable)
        return self._packages[name]

    def _locate(self, name: str) -> tuple[str, str, bool]:
        install = self._install
        if name == "vllm":
            return install.package_dir, install.site_packages, install.editable
        if name == WORKSPACE:
            return workspace_of(install), install.site_packages, False
        # Only packages are searched for: our .pth or sitecustomize.py must never land in another site.
        if name.removesuffix(".py").isidentifier() and name != "sitecustomize.py":
            # vLLM's checkout may be on sys.path, but its tests and tools are no packages of the environment.
            beside_vllm = os.path.dirname(install.package_dir) if install.editable else None
            for folder in self.site_folders:
                root = f"{folder}/{name}"
                added = {
                    f"{other}/{name}": goes_first
                    for other, goes_first in reversed(self.added_by_code(folder))
                    if other != beside_vllm and _is_importable(f"{other}/{name}")
                }
                source = next(filter(added.get, added), None)
                if not source and _is_importable(root):
                    return root, folder, False
                source = (
                    source or self.redirects(folder).source_of(name, beside_vllm) or next(iter(added), None)
                )
                if source and os.path.dirname(source) not in self.site_folders:
                    return os.path.realpath(source), folder, not self.site(folder).installed(source)
            for folder in self.site_folders:
                if os.path.isdir(f"{folder}/{name}"):
                    return f"{folder}/{name}", folder, False
        return f"{install.site_packages}/{name}", install.site_packages, False

    def real_path(self, path: str) -> str:
        """The path on disk for a logical path.

        Raises PatchbayError if it is invalid or leaves its package. The last component may be a symbolic
        link, and is not followed.
        """
        problem = path_problem(path) or (path.startswith(".") and "does not start with a package's name")
        if problem:
            raise PatchbayError(
                f"The path {path!r} {problem}.",
                next_step="A path starts with a package's name, as vllm/envs.py does.",
            )
        package = self.of(path)
        if path == package.name:
            return package.root
        if package.name == WORKSPACE:
            return self._in_workspace(package.root, path)
        root = self._real(package.root)
        folder, _, name = (root + path[len(package.name) :]).rpartition("/")
        folder = self._real(folder)
        # Linking a package in is a way to install it. A link to any other folder is refused.
        rooted = (
            package.name == "vllm" or is_within(root, self._real(package.site.folder)) or is_package(root)
        )
        if not rooted or not is_within(folder, root):
            raise PatchbayError(
                f"The path {path} leads out of its package, through a symbolic link, to {folder}.",
                next_step="Replace the link with a real folder, or reinstall the package.",
            )
        return f"{folder}/{name}"

    def _in_workspace(self, root: str, path: str) -> str:
        real = os.path.join(root, path.partition("/")[2])
        if self._real(os.path.dirname(real)) != os.path.dirname(real):
            problem = "goes through a symbolic link"
        elif not is_held(self._install, root, real):
            problem = "is in a folder of the system or of Python"
        else:
            return real
        raise PatchbayError(
            f"The path {path} {problem}, so a patch cannot hold it. The workspace is {root}.",
            next_step="Name another workspace with the variable PATCHBAY_WORKSPACE.",
        )

    def _real(self, folder: str) -> str:
        if folder not in self._real_folders:
            # Patched files share most of their folders, and `realpath` would look at each again.
            parent, name = os.path.split(folder)
            is_plain = name not in ("", ".", "..") and not os.path.islink(folder)
            self._real_folders[folder] = (
                os.path.join(self._real(parent), name) if is_plain else os.path.realpath(folder)
            )
        return self._real_folders[folder]


def _is_importable(path: str) -> bool:
    return is_package(path) or os.path.isfile(path)


def identity(install: Install, package: str) -> str:
    """A fingerprint of the package's build. Reinstalling the same build leaves it the same."""
    found = Packages(install).of(package)
    if found.editable:
        lines = [f"{path},{tracked.object_id}" for path, tracked in found.checkout.tracked.items()]
    else:
        lines = [line for owner in found.owners for line in record_lines(owner.record, found.recorded_as)]
    owners = found.owners or ([] if lines else found.site.named(package))
    lines += [os.path.basename(owner.folder) for owner in owners]
    return digest(os.fsencode("\n".join(sorted(lines)))) if lines else ""
