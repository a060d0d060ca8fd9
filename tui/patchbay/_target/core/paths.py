"""Logical paths: a package's name and then the path inside it, as in vllm/envs.py."""

from __future__ import annotations

STORE_NAME = ".patchbay"
WORKSPACE = "@workspace"  # starts the path of a file in the folder that the server is started from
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
    if parts[0] == STORE_NAME or parts[0].endswith((".dist-info", ".egg-info")):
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
