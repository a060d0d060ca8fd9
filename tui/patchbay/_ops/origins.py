"""Says where each change in a container comes from: its image, a mount, its start, or the container itself.

It asks the engine, and works on a container that is down. Nothing here writes.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property
from typing import NamedTuple

from patchbay._ops.environments import Environment
from patchbay._ops.status import Reading
from patchbay._planning.state.status import State
from patchbay._target.audit.traces import (
    SERVER,
    Script,
    StartCommand,
    Touched,
    Trace,
    traces,
)
from patchbay._target.core.errors import PatchbayError, UsageError, option_hint
from patchbay._target.core.install import Install, digest
from patchbay._target.core.text import printable, public_text
from patchbay._target.scripts.masking import HIDDEN, TOKEN, Mask
from patchbay._target.system.files import is_within
from patchbay._transports.engine import LONGEST_START_SECONDS, Container, Engine, seconds_of
from patchbay._transports.image_layers import build_steps, steps_behind
from patchbay._transports.scratch import variables_of

MAX_WHERE = 400
# With no server in the start to mark its end, a script's work is this soon after it.
SCRIPT_SECONDS = 5


class OriginKind(Enum):
    IMAGE = "image"
    MOUNT = "mount"
    START = "start"
    CONTAINER = "container"


class Origin(NamedTuple):
    kind: OriginKind
    where: str | None = None  # the build step, the path on the host, or the script; never a secret
    unsure: bool = False

    @property
    def sentence(self) -> str:
        said = {
            OriginKind.IMAGE: "the image",
            OriginKind.MOUNT: "a mount",
            OriginKind.START: "the container's start",
            OriginKind.CONTAINER: "the container itself",
        }[self.kind]
        return f"From {said}{' (unsure)' if self.unsure else ''}{f': {self.where}' if self.where else '.'}"


class Mount(NamedTuple):
    source: str  # on the host
    destination: str
    is_bind: bool  # else a volume
    is_writable: bool

    def on_host(self, path: str) -> str:
        return self.source + path[len(self.destination) :]

    def in_container(self, path: str) -> str:
        return self.destination + path[len(self.source) :]

    def has_code(self, install: Install) -> bool:
        roots, place = (install.site_packages, install.package_dir), self.destination
        return any(is_within(place, root) or is_within(root, place) for root in roots)

    def has_site_packages(self, install: Install) -> bool:
        """Then it also keeps the history and the cache hook for the next container."""
        return is_within(install.site_packages, self.destination)

    def outlives_hook(self, install: Install) -> bool:
        return self.has_code(install) and not self.has_site_packages(install)


def origins_of(environment: Environment, paths: Iterable[str], name_steps: bool = True) -> dict[str, Origin]:
    """The origin of each of these changed files, by path. Empty for an environment that is in no container.

    Without `name_steps` it is quicker, and an image's `where` is left out.
    """
    engine, wanted = environment.link.engine, list(paths)
    if engine is None or not wanted:
        return {}
    try:
        return Inquiry(environment, engine, wanted).origins(name_steps)
    except PatchbayError:  # The files have been read, and that much is still worth showing.
        return dict.fromkeys(wanted, Origin(OriginKind.CONTAINER, unsure=True))


def patch_origins(reading: Reading, ids: Sequence[str], name_steps: bool) -> dict[str, list[Origin]]:
    """For each of these patches, or of all, that is on or drifted: the origins of its changed files."""
    if reading.environment.link.engine is None:
        return {}
    snapshot = reading.survey.snapshot
    changed = {path for path, now in snapshot.files.items() if digest(now) != snapshot.shipped.get(path)}
    files = {
        status.id: [path for path in status.files if path in changed]
        for status in reading.statuses(ids)
        if status.is_on or status.state is State.DRIFTED
    }
    found = origins_of(reading.environment, {path for paths in files.values() for path in paths}, name_steps)
    return {
        patch_id: list(dict.fromkeys(found[path] for path in paths if path in found))
        for patch_id, paths in files.items()
    }


def start_of(container: Container) -> StartCommand:
    config = container.inspected["Config"]
    return StartCommand(list(container.command), config.get("WorkingDir") or "/", variables_of(config))


def mounts_of(container: Container) -> list[Mount]:
    """The mounts that outlive the container, the innermost first."""
    mounts = [
        Mount(mount["Source"], posixpath.normpath(mount["Destination"]), mount["Type"] == "bind", mount["RW"])
        for mount in container.inspected["Mounts"] or ()
        if mount["Type"] in ("bind", "volume")
    ]
    return sorted(mounts, key=lambda mount: -len(mount.destination))


def mount_of(mounts: Iterable[Mount], real: str) -> Mount | None:
    return next((mount for mount in mounts if is_within(real, mount.destination)), None)


def engine_of(environment: Environment, purpose: str) -> Engine:
    if environment.link.engine is None:
        way = option_hint("Name one", "--on", "docker:NAME")
        raise UsageError(f"{purpose}, and {environment.label} is in none.", next_step=way)
    return environment.link.engine


def touched_in(engine: Engine, container: Container) -> Touched:
    rows = engine.run("diff", engine.name, seconds=LONGEST_START_SECONDS).splitlines()
    own_layer = {row.partition(" ")[2] for row in rows if "/__pycache__/" not in row}
    return Touched(own_layer, [mount.destination for mount in mounts_of(container)])


def first_server_line(engine: Engine, since: float) -> float | None:
    """When vLLM first wrote to the container's log, in the start that began at this time."""
    words = ["logs", "--timestamps", f"--since={since:.6f}", f"--until={since + LONGEST_START_SECONDS:.6f}"]
    script = ["sh", "-c", _FIRST_SERVER_LINE, "sh", engine.client, *words, engine.name]
    with suppress(PatchbayError, ValueError):
        return seconds_of(engine.run_on_host(script, "logs").split(" ")[0])
    return None


class Inquiry:
    """What the engine and the container's files say of some paths. Each question is asked once, if at all."""

    def __init__(self, environment: Environment, engine: Engine, paths: Sequence[str]) -> None:
        self.environment, self.engine = environment, engine
        self.container = container = engine.inspect()
        self.mounts = mounts_of(container)
        start = start_of(container)
        self._variables = start.variables
        self.scripts, self.starts_server, self.files, self.sought = environment.call(
            traces, list(paths), start
        )

    def mount_of(self, real: str) -> Mount | None:
        return mount_of(self.mounts, real)

    def on_host(self, real: str) -> str | None:
        mount = self.mount_of(real)
        return mount.on_host(real) if mount else None

    def origins(self, name_steps: bool = False) -> dict[str, Origin]:
        found = {path: self.origin(path) for path in self.files}
        baked = [path for path, origin in found.items() if origin.kind is OriginKind.IMAGE]
        return found | self._build_steps(baked) if baked and name_steps else found

    def origin(self, path: str) -> Origin:
        trace = self.files[path]
        if source := self.on_host(trace.real):
            return Origin(OriginKind.MOUNT, source)
        if not self._differs_from_image(trace.real):
            return Origin(OriginKind.IMAGE)
        script, unsure = self.script_behind(path)
        if script:
            return Origin(OriginKind.START, self.name_of(script), unsure)
        return Origin(OriginKind.CONTAINER, None, unsure)

    def name_of(self, script: Script) -> str:
        if script.path:
            return self.on_host(script.path) or script.path
        command = self.container.command
        is_inline = len(command) > 2 and re.fullmatch(r"-[a-z]*c[a-z]*", command[1])
        text = SERVER.split(" ".join(command[2:] if is_inline else command), maxsplit=1)[0]
        text = re.sub(r"[\s;&]*(exec\s+)?(\S*python\S*\s+-m\s+)?$", "", text)
        return public_command(text, self._variables.items())

    def script_behind(self, path: str) -> tuple[Script | None, bool]:
        """The start script that changed a file of the container's own layer, and whether that is unsure."""
        trace = self.files[path]
        mods = [script for script in trace.named_by if script.is_mod and script.is_run]
        naming = [*trace.copied_by, *(script for script in trace.named_by if not script.is_mod)]
        if trace.write and mods and (trace.is_only_ours or (trace.write.is_by_mod and not naming)):
            return mods[-1], False
        if trace.is_only_ours:
            return None, False
        if naming:
            run = [script for script in naming if script.is_run]
            # The last to be named is the innermost: the script itself, and not the one that calls it.
            script = max(run or naming, key=self.scripts.index)
            is_sure = bool(run) and (trace.write is not None or self._start_before(trace) is not None)
            return script, not is_sure
        return (None, False) if trace.write else self._by_its_time(trace)

    def _by_its_time(self, trace: Trace) -> tuple[Script | None, bool]:
        """For a file that no script names, as when one loops over a folder or unpacks an archive."""
        inline, *others = self.scripts
        scripts = [script for script in others if script.is_run and not script.is_mod]
        if not others and self.name_of(inline):
            scripts = [inline]
        started = self._start_before(trace)
        if not scripts or started is None:
            return None, False
        if not self.starts_server:
            return None, bool(others) and trace.changed - started < SCRIPT_SECONDS
        spoke = self._server_spoke(started)
        if spoke is not None and spoke < trace.changed:
            return None, False
        return scripts[-1], spoke is None or len(scripts) > 1

    def _start_before(self, trace: Trace) -> float | None:
        """The start that was under way when the file changed: the latest, or the first."""
        for started in (self.container.started, seconds_of(self.container.inspected["Created"])):
            # An engine notes the start once the command is running, and a script can be quicker.
            if -1 < trace.changed - started < LONGEST_START_SECONDS:
                return started
        return None

    def _server_spoke(self, since: float) -> float | None:
        """When vLLM first wrote to the container's log after that start."""
        return next((time for time in self._server_lines if time > since), None)

    @cached_property
    def _server_lines(self) -> list[float]:
        created, started = seconds_of(self.container.inspected["Created"]), self.container.started
        stamps = (first_server_line(self.engine, since) for since in dict.fromkeys([created, started]))
        return [stamp for stamp in stamps if stamp is not None]

    def _differs_from_image(self, real: str) -> bool:
        changed, removed = self._own_layer
        return real in changed or any(is_within(real, folder) for folder in removed)

    @cached_property
    def _own_layer(self) -> tuple[set[str], list[str]]:
        rows = [line.partition(" ") for line in self.engine.run("diff", self.engine.name).splitlines()]
        return {path for _, _, path in rows}, [path for kind, _, path in rows if kind == "D"]

    def _build_steps(self, paths: list[str]) -> dict[str, Origin]:
        steps = build_steps(self.engine, self.container)
        modified = {self.files[path].real: self.files[path].modified for path in paths}
        python = self.environment.install.python or ""
        behind = steps_behind(self.engine, self.container, steps, modified, python)
        shown = public_steps([step.text for step in steps], self._variables.items())
        found = {}
        for path in paths:
            candidates, is_sure = behind[self.files[path].real]
            text = shown(candidates[0].text) if candidates else ""
            where = text or f"a layer of {self.container.inspected['Config']['Image']} with no command"
            found[path] = Origin(OriginKind.IMAGE, where, not is_sure)
        return found


# vLLM's own lines, such as "(APIServer pid=1) INFO 12-25 09:14:01", and those of its web server.
_FIRST_SERVER_LINE = (
    '"$@" 2>&1 | grep -m 1 -aE '
    '"pid=[0-9]+[)]|(INFO|WARNING|ERROR|DEBUG)( [0-9]+-[0-9]+ |:     )|^[^ ]+ Traceback"'
)


# A build step or a command as it may be shown.

_SHELL = r"\S*sh (?:-\S+ (?:pipefail )?)*?-c "
_SETTING = re.compile(r"(?s)(\w+)=(.*?)(?= \w+=|$)")
_PLACES = ("HOME", "HOSTNAME", "LOGNAME", "PATH", "PWD", "USER")  # Every process can see them.
_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s;&|"']+)"""
_SECRET = r"[\w.-]*(?:key|token|secret|pass|pwd|auth|credential|login)[\w.-]*"
_GIVEN_VALUES = (
    rf"""((?:^|[\s;&(])[A-Za-z_]\w*=)(?!["']?\$)(?:{_VALUE})+""",
    rf"(?i)((?<![\w/]){_SECRET}[=:]\s*(?:(?:bearer|basic|token)\s+)?){_VALUE}",
    rf"(?i)((?:\s--?{_SECRET}|\s--user|\s-u|\bbearer|\bbasic)\s+){_VALUE}",
    f"(){TOKEN}",
)


def public_command(text: str, variables: Iterable[tuple[str, str]]) -> str:
    """The command on one line, with no variable's value, whether it is given or set in the command.

    Logins, and words that look like keys, are hidden as well.
    """
    # One at a time, since a name may have had several values.
    for name, value in sorted(set(variables), key=lambda pair: (-len(pair[1]), pair)):
        text = Mask({name: value}).text(text) if name not in _PLACES else text
    text = public_text(text)
    for pattern in _GIVEN_VALUES:
        text = re.sub(pattern, rf"\1{HIDDEN}", text)
    text = printable(" ".join(text.split()))
    return text if len(text) <= MAX_WHERE else f"{text[: MAX_WHERE - 1]}…"


def public_steps(steps: Sequence[str], variables: Iterable[tuple[str, str]]) -> Callable[[str], str]:
    """Gives the function that shows one of an image's build steps as its Dockerfile has it."""
    parts = {step: _split_step(step) for step in steps}
    given = [*variables, *(pair for settings, _ in parts.values() for pair in _SETTING.findall(settings))]

    @cache
    def shown(step: str) -> str:
        instruction = parts[step][1]
        if instruction is None:
            return f"RUN {HIDDEN} (step {steps.index(step) + 1} of its history)"
        return public_command(instruction, given)

    return shown


def _split_step(step: str) -> tuple[str, str | None]:
    """The variables that an engine has recorded in a step, and its instruction if that can be told apart."""
    step = re.sub(r"^/bin/sh -c #\(nop\)\s*", "", step.removesuffix(" # buildkit"))
    if step.startswith(("ARG ", "ENV ")):
        return step, step[:3]
    if not re.match(r"(RUN )?\|\d+ ", step):
        return "", re.sub(rf"^(?:RUN )?{_SHELL}", "RUN ", step)
    # Build arguments come first, unquoted. Only what follows the last shell is sure to be none of them.
    split = re.fullmatch(rf"(?s)(.*) {_SHELL}(.*)", step)
    return (split[1], f"RUN {split[2]}") if split else (step, None)
