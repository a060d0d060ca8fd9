"""What `status` says of an environment and its patches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from patchbay._diffs.differ import is_binary, rows, unified
from patchbay._ops.environments import Environment
from patchbay._ops.origins import Origin
from patchbay._ops.serving import Serving
from patchbay._ops.status import Reading, disagreements
from patchbay._pipeline.verdict import INTERRUPTED
from patchbay._planning.comparison import Comparison
from patchbay._planning.state.status import PatchStatus, State
from patchbay._planning.state.survey import Survey
from patchbay._planning.state.verdicts import tally
from patchbay._reports.json_schema import Json
from patchbay._reports.lines import Line, Paragraph, Report, prose, state_span, table
from patchbay._reports.servers import restart_report, stale_cache_warnings
from patchbay._target.core.errors import Hint, Message, prefixed
from patchbay._target.core.requests import Ledger
from patchbay._target.core.text import few_in_a_line

STATE_WIDTH = len("- inapplicable ")


def describe_install(environment: Environment) -> list[str]:
    install, state = environment.install, environment.link.container_state
    facts = [state] if state and state != "running" else []
    facts.append(f"vLLM {install.vllm_version or 'of unknown version'}")
    facts.append(
        f"py{install.python_version}" if install.python and install.python_version else "no interpreter"
    )
    if install.editable:
        facts.append("editable")
    if not environment.is_writable:
        facts.append("read-only")
    return facts


def remarks(status: PatchStatus) -> list[Message]:
    """All that there is to say of a patch beside its state."""
    said: list[Message] = [message for message in (status.reason, status.hint) if message]
    if status.covered_by:
        said.append(f"Covered by {', '.join(status.covered_by)}, which has to come off first.")
    if lost := status.lost:
        said.append(f"Was applied on vLLM {lost.applied_on}; a reinstall, upgrade or copy wiped it.")
        if lost.left_behind:
            said.append(f"Left behind: {', '.join(lost.left_behind)}")
        forget = "clear up" if lost.left_behind else "forget it"
        if lost.fits:
            said.append(Hint("Put it back", "apply", flags=("--wiped",)))
        said.append(Hint(f"Or {forget}" if lost.fits else forget.capitalize(), "revert", (status.id,)))
    said += [f"Hides the patch of the same id at {source}" for source in status.shadows]
    return [*said, *status.notes]


def remarks_beside_diff(status: PatchStatus) -> list[Message]:
    """The remarks, less any advice to look at the diff."""
    return remarks(status._replace(hint=None) if status.hint and status.hint.verb == "diff" else status)


def ledger_warnings(ledger: Ledger, indent: int = 0) -> Report:
    """Why an environment's states may not hold: a write is unfinished, or its history is damaged."""
    report = prose([INTERRUPTED], "bad", indent) if ledger.interrupted else []
    if ledger.is_untried:
        lead = (
            "The last write is untried: its restart has reached no verdict. Unless that is under way, try it"
        )
        report += prose([Hint(lead, "restart")], "warning", indent)
    if ledger.busy:
        report += prose(["A write is under way, so these states may be about to change."], "warning", indent)
    return report + prose(ledger.damage, "bad", indent)


def environment_warnings(environment: Environment, ledger: Ledger, serving: Serving) -> Report:
    """All that goes under an environment's heading."""
    return [
        *ledger_warnings(ledger, indent=2),
        *prose(stale_cache_warnings(serving.cache), "warning", 2),
        *restart_report(environment, serving, 2),
    ]


def patch_list(
    statuses: list[PatchStatus], in_full: bool, width: int | None, origins: Mapping[str, list[Origin]]
) -> Report:
    """Each patch's state. Unless `in_full`, those for other builds share one line of at most `width`."""
    quiet = [] if in_full else [status.id for status in statuses if _is_for_other_builds(status)]
    listed = [status for status in statuses if status.id not in quiet]
    id_width = min(max((len(status.id) for status in listed), default=0), 30)
    report: Report = []
    for status in listed:
        name = f"{status.id:<{id_width}}  " if status.title else status.id
        report.append([state_span(status.state, STATE_WIDTH), (name, ""), (status.title, "faint")])
        said = remarks(status)
        if in_full:  # The reason, which comes first, names the first hunk that does not fit.
            said = [status.about.strip(), *said[:1], *status.misfits[1:], *said[1:]]
        sources = [origin.sentence for origin in origins.get(status.id, ())]
        # A captured patch has its origin as its title.
        news = [source for source in sources if source.rstrip(".") != status.title]
        report += prose([*said, *news], indent=4)
    if quiet:
        report.append([state_span(State.INAPPLICABLE, STATE_WIDTH), (_as_many_as_fit(quiet, width), "faint")])
    return report


def _is_for_other_builds(status: PatchStatus) -> bool:
    """Whether a patch is inapplicable, and is neither on, nor wiped, nor has a next step."""
    return status.state is State.INAPPLICABLE and not (status.lost or status.hint or status.is_on)


def _as_many_as_fit(ids: list[str], width: int | None) -> str:
    shown = len(ids)
    text = ", ".join(ids)
    while width and STATE_WIDTH + len(text) >= width and shown > 1:
        shown -= 1
        text = few_in_a_line(ids, shown)
    return text


def node_headings(nodes: int) -> Line:
    return [(f"[{number}]", "strong") for number in range(1, nodes + 1)]


def nodes_table(
    readings: list[Reading], ids: Sequence[str], origins: Sequence[Mapping[str, list[Origin]]]
) -> Report:
    """A table of patches by nodes, and under it each remark once, with the nodes that it holds for."""
    differing = disagreements(readings)
    nodes = [{status.id: status for status in reading.statuses(ids)} for reading in readings]
    rows: list[Line] = [[("", ""), *node_headings(len(nodes)), ("", "")]]
    notes: Report = []
    for patch_id in sorted({patch_id for node in nodes for patch_id in node}):
        states = [state_span(node[patch_id].state) if patch_id in node else ("unknown", "") for node in nodes]
        rows.append([(patch_id, ""), *states, ("nodes disagree" if patch_id in differing else "", "warning")])
        said: dict[Message, list[str]] = {}
        for number, node in enumerate(nodes, 1):
            if patch_id not in node:
                continue
            sources = [origin.sentence for origin in origins[number - 1].get(patch_id, ())]
            for remark in [*remarks(node[patch_id]), *sources]:
                said.setdefault(remark, []).append(f"[{number}]")
        for remark, numbers in said.items():
            notes.append(Paragraph(prefixed(f"{patch_id} on {' '.join(numbers)}: ", remark), "faint"))
    return [*table(rows), *notes]


# Comparisons as unified diffs, and what `diff` shows of a patch.

_MARKS = {"context": " ", "removed": "-", "added": "+", "hunk": ""}
_ROLES = {"-": "bad", "+": "good", "@": "accent"}


def diff_lines(comparison: Comparison, context: int = 3) -> list[str]:
    path, before, after, drift, first_line = comparison
    if drift is None and not (is_binary(before) or is_binary(after)):
        return unified(path, before, after, context).decode(errors="backslashreplace").split("\n")[:-1]
    head = [f"--- expected {path}", f"+++ found    {path}"] if drift else [f"--- a/{path}", f"+++ b/{path}"]
    return head + [_MARKS[row.kind] + row.text for row in rows(before, after, context, first_line)]


def diff_text(comparison: Comparison, context: int = 3) -> str:
    return "".join(f"{line}\n" for line in diff_lines(comparison, context))


def diff_report(comparisons: Sequence[Comparison], context: int = 3) -> Report:
    report: Report = []
    for comparison in comparisons:
        if comparison.drift:
            report.append([(comparison.drift, "warning")])
        in_head = True
        for line in diff_lines(comparison, context):
            in_head = in_head and not line.startswith("@@")
            report.append([(line.removesuffix("\r"), "strong" if in_head else _ROLES.get(line[:1], ""))])
    return report


def patch_report(survey: Survey, status: PatchStatus, comparisons: list[Comparison], context: int) -> Report:
    title = [state_span(status.state), (" ", ""), (status.id, "strong"), (f"  {status.title}".rstrip(), "")]
    if any(comparison.drift for comparison in comparisons):  # Each difference comes with its own reason.
        subject, findings = survey.subjects.by_key[status.id], survey.verdict(status.id).findings
        status = status._replace(reason=tally(subject, findings) if status.needs_port else None)
    return [title, *prose(remarks_beside_diff(status), indent=2), *diff_report(comparisons, context)]


def diffs_json(comparisons: Sequence[Comparison], context: int = 3) -> list[Json]:
    return [
        {"path": comparison.path, "drift": comparison.drift, "diff": diff_text(comparison, context)}
        for comparison in comparisons
    ]
