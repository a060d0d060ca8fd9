"""An audit in words: a tree of what differs, then what acts from outside, then the verdict."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import groupby

from patchbay._cli.terminal import Cell, Terminal
from patchbay._ops.audit.audit import Audit, AuditedFile, describe_file, describe_package
from patchbay._ops.audit.shipped_bytes import Changes
from patchbay._ops.status import INTERRUPTED
from patchbay._target.core.hints import Hint
from patchbay._target.core.text import count

MAX_DIFF_LINES_UNASKED = 40
MAX_LISTED = 40
_CHANGE_WIDTH = len("modified ")


def print_audit(terminal: Terminal, audit: Audit, changes: Changes, in_full: bool) -> None:
    if audit.reading.ledger.interrupted:
        terminal.paragraph(INTERRUPTED, style="warning")
    for package in audit.packages:
        files = [file for file in audit.files if file.path.partition("/")[0] == package.name]
        if package.evidence or package.no_evidence:
            style = "warning" if package.no_evidence else "faint"
            terminal.say((package.name, "strong"), ": ", (describe_package(package), style))
        for spans in _tree(files, "", ""):
            terminal.say("  ", *spans)
        _print_causes(terminal, "Not checked", package.unchecked)
    _print_outside(terminal, audit)
    shown = _print_changes(terminal, changes, in_full)
    terminal.say()
    terminal.paragraph(audit.summary, 0, "warning" if audit.faults else "good")
    if unexplained := audit.unexplained:
        here = audit.reading.environment.options  # of several, this one alone
        target = unexplained[0].path if len(unexplained) == 1 else "PATH"
        if not in_full and shown < len(unexplained):
            terminal.paragraph(Hint("See what differs", "audit", (), ("--diff",), here), 0)
        terminal.paragraph(Hint("Keep it as a patch", "capture", (), ("--id", "ID"), here), 0)
        terminal.paragraph(Hint("Put the original back", "restore", (target,), (), here), 0)


def _tree(files: list[AuditedFile], folder: str, indent: str) -> Iterator[list[Cell]]:
    """A folder gets a line of its own only where it holds several differences."""
    for _, group in groupby(files, lambda file: file.path[len(folder) :].partition("/")[0]):
        branch = list(group)
        if len(branch) == 1:
            file = branch[0]
            name = " ".join(file.path[len(folder) :].split("\n"))
            style = "good" if file.explained else "warning"
            yield [
                (f"{file.change:<{_CHANGE_WIDTH}}", style),
                f"{indent}{name}  ",
                (describe_file(file), style),
            ]
        else:
            shared = os.path.commonpath([os.path.dirname(file.path) for file in branch]) + "/"
            if shared in (folder, "/"):  # A file has taken the place of a folder, or the reverse.
                yield from (line for file in branch for line in _tree([file], folder, indent))
                continue
            yield [" " * _CHANGE_WIDTH + indent, (shared[len(folder) :], "strong")]
            yield from _tree(branch, shared, indent + "  ")


def _print_outside(terminal: Terminal, audit: Audit) -> None:
    if audit.outside:
        terminal.say(("Outside its files", "strong"), ":")
    site = audit.reading.environment.install.site_packages
    for each in audit.outside:
        kind, name, location, detail = each.influence[:4]
        label = kind if kind in ("plugin", "copy") else "hook"
        shown = name if kind == "plugin" else location.removeprefix(f"{site}/")
        terminal.say(
            f"  {label:<{_CHANGE_WIDTH - 1}} {shown}",
            ("  " + each.attribution if each.attribution else "", "faint" if each.explained else "warning"),
        )
        if kind in ("plugin", "copy") or not each.explained:
            terminal.paragraph(detail, 2 + _CHANGE_WIDTH, "faint")


def _print_changes(terminal: Terminal, changes: Changes, in_full: bool) -> int:
    """Returns how many diffs it printed: unasked, only those that fit on a screen together."""
    if in_full:
        _print_causes(terminal, "No diff", changes.lacking)
        for message in (*changes.failures, *changes.advice("audit")):
            terminal.paragraph(message)
    if not changes.comparisons:
        return 0
    from patchbay._cli.diff_report import diff_lines, print_comparisons

    if not in_full and sum(len(diff_lines(each)) for each in changes.comparisons) > MAX_DIFF_LINES_UNASKED:
        return 0
    terminal.say()
    print_comparisons(terminal, changes.comparisons)
    return len(changes.comparisons)


def _print_causes(terminal: Terminal, heading: str, causes: dict[str, str]) -> None:
    for path in sorted(causes)[:MAX_LISTED]:
        terminal.paragraph(f"{heading}: {path}: {causes[path]}", style="warning")
    if len(causes) > MAX_LISTED:
        terminal.paragraph(f"{heading}: {len(causes) - MAX_LISTED:,} more", style="warning")


def print_node_differences(terminal: Terminal, differing: dict[str, list[str | None]], nodes: int) -> None:
    terminal.say()
    if not differing:
        terminal.say((f"Every file is the same on all {nodes} nodes.", "good"))
        return
    terminal.say((f"The nodes differ in {count(len(differing), 'file')}:", "warning"))
    rows: list[list[Cell]] = [[*((f"[{number}]", "strong") for number in range(1, nodes + 1)), ""]]
    for path, digests in list(differing.items())[:MAX_LISTED]:
        rows.append([*(each[:7] if each else "absent" for each in digests), path])
    terminal.table(rows)
    if len(differing) > MAX_LISTED:
        terminal.say(f"and {len(differing) - MAX_LISTED:,} more; --json lists all.")
