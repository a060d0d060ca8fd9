"""The one verdict on "these patches, on that build, on these nodes". Every command and the app act on it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from patchbay._ops.adopt.records import changed_records, damaged_records
from patchbay._ops.adopt.sources import is_recipe
from patchbay._ops.environments import Environment, attempt_each, combined
from patchbay._ops.hookless_starts import idle_worker_findings, missing_hook_findings
from patchbay._ops.host_folders import hosts_of, replaced_mounts
from patchbay._ops.mounted_caches import caches_at_risk
from patchbay._pipeline.verdict import (
    MAX_NAMED,
    Case,
    Depth,
    Finding,
    Judgement,
    Kind,
    Weight,
    cannot_run,
    judge_build,
)
from patchbay._target.caches import as_started
from patchbay._target.core.errors import Hint, PatchbayError
from patchbay._target.core.text import few_in_a_line
from patchbay._target.store import history

Result = TypeVar("Result")


def judge(cases: Sequence[Case], as_nodes: bool = True) -> list[Finding]:
    """Return the findings of each case, and then, if they are `as_nodes`, the differences between them."""
    found = [finding for own in _on_all(lambda case: judge_build(case, JUDGEMENTS), cases) for finding in own]
    return [*found, *_between_nodes(cases)] if as_nodes and len(cases) > 1 else found


def _on_all(work: Callable[[Case], Result], cases: Sequence[Case]) -> list[Result]:
    results = attempt_each(work, cases)
    pairs = zip(cases, results, strict=True)
    if failures := {case.node or "": error for case, error in pairs if isinstance(error, PatchbayError)}:
        raise combined(failures)
    return [result for result in results if not isinstance(result, PatchbayError)]


def on_node(findings: Sequence[Finding], node: str | None) -> list[Finding]:
    """The findings that hold for one node: its own, and those about all the nodes."""
    return [finding for finding in findings if finding.node in (node, None)]


# Judgements of one node that an exported mod cannot carry.


def _changed_sources(case: Case) -> Iterator[Finding]:
    """Find the patches in question whose mod has changed since it was adopted."""
    if case.catalog is None:
        return
    # A mod that changes no file has no patch, and counts where all the patches are in question.
    is_whole = case.is_whole and case.profile is None
    again = Hint("Adopt it again", "add", flags=("--changed",))
    for record in changed_records(case.catalog):
        if is_whole or record.id in case.ids:
            yield Finding(Kind.SOURCE_CHANGED, record.id, f"{record.source} has changed.", again)
    for patch_id, error in damaged_records(case.catalog).items():
        if is_whole or patch_id in case.ids:
            yield Finding(Kind.SOURCE_CHANGED, patch_id, error.one_line())


def _unreadable_texts(case: Case) -> Iterator[Finding]:
    """Find the patches that were changed after they went on, into something that cannot be read."""
    for patch_id in case.ids:
        if (subject := case.survey.subjects.by_key.get(patch_id)) and (broken := subject.unreadable):
            way = broken.hint or Hint("Correct it, or take the patch off", "revert", (patch_id,))
            yield Finding(Kind.INVALID, patch_id, broken.error, way, Weight.REFUSES_WRITE)


def _partly_adopted(case: Case) -> Iterator[Finding]:
    """Find the patches that are on, and whose script did only part of its work."""
    if case.catalog is None or case.depth is Depth.QUICK:
        return
    # A recipe's gate asks for the launcher's bytes, and the launcher leaves the same part undone.
    weight = Weight.SAID if case.profile and is_recipe(case.profile) else Weight.FAILS_GATE
    for patch_id in case.applied:
        if (patch := case.catalog.patches.get(patch_id)) and patch.partly:
            reason = f"When that ran, {patch.partly}. To accept that, delete `partly` from its patch.toml."
            yield Finding(Kind.PARTLY_ADOPTED, patch_id, reason, weight=weight)


def _wrong_types(case: Case) -> Iterator[Finding]:
    """Find the attributes and call arguments that the patches use, and that this build does not have."""
    if case.depth is Depth.TYPED and case.applied:
        from patchbay._ops.port.type_faults import faults_as_applied

        for patch_id, problems in faults_as_applied(case).items():
            yield cannot_run(patch_id, problems)


def _unsettled_on_host(case: Case) -> Iterator[Finding]:
    """Find a write to a container's mounted files that stopped part of the way, on its host."""
    if case.ledger is None or case.depth is Depth.QUICK or not isinstance(case.target, Environment):
        return
    for host in hosts_of(case.target):
        if host.call(history.ledger).interrupted:
            reason = f"A write was interrupted on the host, in {host.install.outer_path}."
            yield Finding(Kind.UNSETTLED, None, reason, Hint("Finish or cancel it", "recover"))


def _next_start_differs(case: Case) -> list[Finding]:
    """Find the mounts from which a container's next start gets other code than was judged."""
    if case.ledger is None or not isinstance(case.target, Environment):
        return []
    replaced = replaced_mounts(case.target).findings(case.target)
    caches = caches_at_risk(case.target, by_code=case.depth is not Depth.QUICK)
    return [*replaced, *(caches.findings() if caches else ())]


def _starts_without_hooks(case: Case) -> Iterator[Finding]:
    """Find the ways in which the next start can get the patched files, and not the hooks."""
    if case.ledger is None or case.depth is Depth.QUICK or not isinstance(case.target, Environment):
        return
    yield from missing_hook_findings(case.target, case)
    yield from idle_worker_findings(case.target)


JUDGEMENTS: tuple[Judgement, ...] = (
    _unsettled_on_host,
    _next_start_differs,
    _starts_without_hooks,
    _changed_sources,
    _unreadable_texts,
    _partly_adopted,
    _wrong_types,
)


# Judgements between nodes.


def _between_nodes(cases: Sequence[Case]) -> Iterator[Finding]:
    # A write reads no more than it must; a gate answers for the launch that follows it.
    is_gate = all(case.ledger and case.depth is not Depth.QUICK for case in cases)
    differences = list(_differences(cases, is_gate))
    yield from differences
    if is_gate and not differences:
        yield from _live_servers(cases)


def _differences(cases: Sequence[Case], is_gate: bool) -> Iterator[Finding]:
    versions = dict.fromkeys(case.survey.install.vllm_version or "an unknown version" for case in cases)
    if len(versions) > 1:
        reason = f"The nodes have different versions of vLLM: {', '.join(versions)}."
        yield Finding(Kind.NODES_DIFFER, None, reason, Hint("See which has which", "envs"))
    asked = sorted({patch_id for case in cases for patch_id in case.ids})
    differing = [patch_id for patch_id in asked if len({_text_on(case, patch_id) for case in cases}) > 1]
    for patch_id in differing:
        nodes = ", ".join(case.node or "" for case in cases if _text_on(case, patch_id))
        way = Hint("See its state on each", "status", (patch_id,))
        yield Finding(Kind.NODES_DIFFER, patch_id, f"It is on in {nodes}, and not alike everywhere.", way)
    if len(versions) == 1 and (paths := _differing_files(cases, differing, is_gate)):
        reason = f"The nodes differ in {few_in_a_line(paths, MAX_NAMED)}."
        yield Finding(Kind.NODES_DIFFER, None, reason, Hint("See how", "audit", flags=("--diff",)))


def _text_on(case: Case, patch_id: str) -> str | None:
    """Which text of a patch is on, if any."""
    status = case.survey.status(patch_id) if patch_id in case.survey.ids else None
    return ("earlier" if status.outdated else "current") if status and status.is_on else None


def _differing_files(cases: Sequence[Case], explained_by: Sequence[str], is_gate: bool) -> list[str]:
    """The files that differ between nodes, other than those of the patches that differ."""
    statuses = [status for case in cases for status in case.statuses]
    nodes = [case.survey.snapshot.files for case in cases]
    paths = {path for status in statuses for path in status.files}
    paths = {path for path in paths if len({files[path] for files in nodes if path in files}) > 1}
    if is_gate and all(case.is_whole for case in cases):
        trees = _on_all(lambda case: case.target[0].call(as_started.source_digests, case.target[1]), cases)
        paths |= {path for tree in trees[1:] for path, _ in tree.items() ^ trees[0].items()}
    return sorted(paths - {path for status in statuses if status.id in explained_by for path in status.files})


def _live_servers(cases: Sequence[Case]) -> Iterator[Finding]:
    """Compare the code that the nodes' servers started with, given that their disks are alike."""
    found = zip(cases, _on_all(_running_code, cases), strict=True)
    serving = {case.node or "": codes for case, codes in found if codes}
    older = [node for node, codes in serving.items() if any(codes)]
    if len(set(serving.values())) > 1:
        reason = f"The live servers run different code. Restart vLLM on {', '.join(older)}."
        yield Finding(Kind.SERVERS_DIFFER, None, reason, Hint("See how", "status"))
    elif older:
        reason = "The live servers all run the same older code, and await one restart."
        yield Finding(Kind.AWAITS_RESTART, None, reason, Hint("See how", "status"), Weight.SAID)


def _running_code(case: Case) -> frozenset[frozenset[tuple[str, str]]]:
    """For a node's first and last server to start, the files that were not as they are now."""
    assert isinstance(case.target, Environment)
    link, install = case.target
    starts = [] if link.is_image else [process.started for process in link.serving(install)]
    return frozenset(
        frozenset(link.call(as_started.differences_at, install, start).items())
        for start in ({min(starts), max(starts)} if starts else ())
    )
