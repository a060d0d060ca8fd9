"""Which code an install holds now, and since when.

It covers vLLM, the packages that patches have touched, start-up hooks, and every package's version.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, lru_cache

from ..core.digests import digest
from ..core.install import Install
from ..packages import resolver
from ..packages.distributions import recorded_digest
from ..system import trees
from ..system.safe_reads import bytes_or_empty

LARGE_BYTES = 4 << 20  # a compiled library: its size and time stand for its content
_NOT_CODE = (".pyc", ".pyo", ".bak", ".orig", ".rej", "~")


class CodeVersion:
    """Identifies the code on disk, and when it last changed. Making one reads only file sizes and times."""

    def __init__(self, install: Install, packages: Iterable[str]) -> None:
        self._install = install
        self._places = resolver.Packages(install)
        self._files: dict[str, tuple[str, os.stat_result]] = {}
        self._distributions: list[str] = []
        self._folder_times: dict[str, float] = {}
        self.installed = 0.0
        self.packages = sorted({"vllm", *filter(str.isidentifier, packages)})
        for site in self._places.site_folders:
            self._add_site(site)
        for name in self.packages:
            self._add_package(name)
        self.edited = max((_edit_time(each) for _, each in self._files.values()), default=0.0)
        # Only its folder's time shows that a file was removed; but making __pycache__ sets that time too.
        folders = self._folder_times
        removals = [
            time
            for path, time in folders.items()
            if not path.endswith("/__pycache__") and time > folders.get(f"{path}/__pycache__", 0)
        ]
        self.maybe_edited = max([self.edited, *removals])

    def edited_since(self, time: float) -> set[str]:
        return {path for path, (_, status) in self._files.items() if _edit_time(status) >= time}

    @cached_property
    def stamp(self) -> str:
        """A quick digest of the files' sizes and times, which changes whenever a file is touched."""
        rows = [f"{path} {each.st_ctime_ns} {each.st_size}" for path, (_, each) in self._files.items()]
        return _digest_of([*rows, *self._distributions])

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the code's content, the same wherever the code is the same.

        A file that is as it was installed adds nothing to it.
        """
        rows = [resolver.identity(self._install, "vllm"), *self._distributions]
        shipped = {
            path: field for name in self.packages for path, field in self._places.of(name).rows.items()
        }
        for path, (real, status) in self._files.items():
            if status.st_size > LARGE_BYTES:
                rows.append(f"{path} {status.st_size} {status.st_mtime_ns}")
                continue
            found = _file_digest(real, status.st_ino, status.st_ctime_ns)
            if found != recorded_digest(shipped.get(path, "")):
                rows.append(f"{path} {found}")
        rows += [
            f"{path} is missing" for path in sorted(shipped.keys() - self._files.keys()) if _counts(path)
        ]
        return _digest_of(rows)

    def _add_site(self, site: str) -> None:
        self._add_folder(site)
        self._add_folder(f"{site}/__pycache__")
        with suppress(OSError):
            for entry in trees.entries_in(site):
                if entry.name.endswith((".pth", ".py")):
                    self._add_file(entry.name, entry.path)
                elif entry.name.endswith((".dist-info", ".egg-info")):
                    self._distributions.append(entry.name)
                    if entry.name.startswith("vllm"):
                        self.installed = max(self.installed, entry.stat().st_ctime)

    def _add_package(self, name: str) -> None:
        def is_left_out(entry: os.DirEntry[str]) -> bool:
            if entry.name == "__pycache__":
                self._add_folder(entry.path)
                return True
            return entry.name[0] == "." or entry.name.endswith(_NOT_CODE)

        root = self._places.of(name).root
        self._add_folder(root)
        for entry in trees.walk(root, is_left_out, trees.ignore):
            if trees.is_folder(entry):
                self._add_folder(entry.path)
            else:
                self._add_file(name + entry.path[len(root) :], entry.path)

    def _add_file(self, path: str, real: str) -> None:
        try:  # noqa: SIM105 - runs for thousands of files in every `status`
            self._files[path] = real, os.stat(real)
        except OSError:
            pass

    def _add_folder(self, real: str) -> None:
        with suppress(OSError):
            self._folder_times[real] = os.stat(real).st_mtime


def _edit_time(status: os.stat_result) -> float:
    """When a file was last edited: its ctime, or its mtime if it has other hard links.

    A copy may keep an old mtime. But linking sets ctime, and uv links one file into many environments.
    """
    return status.st_ctime if status.st_nlink == 1 else status.st_mtime


def _counts(path: str) -> bool:
    return "/." not in path and not path.endswith(_NOT_CODE)


@lru_cache(maxsize=1 << 15)
def _file_digest(real: str, inode: int, changed: int) -> str:
    return digest(bytes_or_empty(real))


def _digest_of(rows: list[str]) -> str:
    return digest(os.fsencode("\n".join(rows)))
