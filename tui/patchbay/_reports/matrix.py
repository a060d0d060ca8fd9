"""The table of patches by releases, and why a patch does not survive."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._ops.matrix import Cell, Column
from patchbay._planning.state.status import State
from patchbay._reports.json_schema import Json, text_json
from patchbay._reports.lines import Line, Paragraph, Report, Span, prose, state_span
from patchbay._target.core.hints import Hint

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
    return [*_table(judged, width), *_reasons(judged)] if judged else []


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
    return text + "*" * cell.ports, role


def _row(name: str, name_width: int, cells: list[Span]) -> Line:
    padded = [(text.ljust(COLUMN_WIDTH), role) for text, role in cells[:-1]]
    return [(name.ljust(name_width), ""), *padded, cells[-1]]


def _reasons(judged: list[Column]) -> Report:
    groups: dict[tuple[str, str, str | None], list[Column]] = {}
    for name in judged[0].cells:
        for column in judged:
            cell = column.cells[name]
            if cell.reason and not cell.survives:
                groups.setdefault((name, cell.reason, cell.hint.verb if cell.hint else None), []).append(
                    column
                )
    report: Report = [[]] if groups else []
    for (name, reason, _), group in groups.items():
        where = (
            "every release" if len(group) == len(judged) > 1 else ", ".join(each.release for each in group)
        )
        report += [Paragraph(f"{name} on {where}:"), *prose([reason, group[-1].cells[name].hint], "faint", 2)]
    drifted = [each for each in judged if any(cell.state is State.DRIFTED for cell in each.cells.values())]
    if drifted:
        lead = "See what drifted on a copy of the release"
        report.append(Paragraph(Hint(lead, "", flags=("--demo", drifted[-1].release))))
    return report
