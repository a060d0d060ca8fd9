"""An audit as the rows of a tree: packages, their folders and files, then what acts from outside."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from patchbay._app.render.spans import paragraphs
from patchbay._ops.audit.audit import Audit, AuditedFile, describe_file, describe_package
from patchbay._reports.lines import Line, Span

_CHANGES = {"modified": "accent", "added": "good", "missing": "bad"}
_BY_HAND = {
    "plugin": "Its package's entry points were edited: reinstall that package.",
    "copy": "Move this copy away, or take its folder off PYTHONPATH.",
}


class Branch(NamedTuple):
    lead: Span
    name: Span
    verdict: Span
    about: Sequence[Line]
    path: str = ""  # what restoring or capturing it would name
    files: Sequence[AuditedFile] = ()
    is_file: bool = False
    beyond_reach: str = ""  # what to do about something unexplained that Patchbay cannot write

    @property
    def unexplained(self) -> bool:
        """A hook is a file too, though the audit of the packages has not listed it."""
        return any(not file.explained for file in self.files) if self.files else self.is_file


def branches(found: Audit, differing: Mapping[str, list[str | None]], nodes: Sequence[str]) -> list[Branch]:
    return [*_between_nodes(differing, nodes), *_packages(found), *_outside(found)]


def _packages(found: Audit) -> Iterator[Branch]:
    for package in found.packages:
        files = [file for file in found.files if file.path.partition("/")[0] == package.name]
        said = describe_package(package)
        role = "warning" if package.no_evidence else "faint"
        about = [[(said[:1].upper() + said[1:], role)], [(package.root, "faint")]]
        if [file.path for file in files] != [package.name]:
            yield Branch(("", ""), (package.name, "strong"), (said, role), about, package.name, files)
        files.sort(key=lambda file: file.path.rpartition("/")[::2])
        for folder, group in groupby(files, key=lambda file: file.path.rpartition("/")[0]):
            inside, depth = list(group), min(folder.count("/"), 1) + bool(folder)
            if depth > 1:
                name = (folder.partition("/")[2] + "/", "strong")
                yield Branch(
                    ("  ", ""),
                    name,
                    ("", ""),
                    [],
                    folder,
                    [f for f in files if f.path.startswith(folder + "/")],
                )
            yield from (_file(file, "  " * depth) for file in inside)
        for path, cause in package.unchecked.items():
            yield Branch(
                ("  unchecked ", "warning"), (path, ""), (cause, "warning"), paragraphs([cause], "warning")
            )


def _file(file: AuditedFile, indent: str) -> Branch:
    said = describe_file(file)
    verdict = (f"● {said}", "good") if file.explained else (f"▲ {said}", "warning")
    lead = (f"{indent}{file.change:<9}", _CHANGES[file.change])
    return Branch(lead, (file.path.rpartition("/")[2], ""), verdict, [[verdict], []], file.path, [file], True)


def _outside(found: Audit) -> Iterator[Branch]:
    site = found.reading.environment.install.site_packages
    if found.outside:
        about = paragraphs(["Hooks, plugins and second copies change vLLM without touching its files."])
        yield Branch(("", ""), ("Outside vLLM's files", "strong"), ("", ""), about)
    for each in found.outside:
        kind, name, location, detail = each.influence[:4]
        verdict = (each.attribution, "faint") if each.explained else (f"▲ {each.attribution}", "warning")
        about = [[verdict], [(location, "strong")], *paragraphs([detail])]
        branch = Branch((f"  {kind:<8} ", "accent"), (name, ""), verdict, about)
        if each.explained:
            yield branch
        elif kind in ("pth", "sitecustomize") and location == f"{site}/{name}":
            ways = [
                ("x", "key"),
                (" removes it, after a review; ", ""),
                ("c", "key"),
                (" makes it a patch.", ""),
            ]
            yield branch._replace(about=[*about, [], ways], path=name, is_file=True)
        else:
            way = _BY_HAND.get(kind, "It lies outside this install's own folder: move it away by hand.")
            yield branch._replace(about=[*about, [], [(way, "")]], beyond_reach=way)


def _between_nodes(differing: Mapping[str, list[str | None]], nodes: Sequence[str]) -> Iterator[Branch]:
    if differing:
        about = paragraphs(["These files do not have the same bytes on every node. o shows the next node."])
        yield Branch(("", ""), ("Between the nodes", "strong"), ("", ""), about)
    for path, digests in differing.items():
        about = [
            [(f"sha256 {digest[:12]}  " if digest else f"{'absent':<21}", "faint"), (node, "")]
            for node, digest in zip(nodes, digests, strict=True)
        ]
        yield Branch(("  ≠ ", "warning"), (path, ""), ("differs", "warning"), about)
