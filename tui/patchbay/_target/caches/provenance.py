"""Which code a cache entry was built from. vLLM does not record that, so it is worked out from times."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from ..core.errors import PatchbayError, UsageError
from ..core.install import Install, Process
from ..core.paths import in_workspace
from ..discovery import supervisors
from ..discovery.proc_table import ProcFiles, running
from ..discovery.vllm_processes import boot_time, those_serving
from ..store.store_files import Store
from . import roots
from .layout import CacheEntry, entries_of
from .outcomes import MAX_START_SECONDS
from .server_notes import read_notes
from .shelf import UNKNOWN_CODE, LastWrite, Shelf

if TYPE_CHECKING:
    from .code_version import CodeVersion

_LATELY_SECONDS = 24 * 3600
_CODE_ON_DISK = "on disk"  # in place of its fingerprint, which takes too long for `status` to work out


class CacheProvenance:
    """An install, its servers and its caches, at one moment. Making one writes nothing."""

    def __init__(self, install: Install, paths: Iterable[str] = (), named_roots: Sequence[str] = ()) -> None:
        self.moment = time.time()
        self.install = install
        self.store = Store(install.site_packages)
        self.notes = read_notes(self.store)
        self._everyone = running()
        self.servers = those_serving(self._everyone, install)
        self._touched = {path.partition("/")[0] for path in paths}
        self.live_roots = list(dict.fromkeys(map(roots.root_of, self.servers)))
        self.named_roots = [os.path.realpath(os.path.expanduser(root)) for root in named_roots]
        for root in self.named_roots:
            if not _may_exist(root) or os.path.isfile(root):
                way = "Give the folder that holds torch_compile_cache, by the path that the server sees."
                raise UsageError(f"There is no folder {root}.", next_step=way)
        known = [*self.named_roots, *self.live_roots, *self.notes.roots]
        self.shelves = [
            Shelf(root) for root in dict.fromkeys([*filter(_may_exist, known), *roots.likely_roots(install)])
        ]

    @cached_property
    def code(self) -> CodeVersion:
        from .code_version import CodeVersion

        packages = self._touched.union(*(shelf.packages for shelf in self.shelves))
        with suppress(PatchbayError, OSError):
            packages.update(*(kept.identities for kept in self.store.state().remembered.values()))
        return CodeVersion(self.install, packages)

    def fingerprint(self, shelf: Shelf) -> str:
        last = shelf.last_write
        return last.code if last.code and last.stamp == self.code.stamp else self.code.fingerprint

    def as_last_write(self, shelf: Shelf) -> LastWrite:
        number = max(self.store.numbers(), default=0)
        return LastWrite(
            self.fingerprint(shelf),
            self.code.stamp,
            self.install.site_packages,
            number,
            self._history_time(number),
            self.notes.old_server is not None,
        )

    def built_from(self, shelf: Shelf, entry: CacheEntry) -> str:
        """The fingerprint of the code that the entry was built from, or `UNKNOWN_CODE` if in any doubt."""
        origin = self._origin(shelf, entry)
        return self.fingerprint(shelf) if origin == _CODE_ON_DISK else origin

    def is_known(self, shelf: Shelf, entry: CacheEntry) -> bool:
        return self._origin(shelf, entry) != UNKNOWN_CODE

    def doubt(self, shelf: Shelf, entry: CacheEntry) -> str | None:
        """Why the entry may be stale. None if nothing suggests that, which does not prove it current."""
        if not entry.finished:  # No start reuses it, and it cannot be set aside while its server lives.
            return None
        origin, last = self._origin(shelf, entry), shelf.last_write
        if origin != UNKNOWN_CODE:
            fits = origin == _CODE_ON_DISK or origin == self.fingerprint(shelf)
            return None if fits else "built from other code"
        edited = max(self.code.edited, self._last_write_time)
        if last.code and last.code != self.fingerprint(shelf):
            edited = self._changed
        if entry.first_written <= edited:
            return "older than the last change to the code"
        starts = [each.started for each in self.servers if each.started < edited]
        noted = self.notes.old_server
        if noted is not None and self._last_write_time - noted < MAX_START_SECONDS:
            starts += [] if self._has_new_server(entry) else [noted]
        return "possibly built by a server that had loaded the old code" if starts else None

    def possible_roots(self) -> list[str]:
        """Other users' caches that were in use lately. A server that died unseen may have had one of them."""
        if self.servers:
            return []
        taken = {shelf.root for shelf in self.shelves} | {roots.root_of(each) for each, _ in self._everyone}
        found = []
        for root in roots.roots_of_accounts():
            with suppress(OSError):
                if root not in taken and os.stat(root).st_uid != os.geteuid():
                    times = [entry.last_written for entry in entries_of(root)]
                    found += [root] if max(times, default=0) > self.moment - _LATELY_SECONDS else []
        return found

    def is_being_written(self, entry: CacheEntry) -> bool:
        """Whether a live server may still be compiling into the entry. Moving it would crash that server."""
        return not entry.finished and any(each.started < entry.last_written for each in self.servers)

    def _origin(self, shelf: Shelf, entry: CacheEntry) -> str:
        label, last = shelf.label_of(entry), shelf.last_write
        if label is not None:
            return label
        is_anothers = bool(last.code) and not self._is_ours(last)
        if is_anothers and entry.last_written < self._born:
            # Built in the container before this one, from the code that Patchbay left there.
            return UNKNOWN_CODE if last.had_old_server else last.code
        if entry.first_written <= self._changed or self._other_writers(shelf, entry):
            return UNKNOWN_CODE
        if self._has_new_server(entry):
            return _CODE_ON_DISK
        if self.notes.old_server is not None or (is_anothers and last.had_old_server):
            return UNKNOWN_CODE
        if is_anothers or entry.first_written < self._born:
            return last.code if last.code and last.code == self.fingerprint(shelf) else UNKNOWN_CODE
        return _CODE_ON_DISK

    def _has_new_server(self, entry: CacheEntry) -> bool:
        return any(self._changed < each.started < entry.first_written for each in self.servers)

    def _other_writers(self, shelf: Shelf, entry: CacheEntry) -> list[Process]:
        """Live servers that use this cache and do not run the code on disk."""
        earlier = [process for process, _ in self._everyone if process.started < entry.last_written]
        old = [each for each in earlier if each in self.servers and each.started < self._changed]
        strangers = [each for each in earlier if each not in self.servers]
        return old + [each for each in strangers if roots.root_of(each) == shelf.root]

    def _is_ours(self, last: LastWrite) -> bool:
        same_history = last.history_time == self._history_time(last.history_number)
        return last.site == self.install.site_packages and same_history

    def _history_time(self, number: int) -> int:
        try:
            return os.stat(self.store.entry_path(number)).st_mtime_ns
        except OSError:
            return 0

    @cached_property
    def _changed(self) -> float:
        return max(self.code.maybe_edited, self._last_write_time)

    @cached_property
    def _last_write_time(self) -> float:
        """When Patchbay last wrote outside the workspace, by the history; 0 if unknown.

        File times would miss a deletion.
        """
        with suppress(PatchbayError, OSError):
            for number in range(self.store.state().last, 0, -1):
                entry = self.store.finished(number).entry
                if not all(in_workspace(path) for path, _, _ in entry.files):
                    return entry.time
        return 0.0

    @cached_property
    def _born(self) -> float:
        """The earliest time at which a server could have run from this install.

        That is when vLLM was installed, or when the container started if that is later. A container's files
        are as old as its image.
        """
        first_process = ProcFiles().seconds_after_boot(1) if supervisors.in_container() else None
        return max(self.code.installed, 0.0 if first_process is None else boot_time() + first_process)


def _may_exist(root: str) -> bool:
    """Whether the path exists or is hidden from us.

    Another user's cache may be, and that must be reported.
    """
    try:
        os.stat(root)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
