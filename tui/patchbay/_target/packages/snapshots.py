"""Reads an environment's files by logical path. Nothing here writes."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress

from ..core.errors import PatchbayError
from ..core.install import NOT_SHIPPED, STORE_NAME, WORKSPACE, Install, Snapshot, digest, path_problem
from ..core.python_source import imported_at_top
from ..system.files import bytes_or_empty, cause_of, is_folder, names_or_empty, read_regular
from ..system.files import walk as walk_tree
from .distributions import OWN_PREFIX, SiteFolder, hash_fields, recorded_digest
from .resolver import Package, Packages

# The checksums of the original files: from RECORD, or in an editable install from git's HEAD.


def shipped_paths(package: Package) -> Collection[str]:
    return package.checkout.tracked if package.editable else package.rows


def lack_of_evidence(package: Package) -> str | None:
    """Says why a package has no checksums. None if it has them, or if no installer put it there."""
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
    """Reads from git's HEAD those of the paths that are in an editable package."""
    packages = Packages(install)
    contents = {}
    for package in dict.fromkeys(map(packages.of, paths)):
        if package.editable:
            contents.update(package.checkout.contents(paths))
    return contents


MAX_TREE_FILES = 200_000


def snapshot(install: Install, paths: list[str], trees: Sequence[str] = ()) -> Snapshot:
    """Reads the files at `paths` and under `trees`. A read error is recorded in `unreadable`."""
    packages = Packages(install)
    taken = Snapshot({}, {}, {}, {}, set())
    wanted = dict.fromkeys(paths)
    for tree in trees:
        try:
            wanted.update(dict.fromkeys(walk(packages.real_path(tree), tree, taken.unreadable)))
        except PatchbayError as error:
            taken.unreadable[tree] = error.title
    by_package: dict[Package, list[str]] = {}
    programs = []
    for path in wanted:
        try:
            real = packages.real_path(path)
        except PatchbayError as error:
            taken.unreadable[path] = error.title
            continue
        by_package.setdefault(packages.of(path), []).append(path)
        mode = _read(path, real, taken)
        if mode & stat.S_IXUSR:
            programs.append(path)
        # A patch may put a folder in a file's place; the file is then simply not there.
        elif path in taken.unreadable and _is_real_folder(real) and _holds_any(path, wanted):
            del taken.unreadable[path]
            taken.files[path] = None
    for package, its_paths in by_package.items():
        taken.shipped.update(shipped_digests(package, its_paths))
        if package.exists:
            taken.packages.add(package.name)
    return taken._replace(executable=tuple(sorted(programs)))


def _is_real_folder(real: str) -> bool:
    return os.path.isdir(real) and not os.path.islink(real)


def _holds_any(folder: str, paths: Iterable[str]) -> bool:
    return any(path.startswith(f"{folder}/") for path in paths)


def _read(path: str, real: str, taken: Snapshot) -> int:
    """Reads one file into `taken`. Returns its mode, or 0 if it was not read."""
    try:
        content = read_regular(real)
        status = os.lstat(real)
        mode = (os.stat(real) if stat.S_ISLNK(status.st_mode) else status).st_mode
        # A write may date a source ahead, to outdate its bytecode.
        taken.modified[path], taken.files[path] = min(status.st_mtime, status.st_ctime), content
        return mode
    except (FileNotFoundError, NotADirectoryError):
        if os.path.islink(real):
            taken.unreadable[path] = f"it is a link to {os.readlink(real)}, which is gone"
        else:
            taken.files[path] = None
    except OSError as error:
        taken.unreadable[path] = cause_of(error)
    return 0


def walk(real: str, path: str, unreadable: dict[str, str]) -> Iterator[str]:
    """Yields each file's logical path at or under `path`, less bytecode and history. Follows no link."""
    if not os.path.isdir(real):
        if os.path.lexists(real):
            yield path
        return

    def note(folder: str, error: OSError) -> None:
        unreadable[path + folder[len(real) :]] = cause_of(error)

    count = 0
    for entry in walk_tree(real, lambda entry: entry.name in ("__pycache__", STORE_NAME), note):
        if not is_folder(entry) and not entry.name.endswith((".pyc", ".pyo")):
            count += 1
            yield path + entry.path[len(real) :]
        if count > MAX_TREE_FILES:
            raise PatchbayError(
                f"{real} holds more than {MAX_TREE_FILES:,} files, which no package does.",
                next_step="Move what is not part of the package out of it.",
            )


def existing(install: Install, paths: list[str]) -> set[str]:
    """Those of the paths that exist now, or that existed at install time."""
    packages = Packages(install)
    return {path for path in paths if _exists(packages, path)}


def _exists(packages: Packages, path: str) -> bool:
    try:
        if os.path.lexists(packages.real_path(path)):
            return True
    except PatchbayError:
        return False
    package = packages.of(path)
    if not os.path.lexists(package.root):
        return False  # Spares a search of every RECORD for each wrong guess at a prefix.
    shipped, folder = shipped_paths(package), f"{path}/"
    return path in shipped or any(name.startswith(folder) for name in shipped)


def recorded_paths(install: Install, paths: list[str]) -> dict[str, str]:
    """Maps each logical path to the path that RECORD would give it."""
    packages = Packages(install)
    return {path: f"{packages.of(path).recorded_as}/{path.partition('/')[2]}" for path in paths}


def ending_with(install: Install, tail: str) -> list[str]:
    """The files whose path ends with the components of `tail`: vLLM's current ones, and any in a RECORD."""
    ending = f"/{tail}"
    found = {path for path in walk(install.package_dir, "vllm", {}) if f"/{path}".endswith(ending)}
    for folder in (install.site_packages, *install.other_sites):
        for distribution in SiteFolder(folder).distributions:
            if ending in distribution.record:
                paths = (line.rsplit(",", 2)[0].strip('"') for line in distribution.record.splitlines())
                found |= {path for path in paths if path.endswith(ending) and not path_problem(path)}
    return sorted(found)


def mentioning(install: Install, words: list[str]) -> list[str]:
    """vLLM's Python files that may import one of these names. It is a text search, so it may list extras."""
    either = b"|".join(re.escape(word.encode()) for word in words)
    naming = re.compile(rb"\b(?:%b)\b" % either)
    statements = re.compile(rb"(?:from|import) [\w. ,]*(?:\([^)]*\))?")
    found = []
    for path in walk(install.package_dir, "vllm", {}):
        source = _source_in_vllm(install, path)
        has_any = any(word.encode() in source for word in words)
        if has_any and any(map(naming.search, statements.findall(source))):
            found.append(path)
    return found


def import_graph(install: Install, modules: list[str]) -> dict[str, list[str]]:
    """What these modules of vLLM import at their top, and so on for each of those."""
    graph: dict[str, list[str]] = {}
    waiting = list(modules)
    while waiting:
        if (module := waiting.pop()) not in graph:
            stem, graph[module] = module.replace(".", "/"), []
            for path in (f"{stem}/__init__.py", f"{stem}.py"):
                graph[module] += imported_at_top(path, _source_in_vllm(install, path))
            waiting += graph[module]
    return graph


def _source_in_vllm(install: Install, path: str) -> bytes:
    """Empty for anything but one of vLLM's Python files."""
    is_source = path.startswith("vllm/") and path.endswith(".py")
    return bytes_or_empty(install.package_dir + path[len("vllm") :]) if is_source else b""


def compiled_modules(install: Install, folders: list[str]) -> set[str]:
    """The modules in these folders that are libraries or bare bytecode, as in `vllm/_C`."""
    packages, paths = Packages(install), []
    for folder in folders:
        with suppress(PatchbayError):
            paths += [f"{folder}/{name}" for name in names_or_empty(packages.real_path(folder))]
    return compiled_among(paths)


def compiled_among(paths: Iterable[str]) -> set[str]:
    return {path.partition(".")[0] for path in paths if path.endswith((".so", ".pyc"))}


# The version of everything that is installed in an environment.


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
