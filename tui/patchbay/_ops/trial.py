"""Trying patches on a build of vLLM, in memory, with the planner that `apply` uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import NamedTuple, TypeVar

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.patch import Patch
from patchbay._edits.edit import Files
from patchbay._ops.environments import Environment
from patchbay._ops.status import Reading
from patchbay._pipeline.reading import EnvironmentLayout
from patchbay._pipeline.verdict import Case, Depth, Finding, Kind, Weight
from patchbay._planning.change.plan import Intent, Problem, RefusedError
from patchbay._planning.change.planner import make_plan
from patchbay._planning.form_choice import survey_fitting_forms
from patchbay._planning.state.bound_patch import BoundPatch, BoundPatches, gather
from patchbay._planning.state.stack_index import with_one_path
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import Snapshot, digest
from patchbay._target.core.requests import Change
from patchbay._target.packages import bulk_reads, snapshots

T = TypeVar("T")


class Build(EnvironmentLayout):
    """The files of an environment or a release, with the patches that `survey` finds reverted in memory.

    It is a `PackageLayout`, so a diff's paths can be resolved in it.
    """

    def __init__(self, environment: Environment, survey: Survey | None = None) -> None:
        super().__init__(environment)
        self.environment, self.install = environment, environment.install
        self._disk = Snapshot({}, {}, {}, {}, set())
        self._executable: set[str] = set()
        self._searches: dict[tuple[bytes, str], list[str]] = {}
        self._is_partial = False
        self.changed: dict[str, bytes | None] = {}  # what it has in place of the files on disk
        if survey:
            self._remember(survey.snapshot)
            for path, content in survey.snapshot.files.items():
                if (stack := survey.stacks.at(path)) and stack.base[path] != content:
                    self.changed[path] = stack.base[path]

    @property
    def version(self) -> str | None:
        return self.install.vllm_version

    def with_files(self, files: Files) -> Build:
        """This build with some files replaced. The two share what they have read from the disk."""
        build = copy(self)
        build.changed = {**self.changed, **files}
        return build

    def partial(self, version: str | None, files: Files) -> Build:
        """Another build, of which only `files` were kept. Other paths resolve as they do in this one."""
        build = copy(self)
        build.install = self.install._replace(vllm_version=version)
        build.changed, build._is_partial = dict(files), True
        return build

    def knows(self, paths: Iterable[str]) -> bool:
        return not self._is_partial or all(path in self.changed for path in paths)

    def contents(self, paths: list[str]) -> Files:
        self._read(paths)
        for path in paths:
            if path not in self.changed and (cause := self._disk.unreadable.get(path)):
                title = f"{path} cannot be read: {cause.rstrip('.')}."
                raise PatchbayError(title, next_step="Fix that, then try again.")
        return {
            path: self.changed[path] if path in self.changed else self._disk.files[path] for path in paths
        }

    def existing(self, paths: list[str]) -> set[str]:
        present = [f"{path}/" for path, content in self.changed.items() if content is not None]
        found = {path for path in paths if any(file.startswith(f"{path}/") for file in present)}
        return found | super().existing([path for path in paths if path not in self.changed])

    def ending_with(self, tail: str) -> list[str]:
        present = [path for path, content in self.changed.items() if content is not None]
        found = [path for path in present if f"/{path}".endswith(f"/{tail}")]
        return found if found and self._is_partial else sorted({*found, *super().ending_with(tail)})

    def files_with(self, text: bytes, package: str) -> list[str]:
        """The package's Python files on disk that hold this text."""
        if (text, package) not in self._searches:
            found = self._link.call(bulk_reads.python_files_with, self.install, package, text)
            self._searches[text, package] = found
        return self._searches[text, package]

    def survey(self, catalog: Catalog) -> Survey:
        """The state of each patch in a fresh install of this build, where every file counts as shipped."""
        subjects = with_one_path(
            gather(catalog, {}, self, self.version),
            lambda paths: self._link.call(snapshots.recorded_paths, self.install, paths),
        )
        if self._is_partial:
            subjects = self._known_parts(subjects)
        self._read(subjects.paths(), subjects.trees())
        files = {**self._disk.files, **self.changed}
        snapshot = self._disk._replace(
            files=files,
            shipped={path: digest(content) for path, content in files.items()},
            packages=self._disk.packages | {path.partition("/")[0] for path in files if files[path]},
            executable=tuple(sorted(self._executable)),
        )
        return Survey(subjects, snapshot, self.install)

    def _known_parts(self, subjects: BoundPatches) -> BoundPatches:
        """The patches without their edits, conditions and needs that concern files which were not kept."""
        bound = {
            key: subject.with_edits(edit for edit in subject.edits if self.knows(edit.paths))
            for key, subject in subjects.by_key.items()
        }
        unknown = {key for key, subject in bound.items() if not (subject.edits or subject.unplaced)}

        def known_part(subject: BoundPatch) -> BoundPatch:
            needs = tuple(need for need in subject.patch.needs if need not in unknown)
            return subject._replace(patch=subject.patch._replace(needs=needs, requires=(), upstream_if=()))

        return subjects._replace(by_key={key: known_part(bound[key]) for key in bound if key not in unknown})

    def _read(self, paths: list[str], trees: Sequence[str] = ()) -> None:
        unread = [path for path in paths if path not in self._disk.files and path not in self.changed]
        if unread or trees:
            self._remember(self._link.call(snapshots.snapshot, self.install, unread, trees))

    def _remember(self, snapshot: Snapshot) -> None:
        self._disk.files.update(snapshot.files)
        self._disk.unreadable.update(snapshot.unreadable)
        self._disk.packages.update(snapshot.packages)
        self._executable.update(snapshot.executable)


def fresh_build(reading: Reading) -> Build:
    """The build as a new container would have it: with no patches, except those that are part of an image."""
    environment = reading.environment
    return Build(environment, None if environment.link.is_image else reading.survey)


class Trial(NamedTuple):
    """What applying some patches to a build would do."""

    applied: tuple[str, ...]  # without those that the build ships with
    problems: list[Problem]  # why each of the others is refused
    files: Files  # every file that the accepted patches touch, with them applied
    after: Survey

    @property
    def fits(self) -> bool:
        return not self.problems

    def require_fit(self) -> Trial:
        if self.problems:
            raise RefusedError(self.problems)
        return self


def try_apply(build: Build, patches: Iterable[Patch]) -> Trial:
    """Plans applying `patches`, each in the form that suits the build. They must include their `needs`.

    A patch that is refused is left out, with those that need it, and the rest still go on.
    """
    catalog = Catalog((), {patch.id: patch for patch in patches}, {}, {})
    survey = survey_fitting_forms(catalog, {}, build.version, build.survey)
    wanted = [patch_id for patch_id in catalog.patches if patch_id in survey.subjects.by_key]
    problems: list[Problem] = []
    while True:
        try:
            plan = make_plan(survey, Intent(on=tuple(wanted)))
        except RefusedError as refusal:
            problems += refusal.problems
            refused = {problem.patch for problem in refusal.problems}
            rest = [
                patch_id for patch_id in wanted if refused.isdisjoint(survey.subjects.with_needs([patch_id]))
            ]
            wanted = rest if rest != wanted else []
        else:
            paths = [path for patch_id in wanted for path in survey.subjects.by_key[patch_id].paths]
            files = {path: plan.after.snapshot.files[path] for path in paths}
            return Trial(plan.applied, problems, files, plan.after)


def case_of(build: Build, survey: Survey, ids: Sequence[str], node: str | None) -> Case:
    """The question for `judge` of whether these patches of a survey would be sound together on a build."""
    trial = try_apply(build, with_their_needs(survey, ids))
    before = build.environment.link.call(snapshots.snapshot, build.install, list(trial.files))
    changes = [
        Change(path, before.files[path], content)
        for path, content in trial.files.items()
        if content != before.files[path]
    ]
    known = []
    for problem in trial.problems:
        if survey.status(problem.patch).state is State.PRISTINE:  # By itself, it fits.
            reason = " ".join([f"It {problem.headline}.", *problem.details])
            known.append(Finding(Kind.COLLIDES, problem.patch, reason, weight=Weight.REFUSES_WRITE))
    known += [
        Finding(Kind.INVALID, patch_id, broken.error, broken.hint, Weight.REFUSES_WRITE)
        for patch_id, broken in survey.subjects.broken.items()
        if patch_id in ids
    ]
    return Case(
        build.environment, trial.after, ids, ids, changes=changes, node=node, depth=Depth.TYPED, known=known
    )


def with_their_needs(survey: Survey, ids: Iterable[str]) -> list[Patch]:
    """These patches of a survey and all that they need, bottom first, as `try_apply` takes them."""
    by_key = survey.subjects.by_key
    return [by_key[patch_id].patch for patch_id in survey.subjects.with_needs(ids) if patch_id in by_key]


def minimal_needs(candidates: Sequence[T], works: Callable[[list[T]], object]) -> list[T]:
    """The candidates that cannot be done without, given that all of them together work.

    The last is dropped first, since it may be all that needs an earlier one.
    """
    needed = list(candidates)
    for candidate in reversed(candidates):
        fewer = [other for other in needed if other is not candidate]
        if works(fewer):
            needed = fewer
    return needed


def undeclared_needs(reading: Reading, patch_id: str, groups: Iterable[Sequence[str]]) -> list[str]:
    """The fewest patches that one fits on top of, out of the first of `groups` that makes it fit.

    Empty if it fits by itself, or on none of them.
    """
    build = fresh_build(reading)

    def fits_on(below: Sequence[str]) -> bool:
        return try_apply(build, with_their_needs(reading.survey, [*below, patch_id])).fits

    return [] if fits_on([]) else minimal_needs(next(filter(fits_on, groups), []), fits_on)
