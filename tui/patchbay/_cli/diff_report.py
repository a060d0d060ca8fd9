"""Prints comparisons as unified diffs."""

from __future__ import annotations

from typing import Any

from patchbay._cli.terminal import Terminal
from patchbay._diffs.differ import is_binary, rows, unified
from patchbay._planning.comparison import Comparison

_MARKS = {"context": " ", "removed": "-", "added": "+", "hunk": ""}
_STYLES = {"-": "bad", "+": "good", "@": "accent"}


def diff_lines(comparison: Comparison, context: int = 3) -> list[str]:
    path, before, after, drift, first_line = comparison
    if drift is None and not (is_binary(before) or is_binary(after)):
        return unified(path, before, after, context).decode(errors="backslashreplace").split("\n")[:-1]
    head = [f"--- expected {path}", f"+++ found    {path}"] if drift else [f"--- a/{path}", f"+++ b/{path}"]
    return head + [_MARKS[row.kind] + row.text for row in rows(before, after, context, first_line)]


def print_comparisons(terminal: Terminal, comparisons: list[Comparison], context: int = 3) -> None:
    for comparison in comparisons:
        if comparison.drift:
            terminal.say((comparison.drift, "warning"))
        in_head = True
        for line in diff_lines(comparison, context):
            in_head = in_head and not line.startswith("@@")
            terminal.say((line.removesuffix("\r"), "strong" if in_head else _STYLES.get(line[:1], "")))


def comparisons_json(comparisons: list[Comparison], context: int = 3) -> list[dict[str, Any]]:
    return [
        {
            "path": each.path,
            "drift": each.drift,
            "diff": "".join(f"{line}\n" for line in diff_lines(each, context)),
        }
        for each in comparisons
    ]
