"""Check every file of vLLM, and of each package that a patch touches, against
the checksums from install time. Say which patch explains each change, and list
the start-up hooks, plugins and second copies that change vLLM from outside.
With several nodes, also show how they differ from each other."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

from patchbay._cli.audit_report import AuditPrinter, Findings
from patchbay._cli.invocation import Invocation
from patchbay._ops.audit.audit import Audit, audit
from patchbay._ops.audit.shipped_bytes import Changes, OriginalSources, require_wheels, unexplained_changes
from patchbay._ops.audit.triage import FileGroup, group_of, line_counts
from patchbay._ops.parallel import attempt_each
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint

EXAMPLES = """\
patchbay audit
patchbay audit flashinfer transformers --check
patchbay audit --fetch
patchbay audit --on docker:vllm_node --on ssh:spark2/docker:vllm_node --diff"""

MAX_FILES_SHOWN_UNASKED = 5
MAX_NODE_DIFFS = 500


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("packages", nargs="*", metavar="PACKAGE", help="other packages to check too")
    parser.add_argument(
        "--check",
        action="store_true",
        help="fail unless patches explain every change, and the nodes are alike",
    )
    parser.add_argument("--diff", action="store_true", help="print every diff, hook and backup, however long")
    add_sources(parser)


def add_sources(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--wheel", action="append", default=[], metavar="FILE", help="take original files from this wheel"
    )
    parser.add_argument("--fetch", action="store_true", help="download the original files that are needed")


def sources_of(args: Namespace) -> OriginalSources:
    return OriginalSources(tuple(args.wheel), args.fetch)


def run(call: Invocation) -> int:
    args, catalog = call.args, call.scope.catalog()
    require_wheels(sources_of(args))
    in_full = bool(args.diff or args.wheel or args.fetch)
    audited = call.read_all(lambda environment: audit(environment, catalog, call.terminal, args.packages))
    audits = [found for _, found in audited]
    sources = sources_of(args)._replace(peers=tuple(environment for environment, _ in audited))
    details = attempt_each(lambda found: _findings(call, found, sources, in_full), audits, call.scope.close)
    as_nodes = len(call.scope.on) > 1 and len(audits) > 1
    for number, (found, findings) in enumerate(zip(audits, details, strict=True), 1):
        environment = found.reading.environment
        if isinstance(findings, PatchbayError):  # The audit itself is done, and is still shown.
            call.report_failure(environment.label, findings)
            findings = Findings(found, Changes([], {}), {})
        if args.json:
            call.report(environment, found.reading.ledger, **_audit_json(found, findings.changes))
            continue
        if number > 1:
            call.terminal.say()
        call.heading(environment, node=number if as_nodes else None)
        AuditPrinter(call.terminal, findings, args.packages, in_full).print()
    faults = [fault for found in audits for fault in found.faults]
    if as_nodes and not _report_nodes(call, audits, in_full):
        faults.append("the nodes differ")
    if args.check and faults:
        call.terminal.warn(f"Check failed: {', '.join(dict.fromkeys(faults))}.")
    return 1 if args.check and faults else 0


def _findings(call: Invocation, found: Audit, sources: OriginalSources, in_full: bool) -> Findings:
    # A backup's diff would be the whole file.
    files = [file for file in found.unexplained if call.args.json or group_of(file) is not FileGroup.LITTER]
    if not in_full:
        edited = [file for file in files if file.change == "modified"]
        files = edited if len(edited) <= MAX_FILES_SHOWN_UNASKED else []
    changes = unexplained_changes(found, files, sources, call.terminal) if files else Changes([], {})
    if call.args.json or not found.files:
        return Findings(found, changes, {})
    # Whatever could be downloaded is in the cache by now.
    return Findings(found, changes, line_counts(found, sources._replace(fetch=False), call.terminal))


def _report_nodes(call: Invocation, audits: list[Audit], in_full: bool) -> bool:
    """Reports how the nodes differ from each other, and returns whether they are alike."""
    from patchbay._cli.diff_report import comparisons_json
    from patchbay._cli.node_report import print_node_differences
    from patchbay._ops.audit.node_differences import compare_nodes

    found = compare_nodes(audits, MAX_NODE_DIFFS if in_full else MAX_FILES_SHOWN_UNASKED)
    for label, error in found.failures.items():
        call.report_failure(label, error)
    call.envelope.update(
        differences=[{"path": path, "sha256": each} for path, each in found.files.items()],
        package_differences=[{"name": name, "versions": each} for name, each in found.versions.items()],
        node_diffs=[
            {
                "path": comparison.path,
                "from": old,
                "to": new,
                "diff": comparisons_json([comparison])[0]["diff"],
            }
            for old, new, comparison in found.diffs
        ],
    )
    see_all = Hint("See how the files differ", "audit", tuple(call.args.packages), ("--diff",))
    print_node_differences(call.terminal, found, len(audits), None if in_full else see_all)
    return found.alike


def _audit_json(found: Audit, changes: Changes) -> dict[str, Any]:
    diffs = {}
    if changes.comparisons:
        from patchbay._cli.diff_report import comparisons_json

        diffs = {each["path"]: each["diff"] for each in comparisons_json(changes.comparisons)}
    return {
        "accounted_for": not found.faults,
        "source_failures": changes.failures,
        "files": [
            {
                "path": file.path,
                "change": file.change,
                "patches": file.patches,
                "explained": file.explained,
                "note": file.note,
                "sha256": file.sha256 or None,
                "shipped_sha256": file.shipped_sha256 or None,
                "diff": diffs.get(file.path),
                "no_diff": changes.lacking.get(file.path),
                "compile_error": file.compile_error,
                "modified": file.modified,
                "litter": file.litter,
            }
            for file in found.files
        ],
        "packages": [
            {
                "name": package.name,
                "root": package.root,
                "evidence": package.evidence,
                "no_evidence": package.no_evidence,
                "distributions": package.distributions,
                "checked": package.checked,
                "ignored": len(package.built),
                "unchecked": package.unchecked,
            }
            for package in found.packages
        ],
        "outside": [
            {
                "kind": each.influence.kind,
                "name": each.influence.name,
                "location": each.influence.location,
                "detail": each.influence.detail,
                "owner": each.influence.owner,
                "code": each.influence.code or None,
                "patches": each.patches,
                "explained": each.explained,
            }
            for each in found.outside
        ],
    }
