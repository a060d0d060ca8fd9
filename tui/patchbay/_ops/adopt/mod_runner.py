"""Runs a mod in a sandbox, on top of chosen patches, and checks a patch against what it wrote."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress

from patchbay._catalog.catalog import Catalog
from patchbay._ops.adopt.convert import AddOptions
from patchbay._ops.adopt.sources import Mod
from patchbay._ops.adopt.trial_apply import changes_for
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.long_calls import long_call
from patchbay._ops.profiles import applied_once
from patchbay._ops.recipes.secrets import is_secret
from patchbay._ops.status import read
from patchbay._planning.change.intent import RefusedError
from patchbay._planning.state.status import State
from patchbay._target.core.digests import digest
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.paths import in_workspace
from patchbay._target.core.requests import Change
from patchbay._target.packages import resolver, snapshots
from patchbay._target.packages.workspace import workspace_of
from patchbay._target.scripts import in_image, sandbox
from patchbay._target.scripts.effects import Effects
from patchbay._target.scripts.mod_run import ModRun
from patchbay._transports import targets

_VARIABLE = re.compile(rb"\b[A-Z][A-Z\d_]+\b")
# These differ between any two containers, or are the sandbox's to set.
_NOT_INHERITED = {"HOME", "HOSTNAME", "OLDPWD", "PATH", "PWD", "SHLVL", "TERM", "USER", "WORKSPACE_DIR"}


class ModResult(NamedTuple):
    effects: Effects
    files: dict[str, bytes | None]  # after the mod, each file that it or the patches below it changed


class ModRunner:
    def __init__(self, environments: Sequence[Environment], dialogue: Dialogue) -> None:
        self._dialogue = dialogue
        # An image comes first: it needs no namespaces, and no launcher has run mods in it.
        self._named = next((each for each in environments if each.link.is_image), environments[0])
        self.environment = _image_of(self._named) or self._named
        self.is_image = self.environment.link.is_image
        self._inherited: dict[str, dict[str, str]] = {}  # by the mod's digest

    def close(self) -> None:
        """Removes the container of an image that only this runner asked for."""
        if self.environment is not self._named:
            self.environment.link.close()

    def applied(self, catalog: Catalog) -> dict[str, set[str]]:
        """The patches that a mod which is added by itself may build on, each with its files."""
        if self._named.link.is_image:
            return {}
        survey = read(self._named, catalog).survey
        # In a container, what Patchbay did not apply is the launcher's work, perhaps this very mod's.
        return {
            each: set(survey.status(each).files)
            for each in sorted(applied_once(survey))
            if each in catalog.patches and survey.status(each).state is State.PATCHED
            if not self.is_image or survey.on_disk(each).journaled
        }

    def in_image(self, catalog: Catalog) -> list[str]:
        return sorted(applied_once(read(self.environment, catalog).survey)) if self.is_image else []

    def container_variables(self, mod: Mod) -> dict[str, str]:
        """The environment variables that the mod mentions and that were set on the container, not its image.

        These come from `docker run -e`. Secrets are left out.
        """
        if self.environment is self._named:
            return {}
        if mod.digest not in self._inherited:
            named = {name.decode() for text in mod.files.values() for name in _VARIABLE.findall(text)}
            names = sorted(named - _NOT_INHERITED)
            own, images = (
                each.link.call(in_image.variables_among, names) for each in (self._named, self.environment)
            )
            self._inherited[mod.digest] = {
                name: value
                for name, value in own.items()
                if images.get(name) != value and not is_secret(name, value)
            }
        return self._inherited[mod.digest]

    def run(self, mod: Mod, options: AddOptions, catalog: Catalog, below: Sequence[str]) -> ModResult:
        """Runs the mod in a sandbox or throw-away container, with the patches `below` on and the others off.

        Patches that an image already has on stay on.
        """
        link, install = self.environment
        reading = read(self.environment, catalog)
        base = {change.path: change for change in changes_for(reading, below)}
        files = reading.survey.snapshot.files
        # Their files may be as they leave them already, and so not among the changes.
        theirs = {path: files.get(path) for each in below for path in reading.survey.status(each).files}
        for path in filter(in_workspace, theirs):  # The sandbox's workspace starts empty.
            base.setdefault(path, Change(path, theirs[path], theirs[path]))
        argv = [*mod.argv, *options.arguments]
        variables = {**self.container_variables(mod), **dict(options.variables)}
        request = ModRun(mod.name, argv, mod.files, variables, options.seconds, list(base.values()))
        try:
            run = in_image.run if self.is_image else sandbox.run
            effects = long_call(link, self._dialogue, f"Running {mod.name}", run, install, request)
        finally:
            if self.is_image:
                link.close()  # Whatever comes next gets a container that this mod has not touched.
        self._dialogue.progress(f"Running {mod.name}")  # A cancel that came at the very end still counts.
        written = {each.path: each.after for each in (*base.values(), *effects.changes)}
        return ModResult(effects, {**theirs, **written})

    def unpatched(self, catalog: Catalog, paths: Collection[str]) -> dict[str, bytes | None]:
        """The contents that these files would have with every patch off."""
        reading = read(self.environment, catalog).including(paths)
        files = {
            **reading.survey.snapshot.files,
            **{each.path: each.after for each in changes_for(reading, [])},
        }
        return {path: files[path] for path in paths}

    def edited_before(self, changes: Sequence[Change]) -> list[str]:
        """The files that already differed from the originals. In an image, none counts as edited."""
        link, install = self.environment
        if self.is_image:
            return []
        shipped = link.call(snapshots.snapshot, install, [each.path for each in changes]).shipped
        return [path for path, before, _ in changes if shipped.get(path, digest(before)) != digest(before)]

    def not_original(self, catalog: Catalog, paths: Sequence[str]) -> list[str]:
        """Those of these files that still differ from the originals with every patch off."""
        link, install = self.environment
        shipped = link.call(snapshots.snapshot, install, list(paths)).shipped
        return [
            path
            for path, content in self.unpatched(catalog, paths).items()
            if shipped.get(path) != (None if content is None else digest(content))
        ]

    def differences(self, catalog: Catalog, ids: Sequence[str], result: ModResult) -> list[str]:
        """The files in which these patches would not give the mod's bytes. Raises if they cannot go on."""
        reading = read(self.environment, catalog)
        planned = {each.path: each.after for each in changes_for(reading, ids)}
        on_disk = reading.survey.snapshot.files
        got, wanted = {**on_disk, **planned}, {**on_disk, **result.files}
        return sorted(
            path for path in {*planned, *result.files} if path not in got or got[path] != wanted[path]
        )

    def reproduces(self, catalog: Catalog, ids: Sequence[str], result: ModResult) -> bool:
        try:
            return not self.differences(catalog, ids, result)
        except RefusedError:
            return False


def _image_of(environment: Environment) -> Environment | None:
    """The image that a container was started from, with its workspace, if its vLLM is the image's."""
    link, install = environment
    with suppress(PatchbayError), ExitStack() as unless_used:
        if not link.is_image and (target := link.image_target):
            image = targets.connect(target, link.call(workspace_of, install))
            unless_used.callback(image.close)
            (there,), _ = image.discover(install.python or install.site_packages)
            if image.call(resolver.identity, there, "vllm") == link.call(resolver.identity, install, "vllm"):
                unless_used.pop_all()
                return Environment(image, there)
    return None
