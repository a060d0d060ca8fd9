"""An audit as a tree of rows: sections with the gravest first, then folders, then files."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from patchbay._app.render.document import DocumentItem, highlighted
from patchbay._app.render.spans import column, escaped, paragraphs, shortened
from patchbay._ops.audit import (
    Audit,
    AuditedFile,
    ExternalChange,
    LineCounts,
    describe_file,
    describe_package,
)
from patchbay._ops.node_differences import NodeDifferences
from patchbay._reports.audit import by_folder, by_origin, outside_label, remedy_by_hand, sections
from patchbay._reports.lines import Line, Span, short_time

KIND_WIDTH = 9
COUNTS_WIDTH = 10
TIME_WIDTH = 7  # An older date takes more.
VERDICT_WIDTH = 16

_CHANGES = {"modified": "accent", "added": "good", "missing": "bad"}
FOLDED, UNFOLDED = "▸ ", "▾ "


class AuditRow(NamedTuple):
    key: str  # the same in the next audit
    name: Span
    about: Sequence[DocumentItem] = ()
    children: Sequence[AuditRow] = ()
    starts_folded: bool = False
    urgent: bool = False  # a section of things that are wrong
    kind: Span = ("", "")
    verdict: Span = ("", "")
    modified: float | None = None
    files: Sequence[AuditedFile] = ()  # whose diffs it shows
    unexplained: Sequence[str] = ()  # the paths that restoring or capturing it would name
    manual_remedy: str = ""  # what to do about something unexplained that Patchbay cannot write
    depth: int = 0

    @property
    def file(self) -> AuditedFile | None:
        return self.files[0] if self.files and not self.children else None


def section_rows(found: Audit, differences: NodeDifferences | None, nodes: Sequence[str]) -> list[AuditRow]:
    """The report's sections, with those that only the app lists, the urgent ones first."""
    rows = [
        _section(title, role, about, [*_by_origin(files), *map(_outside, outside)])
        for title, role, about, files, outside in sections(found)
    ]
    rows += [
        _section("Could not be checked", "warning", "Nothing is known about these.", list(_unchecked(found))),
        _section(
            "Differ between the nodes",
            "warning",
            "These files and packages are not the same on every node. o shows the next node.",
            list(_differing(differences, nodes)) if differences else [],
        ),
        _section("Packages checked", "", "p adds more packages.", list(_packages(found))),
    ]
    return sorted((row for row in rows if row.children), key=lambda row: not row.urgent)


def folders_to_fold(sections: Sequence[AuditRow], height: int, wanted: str) -> set[str]:
    """The folders to fold, largest first, for the urgent sections to fit. The row `wanted` stays in view."""
    urgent = [section for section in sections if section.urgent]
    excess = sum(1 for _ in visible(urgent, (), ())) - height
    folders = [row for section in urgent for row in section.children if row.children]
    folded = set()
    for folder in sorted(folders, key=lambda row: -len(row.children)):
        if excess > 0 and all(row.key != wanted for row in folder.children):
            folded.add(folder.key)
            excess -= len(folder.children)
    return folded


def visible(
    rows: Sequence[AuditRow], toggled: Collection[str], words: Sequence[str], depth: int = 0
) -> Iterator[AuditRow]:
    """Yields the rows to show, leaving out those under a folded heading.

    With `words`, only what matches them, unfolded; a heading then stands for its matching rows alone.
    """
    for row in _matching(rows, words):
        folded = bool(row.children) and (row.starts_folded and not words) != (row.key in toggled)
        marker = FOLDED if folded else UNFOLDED
        yield row._replace(depth=depth, kind=(marker, "faint")) if row.children else row._replace(depth=depth)
        if not folded:
            yield from visible(row.children, toggled, words, depth + 1)


def name_width(rows: Sequence[AuditRow]) -> int:
    return max((2 * row.depth + len(row.name[0]) for row in rows if not row.children), default=0)


def draw(row: AuditRow, counts: Mapping[str, LineCounts], widest_name: int, width: int) -> Line:
    indent = "  " * row.depth
    if row.children:
        tally = [(f" ({sum(1 for _ in _leaves(row)):,})", "faint"), *_totals(row, counts)]
        room = width - len(indent) - sum(len(text) for text, _ in tally) - 2
        name = shortened(escaped(row.name[0]), room, keep_end=True)
        return [(indent, ""), row.kind, (name, row.name[1]), *tally]
    spare = width - KIND_WIDTH - COUNTS_WIDTH - TIME_WIDTH - 1
    room = max(min(widest_name, max(spare * 3 // 5, spare - VERDICT_WIDTH)) - len(indent), 8)
    name = column(shortened(escaped(row.name[0]), room, keep_end=True), room)
    line = [(indent, ""), (row.kind[0].ljust(KIND_WIDTH), row.kind[1]), (name, row.name[1]), (" ", "")]
    if row.file or row.modified:
        lines = counts.get(row.file.path) if row.file else None
        added, removed = (f"+{lines.added}", f" -{lines.removed}") if lines else ("", "")
        line += [(added.rjust(4), "good"), (removed.ljust(COUNTS_WIDTH - 4), "bad")]
        line.append(((f"{short_time(row.modified)} " if row.modified else "").ljust(TIME_WIDTH), "faint"))
    used = sum(len(text) for text, _ in line)
    return [*line, (shortened(escaped(row.verdict[0]), width - used), row.verdict[1])]


def _totals(row: AuditRow, counts: Mapping[str, LineCounts]) -> Line:
    """For a folded folder: its files' lines, if all are known, and the latest time."""
    if not row.depth or row.kind[0] != FOLDED:
        return []
    known = [counts[file.path] for file in row.files if file.path in counts]
    line: Line = []
    if known and len(known) == len(row.files):
        line += [(f"  +{sum(lines.added for lines in known)}", "good")]
        line += [(f" -{sum(lines.removed for lines in known)}", "bad")]
    latest = max((leaf.modified or 0 for leaf in _leaves(row)), default=0)
    return [*line, (f"  {short_time(latest)}", "faint")] if latest else line


def _leaves(row: AuditRow) -> Iterator[AuditRow]:
    for child in row.children:
        yield from _leaves(child) if child.children else [child]


def _matching(rows: Sequence[AuditRow], words: Sequence[str]) -> Iterator[AuditRow]:
    for row in rows:
        if words and row.children:
            if children := list(_matching(row.children, words)):
                yield _with_children(row, children)
        elif all(word in f"{row.key} {row.kind[0]} {row.verdict[0]}".lower() for word in words):
            yield row


def _with_children(heading: AuditRow, children: Sequence[AuditRow]) -> AuditRow:
    return heading._replace(
        children=children,
        files=[file for child in children for file in child.files],
        unexplained=[path for child in children for path in child.unexplained],
    )


def _section(title: str, role: str, about: str, children: Sequence[AuditRow]) -> AuditRow:
    is_minor = role == "faint"
    name = (title, "strong" if is_minor else f"strong {role}")
    heading = AuditRow(
        title, name, [[(about, "")], []], starts_folded=is_minor, urgent=role in ("bad", "warning")
    )
    return _with_children(heading, children)


def _by_origin(files: Sequence[AuditedFile]) -> Iterator[AuditRow]:
    for origin, inside in by_origin(files):
        if not origin:
            yield from _by_folder(inside)
            continue
        # The row has room for the kind, and the pane below it for the rest.
        name = (origin.partition(":")[0].removesuffix("."), "accent")
        heading = AuditRow(f"{origin} for {inside[0].path}", name, [*paragraphs([origin], "accent"), []])
        yield _with_children(heading, [_file(file, file.path) for file in inside])


def _by_folder(files: Sequence[AuditedFile]) -> Iterator[AuditRow]:
    for folder, inside in by_folder(files):
        rows = [_file(file, file.path.removeprefix(folder)) for file in inside]
        if folder:
            yield _with_children(AuditRow(f"{folder} from {inside[0].path}", (folder, "strong")), rows)
        else:
            yield from rows


def _file(file: AuditedFile, name: str) -> AuditRow:
    said, error = describe_file(file), file.compile_error
    verdict = (f"● {said}", "good") if file.explained else (f"▲ {said}", "warning")
    about = [[(f"✗ It does not compile: {error}", "bad")]] if error else []
    if file.patches or file.note:
        about.append([verdict])
    if file.origin:
        about += paragraphs([file.origin.sentence], "accent")
    return AuditRow(
        file.path,
        (name, ""),
        about,
        kind=(file.change, _CHANGES[file.change]),
        verdict=(f"✗ {error}", "bad") if error else verdict,
        modified=file.modified,
        files=[file],
        unexplained=[] if file.explained else [file.path],
    )


def _outside(change: ExternalChange) -> AuditRow:
    found = change.influence
    verdict = (change.attribution, "faint") if change.explained else (f"▲ {change.attribution}", "warning")
    row = AuditRow(
        found.location + found.name,
        (found.name, ""),
        kind=(outside_label(change), "accent"),
        verdict=verdict,
        modified=found.modified,
    )
    place = [(found.location, "faint")]
    if change.explained:
        return row._replace(about=[[verdict], *paragraphs([found.detail]), place])
    code = highlighted("hook.py", found.code.rstrip().encode(errors="replace"))
    about = [*(code or paragraphs([found.detail], "accent")), place]
    if found.path:
        ways = [("x", "key"), (" removes it, after a review; ", "")]
        ways += [("c", "key"), (" makes it a patch. It runs:", "")]
        return row._replace(about=[ways, *about], unexplained=[found.path])
    way = remedy_by_hand(change)
    return row._replace(about=[[(way, "")], *about], manual_remedy=way)


def _unchecked(found: Audit) -> Iterator[AuditRow]:
    for package in found.packages:
        causes = {package.name: describe_package(package)} if package.no_evidence else {}
        for path, cause in (causes | package.unchecked).items():
            about = paragraphs([cause], "warning")
            yield AuditRow(path, (path, ""), about, kind=("unknown", "warning"), verdict=(cause, "warning"))


def _packages(found: Audit) -> Iterator[AuditRow]:
    for package in found.packages:
        if not package.no_evidence and (package.evidence or not package.differences):
            said = describe_package(package)
            about = [[(said, "")], [(package.root, "faint")]]
            yield AuditRow(
                package.root, (package.name, ""), about, kind=("package", "faint"), verdict=(said, "faint")
            )


def _differing(differences: NodeDifferences, nodes: Sequence[str]) -> Iterator[AuditRow]:
    kind = ("≠ ".rjust(KIND_WIDTH), "warning")

    def table(values: Sequence[str | None]) -> list[Line]:
        return [
            [(f"{value or 'absent':<20}  ", "faint"), (node, "")]
            for node, value in zip(nodes, values, strict=True)
        ]

    for path, digests in differences.files.items():
        about: list[DocumentItem] = [*table([digest and f"sha256 {digest[:12]}" for digest in digests])]
        for diff in differences.diffs:
            if diff.comparison.path == path:
                sides = [(f"- {nodes[diff.old - 1]}", "bad"), (f"   + {nodes[diff.new - 1]}", "good")]
                about += [[], sides, diff.comparison]
        yield AuditRow(f"≠ {path}", (path, ""), about, kind=kind)
    for package, versions in differences.versions.items():
        verdict = (", ".join(version or "absent" for version in versions), "warning")
        yield AuditRow(f"≠ {package}", (package, ""), table(versions), kind=kind, verdict=verdict)
