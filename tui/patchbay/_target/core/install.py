"""An installed vLLM: what is known of it, and how its files are named and told apart."""

from __future__ import annotations

import hashlib
from typing import NamedTuple


class Install(NamedTuple):
    site_packages: str
    package_dir: str  # vLLM's real folder; outside site_packages in an editable install
    python: str | None  # unresolved, so that it still names its venv; None for a bare folder
    python_version: str | None  # "3.12"
    vllm_version: str | None
    editable: bool
    writable: bool
    other_sites: tuple[str, ...] = ()  # further site folders that this Python imports from
    reads_pth: bool = True  # False for a folder that is only on sys.path: Python runs no .pth file there
    is_on_host: bool = False  # no install, but a folder from which a container mounts files
    volume: str | None = None  # if that is a volume, which only a container may enter: its path on the host

    @property
    def outer_path(self) -> str:
        """Where its machine has `site_packages`."""
        return self.volume or self.site_packages


class Discovery(NamedTuple):
    installs: list[Install]
    searched: list[str]  # where we looked, in words for an operator


class Supervisor(NamedTuple):
    """What started a process."""

    # "container": as its main command. "exec": put into a running container. "service", "user-service":
    # systemd. "manager": supervisord or its like. Empty: a shell, or whatever will not start it again.
    kind: str = ""
    name: str = ""  # the unit, or the container's host name
    engine: str = ""  # of a container: "docker", "podman" or "kubernetes", where it shows
    # What may be waiting for it in a container, and would then end that:
    is_under_command: bool = False  # the container's own command
    exec_ticks: int = 0  # the client of the exec that began then
    is_awaited: bool = False  # that exec has an input, so its client is attached
    has_watchdog: bool = False  # sparkrun's, which ends the container when the process ends


class Process(NamedTuple):
    pid: int
    title: str
    started: float  # on the target's clock, as are all times
    supervisor: Supervisor = Supervisor()


class Snapshot(NamedTuple):
    """Files by logical path: a package's name, then the path inside it, as in `vllm/envs.py`."""

    files: dict[str, bytes | None]  # None: no such file
    shipped: dict[str, str]  # digest by RECORD or git's HEAD, or NOT_SHIPPED; left out with no evidence
    modified: dict[str, float]  # only to tell whether a process needs a restart
    unreadable: dict[str, str]  # the cause, for a path that is left out of `files`
    packages: set[str]  # those first components of the paths that exist
    executable: tuple[str, ...] = ()  # those of `files` that have the execute bit


# Logical paths: a package's name and then the path inside it, as in vllm/envs.py.

STORE_NAME = ".patchbay"
WORKSPACE = "@workspace"  # starts the path of a file in the folder that the server is started from
MODS_FOLDER = "/workspace/mods"  # Both launchers copy a mod into it.
BESIDE = "../"  # starts the name of a file that a mod uses from outside its folder
MAX_PATH_BYTES = 1024
MAX_LINK_HOPS = 40  # as in Linux
_CLUTTER = ("__MACOSX", ".DS_Store", "Thumbs.db", "desktop.ini", "Icon\r")


def path_problem(path: str) -> str | None:
    """Why `path` is not a valid logical path, or None if it is."""
    if path.startswith("/"):
        return "is absolute"
    parts = path.split("/")
    if ".." in parts:
        return "leaves its folder through '..'"
    if "" in parts or "." in parts:
        return "has an empty or '.' component"
    if not path.isprintable() or "\\" in path:
        return "holds a backslash or a control character"
    encoded = path.encode()
    if len(encoded) > MAX_PATH_BYTES or max(map(len, encoded.split(b"/"))) > 255:
        return "is too long"
    if STORE_NAME in parts or parts[0].endswith((".dist-info", ".egg-info")):
        return "is the record of what was installed or written, which no patch may change"
    if parts[0] == WORKSPACE and any(part.startswith(".") for part in parts):
        return "is hidden, and a patch holds only the workspace's visible files"
    return None


def in_workspace(path: str) -> bool:
    return path.partition("/")[0] == WORKSPACE


def is_bytecode(path: str) -> bool:
    return path.endswith((".pyc", ".pyo")) or "/__pycache__/" in f"/{path}/"


def is_clutter(name: str) -> bool:
    """Whether this is a file that a desktop adds unseen, such as `.DS_Store`."""
    is_stream = name.endswith(":Zone.Identifier")
    return is_stream or any(part in _CLUTTER or part.startswith("._") for part in name.split("/"))


# The checksum that identifies a file's content.

NOT_SHIPPED = ""


def digest(content: bytes | None) -> str:
    """SHA-256 in hex. No file at all has the digest `NOT_SHIPPED`."""
    return NOT_SHIPPED if content is None else hashlib.sha256(content).hexdigest()


# Tells a program by its first bytes, where no mode is known.


def is_program(content: bytes | None) -> bool:
    return (content or b"").startswith((b"#!", b"\x7fELF"))
