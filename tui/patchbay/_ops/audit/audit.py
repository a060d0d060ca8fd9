"""Checks every file against what shipped, and says which patches account for each difference."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._catalog.catalog import Catalog
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.long_calls import long_call
from patchbay._ops.status import Reading, read
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._planning.state.verdicts import ids_of
from patchbay._target.audit import audit_job
from patchbay._target.audit.hooks_and_copies import Influence
from patchbay._target.audit.inventory import FileDifference, Inventory
from patchbay._target.core.digests import digest
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.paths import WORKSPACE
from patchbay._target.core.text import count


class AuditedFile(NamedTuple):
    path: str
    change: str  # "modified", "added" or "missing"
    patches: tuple[str, ...]  # those whose edits are in it, intact
    explained: bool  # with those taken off, it is exactly as it shipped
    note: str | None
    sha256: str  # of what is there; empty for no file
    shipped_sha256: str
    modified: float | None = None  # when, on the target's clock
    compile_error: str | None = None
    litter: bool = False  # a leftover such as a .orig or .rej file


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

    @property
    def unexplained(self) -> list[AuditedFile]:
        return [file for file in self.files if not file.explained]

    @property
    def broken(self) -> list[AuditedFile]:
        return [file for file in self.files if file.compile_error]

    @property
    def half_applied(self) -> list[str]:
        survey = self.reading.survey
        named = {patch_id for file in self.files for patch_id in file.patches}
        return [each for each in sorted(named) if not survey.status(each).is_on]

    @property
    def faults(self) -> list[str]:
        """What makes `audit --check` fail, each in a few words."""
        counted = [
            (len(self.broken), "file that does not compile", "files that do not compile"),
            (len(self.unexplained), "unexplained file", "unexplained files"),
            (
                sum(not each.explained for each in self.outside),
                "unexplained hook or copy",
                "unexplained hooks or copies",
            ),
        ]
        return [*(count(*each) for each in counted if each[0]), *self.caveats]

    @property
    def caveats(self) -> list[str]:
        """The faults other than changed files and hooks, such as unchecked files and half-applied patches."""
        unchecked = sum(len(package.unchecked) for package in self.packages)
        return [
            *([f"{count(unchecked, 'file')} that could not be checked"] if unchecked else []),
            *(f"no checksums for {package.name}" for package in self.packages if package.no_evidence),
            *(f"{patch_id} half applied" for patch_id in self.half_applied),
            *(["an interrupted write"] if self.reading.ledger.interrupted else []),
        ]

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
    return audit_places(reading, places, dialogue)


def audit_places(reading: Reading, places: list[str], dialogue: Dialogue) -> Audit:
    """Audits only these packages, folders and files."""
    survey = reading.survey
    link, install = reading.environment
    found = long_call(link, dialogue, "Hashing files", audit_job.run, install, places)
    packages = [_with_claims(package, survey) for package in found.inventories]
    files = [
        _attributed(each, survey)._replace(
            modified=package.modified.get(each.path),
            compile_error=package.compile_errors.get(each.path),
            litter=each.path in package.litter,
        )
        for package in packages
        for each in package.differences
    ]
    files = sorted(_once_each(files, packages), key=lambda file: file.path)
    site = reading.environment.install.site_packages
    brought = {f"{site}/{file.path}": file.patches for file in files if file.explained}
    outside = [ExternalChange(each, brought.get(each.location, ())) for each in found.influences]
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


def differences_between(audits: Sequence[Audit]) -> dict[str, list[str | None]]:
    """Each file that is not the same on all nodes, with its digest on each, or None where it is absent."""
    nodes = [
        {path: found for package in each.packages for path, found in package.digests.items()}
        for each in audits
    ]
    unread = {
        path
        for each, node in zip(audits, nodes, strict=True)
        for package in each.packages
        for path in package.unchecked.keys() - node.keys()
    }
    everywhere = {path: [node.get(path) for node in nodes] for path in sorted(set().union(*nodes) - unread)}
    return {path: digests for path, digests in everywhere.items() if len(set(digests)) > 1}


def _top_level_names(environment: Environment, name: str) -> list[str]:
    names = environment.link.call(audit_job.top_level_names, environment.install, name)
    if not names:
        raise PatchbayError(
            f"No package called {name!r} is installed in {environment.label}.",
            next_step="Give the name that it is imported by, such as flashinfer.",
        )
    return names


def _once_each(files: list[AuditedFile], packages: list[Inventory]) -> list[AuditedFile]:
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


def _with_claims(package: Inventory, survey: Survey) -> Inventory:
    """Marks a package with no checksums as unchecked, unless it is a start-up hook or patches add it."""
    if package.evidence or package.no_evidence or _is_hook(package.name):
        return package
    for subject in survey.subjects.by_key.values():
        edits = [edit for edit in subject.edits if edit.paths[-1].partition("/")[0] == package.name]
        roots = (package.name, f"{package.name}/__init__.py")
        if any(edit.creates and (edit.tree == package.name or edit.paths[-1] in roots) for edit in edits):
            return package
    owned = {
        path
        for subject in survey.subjects.by_key.values()
        for edit in subject.edits
        if edit.creates
        for path in edit.paths
    }
    if package.digests.keys() <= owned:
        return package
    return package._replace(no_evidence="no installed distribution claims it", differences=[], checked=0)


def _attributed(difference: FileDifference, survey: Survey) -> AuditedFile:
    path, change, found, shipped, note = difference
    stack = survey.stacks.at(path)
    if stack is None:
        return AuditedFile(path, change, (), False, note, found, shipped)
    whole = [part for part in stack.present if survey.verdict(part.key).state is State.PATCHED]
    halves = [part for part in stack.present if part in survey.remnants(part.key)]
    patches = tuple(sorted(ids_of(whole + halves or [part for part in stack.present if not part.incidental])))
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
