"""The workspace: the folder that a launcher starts vLLM from, and where mods put chat templates."""

from __future__ import annotations

import os

from ..core.install import Install
from ..discovery.interpreters import is_venv
from ..discovery.supervisors import in_container
from ..system.safe_reads import is_within


def workspace_of(install: Install) -> str:
    """The workspace's real path, which need not exist. It never depends on the operator's current folder."""
    # Links to containers set the first, and launchers set the second for their mods.
    named = os.environ.get("PATCHBAY_WORKSPACE") or os.environ.get("WORKSPACE_DIR")
    return os.path.realpath(named or _of_this_container(install) or _beside(install))


def is_held(install: Install, workspace: str, real: str) -> bool:
    """Whether a patch may hold this file as one of the workspace's."""
    if workspace == "/":  # An image with no WORKDIR: its subfolders are the whole system.
        return os.path.dirname(real) == "/"
    code = [install.site_packages, install.package_dir, *install.other_sites, *filter(None, [_venv(install)])]
    inner = [folder for folder in map(os.path.realpath, code) if not is_within(workspace, folder)]
    is_code = workspace in map(os.path.realpath, code) or any(is_within(real, folder) for folder in inner)
    return is_within(real, workspace) and not is_code


def _of_this_container(install: Install) -> str | None:
    """The working folder of the container that we run in, if `install` is its image's own vLLM."""
    if install.site_packages.startswith(("/usr/", "/opt/")) and in_container():
        try:
            return os.readlink("/proc/1/cwd")
        except OSError:
            return None
    return None


def _beside(install: Install) -> str:
    venv = _venv(install)
    return f"{venv}/workspace" if venv else f"{install.site_packages}/.workspace"


def _venv(install: Install) -> str | None:
    prefix = os.path.dirname(os.path.dirname(install.python or ""))
    return prefix if prefix and is_venv(prefix) else None
