"""The operator's own folders, by the XDG Base Directory rules, and the stores of files in them.

Naming a folder does not create it.
"""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from patchbay._target.core.codec import Value, decode, stored
from patchbay._target.core.install import digest
from patchbay._target.system.files import bytes_or_empty, names_or_empty, read_regular, replace_file


class DigestStore(NamedTuple):
    """A folder of files named by the sha256 of their content. A damaged file counts as absent."""

    folder: str
    is_compressed: bool

    def get(self, sha256: str) -> bytes | None:
        try:
            data = read_regular(os.path.join(self.folder, os.path.basename(sha256)))
            content = zlib.decompress(data) if self.is_compressed else data
        except (OSError, ValueError, zlib.error):
            return None
        return content if digest(content) == sha256 else None

    def find(self, wanted: dict[str, str]) -> dict[str, bytes]:
        """The stored contents for a digest by path, also by path."""
        return {path: content for path in wanted if (content := self.get(wanted[path])) is not None}

    def put(self, content: bytes) -> None:
        """Raises OSError if it cannot be stored."""
        sha256 = digest(content)
        if self.get(sha256) is None:
            data = zlib.compress(content, 1) if self.is_compressed else content
            replace_file(os.path.join(self.folder, sha256), data)


@stored("version files")
class BaseIndex(NamedTuple):
    """The build that a form of a patch last fitted."""

    version: str | None
    digests: dict[str, str]  # by path, of its files in `base_files`


def config_dir() -> str:
    return _folder("XDG_CONFIG_HOME", ".config")


def user_catalog() -> str:
    return os.path.join(config_dir(), "patches")


def cache_dir() -> str:
    """The folder for what can be fetched again."""
    return _folder("XDG_CACHE_HOME", ".cache")


def state_dir() -> str:
    """The folder for what has to outlive the cache, such as the digests that were accepted."""
    return _folder("XDG_STATE_HOME", ".local/state")


def cached_originals() -> DigestStore:
    """Originals that were downloaded, or found in a slow place."""
    return DigestStore(os.path.join(cache_dir(), "originals"), is_compressed=False)


def base_files() -> DigestStore:
    """The unpatched files that patches last fitted. Not in the cache: a nightly cannot be fetched again."""
    return DigestStore(os.path.join(bases_dir(), "files"), is_compressed=True)


def bases_dir() -> str:
    """Holds an index of `base_files` for each form of a patch."""
    return os.path.join(state_dir(), "bases")


def read_record(kind: type[Value], path: str) -> Value | None:
    """Reads a JSON file of these folders. A damaged one counts as absent."""
    try:
        return decode(kind, json.loads(read_regular(path)))
    except (OSError, ValueError, RecursionError):
        return None


def releases_dir() -> str:
    return os.path.join(cache_dir(), "releases")


def release_site(version: str) -> str:
    """Holds the files that were fetched of a release."""
    return os.path.join(releases_dir(), version, "files/site-packages")


def kept_copies(paths: Collection[str]) -> Iterator[tuple[str, bytes]]:
    """Yields these files as each cached release and each recorded base has them. They may be damaged."""
    for site in map(release_site, names_or_empty(releases_dir())):
        yield from ((path, content) for path in paths if (content := bytes_or_empty(f"{site}/{path}")))
    names = names_or_empty(bases_dir())
    indexes = filter(None, (read_record(BaseIndex, f"{bases_dir()}/{name}") for name in names))
    kept = {(path, index.digests[path]) for index in indexes for path in paths if path in index.digests}
    yield from ((path, text) for path, name in kept if (text := base_files().get(name)))


def recorded_functions(ids: Iterable[str]) -> Iterator[tuple[str, Mapping[str, str]]]:
    """Yields each patch with the functions that its hunks were last seen in, on any build.

    A new container has no history to tell them. A damaged file counts as absent.
    """
    names = set(names_or_empty(_functions_dir()))
    for patch_id in ids:
        if f"{patch_id}.json" in names:
            yield patch_id, read_record(dict[str, str], f"{_functions_dir()}/{patch_id}.json") or {}


def record_functions(patch_id: str, functions: Mapping[str, str]) -> None:
    """Adds to the recorded functions of a patch. It never fails: headings and the history remain."""
    known = dict(recorded_functions([patch_id])).get(patch_id, {})
    if (merged := {**known, **functions}) != known:
        with suppress(OSError):
            replace_file(os.path.join(_functions_dir(), f"{patch_id}.json"), json.dumps(merged).encode())


def _functions_dir() -> str:
    return os.path.join(bases_dir(), "functions")


def _folder(variable: str, in_home: str) -> str:
    base = os.environ.get(variable, "")
    if not os.path.isabs(base):  # The specification has a relative value ignored.
        base = os.path.join(os.path.expanduser("~"), in_home)
    return os.path.join(base, "patchbay")
