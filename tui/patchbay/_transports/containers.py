"""Containers: `docker:[USER@]NAME`, `podman:[USER@]NAME`, and a throw-away one for `image:NAME`."""

from __future__ import annotations

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from patchbay._target.core.errors import DeniedError, PatchbayError, option_hint
from patchbay._target.core.text import count
from patchbay._transports.client import FACT, run_briefly
from patchbay._transports.engine import (
    ENGINES,
    NO_SUCH_CONTAINER,
    Container,
    Engine,
    NoContainerError,
    explain_engine,
)
from patchbay._transports.route import (
    Facts,
    LinkError,
    Route,
    bad_target,
    first_match,
    quoted,
    timeout_seconds,
)

LISTING_SECONDS = 3.0
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
SIDECAR_LABEL = "patchbay.sidecar"
_THROW_AWAY = re.compile(r"patchbay-[0-9a-f]{12}(-list)?")
_LISTED = rf"^([0-9a-f]{{12}})\w* (?:\S*,)??({_NAME})(?:,\S*)?$"  # legacy links add names with a slash
# Asks beside the exec, so that it costs no time and no second ssh connection.
_INSPECT_AND_EXEC = (
    'name=$1; shift; (set -f; set -- $("$1" container inspect '
    '--format "{{.HostConfig.AutoRemove}} {{.RestartCount}} {{.Image}} {{.Config.Image}}" '
    '"$name" 2>/dev/null); '
    f'for key in auto-remove restarts image-id image; do echo "{FACT}$key=$1"; [ $# = 0 ] || shift; done) '
    '>&2 </dev/null & exec "$@"'
)


class EngineRoute(Route):
    """A route into a container, whose runtime is runc or crun."""

    def lacks(self, program: str, complaint: str) -> bool:
        name = re.escape(program)
        return bool(re.search(rf'exec: \\*"{name}\\*": |executable file `{name}` not found', complaint))


class ContainerRoute(EngineRoute):
    def __init__(self, engine: str, spec: str, rest: str, via: Route) -> None:
        parts = re.fullmatch(rf"(?:(\w[\w.:-]*)@)?({_NAME})", rest, re.ASCII)
        if not parts:
            raise bad_target(
                spec, "a container's name is letters, digits, '_', '.' and '-', after USER@ if any"
            )
        self.name = spec
        self.user, self._container = parts.groups()
        self.host, self.login = via.host, via.login
        self.container = (engine, self._container)
        self.short_name = via.short_name if via.host else self._container
        self._as_root = f"{spec.removesuffix(rest)}root@{self._container}"
        self.engine = Engine(engine, self._container, via)
        self._engine = engine
        self._via = via

    def command(self, argv: list[str]) -> list[str]:
        user = ["--user", self.user] if self.user else []
        flags = ["--interactive", workspace_flag("."), *_no_detach_keys(self._engine == "podman"), *user]
        execute = [self._engine, "exec", *flags, self._container, *argv]
        return self._via.command(["sh", "-c", _INSPECT_AND_EXEC, "sh", self._container, *execute])

    def explain(self, complaint: str) -> tuple[str, str] | None:
        engine, container = self._via.login + self._engine, self._container
        causes = [
            (
                NO_SUCH_CONTAINER,
                "there is no such container",
                f"List them with: {engine} ps --all",
            ),
            (
                "unable to find user",
                f"the container has no user {self.user}",
                "Name the user by number, as in 0@NAME.",
            ),
            (
                "unable to upgrade to tcp",
                "the engine refused to run a command in it",
                f"Check that it has that user, with: {engine} inspect {container}",
            ),
        ]
        return (
            explain_engine(self._engine, complaint)
            or first_match(complaint, causes)
            or self._via.explain(complaint)
        )

    def advise(self, error: PatchbayError, user_id: int) -> None:
        if user_id and isinstance(error, DeniedError):
            error.details.append(f"The container runs commands as user {user_id}, not as root.")
            error.steps.append(option_hint("Work as root there", "--on", value=self._as_root))

    def is_ephemeral(self, facts: Facts) -> bool:
        return facts("auto-remove") == "true"

    def image(self, facts: Facts) -> str | None:
        return facts("image") or None

    def image_id(self, facts: Facts) -> str | None:
        return (facts("image-id") or "").removeprefix("sha256:")[:12] or None


def workspace_flag(folder: str) -> str:
    """The engine's flag that sets the workspace in a container.

    Launchers run mods with the container's working folder, ".", as theirs.
    """
    return f"--env=PATCHBAY_WORKSPACE={folder}"


def throw_away_name() -> str:
    return f"patchbay-{os.urandom(6).hex()}"


def _no_detach_keys(is_podman: bool) -> list[str]:
    """With no keys to detach on, no byte of a file can end the session."""
    return ["--detach-keys="] if is_podman else []


def confinement(is_podman: bool) -> list[str]:
    """The flags of `run` for a throw-away container.

    It ends when its input does, and --rm then removes it: that holds even if Patchbay is killed.
    """
    return [
        *("--rm", "--interactive", "--pull=never", "--network=none", "--no-healthcheck", "--log-driver=none"),
        "--security-opt=no-new-privileges",
        *_no_detach_keys(is_podman),
    ]


def removal(is_podman: bool, names: list[str]) -> list[str]:
    """The client's arguments that remove throw-away containers at once."""
    return ["rm", "--force", "--volumes", *(["--time=0"] if is_podman else []), *names]


class Listed(NamedTuple):
    """A container as its engine alone shows it."""

    target: str
    state: str
    restarts: int
    has_crashed: bool  # or may be in a restart loop
    bound: tuple[str, ...] = ()  # the files and folders of its host that it mounts

    @property
    def is_steady(self) -> bool:
        return self.state == "running" and not self.has_crashed

    @property
    def summary(self) -> str:
        return f"{self.state}, after {count(self.restarts, 'restart')}" if self.restarts else self.state


def listed(via: Route) -> list[Listed]:
    """Each container there that runs, or is down and looks like vLLM's. Crashed ones first."""
    engines = [engine for engine in ENGINES if via.host or shutil.which(engine)]
    found: dict[str, Listed] = {}  # by id, since `docker` may be a front for podman
    with ThreadPoolExecutor() as pool:
        for listing in pool.map(partial(_listed_by, via), engines):
            found = listing | found
    return sorted(found.values(), key=lambda one: (not one.has_crashed, not one.is_steady, one.target))


def _listed_by(via: Route, engine: str) -> dict[str, Listed]:
    ask = via.command([engine, "ps", "--all", "--format", "{{.ID}} {{.Names}}"])
    answered, output = run_briefly(ask, timeout_seconds() if via.host else LISTING_SECONDS)
    names = dict(re.findall(_LISTED, output, re.M) if answered else ())
    names = {short_id: name for short_id, name in names.items() if not _THROW_AWAY.fullmatch(name)}
    found = {}
    for container in _inspected(via, engine, list(names)):
        short_id = container.id[:12]
        if container.is_running or _looks_like_vllm(container):
            target, has_crashed = f"{via.host}{engine}:{names[short_id]}", container.has_crashed
            # One that loops is up for most of the time.
            has_crashed |= container.may_be_looping
            bound = (one["Source"] for one in container.inspected["Mounts"] or () if one["Type"] == "bind")
            found[short_id] = Listed(target, container.state, container.restarts, has_crashed, tuple(bound))
    return found


def _inspected(via: Route, engine: str, ids: list[str]) -> list[Container]:
    try:
        return Engine(engine, ids[0], via).inspect_all(ids) if ids else []
    except NoContainerError:  # One has gone since it was listed.
        return [container for one in ids if len(ids) > 1 for container in _inspected(via, engine, [one])]
    except PatchbayError:
        return []


def _looks_like_vllm(container: Container) -> bool:
    config = container.inspected["Config"]
    variables = [variable.partition("=")[0] for variable in config.get("Env") or ()]
    signs = [container.inspected["Name"], config["Image"], config.get("WorkingDir"), config.get("Labels")]
    return bool(re.search("vllm|sparkrun", str([*signs, *variables, *container.command]), re.I))


# `image:NAME`: a throw-away container with no network, from an image that is already there.

_REFERENCE = re.compile(r"[A-Za-z0-9][\w.:/@+-]*", re.ASCII)


class ImageRoute(EngineRoute):
    is_image = True
    makes_its_target = True

    def __init__(self, spec: str, image: str, via: Route, workspace: str) -> None:
        if not _REFERENCE.fullmatch(image):
            raise bad_target(spec, "an image is named as in vllm/vllm-openai:latest")
        self.name = spec
        self.host, self.login = via.host, via.login
        self.short_name = via.short_name if via.host else image
        self._image = image
        self._via = via
        self._workspace = workspace_flag(workspace)
        self._engine = ""
        self._containers: list[str] = []

    def command(self, argv: list[str]) -> list[str]:
        self._engine = self._engine or self._engine_with_image()
        container = throw_away_name()
        self._containers.append(container)
        flags = [*confinement(self._engine == "podman"), "--user=0", self._workspace]
        flags += [f"--name={container}", f"--entrypoint={argv[0]}"]
        return self._via.command([self._engine, "run", *flags, self._image, *argv[1:]])

    def explain(self, complaint: str) -> tuple[str, str] | None:
        return explain_engine(self._engine, complaint) or self._via.explain(complaint)

    def is_ephemeral(self, facts: Facts) -> bool:
        return True

    def image(self, facts: Facts) -> str | None:
        return self._image

    def clean_up(self) -> None:
        containers, self._containers = self._containers, []
        if containers:
            self._run([self._engine, *removal(self._engine == "podman", containers)])

    def _run(self, argv: list[str]) -> tuple[bool, str]:
        return run_briefly(self._via.command(argv), timeout_seconds())

    def _engine_with_image(self) -> str:
        answers = []
        for engine in ENGINES:
            found, complaint = self._run([engine, "image", "inspect", "--format={{.Id}}", self._image])
            if found:
                return engine
            explained = explain_engine(engine, complaint)
            if not explained and (on_the_way := self._via.explain(complaint)):
                raise LinkError(
                    f"Cannot reach {self.name}: {on_the_way[0]}.", quoted(complaint), on_the_way[1]
                )
            answers += [f"{explained[0]}. {explained[1]}"] if explained else quoted(f"{engine}: {complaint}")
        raise LinkError(
            f"Cannot reach {self.name}: no engine offers that image, and Patchbay never pulls one.",
            answers,
            f"Check the name, or fetch it with: {self._via.login}docker pull {self._image}",
        )
