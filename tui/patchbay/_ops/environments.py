"""Finds the environments and catalogs that --env, --on and --patches name, and enforces --read-only."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from shlex import join
from typing import TYPE_CHECKING, TypeVar

from patchbay._catalog.builtin import builtin_folder
from patchbay._ops.parallel import attempt_each
from patchbay._ops.user_folders import user_catalog
from patchbay._target.core.errors import PatchbayError, StaleError, UsageError
from patchbay._target.core.hints import Hint, Message, option_hint, prefixed
from patchbay._target.core.install import Install
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._transports import targets
from patchbay._transports.link import Link

if TYPE_CHECKING:
    from patchbay._catalog.catalog import Catalog

Result = TypeVar("Result")


class Environment(NamedTuple):
    link: Link
    install: Install

    @property
    def root(self) -> str:
        """The shortest path that names it: its venv if it has one."""
        site, python = self.install.site_packages, self.install.python
        prefix = os.path.dirname(os.path.dirname(python)) if python else ""
        own = prefix not in ("", "/", "/usr", "/usr/local") and site.startswith(prefix + "/")
        return prefix if own else site

    @property
    def label(self) -> str:
        return self.root if self.link.is_local else f"{self.link.name} {self.root}"

    @property
    def options(self) -> tuple[str, ...]:
        """The command-line options that choose it."""
        target = [] if self.link.is_local else ["--on", self.link.name]
        return (*target, "--env", self.root)

    @property
    def as_choice(self) -> str:
        """Its line in a list of environments to choose from."""
        return f"{join(self.options)}  (vLLM {self.install.vllm_version})"

    @property
    def is_writable(self) -> bool:
        return self.install.writable and not self.link.is_image

    def refreshed(self) -> Environment:
        """This environment with its install read again, since vLLM may have been reinstalled."""
        from patchbay._target.discovery.install_finder import at_path

        link, install = self
        now = link.call(at_path, install.site_packages)
        if now.vllm_version == install.vllm_version:
            return self
        return Environment(link, now._replace(python=install.python, python_version=install.python_version))


class Found(NamedTuple):
    environments: list[Environment]
    searched: list[str]
    failures: dict[str, PatchbayError]  # by target


class Scope:
    """What --env, --on and --patches name. It owns the links, one for each target."""

    def __init__(
        self,
        env: str | None = None,
        on: Sequence[str] = (),
        patches: Sequence[str] = (),
        read_only: bool = False,
    ) -> None:
        self.env = env
        self.named = tuple(dict.fromkeys(on))  # as they were typed, with any @NAME
        self.patches = tuple(patches)
        self.read_only = read_only
        self._links: dict[str, Link] = {}

    @cached_property
    def on(self) -> tuple[str, ...]:
        """The targets, with each @NAME replaced by those of its set."""
        if not any(spec.startswith("@") for spec in self.named):
            return self.named
        from patchbay._ops.target_sets import expanded

        return expanded(self.named)

    def link(self, spec: str) -> Link:
        if spec not in self._links:
            link = targets.connect(spec)
            link.read_only = self.read_only
            self._links.setdefault(spec, link)
        return self._links[spec]

    def open(self) -> None:
        """Starts to connect to the named targets, without waiting."""
        for link in [self.link(spec) for spec in self.on]:
            link.open(self.env)

    def close(self) -> None:
        attempt_each(lambda link: link.close(), list(self._links.values()))

    @property
    def own_catalog(self) -> str:
        """Where new patches go."""
        return os.path.abspath(self.patches[0]) if self.patches else user_catalog()

    @property
    def catalog_folders(self) -> list[str]:
        return [*self.patches, user_catalog(), builtin_folder()]

    def catalog(self, missing_ok: bool = False) -> Catalog:
        """Loads the catalog afresh. `missing_ok` is for work that is about to create the first folder."""
        from patchbay._catalog.catalog import load

        for folder in self.patches[1 if missing_ok else 0 :]:
            if not os.path.isdir(folder):
                way = "A catalog is a folder of ID.patch files and ID/patch.toml folders."
                raise UsageError(f"--patches {folder} is not a folder.", next_step=way)
        if self.patches and os.path.exists(os.path.join(self.patches[0], "patch.toml")):
            parent = os.path.dirname(os.path.abspath(self.patches[0]))
            catalog = option_hint("Name its catalog", "--patches", value=parent)
            raise UsageError(f"{self.patches[0]} is one patch.", next_step=catalog)
        return load(self.catalog_folders)

    def find(self) -> Found:
        """The environments on the named targets, or on this machine."""
        return self._find_on(self.on or (targets.LOCAL,))

    def find_in_containers(self) -> Found:
        """The environments in this machine's running containers. Empty if --env or --on was given."""
        return self._find_on([] if self.on or self.env else targets.running_containers())

    def for_reading(self) -> Found:
        """Like `find`, but finding nothing at all is an error."""
        found = self.find()
        if not found.environments:
            raise combined(found.failures) if found.failures else nothing_found(found)
        return found

    def for_writing(self) -> list[Environment]:
        """The one environment of each target. Raises if any target fails, or has none or several."""
        found = self.for_reading()
        if found.failures:
            raise combined(found.failures)
        for spec in self.on or (targets.LOCAL,):
            there = [each for each in found.environments if each.link is self.link(spec)]
            if len(there) > 1:
                where = "" if spec == targets.LOCAL else f" on {spec}"
                choices = [each.as_choice for each in there]
                title = f"There are {len(there)} vLLM environments{where}, so nothing was written."
                raise PatchbayError(title, choices, option_hint("Name one", "--env"))
        return found.environments

    def _find_on(self, specs: Sequence[str]) -> Found:
        links = [self.link(spec) for spec in specs]
        found = Found([], [], {})
        for link, result in zip(
            links, attempt_each(lambda link: link.discover(self.env), links, self.close), strict=True
        ):
            if isinstance(result, PatchbayError):
                found.failures[link.name] = result
                continue
            installs, searched = result
            found.environments.extend(Environment(link, install) for install in installs)
            found.searched.extend(place for place in searched if place not in found.searched)
            if not installs and link.name in self.on:
                way = option_hint("If it is there, name its folder", "--env", "PATH")
                found.failures[link.name] = PatchbayError(f"No vLLM was found on {link.name}.", searched, way)
        return found


def require_writable(environments: Sequence[Environment]) -> None:
    """Refuses under --read-only, or for an image. Every write passes through here, from either front end."""
    for link, _ in environments:
        if link.read_only:
            raise PatchbayError(
                "--read-only is set, so nothing was written.", next_step="Start Patchbay without it to write."
            )
        if link.is_image:
            way = Hint(
                "Bake patches into a new image",
                "export",
                ("ID",),
                flags=("--format", "dockerfile", "--output", "DIR"),
            )
            raise PatchbayError(f"{link.name} can only be read.", next_step=way)


def nothing_found(found: Found) -> PatchbayError:
    ways: list[Message] = [
        Hint("Name it", "", scope=("--env", "/path/to/venv")),
        Hint("If it is in a container, open that", "", scope=("--on", "docker:NAME")),
        Hint("List the containers", "envs"),
        Hint("Try a sample", "", flags=("--demo",)),
    ]
    return PatchbayError("No vLLM was found. Looked in:", found.searched, ways)


def combined(failures: dict[str, PatchbayError]) -> PatchbayError:
    """One error for several places, with the highest exit status."""
    errors = list(failures.values())
    if len(errors) == 1:
        return errors[0]
    places: dict[str, list[str]] = {}
    for place, failure in failures.items():
        places.setdefault(str(failure), []).append(place)
    details: list[Message] = []
    for alike in places.values():
        first = failures[alike[0]]
        details += [
            f"{', '.join(alike)}: {first.title}",
            *(prefixed("  ", each) for each in first.details),
            *first.steps,
        ]
    from patchbay._planning.change.intent import RefusedError

    error = PatchbayError("")
    # If all are of one type, keep it: callers choose the next step by it.
    if all(isinstance(each, StaleError) for each in errors):
        error = StaleError("")
    elif len(refusals := [each for each in errors if isinstance(each, RefusedError)]) == len(errors):
        error = RefusedError(problem for refusal in refusals for problem in refusal.problems)
    error.title, error.details, error.steps = f"{len(errors)} targets failed.", details, []
    error.exit_status = max(each.exit_status for each in errors)
    return error


def on_all(
    work: Callable[[Environment], Result],
    environments: Sequence[Environment],
    stop: Callable[[], None] | None = None,
) -> list[Result]:
    """Every environment's result, worked out in parallel; or one error that names each that failed."""
    results = attempt_each(work, environments, stop)
    failures = {
        environment.label: result
        for environment, result in zip(environments, results, strict=True)
        if isinstance(result, PatchbayError)
    }
    if failures:
        error = combined(failures)
        if len(failures) == 1 and len(environments) > 1:
            error.title = f"{next(iter(failures))}: {error.title}"
        raise error
    return [result for result in results if not isinstance(result, PatchbayError)]
