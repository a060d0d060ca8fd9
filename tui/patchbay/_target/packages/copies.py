"""Finds copies of files on this machine, by their digests. Nothing here writes.

`wanted` is always a digest for each logical path, and the result has only the paths that were found.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ..core.errors import PatchbayError
from ..core.install import Install, digest, path_problem
from ..discovery import install_finder
from ..store import history
from ..system.files import names_or_empty, read_regular, text_or_empty
from .resolver import Packages
from .snapshots import git_contents


def in_install(install: Install, wanted: dict[str, str]) -> dict[str, bytes]:
    """Looks for the files in the install's history, in place, in backups beside them, and in git's HEAD."""
    stored = history.stored(install, sorted(set(wanted.values())))
    found = {path: stored[sha256] for path, sha256 in wanted.items() if sha256 in stored}
    packages = Packages(install)
    for path in wanted.keys() - found.keys():
        with suppress(PatchbayError):  # a path that leads out of its package
            found.update(_first(path, wanted[path], _with_backups(packages.real_path(path))))
    committed = git_contents(install, [path for path in wanted if path not in found])
    found.update(
        {path: content for path, content in committed.items() if digest(content) == wanted.get(path)}
    )
    return found


def in_uv_cache(wanted: dict[str, str]) -> dict[str, bytes]:
    """Looks for the files in the unpacked wheels of uv's cache.

    A file there may be a hard link to the edited one.
    """
    wheels = [
        f"{cache}/{bucket}/{name}"
        for cache in _uv_caches()
        for bucket in names_or_empty(cache)
        if bucket.startswith("archive-v")
        for name in names_or_empty(f"{cache}/{bucket}")
    ]
    tops = {path.partition("/")[0] for path in wanted}
    holders = {top: [wheel for wheel in wheels if os.path.exists(f"{wheel}/{top}")] for top in tops}
    found: dict[str, bytes] = {}
    for path, sha256 in wanted.items():
        if not path_problem(path):
            found.update(
                _first(path, sha256, (f"{wheel}/{path}" for wheel in holders[path.partition("/")[0]]))
            )
    return found


def in_other_installs(wanted: dict[str, str], besides: str | None) -> dict[str, bytes]:
    """Looks for the files in every environment in the usual places, except the site folder `besides`."""
    found: dict[str, bytes] = {}
    for install in install_finder.discover().installs:
        rest = {path: sha256 for path, sha256 in wanted.items() if path not in found}
        if rest and install.site_packages != besides:
            with suppress(PatchbayError, OSError):
                found.update(in_install(install, rest))
    return found


def _with_backups(real: str) -> Iterator[str]:
    """The file, then such neighbours as a.py.orig, a.py.bak-0612, a.py~, .a.py.bak, a.bak and a_orig.py."""
    yield real
    folder, name = os.path.split(real)
    stem = os.path.splitext(name)[0]
    yield from (f"{folder}/{other}" for other in names_or_empty(folder) if stem in other and other != name)


def _first(path: str, sha256: str, candidates: Iterable[str]) -> dict[str, bytes]:
    for candidate in candidates:
        with suppress(OSError):
            content = read_regular(candidate)
            if digest(content) == sha256:
                return {path: content}
    return {}


def _uv_caches() -> list[str]:
    home, variable = os.path.expanduser("~"), os.environ.get
    user_settings = f"{variable('XDG_CONFIG_HOME') or home + '/.config'}/uv/uv.toml"
    settings = "\n".join(map(text_or_empty, [user_settings, "/etc/uv/uv.toml"]))
    configured = re.findall(r"""(?m)^\s*cache-dir\s*=\s*["']([^"']+)""", settings)
    usual = f"{variable('XDG_CACHE_HOME') or home + '/.cache'}/uv"
    return list(dict.fromkeys(filter(None, [variable("UV_CACHE_DIR"), *configured, usual])))
