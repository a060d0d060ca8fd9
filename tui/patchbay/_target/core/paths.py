"""Logical paths, which can never leave their environment."""

from __future__ import annotations

STORE_NAME = ".patchbay"
MAX_PATH_BYTES = 1024


def path_problem(path: str) -> str | None:
    """Why `path` is no logical path, or None if it is one."""
    if path.startswith("/"):
        return "is absolute"
    parts = path.split("/")
    if ".." in parts:
        return "leaves its folder through '..'"
    if "" in parts or "." in parts:
        return "has an empty or '.' component"
    if not path.isprintable() or "\\" in path:
        return "holds a backslash or a control character"
    if len(path.encode()) > MAX_PATH_BYTES or any(len(part.encode()) > 255 for part in parts):
        return "is too long"
    if parts[0] == STORE_NAME or parts[0].endswith((".dist-info", ".egg-info")):
        return "is the record of what was installed or written, which no patch may change"
    return None


def is_bytecode(path: str) -> bool:
    return path.endswith((".pyc", ".pyo")) or "/__pycache__/" in f"/{path}/"
