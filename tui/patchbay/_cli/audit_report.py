"""An audit in words, with what matters most at the top and the verdict at the bottom."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import groupby

from patchbay._cli.terminal import Terminal
from patchbay._ops.audit.audit import Audit, AuditedFile, ExternalChange, describe_file, describe_package
from patchbay._ops.audit.shipped_bytes import Changes
from patchbay._ops.audit.triage import FileGroup, LineCounts, grouped_files
from patchbay._ops.status import INTERRUPTED
from patchbay._reports.audit import GROUP_TITLES, KNOWN_OUTSIDE, UNKNOWN_OUTSIDE, outside_label
from patchbay._reports.times import short_time
from patchbay._target.core.hints import Hint
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.text import count

MAX_DIFF_LINES_UNASKED = 40
MAX_CODE_LINES_UNASKED = 6
MAX_LISTED = 40
_KIND_WIDTH = len("modified")


class Findings(NamedTuple):
    audit: Audit
    changes: Changes  # of the unexplained files whose diffs may be shown
    counts: dict[str, LineCounts]


class AuditPrinter:
    def __init__(self, terminal: Terminal, findings: Findings, packages: list[str], in_full: bool) -> None:
        self._terminal, self._in_full, self._packages = terminal, in_full, tuple(packages)
        self._audit, self._changes, self._counts = findings
        self._here = self._audit.reading.environment.options  # of several, this one alone

    def print(self) -> None:
        terminal, audit = self._terminal, self._audit
        if audit.reading.ledger.interrupted:
            terminal.paragraph(INTERRUPTED, style="warning")
        for package in audit.packages:
            if package.evidence or package.no_evidence:
                style = "warning" if package.no_evidence else "faint"
                terminal.say((package.name, "strong"), ": ", (describe_package(package), style))
            self._causes("Not checked", package.unchecked)
        groups = grouped_files(audit)
        self._files(GROUP_TITLES[FileGroup.BROKEN], groups[FileGroup.BROKEN], "bad")
        self._files(GROUP_TITLES[FileGroup.UNEXPLAINED], groups[FileGroup.UNEXPLAINED], "warning")
        unknown = [each for each in audit.outside if not each.explained]
        self._outside(UNKNOWN_OUTSIDE, unknown, "warning")
        self._files(GROUP_TITLES[FileGroup.EXPLAINED], groups[FileGroup.EXPLAINED], "good")
        known = [each for each in audit.outside if each.explained]
        self._outside(KNOWN_OUTSIDE, known, "faint")
        litter = groups[FileGroup.LITTER]
        self._files(GROUP_TITLES[FileGroup.LITTER], litter, "faint", folded=not self._in_full)
        shown = self._diffs()
        terminal.say()
        terminal.paragraph(audit.summary, 0, "warning" if audit.faults else "good")
        self._next_steps([file for file in audit.unexplained if file not in litter], bool(litter), shown)

    def _files(self, title: str, files: list[AuditedFile], style: str, folded: bool = False) -> None:
        if not files:
            return
        self._heading(title, len(files), style)
        if folded:
            return
        facts = {file.path: self._facts(file) for file in files}
        widths = [max(map(len, column)) for column in zip(*facts.values(), strict=True)]
        for file, name in _tree(files, "", ""):
            cells = facts[file.path] if file else ("",) * len(widths)
            lead = "".join(f"{text:<{width}}  " for text, width in zip(cells, widths, strict=True) if width)
            if file is None:
                self._terminal.say("  ", lead, (name, "strong"))
                continue
            self._terminal.say("  ", (lead, "faint"), f"{name}  ", (describe_file(file), style))
            if file.compile_error:
                self._terminal.paragraph(f"does not compile: {file.compile_error}", 4, "bad")

    def _facts(self, file: AuditedFile) -> tuple[str, str, str]:
        counts, modified = self._counts.get(file.path), file.modified
        lines = f"+{counts.added} -{counts.removed}" if counts else ""
        return file.change, lines, short_time(modified) if modified else ""

    def _outside(self, title: str, found: list[ExternalChange], style: str) -> None:
        if found:
            self._heading(title, len(found), style)
        terminal, site = self._terminal, self._audit.reading.environment.install.site_packages
        for each in found:
            influence = each.influence
            label = outside_label(each)
            name = influence.name if influence.kind == "plugin" else influence.location
            when = f"{short_time(influence.modified)}  " if influence.modified and not each.explained else ""
            terminal.say(
                (f"  {label:<{_KIND_WIDTH}}  {when}", "faint"),
                name.removeprefix(f"{site}/"),
                (f"  {each.attribution}".rstrip(), style),
            )
            if label != "hook":
                terminal.paragraph(influence.detail, 4, "faint")
            elif not each.explained:
                self._code(influence.code or influence.detail)
                if influence.path:
                    terminal.paragraph(Hint("Remove it", "restore", (influence.path,), (), self._here), 4)
                else:
                    terminal.paragraph(
                        "It lies outside site-packages, so remove it by hand if it must go.", 4
                    )

    def _code(self, code: str) -> None:
        lines = [line for line in code.splitlines() if line.strip()]
        shown = lines if self._in_full else [line[:200] for line in lines[:MAX_CODE_LINES_UNASKED]]
        for line in shown:
            self._terminal.say("    ", (f"| {line}", "faint"))
        if shown != lines:
            self._terminal.paragraph(self._see_more("See all of its code"), 4)

    def _heading(self, title: str, number: int, style: str) -> None:
        self._terminal.say()
        self._terminal.say((f"{title}: {number:,}", "strong" if style == "faint" else style))

    def _diffs(self) -> int:
        """Prints the diffs, and returns how many.

        Unless they were asked for, it prints them only if they fit on a screen together.
        """
        from patchbay._cli.diff_report import diff_lines, print_comparisons

        terminal, changes = self._terminal, self._changes
        if changes.lacking or changes.failures:
            terminal.say()
        self._causes("No diff", changes.lacking)
        for failure in changes.failures:
            terminal.paragraph(failure, style="warning")
        for hint in changes.advice("audit", self._packages):
            terminal.paragraph(hint._replace(scope=self._here))
        too_long = not self._in_full and (
            sum(len(diff_lines(each)) for each in changes.comparisons) > MAX_DIFF_LINES_UNASKED
        )
        if too_long or not changes.comparisons:
            return 0
        terminal.say()
        print_comparisons(terminal, changes.comparisons)
        return len(changes.comparisons)

    def _next_steps(self, edited: list[AuditedFile], has_litter: bool, diffs_shown: int) -> None:
        hints = []
        if not self._in_full and diffs_shown + len(self._changes.lacking) < len(edited):
            hints.append(self._see_more("See what differs"))
        elif not self._in_full and has_litter:
            hints.append(self._see_more("List the backups"))
        hopeless = self._changes.hopeless
        usable = [file.path for file in edited if file.path not in hopeless]
        if usable:
            flags = ("--fetch",) if self._changes.fetchable else ()
            some = tuple(usable) if hopeless else ()
            one = (usable[0] if len(usable) == 1 else "PATH",)
            hints.append(Hint("Keep it as a patch", "capture", some, ("--id", "ID", *flags), self._here))
            hints.append(Hint("Put the original back", "restore", one, flags, self._here))
        for hint in hints:
            self._terminal.paragraph(hint, 0)

    def _see_more(self, lead: str) -> Hint:
        return Hint(lead, "audit", self._packages, ("--diff",), self._here)

    def _causes(self, heading: str, causes: dict[str, str]) -> None:
        for path in sorted(causes)[:MAX_LISTED]:
            self._terminal.paragraph(f"{heading}: {path}: {causes[path]}", style="warning")
        if len(causes) > MAX_LISTED:
            more = count(len(causes) - MAX_LISTED, "more file")
            self._terminal.paragraph(f"{heading}: {more}", style="warning")


def _tree(files: list[AuditedFile], folder: str, indent: str) -> Iterator[tuple[AuditedFile | None, str]]:
    """Rows of a file, or None for a folder, with its name. Only a folder of several files gets a row."""
    for _, group in groupby(files, lambda file: file.path[len(folder) :].partition("/")[0]):
        branch = list(group)
        if len(branch) == 1:
            yield branch[0], indent + " ".join(branch[0].path[len(folder) :].split("\n"))
            continue
        shared = os.path.commonpath([os.path.dirname(file.path) for file in branch]) + "/"
        if shared in (folder, "/"):  # A file has taken the place of a folder, or the reverse.
            yield from (row for file in branch for row in _tree([file], folder, indent))
        else:
            yield None, indent + shared[len(folder) :]
            yield from _tree(branch, shared, indent + "  ")
