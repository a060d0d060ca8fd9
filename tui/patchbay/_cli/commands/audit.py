"""Check every file of vLLM, and of each package that a patch touches, against
what shipped. Say which patch accounts for each difference, and list the hooks,
plugins and second copies that change vLLM from outside."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

from patchbay._cli.audit_report import print_audit, print_node_differences
from patchbay._cli.invocation import Invocation
from patchbay._ops.audit.audit import Audit, audit, differences_between
from patchbay._ops.audit.shipped_bytes import Changes, Sources, require_wheels, unexplained_changes
from patchbay._ops.environments import Environment

EXAMPLES = """\
patchbay audit
patchbay audit flashinfer transformers --check
patchbay audit --fetch
patchbay audit --on docker:vllm_node --on ssh:spark2/docker:vllm_node"""

MAX_FILES_SHOWN_UNASKED = 5


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("packages", nargs="*", metavar="PACKAGE", help="further packages to check")
    parser.add_argument(
        "--check", action="store_true", help="fail unless all is accounted for, and the nodes are alike"
    )
    parser.add_argument(
        "--diff", action="store_true", help="print every unexplained file's diff, however long"
    )
    add_sources(parser)


def add_sources(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--wheel", action="append", default=[], metavar="FILE", help="take shipped bytes from this wheel"
    )
    parser.add_argument("--fetch", action="store_true", help="take them from the published wheel of vLLM")


def sources_of(args: Namespace) -> Sources:
    return Sources(tuple(args.wheel), args.fetch)


def run(call: Invocation) -> int:
    args, catalog = call.args, call.scope.catalog()
    sources = sources_of(args)
    require_wheels(sources)
    in_full = bool(args.diff or args.wheel or args.fetch)

    def look(environment: Environment) -> tuple[Audit, Changes]:
        found = audit(environment, catalog, call.terminal, args.packages)
        files = found.unexplained
        if not in_full:
            edited = [file for file in files if file.change == "modified"]
            files = edited if len(edited) <= MAX_FILES_SHOWN_UNASKED else []
        return found, unexplained_changes(found, files, sources, call.terminal) if files else Changes([], {})

    results = [result for _, result in call.read_all(look)]
    as_nodes = len(call.scope.on) > 1 and len(results) > 1
    for number, (found, changes) in enumerate(results, 1):
        if call.args.json:
            call.report(found.reading.environment, found.reading.ledger, **_audit_json(found, changes))
            continue
        if number > 1:
            call.terminal.say()
        call.heading(found.reading.environment, node=number if as_nodes else None)
        print_audit(call.terminal, found, changes, in_full)
    faults = [fault for found, _ in results for fault in found.faults]
    if as_nodes:
        differing = differences_between([found for found, _ in results])
        call.envelope["differences"] = [{"path": path, "sha256": each} for path, each in differing.items()]
        print_node_differences(call.terminal, differing, len(results))
        faults += ["the nodes differ"] if differing else []
    if args.check and faults:
        call.terminal.warn(f"Check failed: {', '.join(dict.fromkeys(faults))}.")
    return 1 if args.check and faults else 0


def _audit_json(found: Audit, changes: Changes) -> dict[str, Any]:
    diffs = {}
    if changes.comparisons:
        from patchbay._cli.diff_report import comparisons_json

        diffs = {each["path"]: each["diff"] for each in comparisons_json(changes.comparisons)}
    return {
        "accounted_for": not found.faults,
        "files": [
            {
                **file._asdict(),
                "sha256": file.sha256 or None,
                "shipped_sha256": file.shipped_sha256 or None,
                "diff": diffs.get(file.path),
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
                "patches": each.patches,
                "explained": each.explained,
            }
            for each in found.outside
        ],
    }
