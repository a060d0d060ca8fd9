"""`docker:[USER@]NAME` and `podman:[USER@]NAME`: a running container."""

from __future__ import annotations

import re

from patchbay._target.core.errors import DeniedError, PatchbayError
from patchbay._target.core.hints import option_hint
from patchbay._transports.client_process import FACT, run_briefly
from patchbay._transports.route import Facts, Route, bad_target, first_match, masked

ENGINES = ("docker", "podman")
LISTING_SECONDS = 3.0
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]*"
_LISTED = rf"^([0-9a-f]{{12}})\w* (?:\S*,)??({_NAME})(?:,\S*)?$"  # legacy links add names with a slash
# Asks beside the exec, so that it costs no time and no second ssh connection.
_INSPECT_AND_EXEC = (
    'name=$1; shift; (set -f; set -- $("$1" container inspect '
    '--format "{{.HostConfig.AutoRemove}} {{.Image}} {{.Config.Image}}" "$name" 2>/dev/null); '
    f'for key in auto-remove image-id image; do echo "{FACT}$key=$1"; [ $# = 0 ] || shift; done) '
    '>&2 </dev/null & exec "$@"'
)


class ContainerRoute(Route):
    def __init__(self, engine: str, spec: str, rest: str, via: Route) -> None:
        parts = re.fullmatch(rf"(?:(\w[\w.:-]*)@)?({_NAME})", rest, re.ASCII)
        if not parts:
            raise bad_target(
                spec, "a container's name is letters, digits, '_', '.' and '-', after USER@ if any"
            )
        self.name = spec
        self._user, self._container = parts.groups()
        self.host, self.login = via.host, via.login
        self.container = (engine, self._container)
        self.short_name = via.short_name if via.host else self._container
        self._as_root = f"{spec.removesuffix(rest)}root@{self._container}"
        self._engine = engine
        self._via = via

    def command(self, argv: list[str]) -> list[str]:
        user = ["--user", self._user] if self._user else []
        # With no keys to detach on, no byte of a file can end the session.
        keys = ["--detach-keys="] if self._engine == "podman" else []
        execute = [
            self._engine,
            "exec",
            "--interactive",
            workspace_flag("."),
            *keys,
            *user,
            self._container,
            *argv,
        ]
        return self._via.command(["sh", "-c", _INSPECT_AND_EXEC, "sh", self._container, *execute])

    def explain(self, complaint: str) -> tuple[str, str] | None:
        engine, container = self._via.login + self._engine, self._container
        if re.search("on running containers|is not running|state improper", complaint, re.I):
            return self._not_running()
        causes = [
            (
                "no such container|no container with name",
                "there is no such container",
                f"List them with: {engine} ps",
            ),
            ("is paused", "the container is paused", f"Resume it with: {engine} unpause {container}"),
            ("is restarting", "the container keeps restarting", f"See why with: {engine} logs {container}"),
            (
                "unable to find user",
                f"the container has no user {self._user}",
                "Name the user by number, as in 0@NAME.",
            ),
            (
                "unable to upgrade to tcp",
                "the engine refused to run a command in it",
                f"Check that it runs, is not paused and has that user, with: {engine} inspect {container}",
            ),
        ]
        return (
            explain_engine(self._engine, complaint)
            or first_match(complaint, causes)
            or self._via.explain(complaint)
        )

    def _not_running(self) -> tuple[str, str]:
        """The cause and next step for a container that is paused or stopped.

        podman has the same words for both, so this asks the engine which it is.
        """
        inspect = [self._engine, "container", "inspect", "--format={{.State.Status}} {{.Config.Image}}"]
        answered, said = run_briefly(self._via.command([*inspect, self._container]), LISTING_SECONDS)
        facts = re.search(r"(?m)^([a-z]+) (\S+)$", masked(said)) if answered else None
        state, image = facts.groups() if facts else ("", "NAME")
        engine = self._via.login + self._engine
        if state == "paused":
            return "the container is paused", f"Resume it with: {engine} unpause {self._container}"
        return (
            "the container is not running",
            f"Start it with `{engine} start {self._container}`, "
            f"or read its image, which is the target {self.host}image:{image}",
        )

    def lacks(self, program: str, complaint: str) -> bool:
        return lacks_program(program, complaint)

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


def explain_engine(engine: str, complaint: str) -> tuple[str, str] | None:
    causes = [
        (
            f"{engine}: (not found|command not found|No such file)",
            f"{engine} is not installed there, or not on PATH",
            f"Install {engine}, or name the other engine.",
        ),
        (
            r"permission denied while trying to connect|connect: permission denied",
            f"this user may not use {engine}'s socket",
            f"Join the group that owns the socket (usually {engine}) and log in again, or use sudo.",
        ),
        (
            "cannot connect to|unable to connect to|error during connect|failed to connect to",
            f"{engine}'s service does not answer",
            f"Start it, or check {'DOCKER_HOST' if engine == 'docker' else 'CONTAINER_HOST'}.",
        ),
    ]
    return first_match(complaint, causes)


def lacks_program(program: str, complaint: str) -> bool:
    """Whether the error says, in the words of runc or of crun, that the container has no such program."""
    name = re.escape(program)
    return bool(re.search(rf'exec: \\*"{name}\\*": |executable file `{name}` not found', complaint))


def running() -> list[str]:
    import shutil
    from concurrent.futures import ThreadPoolExecutor

    def listed(engine: str) -> str:
        succeeded, output = run_briefly([engine, "ps", "--format", "{{.ID}} {{.Names}}"], LISTING_SECONDS)
        return output if succeeded else ""

    engines = [engine for engine in ENGINES if shutil.which(engine)]
    targets: dict[str, str] = {}  # by id, since `docker` may be a front for podman
    with ThreadPoolExecutor() as pool:
        for engine, listing in zip(engines, pool.map(listed, engines), strict=True):
            for container_id, name in re.findall(_LISTED, listing, re.M):
                targets.setdefault(container_id, f"{engine}:{name}")
    return sorted(targets.values())
