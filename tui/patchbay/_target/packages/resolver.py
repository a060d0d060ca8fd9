"""Resolves logical paths, such as vllm/envs.py, to paths on disk."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property

from ..core.errors import PatchbayError
from ..core.install import WORKSPACE, Install, digest, path_problem
from ..core.python_source import tree_of
from ..discovery.interpreters import Redirects, is_venv
from ..discovery.supervisors import in_container
from ..store.store_files import Store
from ..system.files import is_package, is_within, names_or_empty
from .distributions import Checkout, Distribution, SiteFolder, record_lines, record_rows

# The folders that the code in a `.pth` file adds to sys.path. The code is read, and never run.

_ADDERS = ("sys.path.insert", "sys.path.append", "site.addsitedir")
_IMPORTERS = ("__import__", "import_module", "find_spec")
_PACKAGE_FOLDERS = (".__path__", ".submodule_search_locations")
_SITE_KEYS = ("purelib", "platlib")
_PATH_FUNCTIONS: dict[str, Callable[..., str]] = {
    "join": os.path.join,
    "Path": os.path.join,
    "joinpath": os.path.join,
    "dirname": os.path.dirname,
    **dict.fromkeys(("abspath", "realpath", "normpath", "resolve", "str", "fspath"), os.path.normpath),
}


def added_folders(line: str, site: str) -> list[tuple[str, bool]]:
    """The existing folders that a `.pth` line adds to sys.path, and whether each goes ahead of `site`."""
    tree = tree_of(line)
    known = {"sitedir": site}  # a variable of site.py that such lines can see
    found = []
    for statement in tree.body if tree else ():
        if isinstance(statement, ast.Assign) and (value := _path_or_none(statement.value, site, known)):
            known.update({target.id: value for target in statement.targets if isinstance(target, ast.Name)})
        elif isinstance(statement, (ast.Assign, ast.Import)):
            known.update({name: _module(module, site, known) for name, module in _aliases(statement)})
        for call in ast.walk(statement):
            if isinstance(call, ast.Call) and call.args and _dotted(call.func) in _ADDERS:
                folder = _path_or_none(call.args[-1], site, known)
                if folder and os.path.isabs(folder) and os.path.isdir(folder):
                    found.append((os.path.realpath(folder), _dotted(call.func) == "sys.path.insert"))
    return found


def _aliases(statement: ast.Assign | ast.Import) -> list[tuple[str, str]]:
    """The (name, module) pairs for the names that a statement gives to modules, or to their specs."""
    if isinstance(statement, ast.Import):
        return [(alias.asname, alias.name) for alias in statement.names if alias.asname]
    module = _dotted(statement.value)
    return [(target.id, module) for target in statement.targets if module and isinstance(target, ast.Name)]


def _path_or_none(node: ast.expr, site: str, known: dict[str, str]) -> str | None:
    try:
        return _path(node, site, known)
    except (LookupError, TypeError, RecursionError):
        return None


def _path(node: ast.expr, site: str, known: dict[str, str]) -> str:
    """The path that an expression evaluates to. Raises LookupError if it would have to be run."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    if isinstance(node, ast.Name):
        return known[node.id]
    if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Div)):
        left, right = _path(node.left, site, known), _path(node.right, site, known)
        return left + right if isinstance(node.op, ast.Add) else os.path.join(left, right)
    if isinstance(node, ast.JoinedStr):
        return "".join(_path(part, site, known) for part in node.values)
    if isinstance(node, ast.FormattedValue):
        return _path(node.value, site, known)
    if _is_site(node):
        return site
    if isinstance(node, ast.Subscript) and _dotted(node.value).endswith(_PACKAGE_FOLDERS):
        return _module(_dotted(node.value).rpartition(".")[0], site, known)
    if isinstance(node, ast.Attribute) and node.attr in ("__file__", "origin"):
        module = _module(_dotted(node.value), site, known)
        return f"{module}/__init__.py" if os.path.isdir(module) else f"{module}.py"
    if isinstance(node, ast.Attribute) and node.attr == "parent":
        return os.path.dirname(_path(node.value, site, known))
    if isinstance(node, ast.Call):
        arguments = list(node.args)
        name = _dotted(node.func).rpartition(".")[2]
        if isinstance(node.func, ast.Attribute) and name in ("resolve", "joinpath"):
            arguments.insert(0, node.func.value)
        return _PATH_FUNCTIONS[name](*(_path(argument, site, known) for argument in arguments))
    raise LookupError


def _is_site(node: ast.expr) -> bool:
    """Whether the expression is one of the usual ways to ask for the site folder."""
    if isinstance(node, ast.Subscript):
        key = getattr(node.slice, "value", None)
        is_first_site = (
            isinstance(node.value, ast.Call) and _dotted(node.value.func) == "site.getsitepackages"
        )
        return key in ("sitedir", *_SITE_KEYS) or (is_first_site and key == 0)
    if isinstance(node, ast.Call) and node.args and _dotted(node.func) == "sysconfig.get_path":
        return getattr(node.args[0], "value", None) in _SITE_KEYS
    return False


def _module(dotted: str, site: str, known: dict[str, str]) -> str:
    """The path of a module with this dotted name, less any `.py`."""
    first, *rest = dotted.split(".")
    return os.path.join(known.get(first) or os.path.join(site, first), *rest)


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    if isinstance(node, ast.Call) and _dotted(node.func).rpartition(".")[2] in _IMPORTERS and node.args:
        return str(getattr(node.args[0], "value", ""))
    return node.id if isinstance(node, ast.Name) else ""


# The workspace: the folder that a launcher starts vLLM from, and where mods put chat templates.


_BESIDE = "beside"  # the identity of the default workspace, which moves with its venv


def workspace_of(install: Install) -> str:
    """The workspace's real path, which need not exist. It never depends on the operator's current folder.

    Unless a variable names another, it stays where the applied patches have their files.
    """
    # Links to containers set the first, and launchers set the second for their mods.
    named = os.environ.get("PATCHBAY_WORKSPACE") or os.environ.get("WORKSPACE_DIR")
    if named and named != ".":
        return os.path.realpath(named)
    with suppress(PatchbayError, OSError):  # A damaged history is reported elsewhere.
        for patch in Store(install.site_packages).state().remembered.values():
            if folder := workspace_used(install, patch.identities):
                return folder
    return os.path.realpath(named or _of_this_container(install) or _beside(install))


def workspace_used(install: Install, identities: Mapping[str, str]) -> str | None:
    """The workspace that a write with these `identities` put files in, if it is known and still there."""
    used = identities.get(WORKSPACE)
    folder = used and os.path.realpath(_beside(install) if used == _BESIDE else used)
    return folder if folder and os.path.isdir(folder) else None


def is_held(install: Install, workspace: str, real: str) -> bool:
    """Whether a patch may write this file as part of the workspace."""
    if workspace == "/":  # An image with no WORKDIR: its subfolders are the whole system.
        return os.path.dirname(real) == "/"
    code = [install.site_packages, install.package_dir, *install.other_sites, *filter(None, [_venv(install)])]
    inner = [folder for folder in map(os.path.realpath, code) if not is_within(workspace, folder)]
    is_code = workspace in map(os.path.realpath, code) or any(is_within(real, folder) for folder in inner)
    return is_within(real, workspace) and not is_code


def _of_this_container(install: Install) -> str | None:
    """The working folder of the container that we run in, if `install` is its image's own vLLM."""
    if install.site_packages.startswith(("/usr/", "/opt/")) and in_container():
        try:
            return os.readlink("/proc/1/cwd")
        except OSError:
            return None
    return None


def _beside(install: Install) -> str:
    venv = _venv(install)
    return f"{venv}/workspace" if venv else f"{install.site_packages}/.workspace"


def _venv(install: Install) -> str | None:
    prefix = os.path.dirname(os.path.dirname(install.python or ""))
    return prefix if prefix and is_venv(prefix) else None


class Package:
    """A top-level folder or file, which need not exist."""

    def __init__(self, name: str, root: str, site: SiteFolder, editable: bool) -> None:
        self.name = name
        self.root = root
        self.site = site
        self.editable = editable

    @property
    def exists(self) -> bool:
        """Whether it is on disk. The workspace always counts, since the first write to it creates it."""
        return self.name == WORKSPACE or os.path.lexists(self.root)

    @cached_property
    def owners(self) -> list[Distribution]:
        return [] if self.editable or self.name == WORKSPACE else self.site.owners(self.recorded_as)

    @property
    def recorded_as(self) -> str:
        """Its path in RECORD: its name, unless a .pth file adds a subfolder of the site to sys.path."""
        site = os.path.realpath(self.site.folder)
        is_deeper = os.path.dirname(self.root) not in (site, self.site.folder) and is_within(self.root, site)
        is_plain = not self.editable and os.path.basename(self.root) == self.name
        return os.path.relpath(self.root, site) if is_deeper and is_plain else self.name

    @cached_property
    def rows(self) -> dict[str, str]:
        """RECORD's hash field, by logical path."""
        top, rows = self.recorded_as, {}
        for owner in self.owners:
            rows.update(record_rows(owner.record, top))
        skipped = len(top) - len(self.name)
        return {path[skipped:]: field for path, field in rows.items()} if skipped else rows

    @cached_property
    def checkout(self) -> Checkout:
        return Checkout(self.name, self.root)


class Packages:
    """Finds an environment's packages, and caches what it finds. Make a new one for each operation."""

    def __init__(self, install: Install) -> None:
        self.install = install
        self._sites: dict[str, SiteFolder] = {}
        self._redirects: dict[str, Redirects] = {}
        self._added: dict[str, list[tuple[str, bool]]] = {}
        self._packages: dict[str, Package] = {}
        self._real_folders: dict[str, str] = {}

    @property
    def site_folders(self) -> tuple[str, ...]:
        return (self.install.site_packages, *self.install.other_sites)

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
                        self._added[folder] += added_folders(line, folder)
        return self._added[folder]

    def of(self, path: str) -> Package:
        name = path.partition("/")[0]
        if name not in self._packages:
            root, folder, editable = self._locate(name)
            self._packages[name] = Package(name, root, self.site(folder), editable)
        return self._packages[name]

    def _locate(self, name: str) -> tuple[str, str, bool]:
        install = self.install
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
        elif not is_held(self.install, root, real):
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
    if package == WORKSPACE:
        return _BESIDE if found.root == os.path.realpath(_beside(install)) else found.root
    if found.editable:
        lines = [f"{path},{tracked.object_id}" for path, tracked in found.checkout.tracked.items()]
    else:
        lines = [line for owner in found.owners for line in record_lines(owner.record, found.recorded_as)]
    owners = found.owners or ([] if lines else found.site.named(package))
    lines += [os.path.basename(owner.folder) for owner in owners]
    return digest(os.fsencode("\n".join(sorted(lines)))) if lines else ""


def is_replaced(package: str, was: str, now: str) -> bool:
    """Whether a package's `identity` has changed. Older histories have none for the workspace."""
    return was != now and bool(was or package != WORKSPACE)


def package_roots(install: Install) -> dict[str, str]:
    """Real folders, each with the logical path of what is in it; "" for a site folder."""
    packages = Packages(install)
    roots = {os.path.realpath(folder): "" for folder in packages.site_folders}
    names: set[str] = set()
    for folder in packages.site_folders:
        redirects = packages.redirects(folder)
        added = [*redirects.folders, *(other for other, _ in packages.added_by_code(folder))]
        names.update(redirects.mapping, *map(names_or_empty, added))
        names.update(name for name in names_or_empty(folder) if os.path.islink(f"{folder}/{name}"))
    for name in ("vllm", *sorted(filter(str.isidentifier, names))):
        real = os.path.realpath(packages.of(name).root)
        if os.path.isdir(real) and not any(is_within(real, root) for root in roots):
            roots[real] = name
    return roots
