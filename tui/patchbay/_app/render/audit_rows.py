"""An audit as a tree of rows: sections with the gravest first, then folders, then files."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby

from patchbay._app.render.document import DocumentItem
from patchbay._app.render.spans import column, harmless, paragraphs, shortened
from patchbay._app.render.syntax import highlighted
from patchbay._ops.audit.audit import Audit, AuditedFile, ExternalChange, describe_file, describe_package
from patchbay._ops.audit.node_differences import NodeDifferences
from patchbay._ops.audit.triage import FileGroup, LineCounts, grouped_files
from patchbay._reports.audit import GROUP_TITLES, KNOWN_OUTSIDE, UNKNOWN_OUTSIDE, outside_label
from patchbay._reports.lines import Line, Span
from patchbay._reports.times import short_time
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.text import count

KIND_WIDTH = 9
COUNTS_WIDTH = 10
TIME_WIDTH = 7  # An older date takes more.
VERDICT_WIDTH = 16

_CHANGES = {"modified": "accent", "added": "good", "missing": "bad"}
_BY_HAND = {
    "plugin": "Its package's entry points were edited: reinstall that package.",
    "copy": "Move this copy away, or take its folder off PYTHONPATH.",
}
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
    beyond_reach: str = ""  # what to do about something unexplained that Patchbay cannot write
    depth: int = 0

    @property
    def file(self) -> AuditedFile | None:
        return self.files[0] if self.files and not self.children else None


def headline(audits: Sequence[Audit], whole: bool = False) -> tuple[str, str]:
    """Sums up what the audits found in a few words, the gravest first.

    Returns the text and its role. The counts are those of the sections. A path counts once, however many
    nodes have it. Unless `whole`, caveats and backups show only if there is nothing graver.
    """
    groups = [grouped_files(each) for each in audits]
    broken, unexplained, litter = (
        len({file.path for files in groups for file in files[group]})
        for group in (FileGroup.BROKEN, FileGroup.UNEXPLAINED, FileGroup.LITTER)
    )
    hooks = {one.influence.name for each in audits for one in each.outside if not one.explained}
    counted = [
        (broken, "file won't compile", "files won't compile"),
        (unexplained, "unexplained file", "unexplained files"),
        (len(hooks), "unknown hook", "unknown hooks"),
    ]
    grave = [count(*each) for each in counted if each[0]]
    lesser = [*dict.fromkeys(caveat for each in audits for caveat in each.caveats)]
    lesser += [count(litter, "backup")] if litter else []
    said = ", ".join(grave + lesser * whole) if grave else f"The audit found: {', '.join(lesser)}"
    return said, "bad" if broken else "warning"


def sections(found: Audit, differences: NodeDifferences | None, nodes: Sequence[str]) -> list[AuditRow]:
    files = grouped_files(found)
    outside = [(each.explained, _outside(each)) for each in found.outside]
    every = [
        _section(
            GROUP_TITLES[FileGroup.BROKEN],
            "bad",
            "Python cannot import these files.",
            _by_folder(files[FileGroup.BROKEN]),
        ),
        _section(
            GROUP_TITLES[FileGroup.UNEXPLAINED],
            "warning",
            "These files differ from the original, and no known patch explains them.",
            _by_folder(files[FileGroup.UNEXPLAINED]),
        ),
        _section(
            UNKNOWN_OUTSIDE,
            "warning",
            "These can change vLLM without touching its files, and no installed package owns them.",
            [row for explained, row in outside if not explained],
        ),
        _section("Could not be checked", "warning", "Nothing is known about these.", list(_unchecked(found))),
        _section(
            "Differ between the nodes",
            "warning",
            "These files and packages are not the same on every node. o shows the next node.",
            list(_differing(differences, nodes)) if differences else [],
        ),
        _section(
            GROUP_TITLES[FileGroup.EXPLAINED],
            "good",
            "With their patches off, these files are the originals.",
            _by_folder(files[FileGroup.EXPLAINED]),
        ),
        _section(
            GROUP_TITLES[FileGroup.LITTER],
            "",
            "Copies such as .bak and .orig, which Python never imports. x deletes them, after a review.",
            _by_folder(files[FileGroup.LITTER]),
        )._replace(starts_folded=True),
        _section(
            KNOWN_OUTSIDE,
            "",
            "These run with vLLM, and an installed package or a patch accounts for each.",
            [row for explained, row in outside if explained],
        )._replace(starts_folded=True),
        _section("Packages checked", "", "p adds more packages.", list(_packages(found))),
    ]
    return [section for section in every if section.children]


def crowding(sections: Sequence[AuditRow], height: int, wanted: str) -> set[str]:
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
    for row in filter(None, (_matching(each, words) for each in rows)) if words else rows:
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
        name = shortened(harmless(row.name[0]), room, keep_end=True)
        return [(indent, ""), row.kind, (name, row.name[1]), *tally]
    spare = width - KIND_WIDTH - COUNTS_WIDTH - TIME_WIDTH - 1
    room = max(min(widest_name, max(spare * 3 // 5, spare - VERDICT_WIDTH)) - len(indent), 8)
    name = column(shortened(harmless(row.name[0]), room, keep_end=True), room)
    line = [(indent, ""), (row.kind[0].ljust(KIND_WIDTH), row.kind[1]), (name, row.name[1]), (" ", "")]
    if row.file or row.modified:
        lines = counts.get(row.file.path) if row.file else None
        added, removed = (f"+{lines.added}", f" -{lines.removed}") if lines else ("", "")
        line += [(added.rjust(4), "good"), (removed.ljust(COUNTS_WIDTH - 4), "bad")]
        line.append(((f"{short_time(row.modified)} " if row.modified else "").ljust(TIME_WIDTH), "faint"))
    used = sum(len(text) for text, _ in line)
    return [*line, (shortened(harmless(row.verdict[0]), width - used), row.verdict[1])]


def _totals(row: AuditRow, counts: Mapping[str, LineCounts]) -> Line:
    """For a folded folder: its files' lines, if all are known, and the latest time."""
    if not row.depth or row.kind[0] != FOLDED:
        return []
    known = [counts[file.path] for file in row.files if file.path in counts]
    line: Line = []
    if known and len(known) == len(row.files):
        line += [(f"  +{sum(each.added for each in known)}", "good")]
        line += [(f" -{sum(each.removed for each in known)}", "bad")]
    latest = max((each.modified or 0 for each in _leaves(row)), default=0)
    return [*line, (f"  {short_time(latest)}", "faint")] if latest else line


def _leaves(row: AuditRow) -> Iterator[AuditRow]:
    for child in row.children:
        yield from _leaves(child) if child.children else [child]


def _matching(row: AuditRow, words: Sequence[str]) -> AuditRow | None:
    if row.children:
        children = list(filter(None, (_matching(child, words) for child in row.children)))
        return _holding(row, children) if children else None
    text = f"{row.key} {row.kind[0]} {row.verdict[0]}".lower()
    return row if all(word in text for word in words) else None


def _holding(heading: AuditRow, children: Sequence[AuditRow]) -> AuditRow:
    return heading._replace(
        children=children,
        files=[file for child in children for file in child.files],
        unexplained=[path for child in children for path in child.unexplained],
    )


def _section(title: str, role: str, about: str, children: Sequence[AuditRow]) -> AuditRow:
    heading = AuditRow(
        title, (title, f"strong {role}"), [[(about, "")], []], urgent=role in ("bad", "warning")
    )
    return _holding(heading, children)


def _by_folder(files: Sequence[AuditedFile]) -> list[AuditRow]:
    """Returns the files' rows, grouped by folder. A folder gets a row only if several files share it."""
    rows = []
    in_order = sorted(files, key=lambda file: file.path.rpartition("/")[::2])
    for folder, group in groupby(in_order, key=lambda file: file.path.rpartition("/")[0]):
        inside = list(group)
        if folder and inside[1:]:
            heading = AuditRow(f"{folder}/ from {inside[0].path}", (f"{folder}/", "strong"))
            rows.append(_holding(heading, [_file(file, file.path.rpartition("/")[2]) for file in inside]))
        else:
            rows += [_file(file, file.path) for file in inside]
    return rows


def _file(file: AuditedFile, name: str) -> AuditRow:
    said, error = describe_file(file), file.compile_error
    verdict = (f"● {said}", "good") if file.explained else (f"▲ {said}", "warning")
    about = [
        *([[(f"✗ It does not compile: {error}", "bad")]] if error else []),
        *([[verdict]] if file.patches or file.note else []),
    ]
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


def _outside(each: ExternalChange) -> AuditRow:
    found = each.influence
    verdict = (each.attribution, "faint") if each.explained else (f"▲ {each.attribution}", "warning")
    row = AuditRow(
        found.location + found.name,
        (found.name, ""),
        kind=(outside_label(each), "accent"),
        verdict=verdict,
        modified=found.modified,
    )
    place = [(found.location, "faint")]
    if each.explained:
        return row._replace(about=[[verdict], *paragraphs([found.detail]), place])
    code = highlighted("hook.py", found.code.rstrip().encode(errors="replace"))
    about = [*(code or paragraphs([found.detail], "accent")), place]
    if found.path:
        ways = [
            ("x", "key"),
            (" removes it, after a review; ", ""),
            ("c", "key"),
            (" makes it a patch. It runs:", ""),
        ]
        return row._replace(about=[ways, *about], unexplained=[found.path])
    way = _BY_HAND.get(found.kind, "Patchbay cannot write where it is: move it away by hand.")
    return row._replace(about=[[(way, "")], *about], beyond_reach=way)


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
                about += [
                    [],
                    [(f"- {nodes[diff.old - 1]}", "bad"), (f"   + {nodes[diff.new - 1]}", "good")],
                    diff.comparison,
                ]
        yield AuditRow(f"≠ {path}", (path, ""), about, kind=kind)
    for package, versions in differences.versions.items():
        verdict = (", ".join(version or "absent" for version in versions), "warning")
        yield AuditRow(f"≠ {package}", (package, ""), table(versions), kind=kind, verdict=verdict)
