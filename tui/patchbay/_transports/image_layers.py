"""Finds the step of an image's build that last changed a file."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from patchbay._target.audit.traces import InLayers, in_layers
from patchbay._target.core.errors import PatchbayError
from patchbay._transports.containers import EngineRoute, confinement, throw_away_name
from patchbay._transports.engine import Container, Engine, seconds_of
from patchbay._transports.targets import RemoteLink

_CHANGES_NO_FILE = re.compile(
    r"(/bin/sh -c #\(nop\)\s+)?"
    r"(ARG|CMD|ENTRYPOINT|ENV|EXPOSE|HEALTHCHECK|LABEL|MAINTAINER|ONBUILD|SHELL|STOPSIGNAL|USER|VOLUME|WORKDIR)\b"
)


class BuildStep(NamedTuple):
    text: str  # as the engine has it, secrets and all
    finished: float
    has_bytes: bool


class Candidates(NamedTuple):
    steps: list[BuildStep]  # the likeliest first
    is_sure: bool


def build_steps(engine: Engine, container: Container) -> list[BuildStep]:
    """The steps that built the container's image, the first one first."""
    said = engine.run("history", "--no-trunc", "--human=false", "--format={{json .}}", container.image_id)
    try:
        if container.speaks_podman:
            rows = [(row.get("CreatedBy"), row["created"], row["size"]) for row in json.loads(said)]
        else:
            objects = map(json.loads, said.splitlines())
            rows = [(row["CreatedBy"], row["CreatedAt"], row["Size"]) for row in objects]
        return [BuildStep(text or "", seconds_of(time), int(size) > 0) for text, time, size in reversed(rows)]
    except (ValueError, LookupError, TypeError):  # The file is the image's all the same.
        return []


def steps_behind(
    engine: Engine, container: Container, steps: list[BuildStep], modified: Mapping[str, float], python: str
) -> dict[str, Candidates]:
    """The steps that may have last changed each file. `modified` has the files' times, by their real paths.

    The layers themselves tell. Where the engine's storage hides them, names and times give a guess.
    """
    steps = [step for step in steps if step.has_bytes or not _CHANGES_NO_FILE.match(step.text)]
    layers = _read_layers(engine, container, list(modified), python)
    found = {}
    for path, time in modified.items():
        index = layers.last_changed_in.get(path) if layers else None
        possible = _steps_of_layer(steps, layers.has_bytes, index) if layers and index is not None else steps
        found[path] = Candidates(_likeliest_first(possible, path, time), len(possible) == 1)
    return found


def _steps_of_layer(steps: list[BuildStep], has_bytes: list[bool], index: int) -> list[BuildStep]:
    """An engine does not say which steps made a layer, only which ones added bytes."""
    sized = [number for number, step in enumerate(steps) if step.has_bytes]
    if len(sized) == len(has_bytes):
        return [steps[sized[index]]]
    if len(steps) == len(has_bytes):
        return [steps[index]]
    if len(sized) != sum(has_bytes):
        return steps
    below = sum(has_bytes[:index])
    if has_bytes[index]:
        return [steps[sized[below]]]
    bounds = [-1, *sized, len(steps)]
    return steps[bounds[below] + 1 : bounds[below + 1]]


def _likeliest_first(steps: list[BuildStep], path: str, modified: float) -> list[BuildStep]:
    naming = [step for step in reversed(steps) if "/".join(path.split("/")[-2:]) in step.text]
    # Docker gives whole seconds.
    at_the_time = [step for step in steps if step.finished >= int(modified)]
    return list(dict.fromkeys([*naming, *at_the_time, *reversed(steps)]))


def _read_layers(engine: Engine, container: Container, paths: list[str], python: str) -> InLayers | None:
    storage = (container.inspected.get("GraphDriver") or {}).get("Data") or {}
    lower = [folder for folder in reversed(storage.get("LowerDir", "").split(":")) if folder]
    folders = [folder for folder in lower if not folder.endswith("-init/diff")]  # Docker's own, for /etc
    if not folders:
        return None
    route = _LayersRoute(engine, container, folders)
    link = RemoteLink(route)
    try:
        link.open(python)
        return link.call(in_layers, route.mounted_at, paths)
    except PatchbayError:
        return None
    finally:
        link.close()


class _LayersRoute(EngineRoute):
    """A throw-away container of the image, which sees each of its layers read-only."""

    makes_its_target = True

    def __init__(self, engine: Engine, container: Container, folders: list[str]) -> None:
        self.name = self.short_name = f"the image of {engine.name}"
        self.mounted_at = [f"/patchbay/{index}" for index in range(len(folders))]
        self._engine, self._container, self._folders = engine, container, folders

    def command(self, argv: list[str]) -> list[str]:
        flags = [
            *confinement(self._container.speaks_podman),
            "--user=0",
            "--security-opt=label=disable",
            "--env=NVIDIA_VISIBLE_DEVICES=void",
            f"--name={throw_away_name()}",
            f"--entrypoint={argv[0]}",
            *(
                f"--mount=type=bind,src={folder},dst={place},readonly"
                for folder, place in zip(self._folders, self.mounted_at, strict=True)
            ),
        ]
        image = self._container.image_id
        return self._engine.via.command([self._engine.client, "run", *flags, image, *argv[1:]])
