"""What an audit found: its sections with the gravest first, and how the nodes differ from each other.

The command line prints the sections with `audit_report`; the app lists the same ones as rows that fold.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from patchbay._ops.audit import (
    Audit,
    AuditedFile,
    Changes,
    ExternalChange,
    FileGroup,
    LineCounts,
    describe_file,
    describe_package,
    group_of,
    grouped_files,
)
from patchbay._ops.node_differences import NodeDifferences
from patchbay._ops.origins import OriginKind
from patchbay._reports.json_schema import Json, origin_json
from patchbay._reports.lines import Line, Paragraph, Report, Span, prose, short_time, table
from patchbay._reports.status import diff_lines, diff_report, diff_text, ledger_warnings, node_headings
from patchbay._target.core.errors import Hint, option_hint
from patchbay._target.core.text import count

MAX_DIFF_LINES_UNASKED = 40
MAX_CODE_LINES_UNASKED = 6
MAX_LISTED = 40
KIND_WIDTH = len("modified")
_BY_HAND = {
    "plugin": "Its package's entry points were edited: reinstall that package.",
    "copy": "Move this copy away, or take its folder off PYTHONPATH.",
}


class Section(NamedTuple):
    title: str
    role: str  # "faint" for one that needs no attention
    about: str
    files: Sequence[AuditedFile] = ()
    outside: Sequence[ExternalChange] = ()


def sections(audit: Audit) -> list[Section]:
    """The sections that are not empty."""
    files = grouped_files(audit)
    every = [
        Section("No longer compile", "bad", "Python cannot import these files.", files[FileGroup.BROKEN]),
        Section(
            "Unexplained edits",
            "warning",
            "These files differ from the original, and no known patch explains them.",
            files[FileGroup.UNEXPLAINED],
        ),
        Section(
            "Unknown start-up hooks and copies",
            "warning",
            "These can change vLLM without touching its files, and no installed package owns them.",
            outside=[change for change in audit.outside if not change.explained],
        ),
        Section(
            "Explained by patches",
            "good",
            "With their patches off, these files are the originals.",
            files[FileGroup.EXPLAINED],
        ),
        Section(
            "Known hooks and plugins",
            "faint",
            "These run with vLLM, and an installed package or a patch accounts for each.",
            outside=[change for change in audit.outside if change.explained],
        ),
        Section(
            "Leftover backups",
            "faint",
            "Copies such as .bak and .orig, which Python never imports.",
            files[FileGroup.LITTER],
        ),
    ]
    return [section for section in every if section.files or section.outside]


def by_origin(files: Sequence[AuditedFile]) -> list[tuple[str, list[AuditedFile]]]:
    """Groups files under a sentence that names their origin, or under "" outside a container."""
    groups: dict[str, list[AuditedFile]] = {}
    for file in sorted(
        files, key=lambda file: list(OriginKind).index(file.origin.kind) if file.origin else 0
    ):
        origin = file.origin._replace(where=None) if file.origin and host_path(file) else file.origin
        groups.setdefault(origin.sentence if origin else "", []).append(file)
    return list(groups.items())


def host_path(file: AuditedFile) -> str | None:
    """Where a mounted file is on the host."""
    return file.origin.where if file.origin and file.origin.kind is OriginKind.MOUNT else None


def by_folder(files: Sequence[AuditedFile]) -> Iterator[tuple[str, list[AuditedFile]]]:
    """Groups files under their folder, such as "vllm/v1/". A file alone in its folder comes under ""."""
    in_order = sorted(files, key=lambda file: file.path.rpartition("/")[::2])
    for folder, group in groupby(in_order, key=lambda file: file.path.rpartition("/")[0]):
        inside = list(group)
        yield f"{folder}/" if folder and len(inside) > 1 else "", inside


def outside_label(change: ExternalChange) -> str:
    """One of "hook", "plugin" and "copy"."""
    kind = change.influence.kind
    return "hook" if kind in ("pth", "sitecustomize") else kind


def remedy_by_hand(change: ExternalChange) -> str:
    """What to do about an unexplained change that `restore` cannot reach. Empty for any other."""
    if change.explained or change.influence.path:
        return ""
    return _BY_HAND.get(change.influence.kind, "It lies outside site-packages: move it away by hand.")


def headline(audits: Sequence[Audit], whole: bool = False) -> Span:
    """Counts what the audits found in a few words, the gravest first.

    A path counts once, however many nodes have it. Unless `whole`, caveats and backups show only if there is
    nothing graver.
    """
    groups = [grouped_files(audit) for audit in audits]
    broken, unexplained, litter = (
        len({file.path for files in groups for file in files[group]})
        for group in (FileGroup.BROKEN, FileGroup.UNEXPLAINED, FileGroup.LITTER)
    )
    hooks = {change.influence.name for audit in audits for change in audit.outside if not change.explained}
    counted = [
        (broken, "file won't compile", "files won't compile"),
        (unexplained, "unexplained file", "unexplained files"),
        (len(hooks), "unknown hook", "unknown hooks"),
    ]
    grave = [count(number, one, many) for number, one, many in counted if number]
    lesser = list(dict.fromkeys(caveat for audit in audits for caveat in audit.caveats))
    if litter:
        lesser.append(count(litter, "backup"))
    if not grave:
        return f"The audit found: {', '.join(lesser)}", "warning"
    return ", ".join(grave + lesser if whole else grave), "bad" if broken else "warning"


def audit_report(
    audit: Audit, changes: Changes, counts: dict[str, LineCounts], packages: Sequence[str], in_full: bool
) -> Report:
    """One environment's audit, with the verdict at the bottom.

    `changes` has the diffs that may be shown, and `packages` those that were named. Unless `in_full`, backups
    are only counted, and long code and diffs are left out.
    """
    here = audit.reading.environment.options  # Of several environments, a hint means this one alone.
    in_detail = Hint("", "audit", tuple(packages), ("--diff",), here)
    report = ledger_warnings(audit.reading.ledger, indent=2)
    for package in audit.packages:
        if package.evidence or package.no_evidence:
            role = "warning" if package.no_evidence else "faint"
            report.append([(package.name, "strong"), (": ", ""), (describe_package(package), role)])
        report += _causes("Not checked", package.unchecked)

    for section in sections(audit):
        title = f"{section.title}: {len(section.files) + len(section.outside):,}"
        report += [[], [(title, "strong" if section.role == "faint" else section.role)]]
        if in_full or section.role != "faint":
            for origin, files in by_origin(section.files):
                report += prose([origin], "accent", 1) + _file_rows(section._replace(files=files), counts)
        for change in section.outside:
            report += _outside_rows(audit, change, section.role, None if in_full else in_detail)

    if changes.lacking or changes.failures:
        report += [[], *_causes("No diff", changes.lacking), *prose(changes.failures, "warning", 2)]
    report += prose(
        (hint._replace(scope=here) for hint in changes.advice("audit", tuple(packages))), indent=2
    )
    length = sum(len(diff_lines(comparison)) for comparison in changes.comparisons)
    shown = changes.comparisons if in_full or length <= MAX_DIFF_LINES_UNASKED else []
    if shown:
        report += [[], *diff_report(shown)]

    if warnings := [*changes.stale_notes(here), *audit.link_notes()]:
        report += [[], *prose(warnings, "warning")]
    report += [[], Paragraph(audit.summary, "warning" if audit.faults else "good")]
    edited = [file.path for file in audit.unexplained if group_of(file) is not FileGroup.LITTER]
    if not in_full and len(shown) + len(changes.lacking) < len(edited):
        report.append(Paragraph(in_detail._replace(lead="See what differs")))
    elif not in_full and len(edited) < len(audit.unexplained):
        report.append(Paragraph(in_detail._replace(lead="List the backups")))
    return report + prose(_remedies(edited, changes, here))


def _file_rows(section: Section, counts: dict[str, LineCounts]) -> Report:
    facts = {file.path: _facts(file, counts.get(file.path)) for file in section.files}
    widths = [max(map(len, column)) for column in zip(*facts.values(), strict=True)]

    def lead(cells: Sequence[str]) -> str:
        return "".join(f"{text:<{width}}  " for text, width in zip(cells, widths, strict=True) if width)

    report: Report = []
    for folder, files in by_folder(section.files):
        if folder.count("/") < 2:
            folder = ""  # These paths are short, and can be searched for and pasted if they are whole.
        if folder:
            report.append([("  " + lead(("", "", "")), ""), (folder, "strong")])
        for file in files:
            name = file.path.removeprefix(folder).replace("\n", " ")
            name = f"  {name}  " if folder else f"{name}  "
            row = [("  ", ""), (lead(facts[file.path]), "faint"), (name, "")]
            report.append([*row, (describe_file(file), section.role)])
            if on_host := host_path(file):
                report.append([(f"    on the host: {on_host}", "faint")])
            if file.compile_error:
                report.append(Paragraph(f"does not compile: {file.compile_error}", "bad", 4))
    return report


def _facts(file: AuditedFile, counts: LineCounts | None) -> tuple[str, str, str]:
    lines = f"+{counts.added} -{counts.removed}" if counts else ""
    return file.change, lines, short_time(file.modified) if file.modified else ""


def _outside_rows(audit: Audit, change: ExternalChange, role: str, in_detail: Hint | None) -> Report:
    """A hook, plugin or copy. With `in_detail`, the way to see all of it, long code is cut."""
    environment, influence, label = audit.reading.environment, change.influence, outside_label(change)
    name = influence.name if influence.kind == "plugin" else influence.location
    when = f"{short_time(influence.modified)}  " if influence.modified and not change.explained else ""
    report: Report = [
        [
            (f"  {label:<{KIND_WIDTH}}  {when}", "faint"),
            (name.removeprefix(f"{environment.install.site_packages}/"), ""),
            (f"  {change.attribution}".rstrip(), role),
        ]
    ]
    if label != "hook":
        report.append(Paragraph(influence.detail, "faint", 4))
    elif not change.explained:
        lines = [line for line in (influence.code or influence.detail).splitlines() if line.strip()]
        shown = [line[:200] for line in lines[:MAX_CODE_LINES_UNASKED]] if in_detail else lines
        report += [[("    ", ""), (f"| {line}", "faint")] for line in shown]
        if in_detail and shown != lines:
            report.append(Paragraph(in_detail._replace(lead="See all of its code"), indent=4))
        if influence.path:
            removal = Hint("Remove it", "restore", (influence.path,), scope=environment.options)
            report.append(Paragraph(removal, indent=4))
    return report + prose([remedy_by_hand(change)], indent=4)


def _remedies(edited: list[str], changes: Changes, here: tuple[str, ...]) -> list[Hint]:
    """How to capture or restore those of the edited files whose originals can be had."""
    hopeless = changes.hopeless
    usable = tuple(path for path in edited if path not in hopeless)
    if not usable:
        return []
    flags = ("--fetch",) if changes.fetchable else ()
    return [
        Hint("Keep it as a patch", "capture", usable if hopeless else (), ("--id", "ID", *flags), here),
        Hint("Put the original back", "restore", usable if len(usable) == 1 else ("PATH",), flags, here),
    ]


def _causes(heading: str, causes: dict[str, str]) -> Report:
    lines = [f"{heading}: {path}: {causes[path]}" for path in sorted(causes)[:MAX_LISTED]]
    if len(causes) > MAX_LISTED:
        lines.append(f"{heading}: {count(len(causes) - MAX_LISTED, 'more file')}")
    return prose(lines, "warning", 2)


def nodes_report(found: NodeDifferences, nodes: int, see_all: Hint | None) -> Report:
    """The package versions and files in which the nodes differ.

    `see_all` is how to ask for every diff; None if that was asked for.
    """
    report: Report = []
    if found.alike:
        said = f"The checked files, and the version of every package, are the same on all {nodes} nodes."
        report += [[], Paragraph(said, "good")]
    if found.versions:
        title = f"The nodes have different versions of {count(len(found.versions), 'package')}:"
        report += [[], [(title, "warning")], *_values_by_node(found.versions, nodes, None)]
    if found.files:
        title = f"The nodes differ in {count(len(found.files), 'file')}:"
        report += [[], [(title, "warning")], *_values_by_node(found.files, nodes, 7)]
    length = sum(len(diff_lines(diff.comparison)) for diff in found.diffs)
    if see_all and found.files and not 0 < length <= MAX_DIFF_LINES_UNASKED:
        return [*report, Paragraph(see_all)]
    for old, new, comparison in found.diffs:
        report += [[], [(f"From node [{old}] to node [{new}]:", "strong")], *diff_report([comparison])]
    if not_shown := found.files.keys() - {diff.comparison.path for diff in found.diffs}:
        why = "compiled, unreadable, or too many"
        report.append(Paragraph(f"No diff for {count(len(not_shown), 'file')}: {why}.", "faint"))
    return report


def _values_by_node(values: dict[str, list[str | None]], nodes: int, width: int | None) -> Report:
    rows: list[Line] = [[*node_headings(nodes), ("", "")]]
    for name, by_node in list(values.items())[:MAX_LISTED]:
        rows.append([*((value[:width] if value else "absent", "") for value in by_node), (name, "")])
    report = table(rows)
    if (more := len(values) - MAX_LISTED) > 0:
        report.append(Paragraph(option_hint(f"There are {more:,} more. List them all", "--json")))
    return report


def nodes_json(found: NodeDifferences) -> Json:
    return {
        "differences": [{"path": path, "sha256": digests} for path, digests in found.files.items()],
        "package_differences": [
            {"name": name, "versions": versions} for name, versions in found.versions.items()
        ],
        "node_diffs": [
            {"path": comparison.path, "from": old, "to": new, "diff": diff_text(comparison)}
            for old, new, comparison in found.diffs
        ],
    }


def audit_json(audit: Audit, changes: Changes) -> Json:
    diffs = {comparison.path: diff_text(comparison) for comparison in changes.comparisons}
    stale = {
        cut.path: {"cut_from": cut.version, "near": bool(cut.near), "takes_back": cut.other_lines}
        for cut in changes.stale
    }
    return {
        "accounted_for": not audit.faults,
        "source_failures": changes.failures,
        "files": [
            {
                "path": file.path,
                "change": file.change,
                "patches": file.patches,
                "explained": file.explained,
                "note": file.note,
                "sha256": file.sha256 or None,
                "shipped_sha256": file.shipped_sha256 or None,
                "diff": diffs.get(file.path),
                "no_diff": changes.lacking.get(file.path),
                "compile_error": file.compile_error,
                "modified": file.modified,
                "litter": file.litter,
                "origin": origin_json(file.origin),
                "linked": file.linked,
                "stale": stale.get(file.path),
            }
            for file in audit.files
        ],
        "packages": [
            {
                "name": package.name,
                "root": package.root,
                "evidence": package.evidence,
                "no_evidence": package.no_evidence,
                "distributions": package.distributions,
                "checked": package.checked,
                "ignored": len(package.built),
                "unchecked": package.unchecked,
            }
            for package in audit.packages
        ],
        "outside": [
            {
                "kind": change.influence.kind,
                "name": change.influence.name,
                "location": change.influence.location,
                "detail": change.influence.detail,
                "owner": change.influence.owner,
                "code": change.influence.code or None,
                "patches": change.patches,
                "explained": change.explained,
            }
            for change in audit.outside
        ],
    }
