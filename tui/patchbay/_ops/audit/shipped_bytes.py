"""The bytes that a file shipped with. From any source, they count only if they hash to the evidence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from patchbay._ops.audit.audit import Audit, AuditedFile
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._planning.comparison import Comparison
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import digest
from patchbay._target.packages import shipped_digests, snapshots
from patchbay._target.store import history


class Sources(NamedTuple):
    """Where to look beside the store and git."""

    wheels: tuple[str, ...] = ()  # on the operator's machine
    fetch: bool = False  # the published wheel of this vLLM version


class Originals(NamedTuple):
    contents: dict[str, bytes | None]  # None: the file did not ship
    lacking: dict[str, str]  # by path: why they cannot be had, and what to try


class Changes(NamedTuple):
    comparisons: list[Comparison]
    lacking: dict[str, str]


def originals(audit: Audit, files: Sequence[AuditedFile], sources: Sources, dialogue: Dialogue) -> Originals:
    link, install = audit.reading.environment
    contents: dict[str, bytes | None] = {file.path: None for file in files if file.change == "added"}
    wanted = {file.path: file.shipped_sha256 for file in files if file.path not in contents}

    def take(offered: dict[str, bytes | None]) -> None:
        for path, content in offered.items():
            if content is not None and digest(content) == wanted.get(path):
                contents[path] = content
                del wanted[path]

    take({path: stack.base[path] for path in wanted if (stack := audit.reading.survey.stacks.at(path))})
    if wanted:
        stored = link.call(history.stored, install, sorted(set(wanted.values()) - {""}))
        take({path: stored.get(name) for path, name in wanted.items()})
    if wanted:
        take({**link.call(shipped_digests.git_contents, install, list(wanted))})
    wheels = list(sources.wheels)
    for wheel in wheels:
        take(_members(wheel, list(wanted), dialogue))
    if not sources.fetch and install.vllm_version and any(path.startswith("vllm/") for path in wanted):
        take(_fetched_before(install.vllm_version, list(wanted), dialogue))
    if sources.fetch and any(path.startswith("vllm/") for path in wanted):
        wheels.append(_published(install.vllm_version, dialogue))
        take(_members(wheels[-1], list(wanted), dialogue))
    return Originals(contents, {path: _why_lacking(path, name, wheels) for path, name in wanted.items()})


def unexplained_changes(
    audit: Audit, files: Sequence[AuditedFile], sources: Sources, dialogue: Dialogue
) -> Changes:
    """From what shipped to what is there, less the edits of patches: only what nothing accounts for."""
    link, install = audit.reading.environment
    shipped, lacking = originals(audit, files, sources, dialogue)
    now = link.call(snapshots.snapshot, install, list(shipped))
    comparisons = []
    for path in sorted(now.files):
        stack = audit.reading.survey.stacks.at(path)
        peeled = stack.base[path] if stack and stack.top[path] == now.files[path] else now.files[path]
        comparisons.append(
            Comparison(path, shipped[path], now.files[path] if peeled == shipped[path] else peeled)
        )
    return Changes(comparisons, {**lacking, **now.unreadable})


def require_wheels(sources: Sources) -> None:
    for wheel in sources.wheels:
        _members(wheel, [], Dialogue())


def _published(version: str | None, dialogue: Dialogue) -> str:
    if version is None:
        raise PatchbayError(
            "This vLLM's version is unknown, so there is no published wheel to fetch.",
            next_step="Give the wheel that it was installed from with --wheel FILE.",
        )
    from patchbay._ops.fetch.releases import wheel

    # A build for another CUDA, such as 0.35.0+cu130, has the release's Python files.
    return wheel(version.partition("+")[0], dialogue)


def _fetched_before(version: str, paths: list[str], dialogue: Dialogue) -> dict[str, bytes | None]:
    from patchbay._ops.fetch.releases import wheel_at_hand

    try:
        wheel = wheel_at_hand(version.partition("+")[0])
        return _members(wheel, paths, dialogue) if wheel else {}
    except CancelledError:
        raise
    except PatchbayError:
        return {}  # Nobody asked for it, so a fault in it stops nothing.


def _members(wheel: str, paths: list[str], dialogue: Dialogue) -> dict[str, bytes | None]:
    from patchbay._ops.fetch.zips import wheel_files  # Most audits open no wheel.

    return wheel_files(wheel, paths, dialogue)


def _why_lacking(path: str, shipped: str, wheels: list[str]) -> str:
    if not shipped:
        return "nothing says which bytes shipped; reinstall the package"
    if wheels:
        return "the wheel does not hold the bytes that RECORD names; give this very build's with --wheel FILE"
    return "the shipped bytes are not at hand; add --wheel FILE" + (
        " or --fetch" if path.startswith("vllm/") else ""
    )
