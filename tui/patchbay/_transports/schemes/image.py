"""`image:NAME`: a throw-away container with no network, from an image that is already there."""

from __future__ import annotations

import os
import re

from patchbay._transports.client_process import run_briefly
from patchbay._transports.route import Facts, LinkError, Route, bad_target, quoted, timeout_seconds
from patchbay._transports.schemes.container import ENGINES, explain_engine, lacks_program, workspace_flag

_REFERENCE = re.compile(r"[A-Za-z0-9][\w.:/@+-]*", re.ASCII)
# It ends when its input does, and --rm then removes it: that holds even if Patchbay is killed.
_CONFINEMENT = (
    *("--rm", "--interactive", "--pull=never", "--network=none", "--no-healthcheck", "--log-driver=none"),
    *("--security-opt=no-new-privileges", "--user=0"),
)


class ImageRoute(Route):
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
        container = f"patchbay-{os.urandom(6).hex()}"
        self._containers.append(container)
        keys = ["--detach-keys="] if self._engine == "podman" else []
        flags = [*_CONFINEMENT, self._workspace, *keys, f"--name={container}", f"--entrypoint={argv[0]}"]
        return self._via.command([self._engine, "run", *flags, self._image, *argv[1:]])

    def explain(self, complaint: str) -> tuple[str, str] | None:
        return explain_engine(self._engine, complaint) or self._via.explain(complaint)

    def lacks(self, program: str, complaint: str) -> bool:
        return lacks_program(program, complaint)

    def is_ephemeral(self, facts: Facts) -> bool:
        return True

    def image(self, facts: Facts) -> str | None:
        return self._image

    def clean_up(self) -> None:
        containers, self._containers = self._containers, []
        if containers:
            at_once = ["--time=0"] if self._engine == "podman" else []
            self._run([self._engine, "rm", "--force", "--volumes", *at_once, *containers])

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
