"""What a script can do besides changing files that a patch holds."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ..core.codec import stored

# A link carries strings and no enums. They are also stored with adopted mods, so they must not change.
ADDED_OUTSIDE = "added-outside"
CHANGED_OUTSIDE = "changed-outside"
REMOVED_OUTSIDE = "removed-outside"
TEMPORARY = "temporary"
REJECTED_HUNKS = "rejected-hunks"
BACKUPS = "backups"
EXECUTABLES = "executables"  # only in stored records
PERMISSIONS = "permissions"
SPECIAL_FILES = "special-files"
PROCESS = "process"
NETWORK = "network"
FROZEN_PATHS = "frozen-paths"
SANDBOX_PATHS = "sandbox-paths"
NOT_RUN = "not-run"
PACKAGES = "packages"
BAD_NAMES = "bad-names"
TOO_MUCH = "too-much"
LARGE_FILES = "large-files"

MAX_CHANGED_BYTES = 256 << 20
MAX_CHANGED_FILES = 10_000
MAX_NAMED = 5

_SENTENCES = {
    ADDED_OUTSIDE: "It added files outside the packages",
    CHANGED_OUTSIDE: "It changed files outside the packages",
    REMOVED_OUTSIDE: "It removed files outside the packages",
    TEMPORARY: "It left files in a temporary folder",
    REJECTED_HUNKS: "Part of it failed, as `patch` rejected hunks",
    BACKUPS: "It left backups",
    EXECUTABLES: "It added executable files, which the patch adds as plain ones",
    PERMISSIONS: "It changed permissions",
    SPECIAL_FILES: "It made links or special files",
    PROCESS: "It left a process running",
    NETWORK: "It tried to use the network, which it does not have here; what it would fetch is missing",
    FROZEN_PATHS: "It wrote paths from this run into files, so the patch only works where they exist",
    SANDBOX_PATHS: "It writes paths that lead nowhere outside the sandbox",
    NOT_RUN: "It was left unmanaged, so nothing that it does is known",
    PACKAGES: "It installs or removes packages, or rewrites their records",
    BAD_NAMES: "It changes files that no patch can name",
    TOO_MUCH: f"It changes more than {MAX_CHANGED_FILES:,} files or {MAX_CHANGED_BYTES >> 20} MiB",
    LARGE_FILES: "It changes large or compiled files",
}


@stored("kind names more")
class SideEffect(NamedTuple):
    kind: str
    names: list[str]  # the first few files
    more: int = 0  # how many others there are

    def __str__(self) -> str:
        what = _SENTENCES.get(self.kind, self.kind)
        more = f" and {self.more:,} more" if self.more else ""
        return f"{what}: {', '.join(self.names)}{more}." if self.names else f"{what}."


def side_effect(kind: str, names: Iterable[str]) -> SideEffect:
    unique = sorted(set(filter(None, names)))
    return SideEffect(kind, unique[:MAX_NAMED], len(unique[MAX_NAMED:]))
