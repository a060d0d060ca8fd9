"""Where environments are usually kept, and a bounded search of those places."""

from __future__ import annotations

import os
import sys
import time
from collections import deque

from ..system import trees
from ..system.safe_reads import names_or_empty, text_or_empty
from .interpreters import prefix_of, sites_under, user_base

MAX_DEPTH = 3
MAX_FOLDERS = 400  # listed under each root
MAX_ENTRIES = 1000  # read of each folder
MAX_SECONDS = 1.0  # under each root, for a slow network mount

SYSTEM_PREFIXES = ("/usr", "/opt/venv", "/opt/env", "/opt/conda", "/venv", "/.venv")
SHARED_ROOTS = ("/opt", "/workspace", "/vllm-workspace", "/app", "/srv")
_VENV_NAMES = (".venv", "venv", "env", ".env")
_CONDA_NAMES = ("miniconda3", "miniconda", "anaconda3", "miniforge3", "mambaforge", "micromamba", ".conda")
_NEVER_HOLD_ONE = frozenset(("node_modules", "__pycache__", "site-packages", "snap", "lost+found"))


def usual_sites() -> tuple[list[str], list[str]]:
    """Site folders that may hold vLLM, the likeliest first; and where we looked, in words."""
    home = os.path.expanduser("~")
    prefixes = [*_active_prefixes(), *SYSTEM_PREFIXES, user_base(), *_managed_prefixes(home)]
    searched = [
        "this Python, the active environment, PATH and PYTHONPATH",
        "system and user site-packages",
        "conda, uv, pipx, pyenv, Poetry and virtualenvwrapper folders",
    ]
    working = [folder for folder in [_working_folder()] if folder]
    for folder in working:
        while folder != "/":
            prefixes += [f"{folder}/{name}" for name in _VENV_NAMES]
            folder = os.path.dirname(folder)
    for root in filter(os.path.isdir, dict.fromkeys([*working, home, *SHARED_ROOTS])):
        found, complete = environments_under(root)
        prefixes += found
        searched.append(f"{root}, {MAX_DEPTH} folders deep" + ("" if complete else " (too large: in part)"))
    sites = [
        site for prefix in filter(os.path.isdir, dict.fromkeys(prefixes)) for site in sites_under(prefix)
    ]
    return sites + list(filter(os.path.isabs, os.environ.get("PYTHONPATH", "").split(os.pathsep))), searched


def _working_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:  # It was deleted.
        return None


def _active_prefixes() -> list[str]:
    prefixes = [
        os.environ.get(name, "") for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT")
    ]
    prefixes.append(prefix_of(sys.executable) if sys.executable else "")
    for folder in filter(os.path.isabs, dict.fromkeys(os.get_exec_path())):
        for program in ("python3", "python", "vllm"):
            if os.path.isfile(f"{folder}/{program}"):
                prefixes.append(prefix_of(os.path.join(folder, program)))
    return list(filter(os.path.isabs, prefixes))


def _managed_prefixes(home: str) -> list[str]:
    variable = os.environ.get
    data = variable("XDG_DATA_HOME") or f"{home}/.local/share"
    cache = variable("XDG_CACHE_HOME") or f"{home}/.cache"
    condas = [f"{home}/{name}" for name in _CONDA_NAMES] + ["/opt/conda", f"{data}/mamba"]
    condas += filter(None, [variable("MAMBA_ROOT_PREFIX"), variable("CONDA_EXE", "").rpartition("/bin/")[0]])
    pipx_homes = [variable("PIPX_HOME") or f"{data}/pipx", f"{home}/.local/pipx", "/opt/pipx"]
    shelves = [
        *(f"{conda}/envs" for conda in condas),
        *variable("CONDA_ENVS_PATH", "").split(os.pathsep),
        variable("UV_TOOL_DIR") or f"{data}/uv/tools",
        variable("UV_PYTHON_INSTALL_DIR") or f"{data}/uv/python",
        *(f"{pipx}/venvs" for pipx in pipx_homes),
        (variable("PYENV_ROOT") or f"{home}/.pyenv") + "/versions",
        variable("WORKON_HOME") or f"{home}/.virtualenvs",
        f"{home}/.venvs",
        f"{data}/virtualenvs",
        f"{cache}/pypoetry/virtualenvs",
    ]
    registered = text_or_empty(f"{home}/.conda/environments.txt").splitlines()[:MAX_FOLDERS]
    shelved = [f"{shelf}/{name}" for shelf in shelves for name in names_or_empty(shelf)[:MAX_FOLDERS]]
    return list(filter(os.path.isabs, [*condas, *registered, *shelved]))


def environments_under(root: str) -> tuple[list[str], bool]:
    """The venvs and conda environments near the top of a folder, and whether all of that was searched."""
    found, complete = [], True
    waiting = deque([(root, 0)])
    deadline = time.monotonic() + MAX_SECONDS
    for _ in range(MAX_FOLDERS):
        if not waiting or time.monotonic() > deadline:
            break
        folder, depth = waiting.popleft()
        if os.path.exists(f"{folder}/pyvenv.cfg") or os.path.exists(f"{folder}/conda-meta"):
            found.append(folder)
            if depth < MAX_DEPTH:
                waiting.append((f"{folder}/envs", MAX_DEPTH - 1))
            if depth:
                continue
        if depth < MAX_DEPTH:
            names, whole = _subfolders(folder)
            complete &= whole
            for name in names:
                # Likely names go first, so that a crowd of other folders cannot use up the budget.
                likely = "env" in name.lower() or "vllm" in name.lower()
                (waiting.appendleft if likely else waiting.append)((os.path.join(folder, name), depth + 1))
    return found, complete and not waiting


def _subfolders(folder: str) -> tuple[list[str], bool]:
    if folder in ("/proc", "/sys", "/dev", "/run"):
        return [], True
    try:
        entries = trees.entries_in(folder, MAX_ENTRIES + 1)
        names = {
            entry.name
            for entry in entries
            if entry.name not in _NEVER_HOLD_ONE and (entry.name[0] != "." or "env" in entry.name)
            if (os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir())
        }
    except OSError:
        return [], True
    if "__init__.py" in (entry.name for entry in entries):
        return [], True
    whole = len(entries) <= MAX_ENTRIES
    return sorted(names if whole else names.union(_VENV_NAMES)), whole
