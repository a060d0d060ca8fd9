"""How the nodes of a cluster differ from each other: in their files, and in their packages' versions."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._ops.audit.audit import Audit, differences_between
from patchbay._ops.audit.triage import COMPILED
from patchbay._ops.environments import Environment
from patchbay._ops.parallel import attempt_each
from patchbay._planning.comparison import Comparison
from patchbay._target.core.digests import digest
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.packages import snapshots, versions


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


def compare_nodes(audits: Sequence[Audit], max_diffs: int) -> NodeDifferences:
    """Finds the files and package versions that differ between the nodes.

    If at most `max_diffs` files differ, it also diffs the first node's copy against each other version.
    """
    environments = [each.reading.environment for each in audits]
    files = differences_between(audits)
    shown = [path for path in files if not COMPILED.search(path)] if len(files) <= max_diffs else []

    def look(node: int) -> tuple[dict[str, str], dict[str, bytes | None]]:
        first_with = [path for path in shown if files[path].index(files[path][node]) == node]
        return _read(environments[node], first_with)

    results = attempt_each(look, range(len(audits)))
    seen = [each for each in results if not isinstance(each, PatchbayError)]
    if len(seen) < len(results):
        pairs = zip(environments, results, strict=True)
        return NodeDifferences(files, {}, [], {e.label: r for e, r in pairs if isinstance(r, PatchbayError)})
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
    return NodeDifferences(
        files, {name: row for name, row in everywhere.items() if len(set(row)) > 1}, diffs, {}
    )


def _read(environment: Environment, paths: list[str]) -> tuple[dict[str, str], dict[str, bytes | None]]:
    link, install = environment
    contents = link.call(snapshots.snapshot, install, paths).files if paths else {}
    return link.call(versions.installed_versions, install), contents
