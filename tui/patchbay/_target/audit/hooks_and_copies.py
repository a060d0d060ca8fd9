"""Finds what changes vLLM from outside: start-up hooks, plugins, and other copies of a package."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from ..caches.hook import is_starter
from ..core.install import Install, digest
from ..discovery.interpreters import sites_of
from ..packages.distributions import Distribution, SiteFolder, record_rows, recorded_digest
from ..packages.resolver import Packages
from ..system.files import bytes_or_empty, file_id, is_package, modified_at, names_or_empty, text_or_empty

DPKG = "/var/lib/dpkg"
_VIRTUALENV_IMPORTS = {b"__future__", b"os", b"sys", b"contextlib", b"functools", b"importlib", b"threading"}


def system_owner(path: str) -> str | None:
    """The tool or system package that installed this file, if the file is unmodified."""
    content = bytes_or_empty(path)
    return _virtualenv(path, content) or _debian(path, content) or _conda(path, content)


def _virtualenv(path: str, content: bytes) -> str | None:
    """Names the owner if this is the start-up hook of uv or virtualenv.

    They keep no checksum of it, so it is known by its name and by what it imports.
    """
    if os.path.basename(path) != "_virtualenv.pth" or content.strip() != b"import _virtualenv":
        return None
    module = bytes_or_empty(path.removesuffix(".pth") + ".py")
    imports = set(re.findall(rb"(?m)(?:^|[;:])\s*(?:from (?=[\w.]+ import )|import )(\w+)", module))
    is_plain = imports <= _VIRTUALENV_IMPORTS and not re.search(rb"vllm|__import__|import_module\(", module)
    return "uv or virtualenv" if b"_DISTUTILS_PATCH" in module and is_plain else None


def _debian(path: str, content: bytes) -> str | None:
    real = os.fsencode(os.path.realpath(path))
    md5 = hashlib.md5(content, usedforsecurity=False).hexdigest().encode()
    if real.startswith(b"/etc/"):
        before, found, _ = bytes_or_empty(f"{DPKG}/status").partition(b"\n %b %b" % (real, md5))
        package = before.rpartition(b"\n\n")[2].partition(b"\n")[0].removeprefix(b"Package: ")
        return os.fsdecode(package) if found else None
    for name in names_or_empty(f"{DPKG}/info") if real.startswith(b"/usr/lib/") else ():
        is_listing = "python" in name and name.endswith(".md5sums")
        if is_listing and b"%b  %b\n" % (md5, real[1:]) in bytes_or_empty(f"{DPKG}/info/{name}"):
            return name.removesuffix(".md5sums").partition(":")[0]
    return None


def _conda(path: str, content: bytes) -> str | None:
    records = path.rpartition("/lib/python")[0] + "/conda-meta"
    for name in names_or_empty(records):
        record = bytes_or_empty(f"{records}/{name}")
        if digest(content).encode() in record and os.fsencode(os.path.basename(path)) in record:
            return name.rpartition("-")[0]
    return None


MAX_DETAIL = 200
MAX_CODE = 64 << 10


class Influence(NamedTuple):
    kind: str  # "pth", "sitecustomize", "plugin" or "copy"
    name: str  # the file's name in its folder, the entry point, or the package
    location: str
    detail: str
    owner: str | None  # the package that installed it, if it is unchanged since
    alarming: bool  # a hook that no package owns, or a copy that is imported in place of ours
    code: str = ""  # what a hook with no owner runs, followed by the modules that it imports from beside it
    modified: float | None = None
    path: str | None = None  # what `restore` takes to remove it; None where that cannot reach it


def influences(install: Install, packages: Packages, names: list[str]) -> list[Influence]:
    order = _import_order(install, packages)
    found = [hook for folder in packages.site_folders for hook in _pth_hooks(packages, folder)]
    for folder in dict.fromkeys([*order, *_standard_library(install)]):
        found += _customizers(packages, folder)
    found = [hook for hook in found if not is_starter(hook.name, bytes_or_empty(hook.location))]
    vllm = packages.site(install.site_packages)
    own = {*packages.of("vllm").owners, *vllm.named("vllm")}
    for folder in order:
        for distribution in packages.site(folder).distributions:
            if distribution.name != "vllm" or distribution in own:
                found += _plugins(distribution, is_vllm=distribution in own)
    return found + [copy for name in names for copy in _copies(packages, name, order)]


def _import_order(install: Install, packages: Packages) -> list[str]:
    """Returns sys.path without the standard library, for a Python started with our own variables."""
    folders = [
        os.path.realpath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry
    ]
    for site in dict.fromkeys(
        [*(sites_of(install.python) if install.python else []), *packages.site_folders]
    ):
        folders += [site, *packages.redirects(site).folders]
    return list(dict.fromkeys(folders))


def _standard_library(install: Install) -> list[str]:
    if not install.python or not install.python_version:
        return []
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(install.python)))
    return [f"{prefix}/lib/python{install.python_version}"]


def _pth_hooks(packages: Packages, folder: str) -> Iterator[Influence]:
    for name, lines in packages.redirects(folder).code.items():
        detail = "runs: " + "; ".join(line.strip() for line in lines)
        yield _hook("pth", packages, folder, name, detail, "\n".join(lines))


def _customizers(packages: Packages, folder: str) -> Iterator[Influence]:
    for module in ("sitecustomize", "usercustomize"):
        for name in (f"{module}.py", f"{module}/__init__.py"):
            if os.path.isfile(f"{folder}/{name}"):
                code = text_or_empty(f"{folder}/{name}")
                yield _hook("sitecustomize", packages, folder, name, "runs as Python starts", code)


def _hook(kind: str, packages: Packages, folder: str, name: str, detail: str, code: str) -> Influence:
    top, location = name.partition("/")[0], f"{folder}/{name}"
    owners = (
        owner.label for owner in packages.site(folder).owners(top) if _is_as_installed(owner, top, name)
    )
    owner = next(owners, None) or system_owner(location)
    return Influence(
        kind,
        name,
        location,
        detail[:MAX_DETAIL],
        owner,
        alarming=owner is None,
        code="" if owner else _with_imported(packages.site(folder), code)[:MAX_CODE],
        modified=modified_at(location),
        path=name if packages.of(top).root == f"{folder}/{top}" else None,
    )


def _with_imported(site: SiteFolder, code: str) -> str:
    """A hook's code, followed by the source of each module that it imports from `site` and no package owns.

    The usual hook is one line that imports a module of its own, which does the real work.
    """
    texts = [code.rstrip()]
    imported = re.findall(r"import(?:_module|__)?[ \t(]+([\w ,.'\"]+)|from\s+(\w+)", code[:MAX_CODE])
    for word in dict.fromkeys(re.findall(r"(?<![.\w])\w+", " ".join(map(" ".join, imported)))):
        for name in (f"{word}.py", f"{word}/__init__.py"):
            text = text_or_empty(f"{site.folder}/{name}")
            if text and text != code and not site.owners(name.partition("/")[0]):
                texts.append(f"# {name}\n{text.rstrip()}")
    return "\n\n".join(texts) + "\n"


def _is_as_installed(distribution: Distribution, top: str, path: str) -> bool:
    recorded = recorded_digest(record_rows(distribution.record, top).get(path, ""))
    return recorded == digest(bytes_or_empty(f"{os.path.dirname(distribution.folder)}/{path}"))


def _plugins(distribution: Distribution, is_vllm: bool) -> Iterator[Influence]:
    text = distribution.text("entry_points.txt")
    if "[vllm" not in text:
        return
    info = os.path.basename(distribution.folder)
    edited = bool(distribution.record) and not _is_as_installed(
        distribution, info, f"{info}/entry_points.txt"
    )
    if is_vllm and not edited:
        return
    group = ""
    for line in map(str.strip, text.splitlines()):
        name, equals, target = line.partition("=")
        if line.startswith("["):
            group = line.strip("[]")
        elif equals and group.startswith("vllm.") and not line.startswith(("#", ";")):
            detail = f"{group}: {target.strip()}"[:MAX_DETAIL]
            owner = None if edited else distribution.label
            yield Influence("plugin", name.strip(), distribution.folder, detail, owner, alarming=edited)


def _copies(packages: Packages, name: str, order: list[str]) -> Iterator[Influence]:
    package = packages.of(name)
    if not is_package(package.root):
        return
    ours = file_id(package.root)
    # A finder is asked only after all of sys.path, where even a folder with no __init__.py wins.
    on_path = any(file_id(f"{folder}/{name}") == ours for folder in order)
    first = True
    seen = {ours}
    for folder in order:
        first = first and file_id(f"{folder}/{name}") != ours
        for copy in (f"{folder}/{name}", f"{folder}/{name}.py"):
            counts = is_package(copy) or os.path.isfile(copy) if on_path else os.path.exists(copy)
            if counts and file_id(copy) not in seen and (copy.endswith(".py") or os.path.isdir(copy)):
                seen.add(file_id(copy))
                detail = (
                    f"Python imports this, not {package.root}" if first else "a second copy, not imported"
                )
                yield Influence("copy", name, copy, detail, None, alarming=first)
