"""Sorts a container's unexplained changes by their origins, and makes a patch of each."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._ops.adopt.capture import capture_files, require_originals, uncaptured
from patchbay._ops.adopt.new_patch import Adopted, NewPatch
from patchbay._ops.adopt.sources import default_id
from patchbay._ops.audit import Audit, AuditedFile, audit
from patchbay._ops.catalog.writer import first_free
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Environment, Scope
from patchbay._ops.fetch.originals import OriginalSources, require_wheels
from patchbay._ops.origins import Origin, OriginKind, mounts_of, origins_of, touched_in
from patchbay._target.audit.traces import Touched
from patchbay._target.core.errors import Hint, IncompleteError, PatchbayError
from patchbay._target.core.install import NOT_SHIPPED
from patchbay._target.packages import trees
from patchbay._target.system.files import is_within

MAX_NAME = 40


class Group(NamedTuple):
    """The unexplained changes of one origin. The files of a mounted folder are one group."""

    id: str  # that is free in the catalog
    origin: Origin | None  # None outside a container
    files: list[AuditedFile]

    @property
    def paths(self) -> list[str]:
        return [file.path for file in self.files]


class Inherited(NamedTuple):
    audit: Audit
    groups: list[Group]
    unheld: list[str]


def inherited(
    environment: Environment,
    catalog: Catalog,
    dialogue: Dialogue,
    paths: Sequence[str] = (),
    packages: Sequence[str] = (),
) -> Inherited:
    """Looks at vLLM, at start-up hooks with their modules, and at what a container changed in any package."""
    (link, install), engine = environment, environment.link.engine
    container = engine.inspect() if engine else None
    touched = touched_in(engine, container) if engine and container else Touched(set(), [])
    named = [*packages, *(path.partition("/")[0] for path in paths)]
    changed = link.call(trees.other_packages, install, touched, []).packages
    report = audit(environment, catalog, dialogue, [*named, *changed])
    hooks = [change.influence for change in report.outside if not change.explained and change.influence.path]
    words = [word for hook in hooks for word in (hook.name.partition("/")[0], *re.findall(r"\w+", hook.code))]
    seen = {file.path for file in report.files}
    elsewhere = link.call(trees.other_packages, install, touched, words).added
    unseen = [path for path in elsewhere if path not in seen]
    origins = origins_of(environment, unseen)
    added = [
        AuditedFile(path, "added", (), False, None, "", NOT_SHIPPED, origin=origins.get(path))
        for path in unseen
    ]
    files, unheld = uncaptured(report._replace(files=[*report.files, *added]), paths)
    sources = sorted((mount.source for mount in (mounts_of(container) if container else ())), key=len)
    by_origin: dict[Origin | None, list[AuditedFile]] = {}
    for file in files:
        origin = file.origin
        if origin and origin.kind is OriginKind.MOUNT:
            around = [source for source in sources if is_within(origin.where or "", source)]
            origin = origin._replace(where=around[-1] if around else origin.where)
        by_origin.setdefault(origin, []).append(file)
    taken, groups = {*report.reading.survey.ids, *catalog.broken}, []
    for origin, its_files in by_origin.items():
        groups.append(Group(first_free(_name(origin, its_files), taken.__contains__), origin, its_files))
        taken.add(groups[-1].id)
    return Inherited(report, groups, unheld)


def _is_path(origin: Origin) -> bool:
    """Whether its `where` is a path, and so no command line, of which any word may be a secret."""
    return origin.kind is OriginKind.MOUNT or bool(re.fullmatch(r"/\S+", origin.where or ""))


def _public_sentence(origin: Origin) -> str:
    return origin.sentence if _is_path(origin) else origin._replace(where=None).sentence


def _name(origin: Origin | None, files: Sequence[AuditedFile]) -> str:
    if origin is None or origin.kind is OriginKind.CONTAINER:
        return "by-hand"
    source = origin.where if origin.where and _is_path(origin) else files[0].path
    stem = default_id(os.path.splitext(source.removesuffix("/__init__.py"))[0])
    return f"{origin.kind.value}-{stem[:MAX_NAME]}".rstrip("-._")


class Captured(NamedTuple):
    groups: list[tuple[Group, Adopted | PatchbayError]]
    unheld: list[str]
    faults: list[str]  # why `audit --check` still fails

    @property
    def is_complete(self) -> bool:
        return not self.faults and all(isinstance(result, Adopted) for _, result in self.groups)


def capture_all(
    scope: Scope,
    environment: Environment,
    dialogue: Dialogue,
    *,
    paths: Sequence[str] = (),
    packages: Sequence[str] = (),
    sources: OriginalSources,
    start: str | None = None,
) -> Captured:
    """Makes a patch of each origin's unexplained changes. No file of the environment changes."""
    require_wheels(sources)
    report, groups, unheld = inherited(environment, scope.catalog(missing_ok=True), dialogue, paths, packages)
    files = [file for group in groups for file in group.files]
    command = Hint("", "capture", tuple(paths), ("--all",))
    shipped = require_originals(report, files, sources, dialogue, command)
    results: list[tuple[Group, Adopted | PatchbayError]] = []
    for group in groups:
        # Not as its title, which would be untrue once the patch has taken the origin's place.
        said = _public_sentence(group.origin) if group.origin else ""
        originals = {path: shipped[path] for path in group.paths}
        try:
            new = NewPatch(scope, group.id)
            result = capture_files(
                scope, new, report.reading, originals, dialogue, None, start, sources.fetch, said
            )
        except (CancelledError, IncompleteError):
            raise
        except PatchbayError as error:
            results.append((group, error))
        else:
            results.append((group, result))
    after = audit(environment, scope.catalog(missing_ok=True), dialogue, packages)
    return Captured(results, unheld, [] if paths else after.faults)
