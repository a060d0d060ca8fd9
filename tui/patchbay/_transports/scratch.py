"""A throw-away container that may be written to, on the engine of another container.

It has no network and no GPU, and only waits on a pipe. When that closes, however it happens, it is removed.
"""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from patchbay._target.core.errors import PatchbayError
from patchbay._transports.client import ClientProcess, SilenceError
from patchbay._transports.containers import ContainerRoute, confinement, removal, throw_away_name
from patchbay._transports.engine import LONGEST_START_SECONDS, Container, Engine
from patchbay._transports.link import Link
from patchbay._transports.route import LinkError, quoted, timeout_seconds
from patchbay._transports.targets import RemoteLink

_NO_SUCH_IMAGE = "no such image|image not known|failed to find image"
_PODMANS_OWN = ("TERM", "container")
_GPUS = "NVIDIA_VISIBLE_DEVICES"


class Image(NamedTuple):
    name: str
    id: str
    config: dict[str, Any]

    @property
    def variables(self) -> dict[str, str]:
        return variables_of(self.config)


def variables_of(config: Mapping[str, Any]) -> dict[str, str]:
    return dict(variable.partition("=")[::2] for variable in config.get("Env") or ())


def find_image(engine: Engine, name: str) -> Image | None:
    """The image, if the engine has it already."""
    try:
        (inspected, *_) = json.loads(engine.run("image", "inspect", "--", name))
    except PatchbayError as error:
        if re.search(_NO_SUCH_IMAGE, str(error.details), re.I):
            return None
        raise
    return Image(name, inspected["Id"].removeprefix("sha256:"), inspected.get("Config") or {})


def image_of(engine: Engine, container: Container) -> Image:
    name = container.inspected["Config"]["Image"]
    if image := find_image(engine, container.image_id):
        return image._replace(name=name)
    raise PatchbayError(f"The image of {engine.name} has been removed.", next_step=f"Fetch {name} again.")


class Scratch:
    """Use it in a `with` block. `mounts` are the host's paths, by their places. They can only be read."""

    def __init__(
        self, engine: Engine, beside: Container, image: Image, mounts: Mapping[str, str] | None = None
    ) -> None:
        self.engine = Engine(engine.client, throw_away_name(), engine.via)
        self._beside, self._image, self._mounts = beside, image, mounts or {}
        self._links: list[Link] = []

    def __enter__(self) -> Scratch:
        # Docker's commit cannot take an entrypoint away again.
        image = self._image
        shell = ["--entrypoint=sh", image.id] if image.config.get("Entrypoint") else [image.id, "sh"]
        run = [self.engine.client, "run", *self._flags(), *shell]
        self._client = client = ClientProcess(self.engine.via.command(run), timeout_seconds())
        try:
            client.write(b"echo patchbay-is-waiting\n")
            client.expect(re.compile(b"patchbay-is-waiting"))
        except BaseException as error:
            self.__exit__()
            if not isinstance(error, (EOFError, SilenceError, BrokenPipeError)):
                raise
            raise LinkError(
                f"No container of {self._image.name} could be run.",
                quoted(client.complaint or client.banner),
                "Check that the image is for that machine, and has `sh`.",
            ) from error
        return self

    def __exit__(self, *error: object) -> None:
        for link in self._links:
            link.close()
        with suppress(PatchbayError):
            self.engine.run(*removal(self._beside.speaks_podman, [self.engine.name]))
        self._client.close_input()
        self._client.end(wait=True)

    def _flags(self) -> list[str]:
        flags = confinement(self._beside.speaks_podman)
        if not self._mounts:
            flags.remove("--no-healthcheck")  # An image that is made of it would keep that.
        flags += [f"--name={self.engine.name}", "--security-opt=label=disable"]
        if self._beside.speaks_podman:
            flags.append("--http-proxy=false")
            flags += [f"--unsetenv={name}" for name in _PODMANS_OWN if name not in self._image.variables]
        if _GPUS in self._image.variables:
            flags.append(f"--env={_GPUS}=void")
        for place, source in self._mounts.items():
            fields = io.StringIO()
            csv.writer(fields, lineterminator="").writerow(
                ["type=bind", f"src={source}", f"dst={place}", "readonly"]
            )
            flags.append(f"--mount={fields.getvalue()}")
        return flags

    def link(self, user: str = "0") -> Link:
        engine = self.engine
        name = f"{engine.via.host}image:{self._image.name}"
        self._links.append(
            RemoteLink(ContainerRoute(engine.client, name, f"{user}@{engine.name}", engine.via))
        )
        return self._links[-1]

    def commit(self) -> str:
        """Makes an image of its files, with no name and with the settings of its own. Returns the id."""
        config, variables = self._image.config, self._image.variables
        changes = [f"{key.upper()} {json.dumps(config.get(key) or [])}" for key in ("Entrypoint", "Cmd")]
        # Docker's client adds the proxies of its own settings, and a commit can only empty a variable.
        for name, value in variables_of(self.engine.inspect().inspected["Config"]).items():
            if value != variables.get(name) and (name in variables or name.lower().endswith("_proxy")):
                changes.append(f"ENV {name}={json.dumps(variables.get(name, ''))}")
        flags = ["--pause=false", "--message=patchbay export", *(f"--change={text}" for text in changes)]
        flags += ["--format=docker", "--quiet"] if self._beside.speaks_podman else []
        said = self.engine.run("commit", *flags, self.engine.name, seconds=LONGEST_START_SECONDS)
        return said.split()[-1].removeprefix("sha256:")
