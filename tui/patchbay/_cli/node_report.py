"""How the nodes of a cluster differ from each other, in words."""

from __future__ import annotations

from patchbay._cli.audit_report import MAX_DIFF_LINES_UNASKED, MAX_LISTED
from patchbay._cli.diff_report import diff_lines, print_comparisons
from patchbay._cli.terminal import TableCell, Terminal
from patchbay._ops.audit.node_differences import NodeDifferences
from patchbay._target.core.hints import Hint, option_hint
from patchbay._target.core.text import count


def print_node_differences(
    terminal: Terminal, found: NodeDifferences, nodes: int, see_all: Hint | None
) -> None:
    """Prints the package versions and files in which the nodes differ.

    `see_all` is how to ask for every diff; None if that was asked for.
    """
    terminal.say()
    if found.alike:
        said = f"The checked files, and the version of every package, are the same on all {nodes} nodes."
        terminal.paragraph(said, 0, "good")
    if found.versions:
        terminal.say(
            (f"The nodes have different versions of {count(len(found.versions), 'package')}:", "warning")
        )
        _table(terminal, found.versions, nodes, None)
    if found.files:
        if found.versions:
            terminal.say()
        terminal.say((f"The nodes differ in {count(len(found.files), 'file')}:", "warning"))
        _table(terminal, found.files, nodes, 7)
    lines = sum(len(diff_lines(each.comparison)) for each in found.diffs)
    if see_all and found.files and not 0 < lines <= MAX_DIFF_LINES_UNASKED:
        terminal.paragraph(see_all, 0)
        return
    for old, new, comparison in found.diffs:
        terminal.say()
        terminal.say((f"From node [{old}] to node [{new}]:", "strong"))
        print_comparisons(terminal, [comparison])
    if not_shown := found.files.keys() - {each.comparison.path for each in found.diffs}:
        why = "compiled, unreadable, or too many"
        terminal.paragraph(f"No diff for {count(len(not_shown), 'file')}: {why}.", 0, "faint")


def _table(terminal: Terminal, values: dict[str, list[str | None]], nodes: int, width: int | None) -> None:
    rows: list[list[TableCell]] = [[*((f"[{number}]", "strong") for number in range(1, nodes + 1)), ""]]
    for name, by_node in list(values.items())[:MAX_LISTED]:
        rows.append([*(each[:width] if each else "absent" for each in by_node), name])
    terminal.table(rows)
    if len(values) > MAX_LISTED:
        terminal.paragraph(
            option_hint(f"There are {len(values) - MAX_LISTED:,} more. List them all", "--json"), 0
        )
