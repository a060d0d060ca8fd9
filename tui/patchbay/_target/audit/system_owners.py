"""Start-up hooks that came with the environment itself, and so are in no pip package's RECORD."""

from __future__ import annotations

import hashlib
import os
import re

from ..core.digests import digest
from ..system.safe_reads import bytes_or_empty, names_or_empty

DPKG = "/var/lib/dpkg"
_VIRTUALENV_IMPORTS = {b"__future__", b"os", b"sys", b"contextlib", b"functools", b"importlib", b"threading"}


def system_owner(path: str) -> str | None:
    """The tool or system package that wrote this file, if it is still as that wrote it."""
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
