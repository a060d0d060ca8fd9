"""The operator's own folders, by the XDG Base Directory rules. Naming one does not create it."""

from __future__ import annotations

import os


def config_dir() -> str:
    return _folder("XDG_CONFIG_HOME", ".config")


def user_catalog() -> str:
    return os.path.join(config_dir(), "patches")


def cache_dir() -> str:
    """The folder for what can be fetched again."""
    return _folder("XDG_CACHE_HOME", ".cache")


def state_dir() -> str:
    """The folder for what has to outlive the cache, such as the digests that were accepted."""
    return _folder("XDG_STATE_HOME", ".local/state")


def _folder(variable: str, in_home: str) -> str:
    base = os.environ.get(variable, "")
    if not os.path.isabs(base):  # The specification has a relative value ignored.
        base = os.path.join(os.path.expanduser("~"), in_home)
    return os.path.join(base, "patchbay")
