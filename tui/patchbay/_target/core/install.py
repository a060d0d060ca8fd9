"""What is known of an installed vLLM, and of the files and processes that belong to it."""

from __future__ import annotations

from .named_tuple import NamedTuple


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


class Discovery(NamedTuple):
    installs: list[Install]
    searched: list[str]  # where we looked, in words for an operator


class Supervisor(NamedTuple):
    """What started a process."""

    # "container": as its main command. "exec": put into a running container. "service", "user-service":
    # systemd. Empty: a shell, or something else that will not start it again.
    kind: str = ""
    name: str = ""  # the unit, or the container's host name
    engine: str = ""  # of a container: "docker", "podman" or "kubernetes", where it shows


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
