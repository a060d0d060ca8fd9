"""One release's folder in the operator's cache: a site folder that holds the files fetched so far."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import os
import shutil
import time
import zipfile
from collections.abc import Iterable, Iterator

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.fetch.wheels import Wheel, rows_of
from patchbay._ops.user_folders import cache_dir
from patchbay._target.core.digests import digest
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.paths import path_problem
from patchbay._target.packages.distributions import recorded_digest
from patchbay._target.system.durable_writes import create_file
from patchbay._target.system.safe_reads import bytes_or_empty, names_or_empty, read_regular, text_or_empty
from patchbay._target.transaction.write_lock import try_to_take


def releases_folder() -> str:
    return os.path.join(cache_dir(), "releases")


def cached_originals(wanted: dict[str, str]) -> dict[str, bytes]:
    """Files with these digests, by path, in any release that was fetched before."""
    found: dict[str, bytes] = {}
    for cache in map(ReleaseCache, names_or_empty(releases_folder())):
        rest = [path for path in wanted if path not in found and not path_problem(path)]
        contents = {path: bytes_or_empty(os.path.join(cache.site, path)) for path in rest}
        if rest and (whole := cache.whole_wheel()):
            with (
                contextlib.suppress(PatchbayError, OSError),
                contextlib.closing(Wheel(whole, whole)) as wheel,
            ):
                contents.update(wheel.read(rest))
        found.update({path: content for path, content in contents.items() if digest(content) == wanted[path]})
    return found


class ReleaseCache:
    """The cached files of one release.

    Its RECORD lists every source file of the release, and a cached file counts only while it matches that.
    """

    def __init__(self, version: str) -> None:
        self.version = version
        self.folder = os.path.join(releases_folder(), version)
        self.scratch = os.path.join(self.folder, "partial")
        # Earlier versions of Patchbay take a folder of the first name to be complete, so it is never made.
        complete = os.path.join(self.folder, "site-packages")
        self.site = complete if os.path.isdir(complete) else os.path.join(self.folder, "files/site-packages")
        self._rows: dict[str, list[str]] = {}

    @property
    def rows(self) -> dict[str, list[str]]:
        """RECORD, by path. Empty until something has been fetched."""
        for record in [] if self._rows else glob.glob(f"{glob.escape(self.site)}/*.dist-info/RECORD"):
            self._rows = rows_of(text_or_empty(record))
        return self._rows

    def read(self, path: str) -> bytes | None:
        if path not in self.rows:
            return None
        try:
            content = read_regular(os.path.join(self.site, path))
        except OSError:
            return None
        return content if recorded_digest(self.rows[path][1]) in (None, digest(content)) else None

    def whole_wheel(self) -> str | None:
        """The path of the release's whole wheel, if one was downloaded and kept for its compiled files."""
        return next(filter(zipfile.is_zipfile, glob.glob(f"{glob.escape(self.folder)}/*.whl")), None)

    def add(self, wheel: Wheel, paths: Iterable[str], dialogue: Dialogue) -> None:
        """Copies these source files from the wheel into the cache.

        Call it only inside `locked`. Each file appears whole, and RECORD last.
        """
        sources = set(wheel.sources) - {wheel.record_path}
        wanted = sorted(sources.intersection(paths))
        for number, (path, content) in enumerate(wheel.read(wanted)):
            if len(wanted) > 100:
                dialogue.progress(f"Unpacking vLLM {self.version}", number, len(wanted))
            self._put(path, content)
        record = wheel.record_of_sources()
        if self.rows != rows_of(record.decode()):
            self._put(wheel.record_path, record, sync=True)
            self._rows = {}

    @contextlib.contextmanager
    def locked(self, dialogue: Dialogue) -> Iterator[None]:
        """Holds this release's lock against other writers, and provides an empty `scratch` folder."""
        try:
            os.makedirs(self.folder, exist_ok=True)
            with open(os.path.join(self.folder, "lock"), "a") as lock:
                while not try_to_take(lock.fileno(), fcntl.LOCK_EX):
                    dialogue.progress(f"Waiting for another Patchbay to fetch vLLM {self.version}")
                    time.sleep(0.1)
                shutil.rmtree(self.scratch, ignore_errors=True)  # what a kill left behind
                os.mkdir(self.scratch)
                try:
                    yield
                finally:
                    shutil.rmtree(self.scratch, ignore_errors=True)
        except OSError as error:
            raise PatchbayError(
                f"Cannot keep vLLM {self.version} in {self.folder}: {error.strerror or error}.",
                next_step="Free some space, or point XDG_CACHE_HOME at a writable folder.",
            ) from error

    def _put(self, path: str, content: bytes, sync: bool = False) -> None:
        staged, final = os.path.join(self.scratch, "file"), os.path.join(self.site, path)
        create_file(staged, content)
        if sync:
            with open(staged, "rb") as file:
                os.fsync(file.fileno())
        os.makedirs(os.path.dirname(final), exist_ok=True)
        os.replace(staged, final)
