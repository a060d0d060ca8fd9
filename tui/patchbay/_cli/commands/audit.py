"""`audit`, which needs none of the writing and restarting that the rest of its group imports."""

from __future__ import annotations

from patchbay._cli.invocation import Invocation
from patchbay._ops.audit import (
    Audit,
    Changes,
    FileGroup,
    LineCounts,
    audit,
    group_of,
    line_counts,
    unexplained_changes,
)
from patchbay._ops.environments import attempt_each
from patchbay._ops.fetch.originals import OriginalSources, require_wheels
from patchbay._ops.node_differences import compare_nodes
from patchbay._ops.verdict import judge, on_node
from patchbay._pipeline.verdict import fails_gate
from patchbay._reports.audit import audit_json, audit_report, nodes_json, nodes_report
from patchbay._reports.verdict import findings_report
from patchbay._target.core.errors import Hint, PatchbayError

MAX_FILES_SHOWN_UNASKED = 5
MAX_NODE_DIFFS = 500


def run_audit(call: Invocation) -> int:
    args, catalog = call.args, call.scope.catalog()
    sources = OriginalSources(tuple(args.wheel), args.fetch)
    require_wheels(sources)
    in_full = bool(args.diff or args.wheel or args.fetch)
    audited = call.read_all(lambda environment: audit(environment, catalog, call.terminal, args.packages))
    audits = list(audited.values())
    sources = sources._replace(peers=tuple(audited))
    details = attempt_each(lambda found: _details(call, found, sources, in_full), audits, call.scope.close)
    as_nodes = call.names_nodes and len(audits) > 1
    findings = judge([found.case(args.check) for found in audits], as_nodes)
    for number, (found, detail) in enumerate(zip(audits, details, strict=True), 1):
        environment = found.reading.environment
        if isinstance(detail, PatchbayError):  # The audit itself is done, and is still shown.
            call.report_failure(environment.label, detail)
            detail = Changes([], {}), {}
        changes, counts = detail
        if args.json:
            keys = audit_json(found, changes)
            keys["accounted_for"] &= not fails_gate(on_node(findings, environment.label))
            call.report(environment, found.reading.ledger, **keys)
            continue
        if number > 1:
            call.terminal.say()
        call.heading(environment, node=number if as_nodes else None)
        call.terminal.show(audit_report(found, changes, counts, args.packages, in_full))
    faults = [fault for found in audits for fault in found.faults]
    if as_nodes:
        between = compare_nodes(audits, MAX_NODE_DIFFS if in_full else MAX_FILES_SHOWN_UNASKED)
        for label, error in between.failures.items():
            call.report_failure(label, error)
        call.envelope.update(nodes_json(between))
        see_all = Hint("See how the files differ", "audit", tuple(args.packages), ("--diff",))
        call.terminal.show(nodes_report(between, len(audits), None if in_full else see_all))
        if not between.alike:
            faults.append("the nodes differ")
    call.terminal.show(findings_report(findings, len(audits)))
    return call.check(findings, faults, is_gate=args.check)


def _details(
    call: Invocation, found: Audit, sources: OriginalSources, in_full: bool
) -> tuple[Changes, dict[str, LineCounts]]:
    """The diffs and line counts that the report may show."""
    # A backup's diff would be the whole file.
    files = [file for file in found.unexplained if call.args.json or group_of(file) is not FileGroup.LITTER]
    if not in_full:
        edited = [file for file in files if file.change == "modified"]
        files = edited if len(edited) <= MAX_FILES_SHOWN_UNASKED else []
    changes = unexplained_changes(found, files, sources, call.terminal) if files else Changes([], {})
    if call.args.json or not found.files:
        return changes, {}
    # Whatever could be downloaded is in the cache by now.
    return changes, line_counts(found, sources._replace(fetch=False), call.terminal)
