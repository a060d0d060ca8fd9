"""Keeps what a mounted file's old code compiled from the next container, which has no cache hook."""

from __future__ import annotations

from patchbay._ops.environments import Environment
from patchbay._ops.origins import mounts_of
from patchbay._ops.write.proposal import Write
from patchbay._pipeline.verdict import Finding, Kind, Weight
from patchbay._target.caches import folders
from patchbay._target.core.errors import Hint, Message, PatchbayError
from patchbay._transports.engine import seconds_of

_STILL_STARTING = (
    "A start with no cache hook, as in a new container, may run old code that is being compiled."
)


def set_aside_for(write: Write) -> Write:
    """While the write's files are in place."""
    if write.cache_mounts is None:
        return write
    node = write.environment
    cleared = node.call(
        folders.set_plain_aside, write.cache_mounts, not write.is_only_on_hosts, write.was_keyed
    )
    notes, findings = _said(node, cleared.roots)
    if cleared.is_starting or cleared.may_be_starting:
        weight = Weight.FAILS_WRITE if cleared.is_starting else Weight.SAID
        way = Hint("Stop it, clear the cache and start it again", "restart")
        findings.append(Finding(Kind.AWAITS_RESTART, None, _STILL_STARTING, way, weight, node.label))
    return write._replace(notes=(*write.notes, *notes), findings=[*write.findings, *findings])


def set_aside_before_start(node: Environment) -> list[Message]:
    """Once the server is stopped: one that was starting during a write has gone on compiling."""
    if node.link.engine is None:
        return []
    try:
        container = node.link.engine.inspect()
        mounts = mounts_of(container)
        if not (code := folders.mounted_code(node.install, [mount.destination for mount in mounts])):
            return []
        writable = [mount.destination for mount in mounts if mount.is_writable]
        roots = node.call(
            folders.set_outdated_aside, code, writable, seconds_of(container.inspected["Created"])
        )
    except PatchbayError as error:  # The start must follow, whatever happens here.
        return [f"The compile caches that {node.label} mounts were not checked: {error.one_line()}"]
    notes, findings = _said(node, roots)
    return [*notes, *(message for finding in findings for message in finding.messages)]


def _said(node: Environment, roots: list[folders.SetAside]) -> tuple[list[Message], list[Finding]]:
    notes: list[Message] = []
    findings = []
    for root, paths, problem, _ in roots:
        if problem:
            reason = f"A new container may run old code from {root}: {problem}."
            flags = ("--set-aside", "--cache-root", root)
            way = Hint("With the server stopped, clear it", "caches", flags=flags)
            findings.append(Finding(Kind.NOT_LASTING, None, reason, way, Weight.FAILS_WRITE, node.label))
        elif paths:
            notes.append(f"The compile cache in {root} was set aside, which costs one slower start.")
    return notes, findings
