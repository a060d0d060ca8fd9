"""Keeps what a mounted file's old code compiled from the next container, which has no cache hook."""

from __future__ import annotations

from patchbay._ops.environments import Environment
from patchbay._ops.origins import cache_mounts
from patchbay._ops.write.proposal import Write
from patchbay._pipeline.verdict import Finding, Kind, Weight
from patchbay._target.caches import in_mounts
from patchbay._target.caches.folders import SetAside
from patchbay._target.core.errors import Hint, Message, PatchbayError

_STILL_STARTING = "A start with no cache hook, as in a new container, may run old code that compiles now."


def set_aside_for(write: Write) -> Write:
    """While the write's files are in place."""
    node = write.environment
    if write.cache_mounts is None or node.link.engine is None:
        return write
    cleared = node.call(in_mounts.set_aside, write.cache_mounts)
    notes, findings = _said(node, cleared.roots)
    if cleared.is_starting or cleared.may_be_starting:
        weight = Weight.FAILS_WRITE if cleared.is_starting else Weight.SAID
        way = Hint("Stop it, clear the cache and start it again", "restart")
        if node.link.engine.inspect().auto_remove:
            way = Hint("Once the server is up, clear the cache", "caches", flags=("--set-aside",))
        findings.append(Finding(Kind.AWAITS_RESTART, None, _STILL_STARTING, way, weight, node.label))
    return write._replace(notes=(*write.notes, *notes), findings=[*write.findings, *findings])


def set_aside_for_trial(write: Write) -> None:
    """Before and after a bisect's run. Raises if other code's compiled form may still be used."""
    findings = set_aside_for(write._replace(findings=())).findings
    if causes := [finding.reason for finding in findings if finding.weight >= Weight.FAILS_WRITE]:
        raise PatchbayError(
            f"The bisect stopped, as the compile cache of {write.environment.label} cannot be cleared.",
            causes,
            [
                "Stop the server or wait until it is up, and run this again.",
                Hint("Or have Patchbay stop and start it", "bisect", flags=("--restart",)),
            ],
        )


def set_aside_before_start(node: Environment) -> list[Message]:
    """Clears what a server went on to compile after a write."""
    try:
        mounts = cache_mounts(node)
        roots = [] if mounts is None else node.call(in_mounts.set_marked_aside, mounts)
    except PatchbayError:  # The start must follow. `may_run_old_code` then judges it.
        return []
    notes, findings = _said(node, roots)
    return [*notes, *(message for finding in findings for message in finding.messages)]


def may_run_old_code(node: Environment) -> bool:
    """After a start. With --restart-with, the old server may have compiled until that command stopped it."""
    mounts = cache_mounts(node)
    return mounts is not None and node.call(in_mounts.still_outdated, mounts)


def _said(node: Environment, roots: list[SetAside]) -> tuple[list[Message], list[Finding]]:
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
