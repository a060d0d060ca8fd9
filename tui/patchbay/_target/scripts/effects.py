"""What a script did to an environment, sorted into what a patch can hold and what it cannot."""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

from ..core.install import Install
from ..core.paths import STORE_NAME, is_bytecode, path_problem
from ..core.requests import Change
from ..packages.resolver import Packages
from ..system.safe_reads import is_within, names_or_empty, text_or_empty

MAX_CHANGED_BYTES = 256 << 20
MAX_CHANGED_FILES = 10_000
MAX_NAMED = 5
HUNKS_REJECTED = "Part of it failed, as `patch` rejected hunks"

# Where the images that mods are written for keep vLLM.
USUAL_SITES = (
    "/usr/local/lib/python3.12/dist-packages",
    "/opt/venv/lib/python3.12/site-packages",
    "/opt/env/lib/python3.12/site-packages",
)
_PROGRAM_STARTS = (b"#!", b"\x7fELF")


class Effects(NamedTuple):
    status: int | None  # None: stopped at its time limit
    output: str
    changes: list[Change]
    unheld: list[str]  # effects that a patch leaves out
    obstacles: list[str]  # effects without which the changes would be wrong


def variables(install: Install, site: str) -> dict[str, str]:
    """What mods read to find vLLM, when its site folder is seen at `site`."""
    package = install.package_dir if site == install.site_packages else f"{site}/vllm"
    return {
        "VLLM_ROOT": package,
        **dict.fromkeys(("PYTHON_ROOT", "VLLM_SITE_PACKAGES", "SITE_PACKAGES"), os.path.dirname(package)),
        "PYTHONDONTWRITEBYTECODE": "1",
        **({} if install.python else {"PYTHONPATH": site}),
    }


def python_of(install: Install) -> str:
    return install.python or os.path.realpath(sys.executable)


def python_shim(install: Install) -> bytes:
    """A link would not do: Python finds its venv by the path that it was started with."""
    quoted = python_of(install).replace("'", "'\\''")
    return os.fsencode(f"#!/bin/sh\nexec '{quoted}' \"$@\"\n")


def package_roots(install: Install) -> dict[str, str]:
    """Real folders, each with the logical path of what is in it; "" for a site folder."""
    packages = Packages(install)
    roots = {os.path.realpath(folder): "" for folder in packages.site_folders}
    names: set[str] = set()
    for folder in packages.site_folders:
        redirects = packages.redirects(folder)
        names.update(redirects.mapping, *map(names_or_empty, redirects.folders))
        names.update(name for name in names_or_empty(folder) if os.path.islink(f"{folder}/{name}"))
    for name in ("vllm", *sorted(filter(str.isidentifier, names))):
        real = os.path.realpath(packages.of(name).root)
        if os.path.isdir(real) and not any(is_within(real, root) for root in roots):
            roots[real] = name
    return roots


def failed_connections() -> int:
    """How often this network namespace had no route for a packet."""
    rows = [row.split() for row in text_or_empty("/proc/self/net/snmp").splitlines() if row.startswith("Ip:")]
    return int(dict(zip(*rows)).get("OutNoRoutes", 0)) if len(rows) == 2 else 0


class Tally:
    """Takes each difference by its real path."""

    def __init__(self, install: Install) -> None:
        self.roots = package_roots(install)
        self._packages = Packages(install)
        self._changes: dict[str, Change] = {}
        self._unheld: dict[str, list[str]] = {}
        self._obstacles: dict[str, list[str]] = {}
        self._room = MAX_CHANGED_BYTES

    def logical(self, real: str) -> str | None:
        root = max((root for root in self.roots if is_within(real, root)), key=len, default=None)
        return None if root is None else (self.roots[root] + real[len(root) :]).lstrip("/")

    def is_wanted(self, real: str, verb: str, size: int) -> bool:
        """Whether a file that may differ is one for the patch, and so worth reading."""
        path = self.logical(real)
        if is_bytecode(real) or (path or "").partition("/")[0] == STORE_NAME:
            return False
        if path is None or path.startswith("."):
            self.leave_out(f"It {verb} files outside the packages", real)
        elif path.endswith(".rej"):
            self.leave_out(HUNKS_REJECTED, path)
        elif path.endswith(".orig") and verb == "added":
            self.leave_out("It left backups", path)
        elif path.partition("/")[0].endswith((".dist-info", ".egg-info")):
            self.refuse("It installs or removes packages, or rewrites their records", path.partition("/")[0])
        elif path_problem(path) or not self._is_at(path, real):
            self.refuse("It changes files that no patch can name", real)
        elif size > self._room or len(self._changes) >= MAX_CHANGED_FILES:
            limit = f"{MAX_CHANGED_FILES:,} files or {MAX_CHANGED_BYTES >> 20} MiB"
            self.refuse(f"It changes more than {limit}", path)
        else:
            return True
        return False

    def add(self, real: str, before: bytes | None, after: bytes | None) -> None:
        if before != after and (path := self.logical(real)):
            self._changes[path] = Change(path, before, after)
            self._room -= max(len(before or b""), len(after or b""))

    def note_mode(self, real: str, before: int | None, after: int) -> None:
        added = self._changes.get(self.logical(real) or "") if before is None else None
        if after & 0o111 and added and (added.after or b"").startswith(_PROGRAM_STARTS):
            self.leave_out("It added executable files, which the patch adds as plain ones", self._name(real))
        elif before is not None and before & 0o7777 != after & 0o7777:
            self.leave_out("It changed permissions", self._name(real))

    def note_special(self, real: str) -> None:
        inside = self.logical(real) is not None
        (self.refuse if inside else self.leave_out)("It made links or special files", self._name(real))

    def leave_out(self, what: str, name: str = "") -> None:
        self._unheld.setdefault(what, []).append(name)

    def refuse(self, what: str, name: str) -> None:
        self._obstacles.setdefault(what, []).append(name)

    def effects(self, status: int | None, output: str) -> Effects:
        changes = [self._changes[path] for path in sorted(self._changes)]
        return Effects(status, output, changes, _sentences(self._unheld), _sentences(self._obstacles))

    def _name(self, real: str) -> str:
        return self.logical(real) or real

    def _is_at(self, path: str, real: str) -> bool:
        package = self._packages.of(path)
        root = package.root if "/" not in path else os.path.realpath(package.root)
        return os.path.realpath(os.path.dirname(root + path[len(package.name) :])) == os.path.dirname(real)


def _sentences(found: dict[str, list[str]]) -> list[str]:
    sentences = []
    for what, names in found.items():
        unique = sorted({os.fsencode(name).decode(errors="replace") for name in names if name})
        more = f" and {len(unique) - MAX_NAMED:,} more" if len(unique) > MAX_NAMED else ""
        sentences.append(f"{what}: {', '.join(unique[:MAX_NAMED])}{more}." if unique else f"{what}.")
    return sentences
