"""How the nodes of a cluster differ from each other: in their files, and in their packages' versions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from patchbay._ops.audit import COMPILED, Audit
from patchbay._ops.environments import attempt_each
from patchbay._planning.comparison import Comparison
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import digest
from patchbay._target.packages import snapshots


class NodeDiff(NamedTuple):
    old: int  # nodes are numbered from 1
    new: int
    comparison: Comparison


class NodeDifferences(NamedTuple):
    files: dict[str, list[str | None]]  # a digest for each node; None where the file is absent
    versions: dict[str, list[str | None]]  # likewise, by package
    diffs: list[NodeDiff]
    failures: dict[str, PatchbayError]  # By node. With any, the nodes cannot be said to be alike.

    @property
    def alike(self) -> bool:
        return not (self.files or self.versions or self.failures)


def differences_between(audits: Sequence[Audit]) -> dict[str, list[str | None]]:
    """Each file that is not the same on all nodes, with its digest on each, or None where it is absent."""
    nodes = [
        {path: found for package in node_audit.packages for path, found in package.digests.items()}
        for node_audit in audits
    ]
    unread = {
        path
        for node_audit, node in zip(audits, nodes, strict=True)
        for package in node_audit.packages
        for path in package.unchecked.keys() - node.keys()
    }
    everywhere = {path: [node.get(path) for node in nodes] for path in sorted(set().union(*nodes) - unread)}
    return {path: digests for path, digests in everywhere.items() if len(set(digests)) > 1}


def compare_nodes(audits: Sequence[Audit], max_diffs: int) -> NodeDifferences:
    """Finds the files and package versions that differ between the nodes.

    If at most `max_diffs` files differ, it also diffs the first node's copy against each other version.
    """
    environments = [audit.reading.environment for audit in audits]
    files = differences_between(audits)
    shown = [path for path in files if not COMPILED.search(path)] if len(files) <= max_diffs else []

    def look(node: int) -> tuple[dict[str, str], dict[str, bytes | None]]:
        first_with = [path for path in shown if files[path].index(files[path][node]) == node]
        contents = environments[node].call(snapshots.snapshot, first_with).files if first_with else {}
        return environments[node].call(snapshots.installed_versions), contents

    results = attempt_each(look, range(len(audits)))
    seen = [result for result in results if not isinstance(result, PatchbayError)]
    if len(seen) < len(results):
        pairs = zip(environments, results, strict=True)
        failures = {node.label: error for node, error in pairs if isinstance(error, PatchbayError)}
        return NodeDifferences(files, {}, [], failures)
    names = sorted({name for installed, _ in seen for name in installed})
    everywhere = {name: [installed.get(name) for installed, _ in seen] for name in names}
    diffs = []
    for path in shown:
        # A file that has changed since it was hashed is left out.
        held = {
            node: contents[path]
            for node, (_, contents) in enumerate(seen)
            if path in contents and (digest(contents[path]) or None) == files[path][node]
        }
        if 0 in held:
            diffs += [NodeDiff(1, node + 1, Comparison(path, held[0], held[node])) for node in held if node]
    versions = {name: row for name, row in everywhere.items() if len(set(row)) > 1}
    return NodeDifferences(files, versions, diffs, {})
