"""Moving to another release: the table of upgrade day, and the matrix of patches by releases."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from patchbay._ops.upgrade import Outcome, Row, UpgradeTable
from patchbay._pipeline.verdict import Kind
from patchbay._planning.state.status import State
from patchbay._reports.json_schema import Json, text_json
from patchbay._reports.lines import Line, Paragraph, Report, Span, prose, state_span
from patchbay._reports.verdict import beyond_states, findings_report
from patchbay._target.core.errors import Hint

if TYPE_CHECKING:
    from patchbay._ops.matrix import Cell, Column
    from patchbay._ops.next_image import NextImage

OUTCOME_WIDTH = max(len(outcome.value) for outcome in Outcome) + 2
MAX_ID_WIDTH = 36  # with a longer id, such as a path, the reasons go below
_ROLES = {
    Outcome.CARRIED: "good",
    Outcome.SHIPPED: "upstream",
    Outcome.NEEDS_ANSWER: "warning",
    Outcome.BROKEN: "bad",
}


def outcome_span(row: Row) -> Span:
    return row.outcome.value.ljust(OUTCOME_WIDTH), _ROLES[row.outcome]


def counts_line(table: UpgradeTable) -> Line:
    counts = [
        f"{len(rows)} {'need an answer' if outcome is Outcome.NEEDS_ANSWER and rows[1:] else outcome.value}"
        for outcome in Outcome
        if (rows := table.having(outcome))
    ]
    return [(f"On vLLM {table.version}: ", "strong"), (", ".join(counts) + ".", "")]


def upgrade_report(table: UpgradeTable) -> Report:
    """A row for each patch, by outcome, so that what needs the operator comes last and stays in view."""
    report: Report = []
    width = max((len(row.id) for row in table.having(Outcome.CARRIED)), default=0) + 2
    for outcome in Outcome:
        for row in table.having(outcome):
            if outcome is Outcome.CARRIED and not row.next_step and width <= MAX_ID_WIDTH:
                report.append([outcome_span(row), (row.id.ljust(width), ""), (row.reason, "faint")])
            else:
                report.append([outcome_span(row), (row.id, "strong")])
                report += prose([row.reason], "faint", 4) + prose([row.next_step], indent=4)
    return [*report, [], counts_line(table), *prose([table.next_step])]


def next_image_report(judged: NextImage) -> Report:
    table = judged.table
    names = {row.id for row in table.rows}
    others = findings_report(finding for finding in judged.findings if finding.patch not in names)
    if not table.rows:
        return [
            *others,
            *prose([f"It runs no change to vLLM, so there is nothing to carry to {judged.image}."]),
        ]
    return [*others, *upgrade_report(table)]


def upgrade_json(table: UpgradeTable) -> list[Json]:
    return [
        {
            "id": row.id,
            "outcome": row.outcome.name.lower(),
            "reason": row.reason,
            "next_step": text_json([row.next_step]),
        }
        for row in table.rows
    ]


# The table of patches by releases, and why a patch does not survive.

UNKNOWN = "unknown"
COLUMN_WIDTH = len("- inapplicable  ")


def cell_json(cell: Cell) -> Json:
    return {
        "state": cell.state.value if cell.state else UNKNOWN,
        "reason": text_json([cell.reason, cell.hint]),
        "ports_by_itself": cell.ports,
    }


def matrix_report(columns: Sequence[Column], width: int | None) -> Report:
    """The table of states, and the reasons, for the releases that could be read.

    A table wider than `width` comes in several blocks.
    """
    judged = [column for column in columns if not column.error]
    if not judged:
        return []
    further = [
        finding
        for column in judged
        for finding in beyond_states(column.findings)
        if finding.kind is not Kind.PARTLY_ADOPTED
    ]
    warnings = [Paragraph(text, "warning") for column in judged for text in column.index_check.warnings]
    return [*_table(judged, width), *warnings, *_reasons(judged), *findings_report(further, len(judged))]


def _table(judged: list[Column], width: int | None) -> list[Line]:
    ids = list(judged[0].cells)
    name_width = max(map(len, ids), default=0) + 2
    at_once = max(1, (width - name_width) // COLUMN_WIDTH) if width else len(judged)
    lines: list[Line] = []
    for start in range(0, len(judged), at_once):
        block = judged[start : start + at_once]
        lines += [[]] if start else []
        lines.append(_row("", name_width, [(column.release, "strong") for column in block]))
        for name in ids:
            cells = [column.cells[name] for column in block]
            states = list(map(_span, cells))
            lines.append(_row(name, name_width, states))
            if any(cell.partly for cell in cells):
                lines.append([("  only partly adopted", "warning")])
    if any(cell.ports for column in judged for cell in column.cells.values()):
        lines.append([("* ports by itself", "faint")])
    return lines


def _span(cell: Cell) -> Span:
    if cell.state is None:
        return f"? {UNKNOWN}", "faint"
    text, role = state_span(cell.state)
    return f"{text}*" if cell.ports else text, role


def _row(name: str, name_width: int, cells: list[Span]) -> Line:
    padded = [(text.ljust(COLUMN_WIDTH), role) for text, role in cells[:-1]]
    return [(name.ljust(name_width), ""), *padded, cells[-1]]


def _reasons(judged: list[Column]) -> Report:
    groups: dict[tuple[str, str, str | None], list[Column]] = {}
    for name in judged[0].cells:
        for column in judged:
            cell = column.cells[name]
            if cell.reason and (cell.has_caveats or cell.state not in (State.PRISTINE, State.UPSTREAM)):
                verb = cell.hint.verb if cell.hint else None
                groups.setdefault((name, cell.reason, verb), []).append(column)
    report: Report = [[]] if groups else []
    for (name, reason, _), group in groups.items():
        is_everywhere = len(group) == len(judged) > 1
        where = "every release" if is_everywhere else ", ".join(column.release for column in group)
        report += [Paragraph(f"{name} on {where}:"), *prose([reason, group[-1].cells[name].hint], "faint", 2)]
    drifted = [
        column for column in judged if any(cell.state is State.DRIFTED for cell in column.cells.values())
    ]
    if drifted:
        lead = "See what drifted on a copy of the release"
        report.append(Paragraph(Hint(lead, "", flags=("--demo", drifted[-1].release))))
    return report
