"""Checks every file against its checksum from install time, and says which patches explain each change."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from enum import Enum
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._diffs.differ import is_binary
from patchbay._ops.dialogue import Dialogue, long_call
from patchbay._ops.environments import Environment
from patchbay._ops.fetch.cuts import Cut, find_cuts
from patchbay._ops.fetch.originals import OriginalSearch, OriginalSources, find_originals
from patchbay._ops.host_folders import replaced_mounts
from patchbay._ops.origins import Origin, origins_of
from patchbay._ops.profiles import should_be_on
from patchbay._ops.status import Reading, read
from patchbay._pipeline.verdict import Case, Depth
from patchbay._planning.comparison import Comparison
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._planning.state.verdicts import ids_of
from patchbay._target.audit import inventory
from patchbay._target.audit.hooks_and_copies import Influence
from patchbay._target.audit.inventory import FileDifference, Inventory
from patchbay._target.core.errors import Hint, Message, PatchbayError
from patchbay._target.core.install import WORKSPACE, digest
from patchbay._target.core.line_diff import edited_regions
from patchbay._target.core.text import count, few_in_a_line
from patchbay._target.packages import snapshots


class AuditedFile(NamedTuple):
    path: str
    change: str  # "modified", "added" or "missing"
    patches: tuple[str, ...]  # those whose edits are in it, intact
    explained: bool  # reverting those gives exactly the original
    note: str | None
    sha256: str  # of what is there; empty for no file
    shipped_sha256: str
    modified: float | None = None  # when, on the target's clock
    compile_error: str | None = None
    litter: bool = False  # a leftover such as a .orig or .rej file
    linked: bool = False  # the edit is in another copy too, through a link
    origin: Origin | None = None  # in a container


class ExternalChange(NamedTuple):
    """Something that changes vLLM without touching its files."""

    influence: Influence
    patches: tuple[str, ...]

    @property
    def explained(self) -> bool:
        return bool(self.patches) or not self.influence.alarming

    @property
    def attribution(self) -> str:
        vouched = self.influence.owner and f"installed by {self.influence.owner}"
        return ", ".join(self.patches) or vouched or ("" if self.explained else "unexplained")


class Audit(NamedTuple):
    reading: Reading
    packages: list[Inventory]  # vLLM first
    files: list[AuditedFile]  # those that differ, by path
    outside: list[ExternalChange]
    is_replaced: bool = False  # the next start gets other code than was audited; a finding names the mount

    @property
    def unexplained(self) -> list[AuditedFile]:
        return [file for file in self.files if not file.explained]

    @property
    def broken(self) -> list[AuditedFile]:
        return [file for file in self.files if file.compile_error]

    def link_notes(self, paths: Collection[str] | None = None) -> list[str]:
        """Says which edits, among these paths, have reached a file outside the environment."""
        linked = [file.path for file in self.files if file.linked and (paths is None or file.path in paths)]
        if not linked:
            return []
        return [
            f"The edit to {few_in_a_line(linked, 3)} went through a link into another copy, such as uv's "
            "cache, from where a fresh install brings it back. Clear that with: uv cache clean vllm"
        ]

    @property
    def half_applied(self) -> list[str]:
        survey = self.reading.survey
        named = {patch_id for file in self.files for patch_id in file.patches}
        return [patch_id for patch_id in sorted(named) if not survey.status(patch_id).is_on]

    def case(self, is_gate: bool) -> Case:
        """The question for `judge`, about the patches that are in the files or should be."""
        case = self.reading.case(depth=Depth.FULL if is_gate else Depth.QUICK)
        return case._replace(ids=list(dict.fromkeys([*should_be_on(case.survey), *self.half_applied])))

    @property
    def faults(self) -> list[str]:
        """The reasons why `audit --check` fails, in a few words each."""
        strangers = [change for change in self.outside if not change.explained]
        counted = [
            (len(self.broken), "file that does not compile", "files that do not compile"),
            (len(self.unexplained), "unexplained file", "unexplained files"),
            (len(strangers), "unexplained hook or copy", "unexplained hooks or copies"),
        ]
        return [*(count(number, one, many) for number, one, many in counted if number), *self.caveats]

    @property
    def caveats(self) -> list[str]:
        """The faults other than changed files and hooks, such as unchecked files and half-applied patches."""
        found = []
        if unchecked := sum(len(package.unchecked) for package in self.packages):
            found.append(f"{count(unchecked, 'file')} that could not be checked")
        found += [f"no checksums for {package.name}" for package in self.packages if package.no_evidence]
        found += [f"{patch_id} half applied" for patch_id in self.half_applied]
        if self.is_replaced:
            found.append("a mount that the host has replaced")
        if self.reading.ledger.interrupted:
            found.append("an interrupted write")
        return found

    @property
    def summary(self) -> str:
        if number := len(self.unexplained):
            others = [fault for fault in self.faults if fault != count(number, "unexplained file")]
            differ, them = count(number, "file differs", "files differ"), "it" if number == 1 else "them"
            also = f" Also found: {', '.join(others)}." if others else ""
            return f"{differ} from the original, and no known patch explains {them}.{also}"
        if self.faults:
            return f"Found: {', '.join(self.faults)}."
        if self.files:
            return f"Patches account for every difference ({count(len(self.files), 'file')})."
        return "Clean: every file is the original."


def audit(
    environment: Environment, catalog: Catalog, dialogue: Dialogue, packages: Sequence[str] = ()
) -> Audit:
    """Audits vLLM, each package that a patch touches, and `packages` (import or distribution names)."""
    return audit_reading(read(environment, catalog), dialogue, packages)


def audit_reading(reading: Reading, dialogue: Dialogue, packages: Sequence[str] = ()) -> Audit:
    """As `audit`, for a caller that has just read the states."""
    environment = reading.environment
    named = [top for name in packages for top in _top_level_names(environment, name)]
    subjects = reading.survey.subjects.by_key.values()
    touched = {path.partition("/")[0] for subject in subjects for path in subject.paths}
    places = ["vllm", *sorted({*named, *(touched & reading.survey.snapshot.packages)} - {"vllm", WORKSPACE})]
    found = audit_places(reading, places, dialogue)
    origins = origins_of(environment, (file.path for file in found.files))
    files = [file._replace(origin=origins.get(file.path)) for file in found.files]
    return found._replace(files=files, is_replaced=any(replaced_mounts(environment)))


def audit_places(reading: Reading, places: list[str], dialogue: Dialogue) -> Audit:
    """Audits only these packages, folders and files."""
    survey = reading.survey
    link, install = reading.environment
    found = long_call(link, dialogue, "Hashing files", inventory.run, install, places)
    packages = [_marked_if_unowned(package, survey) for package in found.inventories]
    files = [
        _attributed(difference, survey)._replace(
            modified=package.modified.get(difference.path),
            compile_error=package.compile_errors.get(difference.path),
            litter=difference.path in package.litter,
            linked=difference.path in package.linked,
        )
        for package in packages
        for difference in package.differences
    ]
    files = sorted(_deduplicated(files, packages), key=lambda file: file.path)
    site = reading.environment.install.site_packages
    brought = {f"{site}/{file.path}": file.patches for file in files if file.explained}
    outside = [
        ExternalChange(influence, brought.get(influence.location, ())) for influence in found.influences
    ]
    return Audit(reading, packages, files, outside)


def describe_package(package: Inventory) -> str:
    if package.no_evidence:
        return f"no checksums from install time, so nothing was checked: {package.no_evidence}"
    files = count(package.checked, "file")
    if package.evidence == "git":
        built = f"; {len(package.built):,} that git ignores not checked" if package.built else ""
        return f"{files} checked against git's HEAD{built}"
    if package.evidence:
        return f"{files} checked against the checksums from install time ({', '.join(package.distributions)})"
    return "part of no installed distribution"


def describe_file(file: AuditedFile) -> str:
    patches = ", ".join(file.patches)
    if file.explained:
        return patches
    causes = [patches and f"{patches}, and a further edit", file.note]
    return "unexplained" + (f" ({'; '.join(filter(None, causes))})" if any(causes) else "")


def _top_level_names(environment: Environment, name: str) -> list[str]:
    names = environment.call(inventory.top_level_names, name)
    if not names:
        raise PatchbayError(
            f"No package called {name!r} is installed in {environment.label}.",
            next_step="Give the name that it is imported by, such as flashinfer.",
        )
    return names


def _deduplicated(files: list[AuditedFile], packages: list[Inventory]) -> list[AuditedFile]:
    """Drops duplicates of a file that is listed under two paths, keeping the path that patches use.

    That happens when a .pth file adds a package from inside another.
    """
    roots = {package.name: package.root for package in packages}
    kept = {}
    for file in sorted(files, key=lambda file: (file.explained, bool(file.patches))):
        name, slash, rest = file.path.partition("/")
        kept[roots[name] + slash + rest] = file
    return list(kept.values())


def _is_hook(name: str) -> bool:
    return name.endswith(".pth") or name.removesuffix(".py") in ("sitecustomize", "usercustomize")


def _marked_if_unowned(package: Inventory, survey: Survey) -> Inventory:
    """Marks a package with no checksums as unchecked, unless it is a start-up hook or patches add it."""
    if package.evidence or package.no_evidence or _is_hook(package.name):
        return package
    edits = [edit for subject in survey.subjects.by_key.values() for edit in subject.edits if edit.creates]
    roots = (package.name, f"{package.name}/__init__.py")
    is_added = any(edit.tree == package.name or edit.paths[-1] in roots for edit in edits)
    if is_added or package.digests.keys() <= {path for edit in edits for path in edit.paths}:
        return package
    return package._replace(no_evidence="no installed distribution claims it", differences=[], checked=0)


def _attributed(difference: FileDifference, survey: Survey) -> AuditedFile:
    path, change, found, shipped, note = difference
    stack = survey.stacks.at(path)
    if stack is None:
        return AuditedFile(path, change, (), False, note, found, shipped)
    whole = [part for part in stack.present if survey.verdict(part.key).state is State.PATCHED]
    partly_applied = [part for part in stack.present if part in survey.remnants(part.key)]
    patches = tuple(
        sorted(ids_of(whole + partly_applied or [part for part in stack.present if not part.incidental]))
    )
    # The states were read a moment before the hashing, and speak only for the same bytes.
    explained = bool(patches) and stack.reaches_shipped and digest(stack.top[path]) == found
    if not explained and not note:
        drifted = {
            subject.patch.id
            for key, subject in survey.subjects.by_key.items()
            if path in subject.paths and subject.patch.id not in patches
            if survey.verdict(key).state is State.DRIFTED
        }
        note = f"{', '.join(sorted(drifted))} drifted here" if drifted else None
    unproved = sorted(part.id for part in whole if stack.layers.doubtful and not part.journaled)
    if unproved and not note:
        note = f"{', '.join(unproved)} may have shipped this way"
    return AuditedFile(path, change, patches, explained, note, found, shipped)


# Compares an audit's changed files with their originals, and says what to do where one is missing.


class Originals(NamedTuple):
    contents: dict[str, bytes | None]  # None: the file did not ship
    lacking: dict[str, str]  # by path: why there is no original
    fetchable: tuple[str, ...] = ()  # those of them that --fetch may find
    failures: tuple[str, ...] = ()  # places that could not be searched, if anything is lacking

    def advice(self, verb: str, subjects: tuple[str, ...] = (), flags: tuple[str, ...] = ()) -> list[Hint]:
        """Hints to repeat this command with --fetch or --wheel, if originals are lacking.

        `subjects` are the command's paths.
        """
        ways = _advice(self.fetchable, Hint("", verb, subjects, flags)) if self.lacking else []
        if 0 < len(self.fetchable) < len(self.lacking):  # With the others in it, it would fail again.
            possible = tuple(sorted({*self.contents, *self.fetchable}))
            ways[0] = ways[0]._replace(lead="Leave out what cannot be downloaded", subjects=possible)
        return ways


class Changes(NamedTuple):
    comparisons: list[Comparison]
    lacking: dict[str, str]
    fetchable: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()
    stale: Sequence[Cut] = ()  # copies from an older release; only --fetch looks for them

    def stale_notes(self, scope: tuple[str, ...] = ()) -> list[Message]:
        notes: list[Message] = [cut.undoes for cut in self.stale]
        if edited := tuple(cut.path for cut in self.stale if cut.own_lines):
            lead = "Make a patch of its author's lines alone"
            notes.append(Hint(lead, "capture", edited, ("--id", "ID", "--fetch"), scope))
        return notes

    @property
    def hopeless(self) -> set[str]:
        """The files that can be neither captured nor restored, since no original can be had."""
        return self.lacking.keys() - set(self.fetchable)

    def advice(self, verb: str, subjects: tuple[str, ...] = (), flags: tuple[str, ...] = ()) -> list[Hint]:
        return _advice(self.fetchable, Hint("", verb, subjects, flags)) if self.lacking else []


def originals(
    audit: Audit, files: Sequence[AuditedFile], sources: OriginalSources, dialogue: Dialogue
) -> Originals:
    """Finds the original contents of these files, and says why any is missing."""
    added = [file.path for file in files if file.change == "added"]
    wanted = {
        file.path: file.shipped_sha256 for file in files if file.change != "added" and file.shipped_sha256
    }
    search = find_originals(audit.reading.environment, audit.reading.survey, wanted, sources, dialogue)
    contents: dict[str, bytes | None] = {**dict.fromkeys(added), **search.found}
    lacking = {file.path: _why_lacking(file, sources, search) for file in files if file.path not in contents}
    fetchable = () if sources.fetch else tuple(filter(search.is_worth_fetching, search.missing))
    return Originals(contents, lacking, fetchable, tuple(search.failures) if lacking else ())


def unexplained_changes(
    audit: Audit, files: Sequence[AuditedFile], sources: OriginalSources, dialogue: Dialogue
) -> Changes:
    """Compares each file with its original, leaving out the edits of known patches."""
    link, install = audit.reading.environment
    found = originals(audit, files, sources, dialogue)
    now = link.call(snapshots.snapshot, install, list(found.contents))
    # Only with the originals can a patch that the release already had be told from one that was applied.
    stacks = audit.reading.including((), found.contents.values()).survey.stacks
    comparisons = []
    for path in sorted(now.files):
        stack, original = stacks.at(path), found.contents[path]
        unpatched = stack.base[path] if stack and stack.top[path] == now.files[path] else now.files[path]
        comparisons.append(
            Comparison(path, original, now.files[path] if unpatched == original else unpatched)
        )
    copies = {change.path: change.after for change in comparisons if change.before and change.after}
    stale = find_cuts(copies, found.contents, install.vllm_version, dialogue).stale if sources.fetch else []
    return Changes(comparisons, {**found.lacking, **now.unreadable}, found.fetchable, found.failures, stale)


def _why_lacking(file: AuditedFile, sources: OriginalSources, search: OriginalSearch) -> str:
    if not file.shipped_sha256:
        return "no checksum from install time says what the original was"
    if sources.fetch and search.may_be_published(file.path):
        return "no release or commit that could be searched has the original"
    if sources.fetch and not file.path.startswith("vllm/"):
        return "the original file isn't available, and only vLLM's own can be downloaded"
    if sources.wheels:
        return "the wheel does not hold the original; it is of a different build"
    return "the original file isn't available"


def _advice(fetchable: tuple[str, ...], command: Hint) -> list[Hint]:
    fetch = command._replace(lead="Download the original", flags=(*command.flags, "--fetch"))
    lead = "Or use" if fetchable else "Use"
    wheel = command._replace(
        lead=f"{lead} a local .whl of this build", flags=(*command.flags, "--wheel", "FILE")
    )
    return [fetch, wheel] if fetchable else [wheel]


# Sorts an audit's files by how much they matter, and measures each change.

MAX_COUNTED_FILES = 1000
MANY_FILES = 100  # With fewer, counting is too quick to need a progress bar.

COMPILED = re.compile(r"\.(so(\.\d+)*|a|o|cubin|bin|pt|safetensors)$")  # large, and made of no lines


class FileGroup(Enum):
    """The groups of changed files, in the order shown. Unknown start-up hooks come after UNEXPLAINED."""

    BROKEN = "broken"  # no longer compiles, whoever changed it
    UNEXPLAINED = "unexplained"
    EXPLAINED = "explained"
    LITTER = "litter"  # a copy left by an editor or by `patch`, which Python never imports


class LineCounts(NamedTuple):
    added: int
    removed: int


def group_of(file: AuditedFile) -> FileGroup:
    if file.compile_error:
        return FileGroup.BROKEN
    if file.explained:
        return FileGroup.EXPLAINED
    return FileGroup.LITTER if file.litter else FileGroup.UNEXPLAINED


def grouped_files(audit: Audit) -> dict[FileGroup, list[AuditedFile]]:
    """The audit's files by group. Every group is there, even an empty one."""
    groups: dict[FileGroup, list[AuditedFile]] = {group: [] for group in FileGroup}
    for file in audit.files:
        groups[group_of(file)].append(file)
    return groups


def line_counts(audit: Audit, sources: OriginalSources, dialogue: Dialogue) -> dict[str, LineCounts]:
    """The lines added and removed in each changed file whose original is available.

    In an unexplained file, patches' own lines do not count.
    """
    ranked = [file for files in grouped_files(audit).values() for file in files]
    files = [file for file in ranked if not COMPILED.search(file.path)][:MAX_COUNTED_FILES]
    unexplained = unexplained_changes(
        audit, [file for file in files if not file.explained], sources, dialogue
    )
    versions = {change.path: (change.before, change.after) for change in unexplained.comparisons}
    for file in files:
        if file.explained and (stack := audit.reading.survey.stacks.at(file.path)):
            versions[file.path] = (stack.base[file.path], stack.top[file.path])
    counts = {}
    for done, (path, (before, after)) in enumerate(versions.items()):
        dialogue.progress(
            "Counting changed lines", done, len(versions) if len(versions) > MANY_FILES else None
        )
        if not is_binary(before) and not is_binary(after):
            regions = edited_regions(before or b"", after or b"")
            counts[path] = LineCounts(
                sum(end - start for _, _, start, end in regions),
                sum(end - start for start, end, _, _ in regions),
            )
    return counts
