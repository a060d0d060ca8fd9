"""Runs a mod in a sandbox, on top of chosen patches, and checks a patch against what it wrote."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.patch import Patch
from patchbay._edits.edit import Files
from patchbay._ops.adopt.convert import AddOptions
from patchbay._ops.adopt.missed_steps import logging_steps, shortfall
from patchbay._ops.adopt.sources import Mod
from patchbay._ops.audit import audit, originals
from patchbay._ops.dialogue import Dialogue, long_call
from patchbay._ops.environments import Environment
from patchbay._ops.fetch.originals import OriginalSources
from patchbay._ops.profiles import applied_once
from patchbay._ops.status import Reading, read
from patchbay._ops.trial import Build, fresh_build, try_apply, undeclared_needs, with_their_needs
from patchbay._planning.change.plan import RefusedError
from patchbay._planning.state.status import State
from patchbay._planning.state.verdicts import erased_files
from patchbay._target.core.errors import Hint, PatchbayError, option_hint
from patchbay._target.core.install import digest, in_workspace, path_problem
from patchbay._target.core.requests import Change
from patchbay._target.packages import resolver, snapshots
from patchbay._target.packages.resolver import workspace_of
from patchbay._target.scripts import sandbox
from patchbay._target.scripts.effects import Effects
from patchbay._target.scripts.mod_run import ModRun
from patchbay._target.scripts.side_effects import FROZEN_PATHS, SANDBOX_PATHS, side_effect
from patchbay._transports import targets

_VARIABLE = re.compile(rb"\b[A-Z][A-Z\d_]+\b")
# These differ between any two containers, or are the sandbox's to set.
_NOT_INHERITED = {"HOME", "HOSTNAME", "OLDPWD", "PATH", "PWD", "SHLVL", "TERM", "USER", "WORKSPACE_DIR"}
_DEEPER = "far/from/its/usual/place"


class ModResult(NamedTuple):
    effects: Effects
    files: dict[str, bytes | None]  # after the mod, each file that it or the patches below it changed
    request: ModRun  # that gave it


class ModRunner:
    def __init__(self, environments: Sequence[Environment], dialogue: Dialogue) -> None:
        self._dialogue = dialogue
        # An image comes first: it needs no namespaces, and no launcher has run mods in it.
        self._named = next((node for node in environments if node.link.is_image), environments[0])
        self.environment = _image_of(self._named) or self._named
        self.is_image = self.environment.link.is_image
        self._inherited: dict[str, dict[str, str]] = {}  # by the mod's digest
        self.originals: Files = {}  # what runs and trials see in place of files that were edited here

    def close(self) -> None:
        """Remove the throw-away container, if this runner started one."""
        if self.environment is not self._named:
            self.environment.link.close()

    def applied(self, catalog: Catalog) -> dict[str, set[str]]:
        """The applied patches that a standalone mod may build on, with their files."""
        if self._named.link.is_image:
            return {}
        survey = read(self._named, catalog).survey
        # In a container, what Patchbay did not apply is the launcher's work, perhaps this very mod's.
        return {
            patch_id: set(survey.status(patch_id).files)
            for patch_id in sorted(applied_once(survey))
            if patch_id in catalog.patches and survey.status(patch_id).state is State.PATCHED
            if not self.is_image or survey.on_disk(patch_id).journaled
        }

    def in_image(self, catalog: Catalog) -> list[str]:
        return sorted(applied_once(read(self.environment, catalog).survey)) if self.is_image else []

    def container_variables(self, mod: Mod) -> dict[str, str]:
        """The environment variables that the mod mentions and that were set on the container, not its image.

        These come from `docker run -e`.
        """
        if self.environment is self._named:
            return {}
        if mod.digest not in self._inherited:
            named = {name.decode() for text in mod.files.values() for name in _VARIABLE.findall(text)}
            names = sorted(named - _NOT_INHERITED)
            own, images = (
                environment.link.call(sandbox.variables_among, names)
                for environment in (self._named, self.environment)
            )
            self._inherited[mod.digest] = {
                name: value for name, value in own.items() if images.get(name) != value
            }
        return self._inherited[mod.digest]

    def originals_of_edits(self, catalog: Catalog) -> Files:
        """The originals of the files with unexplained edits, which a launcher's mods would never see."""
        if self.is_image:
            return {}
        report = audit(self.environment, catalog, self._dialogue)
        edited = [file for file in report.unexplained if not path_problem(file.path)]
        found = originals(report, edited, OriginalSources(fetch=True), self._dialogue)
        if found.lacking:
            raise PatchbayError(
                f"A recipe starts from the original files, and {self.environment.label} was edited.",
                [*(f"{path}: {why}" for path, why in list(found.lacking.items())[:5]), *found.failures[:1]],
                [
                    option_hint("Run it on a clean copy", "--on", "image:NAME"),
                    Hint("Or put the originals back", "restore", tuple(found.lacking), ("--wheel", "FILE")),
                ],
            )
        return found.contents

    def run(
        self,
        mod: Mod,
        options: AddOptions,
        catalog: Catalog,
        below: Sequence[str],
        leftovers: dict[str, bytes] | None = None,
    ) -> ModResult:
        """Runs the mod in a sandbox or throw-away container, with only the patches `below` applied.

        Patches that are part of an image stay applied.
        """
        reading = self._read(catalog)
        patched, on_disk = self._files_with(reading, below), reading.survey.snapshot.files
        base = [
            Change(path, on_disk.get(path), content)
            for path, content in patched.items()
            if content != on_disk.get(path) or in_workspace(path)  # The sandbox's workspace starts empty.
        ]
        argv = [*mod.argv, *options.arguments]
        variables = {**self.container_variables(mod), **dict(options.variables)}
        request = ModRun(mod.name, argv, mod.files, variables, options.seconds, base, options.at, leftovers)
        effects = self._in_sandbox(request)
        if _went_well(effects):
            effects = self._with_hidden_failures(request, effects)
        # Only once it has failed, since a full path in a script may as well be where it copies a file to.
        if not _went_well(effects) and not options.at and leftovers is None and (folder := mod.expected_at):
            again = self.run(mod, options._replace(at=folder), catalog, below)
            if again.effects.changes and (again.effects.changes != effects.changes or effects.status != 0):
                return again
        if effects.status == 0 and effects.worked_out and not effects.obstacles:
            effects = self._with_paths_tested(request, effects)
        written = {change.path: change.after for change in effects.changes}
        return ModResult(effects, {**patched, **written}, request)

    def _with_hidden_failures(self, request: ModRun, effects: Effects) -> Effects:
        """Adds the failed steps that show only in a second run, of scripts that log them."""
        if not (watched := logging_steps(request.files)):
            return effects
        watching = {**request.variables, "PATCHBAY_EXCUSES": "1"}
        second = self._in_sandbox(request._replace(files=watched, variables=watching))
        if [change.path for change in second.changes] != [change.path for change in effects.changes]:
            return effects
        return effects._replace(failed_steps=second.failed_steps)

    def _with_paths_tested(self, request: ModRun, effects: Effects) -> Effects:
        """Refuses the paths that a second run, from a deeper folder, does not write.

        Those came from where the sandbox put the mod, or from chance, as a temporary file's name does.
        """
        moved = request._replace(name=f"{_DEEPER}/{request.name}", at=request.at or request.folder)
        second = self._in_sandbox(moved)
        again = {found for found, _ in second.worked_out}
        unsteady = [f"{found} in {path}" for found, path in effects.worked_out if found not in again]
        if second.status != 0 or not unsteady:
            return effects
        return effects.without(FROZEN_PATHS)._replace(obstacles=[side_effect(SANDBOX_PATHS, unsteady)])

    def overwritten(self, result: ModResult, changes: Sequence[Change]) -> dict[str, bytes]:
        """Those of its changed files that the mod writes whole: a line that is added beforehand is lost."""
        if not changes:
            return {}
        base = {change.path: change for change in result.request.base}
        for change in changes:
            marked = b"# Does this line survive?\n" + (change.before or b"")
            base[change.path] = base.get(change.path, change)._replace(after=marked)
        again = self._in_sandbox(result.request._replace(base=list(base.values())))
        written = {change.path: change.after for change in again.changes}
        return {path: after for path, _, after in changes if after and written.get(path) == after}

    def _in_sandbox(self, request: ModRun) -> Effects:
        link, install = self.environment
        label = f"Running {os.path.basename(request.name)}"
        try:
            run = sandbox.run_in_image if self.is_image else sandbox.run
            effects = long_call(link, self._dialogue, label, run, install, request)
        finally:
            if self.is_image:
                link.close()  # Whatever comes next gets a container that this mod has not touched.
        self._dialogue.progress(label)  # A cancel that came at the very end still counts.
        return effects

    def unpatched(self, catalog: Catalog, paths: Collection[str]) -> dict[str, bytes | None]:
        """The contents that these files would have with every patch reverted."""
        return dict(self._unpatched(self._read(catalog)).contents(list(paths)))

    def edited_before(self, changes: Sequence[Change]) -> list[str]:
        """The files that already differed from the originals. In an image, none counts as edited."""
        link, install = self.environment
        if self.is_image:
            return []
        shipped = link.call(snapshots.snapshot, install, [change.path for change in changes]).shipped
        return [path for path, before, _ in changes if shipped.get(path, digest(before)) != digest(before)]

    def differences(self, catalog: Catalog, ids: Sequence[str], result: ModResult) -> list[str]:
        """The files in which these patches would not give the mod's bytes. Raises if they do not apply."""
        reading = self._read(catalog)
        planned, on_disk = self._files_with(reading, ids), reading.survey.snapshot.files
        got, wanted = {**on_disk, **planned}, {**on_disk, **result.files}
        return sorted(
            path for path in {*planned, *result.files} if path not in got or got[path] != wanted[path]
        )

    def reproduces(self, catalog: Catalog, ids: Sequence[str], result: ModResult) -> bool:
        try:
            return not self.differences(catalog, ids, result)
        except RefusedError:
            return False

    def added_alike(self, catalog: Catalog, patch_id: str, result: ModResult) -> set[str]:
        """The files that the patch adds by itself, and that the mod left with those very bytes."""
        reading = self._read(catalog)
        try:
            alone = self._files_with(reading, [patch_id])
        except RefusedError:
            return set()
        alike = [path for path, _, after in result.effects.changes if after and alone.get(path) == after]
        return {path for path, before in self._unpatched(reading).contents(alike).items() if before is None}

    def erases(self, catalog: Catalog, below: Sequence[str], patch_id: str) -> bool:
        """Whether a patch puts one of the files of those below it back as it was, as a copy over it does."""
        reading = self._read(catalog)
        trial = try_apply(self._unpatched(reading), with_their_needs(reading.survey, [*below, patch_id]))
        return any(
            patch_id in later
            for lower in trial.applied
            for later in erased_files(trial.after, lower).values()
        )

    def _read(self, catalog: Catalog) -> Reading:
        reading = read(self.environment, catalog)
        return reading.including(self.originals, self.originals.values()) if self.originals else reading

    def _unpatched(self, reading: Reading) -> Build:
        return fresh_build(reading).with_files(self.originals)

    def _files_with(self, reading: Reading, ids: Sequence[str]) -> Files:
        """The files to put over those on disk so that only these patches are applied. Raises RefusedError."""
        survey, build = reading.survey, self._unpatched(reading)
        trial = try_apply(build, with_their_needs(survey, ids)).require_fit()
        # A trial downloads nothing, so a file that was downloaded before stands in for its placeholder.
        downloaded = {
            edit.download.path: survey.snapshot.files[edit.download.path]
            for patch_id in trial.applied
            for edit in survey.subjects.by_key[patch_id].edits
            if edit.download and survey.status(patch_id).is_on
        }
        return {**build.changed, **trial.files, **downloaded}


def _went_well(effects: Effects) -> bool:
    return effects.status == 0 and bool(effects.changes) and not shortfall(effects)


def _image_of(environment: Environment) -> Environment | None:
    """The image that a container was started from, with its workspace, if its vLLM is the image's."""
    link, install = environment
    with suppress(PatchbayError), ExitStack() as unless_used:
        if not link.is_image and (target := link.image_target):
            image = targets.connect(target, link.call(workspace_of, install))
            unless_used.callback(image.close)
            (image_install,), _ = image.discover(install.python or install.site_packages)
            ours = link.call(resolver.identity, install, "vllm")
            if image.call(resolver.identity, image_install, "vllm") == ours:
                unless_used.pop_all()
                return Environment(image, image_install)
    return None


# Finds the sources that another, which was adopted apart from them, builds on.

MAX_TRIED = 3  # for each source, since each try is a run


def mod_depends_on(
    mod: Mod,
    patch_id: str | None,
    others: dict[str, set[str]],
    options: AddOptions,
    catalog: Catalog,
    runner: ModRunner,
) -> list[str]:
    """Return the patches that change the mod's result. `patch_id` is None if the mod gave no patch."""
    own = others.get(patch_id or "", set())
    related = [
        other
        for other, files in others.items()
        if other != patch_id and (files & own or any(mod.mentions(os.path.basename(path)) for path in files))
    ]
    for below in _groups(related):
        try:
            result = runner.run(mod, options, catalog, below)
        except RefusedError:
            continue
        made_changes = result.effects.status == 0 and bool(result.effects.changes)
        if patch_id and (lost := runner.added_alike(catalog, patch_id, result)):
            # It overwrites a file that these add too, so they are its rivals.
            rest = {other: files for other, files in others.items() if other == patch_id or not files & lost}
            if len(rest) < len(others):
                return mod_depends_on(mod, patch_id, rest, options, catalog, runner)
        if made_changes and (patch_id is None or not runner.reproduces(catalog, [*below, patch_id], result)):
            return below
        if patch_id and not made_changes:
            continue  # It fails after them: they are alternatives, and `apply` will say so.
        if below == related:
            break
    return []


def diff_depends_on(
    patch: Patch, others: dict[str, set[str]], catalog: Catalog, environment: Environment
) -> list[str]:
    """Return the patches that a diff applies on top of, if it does not apply by itself."""
    related = [other for other, files in others.items() if other != patch.id and files & others[patch.id]]
    return undeclared_needs(read(environment, catalog), patch.id, _groups(related)) if related else []


def _groups(related: list[str]) -> Sequence[list[str]]:
    """The sets of patches to try underneath: all of `related` together, then the first few one by one."""
    if len(related) > 1:
        return [related, *([patch_id] for patch_id in related[:MAX_TRIED])]
    return [related] if related else []
