"""Finds the environments and catalogs that --env, --on and --patches name, and enforces --read-only."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from shlex import join
from typing import Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar

from patchbay._catalog.catalog import Catalog, builtin_folder
from patchbay._ops.catalog.transaction import load_whole
from patchbay._ops.target_sets import expanded
from patchbay._ops.user_folders import recorded_functions, user_catalog
from patchbay._planning.change.plan import RefusedError
from patchbay._target.core.errors import (
    Hint,
    Message,
    PatchbayError,
    StaleError,
    UsageError,
    option_hint,
    prefixed,
)
from patchbay._target.core.install import Install
from patchbay._target.discovery.install_finder import at_path
from patchbay._transports import targets
from patchbay._transports.containers import Listed
from patchbay._transports.link import Link

Item = TypeVar("Item")
Params = ParamSpec("Params")
Result = TypeVar("Result")

MAX_THREADS = 32


def attempt_each(
    work: Callable[[Item], Result], items: Sequence[Item], stop: Callable[[], None] | None = None
) -> list[Result | PatchbayError]:
    """Runs `work` on the items in parallel, and returns each one's result or PatchbayError, in order.

    It waits for all to end. On Ctrl-C it calls `stop`, to make them end sooner.
    """

    def attempt(item: Item) -> Result | PatchbayError:
        try:
            return work(item)
        except PatchbayError as error:
            return error

    if len(items) < 2:
        return [attempt(item) for item in items]
    with ThreadPoolExecutor(min(len(items), MAX_THREADS)) as pool:
        try:
            return list(pool.map(attempt, items))
        except KeyboardInterrupt:
            if stop:
                stop()
            raise


class Environment(NamedTuple):
    link: Link
    install: Install

    def call(
        self,
        function: Callable[Concatenate[Install, Params], Result],
        *args: Params.args,
        **kwargs: Params.kwargs,
    ) -> Result:
        """Runs a function of `_target` there, with this install as its first argument."""
        return self.link.call(function, self.install, *args, **kwargs)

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
        link, install = self
        now = link.call(at_path, install.site_packages)
        if now.vllm_version == install.vllm_version:
            return self
        return Environment(link, now._replace(python=install.python, python_version=install.python_version))


class Found(NamedTuple):
    environments: list[Environment]
    searched: list[str]
    failures: dict[str, PatchbayError]  # by target
    unopened: Sequence[Listed] = ()  # containers that are down, or may be looping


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
        return expanded(self.named)

    def link(self, spec: str) -> Link:
        if spec not in self._links:
            link = targets.connect(spec)
            link.read_only = self.read_only
            self._links.setdefault(spec, link)
        return self._links[spec]

    def close(self) -> None:
        attempt_each(lambda link: link.end(), list(self._links.values()))

    @property
    def own_catalog(self) -> str:
        """Where new patches go."""
        return os.path.abspath(self.patches[0]) if self.patches else user_catalog()

    @property
    def catalog_folders(self) -> list[str]:
        return [*self.patches, user_catalog(), builtin_folder()]

    def catalog(self, missing_ok: bool = False) -> Catalog:
        """Loads the catalog afresh. `missing_ok` is for work that is about to create the first folder."""
        for folder in self.patches[1 if missing_ok else 0 :]:
            if not os.path.isdir(folder):
                way = "A catalog is a folder of ID.patch files and ID/patch.toml folders."
                raise UsageError(f"--patches {folder} is not a folder.", next_step=way)
        if self.patches and os.path.exists(os.path.join(self.patches[0], "patch.toml")):
            parent = os.path.dirname(os.path.abspath(self.patches[0]))
            catalog = option_hint("Name its catalog", "--patches", value=parent)
            raise UsageError(f"{self.patches[0]} is one patch.", next_step=catalog)
        loaded = load_whole(self.catalog_folders)
        known = {key: loaded.patches[key].knowing(found) for key, found in recorded_functions(loaded.patches)}
        return loaded._replace(patches={**loaded.patches, **known})

    def find(self) -> Found:
        """The environments on the named targets, or on this machine."""
        return self._find_on(self.on or (targets.LOCAL,))

    def find_in_containers(self) -> Found:
        """The environments in this machine's running containers, and the other containers by name.

        Empty if --env or --on was given.
        """
        listed = [] if self.on or self.env else targets.listed_containers()
        steady = [container.target for container in listed if container.is_steady]
        for spec in steady:
            if spec not in self._links:
                self.link(spec).is_chosen = False
        unopened = [container for container in listed if not container.is_steady]
        return self._find_on(steady)._replace(unopened=unopened)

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
            there = [environment for environment in found.environments if environment.link is self.link(spec)]
            if len(there) > 1:
                where = "" if spec == targets.LOCAL else f" on {spec}"
                choices = [environment.as_choice for environment in there]
                title = f"There are {len(there)} vLLM environments{where}, so nothing was written."
                raise PatchbayError(title, choices, option_hint("Name one", "--env"))
        return found.environments

    def _find_on(self, specs: Sequence[str]) -> Found:
        links = [self.link(spec) for spec in specs]
        found = Found([], [], {})
        results = attempt_each(lambda link: link.discover(self.env), links, self.close)
        for link, result in zip(links, results, strict=True):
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
            flags = ("--format", "dockerfile", "--output", "DIR")
            way = Hint("Bake patches into a new image", "export", ("ID",), flags)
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
            *(prefixed("  ", detail) for detail in first.details),
            *first.steps,
        ]
    error = PatchbayError("")
    # If all are of one type, keep it: callers choose the next step by it.
    if all(isinstance(failure, StaleError) for failure in errors):
        error = StaleError("")
    elif len(refusals := [failure for failure in errors if isinstance(failure, RefusedError)]) == len(errors):
        error = RefusedError(problem for refusal in refusals for problem in refusal.problems)
    error.title, error.details, error.steps = f"{len(errors)} targets failed.", details, []
    error.exit_status = max(failure.exit_status for failure in errors)
    return error


class _OfOneNode(Protocol):
    @property
    def environment(self) -> Environment: ...


_Node = TypeVar("_Node", bound=Environment | _OfOneNode)


def on_all(
    work: Callable[[_Node], Result], nodes: Sequence[_Node], stop: Callable[[], None] | None = None
) -> list[Result]:
    """Every node's result, worked out in parallel; or one error that names each that failed.

    A node is an environment, or something of one, such as its reading or its write.
    """
    results = attempt_each(work, nodes, stop)
    failures = {
        (node if isinstance(node, Environment) else node.environment).label: result
        for node, result in zip(nodes, results, strict=True)
        if isinstance(result, PatchbayError)
    }
    if failures:
        error = combined(failures)
        if len(failures) == 1 and len(nodes) > 1:
            error.title = f"{next(iter(failures))}: {error.title}"
        raise error
    return [result for result in results if not isinstance(result, PatchbayError)]
