"""What `port` shows: a patch's count of hunks, each open hunk, and what was saved."""

from __future__ import annotations

from typing import TYPE_CHECKING

from patchbay._diffs.differ import printable_line, rows
from patchbay._ops.port.merge.outcomes import Excerpt, PortOutcome
from patchbay._ops.port.merge.resolution import Decision, HunkView
from patchbay._planning.state.status import State
from patchbay._reports.json_schema import Json
from patchbay._reports.lines import Line, Paragraph, Report, prose
from patchbay._target.core.hunks import lines_of
from patchbay._target.core.text import count

if TYPE_CHECKING:
    from patchbay._ops.port.patch_port import PatchPort
    from patchbay._ops.port.porter import PortResult

MAX_LINES = 40  # of one side of a hunk. A proposal is always shown whole.

ROLES = {PortOutcome.REVIEW: "warning", PortOutcome.CONFLICT: "bad", PortOutcome.UPSTREAM: "upstream"}
_LINE_END = b"\r\n"
_ROWS = {"context": (" ", ""), "removed": ("-", "bad"), "added": ("+", "good"), "hunk": ("", "accent")}


def heading(port: PatchPort) -> Report:
    start = f"vLLM {port.base}" if port.base else "its own context"
    route = (
        f" on vLLM {port.version}" if port.base == port.version else f" from {start} to vLLM {port.version}"
    )
    return [[(port.id, "strong"), (route, "")], *prose(port.notes, indent=2)]


def tally(port: PatchPort) -> str:
    """Counts a port's hunks, as in "21 of 23 hunks carry over (20 fit, 1 merged); 2 in conflict"."""
    views = port.hunks
    carried = [view for view in views if not view.is_open and view.choice is not Decision.DROPPED]
    words = {PortOutcome.FITS: "fit", PortOutcome.MERGED: "merged", PortOutcome.UPSTREAM: "upstream"}
    kinds = [view.choice.value if view.choice else words[view.outcome] for view in carried]
    detail = ", ".join(
        f"{kinds.count(kind)} {kind}" for kind in (*words.values(), "taken", "edited") if kind in kinds
    )
    rest = {
        "dropped": sum(view.choice is Decision.DROPPED for view in views),
        "to review": sum(view.is_open and view.outcome is PortOutcome.REVIEW for view in views),
        "in conflict": sum(view.is_open and view.outcome is PortOutcome.CONFLICT for view in views),
    }
    text = f"{len(carried)} of {count(len(views), 'hunk')} {'carries' if len(views) == 1 else 'carry'} over"
    text += f" ({detail})" if detail else ""
    return "".join([text, *(f"; {number} {kind}" for kind, number in rest.items() if number), "."])


def hunk_line(view: HunkView) -> Line:
    hunk = view.hunk
    place = f"{hunk.new.path}:{hunk.new.line}" if hunk.new else hunk.path
    return [
        (f"  {view.outcome.value:<9}", ROLES.get(view.outcome, "good")),
        (f"hunk {view.number + 1}, {place}", ""),
        (f" {hunk.place}" if hunk.place else "", "faint"),
    ]


def hunk_report(port: PatchPort, view: HunkView) -> Report:
    """Old vLLM, new vLLM, the patch, and any proposal."""
    hunk = view.hunk
    report: Report = [hunk_line(view), Paragraph(view.why, "", 2)]
    old_title, new_title = side_titles(port)
    report += [_title(old_title), *_code(hunk.old), _title(new_title), *_code(hunk.new)]
    report += [_title("The patch"), *_shortened(_diff(hunk.old.text, hunk.patched, hunk.old.line)[1:])]
    return [*report, *proposal_report(port, view)]


def side_titles(port: PatchPort) -> tuple[str, str]:
    return f"Old vLLM ({port.base or 'as the patch has it'})", f"New vLLM ({port.version})"


def proposal_title(view: HunkView) -> str | None:
    """None if the hunk has neither a proposal nor a merged form."""
    if view.outcome is PortOutcome.REVIEW:
        return "Proposal" if view.replacements else "Proposal: leave this hunk out"
    return "Merged" if view.replacements else None


def proposal_report(port: PatchPort, view: HunkView) -> Report:
    title = proposal_title(view)
    if not view.replacements:
        return [_title(title)] if title else []
    report: Report = []
    for comparison in port.proposal(view.number):
        report += [_title(f"{title}, in {comparison.path}"), *_diff(comparison.before, comparison.after)]
    return report


def result_report(port: PatchPort, result: PortResult) -> Report:
    is_upstream, notes = result.state is State.UPSTREAM, list(result.notes)
    if result.folder is None:
        said = "this build has its change already" if is_upstream else "it fits as it is"
        line = [("  Nothing to port: ", "good"), (f"{said}.", "")]
    else:
        line = [("  Saved ", "good"), (f"a form for vLLM {port.version} in {result.folder}", "")]
        if is_upstream:
            notes.insert(0, "This build has all of its change, so it reads upstream.")
    return [line, *prose(notes, indent=2)]


def port_json(patch_id: str, port: PatchPort | None, result: PortResult | None) -> Json:
    return {
        "id": patch_id,
        "base": port.base if port else None,
        "saved": bool(result and result.folder),
        "state": result.state.value if result else None,
        "hunks": [
            {
                "path": view.hunk.path,
                "outcome": view.outcome.value,
                "line": view.hunk.new.line if view.hunk.new else None,
                "reason": view.why or None,
                "answer": view.choice.value if view.choice else None,
            }
            for view in (port.hunks if port else [])
        ],
    }


def _title(text: str) -> Line:
    return [(f"  {text}", "strong")]


def _code(excerpt: Excerpt | None) -> list[Line]:
    if excerpt is None or not excerpt.text:
        return [[("    (nothing)", "faint")]]
    return _shortened(
        [[(f"    {printable_line(line.rstrip(_LINE_END))}", "")] for line in lines_of(excerpt.text)]
    )


def _diff(before: bytes | None, after: bytes | None, first_line: int = 1) -> list[Line]:
    shown = rows(before, after, first_line=first_line)
    return [[(f"   {_ROWS[row.kind][0]}{row.text}", _ROWS[row.kind][1])] for row in shown]


def _shortened(lines: list[Line]) -> list[Line]:
    if len(lines) <= MAX_LINES + 1:
        return lines
    gap: Line = [(f"    ... {len(lines) - MAX_LINES:,} more lines", "faint")]
    return [*lines[: MAX_LINES // 2], gap, *lines[-MAX_LINES // 2 :]]
