"""The findings of a verdict, as a report and as JSON."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from patchbay._pipeline.verdict import Finding, Kind, Weight
from patchbay._reports.json_schema import Json, text_json
from patchbay._reports.lines import Report, prose
from patchbay._target.core.errors import prefixed

_EFFECTS = {
    Weight.SAID: "said",
    Weight.FAILS_GATE: "fails_gate",
    Weight.FAILS_WRITE: "fails_write",
    Weight.REFUSES_WRITE: "refuses_write",
}


_OF_STATES = (Kind.INVALID, Kind.DRIFTED, Kind.INAPPLICABLE, Kind.DROPPED, Kind.NOT_APPLIED, Kind.UNWANTED)


def beyond_states(findings: Iterable[Finding]) -> list[Finding]:
    """The findings that a list of the patches and their states does not show already."""
    return [finding for finding in findings if finding.kind not in _OF_STATES]


def findings_report(findings: Iterable[Finding], nodes: int = 1, indent: int = 0) -> Report:
    """Each finding once. Of several `nodes`, it names those that it holds for, unless that is all of them."""
    places: dict[Finding, list[str]] = {}
    for finding in findings:
        places.setdefault(finding._replace(node=None), []).extend(filter(None, [finding.node]))
    report: Report = []
    for finding, where in places.items():
        text, *steps = finding.messages
        if 0 < len(where) < nodes:
            text = prefixed(f"On {', '.join(where)}: ", text)
        report += prose([text], "warning" if finding.weight else "", indent) + prose(steps, indent=indent + 2)
    return report


def failure_sentence(findings: Sequence[Finding], others: Sequence[str] = ()) -> str:
    failing = [finding.summary for finding in findings if finding.weight >= Weight.FAILS_GATE]
    return f"Check failed: {'; '.join(dict.fromkeys([*others, *failing]))}."


def findings_json(findings: Iterable[Finding]) -> list[Json]:
    return [
        {
            "kind": finding.kind.json_name,
            "patch": finding.patch,
            "node": finding.node,
            "reason": finding.reason,
            "next_step": text_json([finding.next_step]),
            "effect": _EFFECTS[finding.weight],
        }
        for finding in findings
    ]
