"""Finding installs of vLLM. Nothing in an environment is run or imported to find it."""

from __future__ import annotations

import os
import sys
import time
from collections import deque
from collections.abc import Iterable, Sequence

from ..core.errors import Hint, PatchbayError, option_hint
from ..core.install import MAX_LINK_HOPS, Discovery, Install
from ..packages.distributions import SiteFolder
from ..system import files
from ..system.files import file_id, is_package, names_or_empty, text_or_empty
from .interpreters import (
    SITE_NAMES,
    Redirects,
    is_python_name,
    is_venv,
    prefix_of,
    python_for,
    python_in,
    sites_of,
    sites_under,
    user_base,
    version_in,
    version_of,
)

MAX_DEPTH = 3
MAX_FOLDERS = 400  # listed under each root
MAX_ENTRIES = 1000  # read of each folder
MAX_SECONDS = 1.0  # under each root, for a slow network mount

SYSTEM_PREFIXES = ("/usr", "/opt/venv", "/opt/env", "/opt/conda", "/venv", "/.venv")
SHARED_ROOTS = ("/opt", "/workspace", "/vllm-workspace", "/app", "/srv")
_VENV_NAMES = (".venv", "venv", "env", ".env")
_CONDA_NAMES = ("miniconda3", "miniconda", "anaconda3", "miniforge3", "mambaforge", "micromamba", ".conda")
_SKIPPED_FOLDERS = frozenset(("node_modules", "__pycache__", "site-packages", "snap", "lost+found"))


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
    parents = [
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
    managed = [f"{parent}/{name}" for parent in parents for name in names_or_empty(parent)[:MAX_FOLDERS]]
    return list(filter(os.path.isabs, [*condas, *registered, *managed]))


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
        entries = files.entries_in(folder, MAX_ENTRIES + 1)
        names = {
            entry.name
            for entry in entries
            if entry.name not in _SKIPPED_FOLDERS and (entry.name[0] != "." or "env" in entry.name)
            if (os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir())
        }
    except OSError:
        return [], True
    if "__init__.py" in (entry.name for entry in entries):
        return [], True
    whole = len(entries) <= MAX_ENTRIES
    return sorted(names if whole else names.union(_VENV_NAMES)), whole


def discover(extra_hints: Sequence[str] = ()) -> Discovery:
    """Every install in the usual places and in the site folders of `extra_hints`, each once."""
    sites, searched = usual_sites()
    installs: dict[object, Install] = {}
    for site in dict.fromkeys(map(os.path.realpath, [*extra_hints, *sites])):
        install = install_in(site)
        if install:
            # Two environments that share a checkout are two installs; a link to another's package is not.
            key = file_id(site if install.editable else install.package_dir)
            known = installs.get(key)
            if not known or not known.reads_pth or os.path.islink(f"{known.site_packages}/vllm"):
                installs[key] = install
    # A checkout on PYTHONPATH adds nothing to the environment that it is installed in.
    housed = {install.package_dir for install in installs.values() if install.python}
    return Discovery([i for i in installs.values() if i.python or i.package_dir not in housed], searched)


def install_in(site: str, python: str | None = None) -> Install | None:
    """The vLLM that is installed in one real site folder."""
    folder = SiteFolder(site)
    package_dir, editable = f"{site}/vllm", False
    if not is_package(package_dir) and not (os.path.isdir(package_dir) and folder.owners("vllm")):
        source = Redirects(folder).source_of("vllm")
        if source is None:
            return None
        if _is_site(os.path.dirname(source)):
            # Borrowed from another environment, and run by this one's Python.
            return install_in(os.path.realpath(os.path.dirname(source)), python or python_for(site))
        package_dir, editable = source, True
    package_dir = os.path.realpath(package_dir)
    owners = [] if editable else folder.named("vllm")
    if len(owners) != 1:
        owners = ([] if editable else folder.owners("vllm")) or folder.named("vllm")
    recorded = any(os.path.exists(f"{owner.folder}/RECORD") for owner in owners)
    editable = editable or (not recorded and os.path.lexists(f"{os.path.dirname(package_dir)}/.git"))
    python = python or python_for(site)
    return Install(
        site_packages=site,
        package_dir=package_dir,
        python=python,
        python_version=version_in(os.path.basename(os.path.dirname(site))) or (python and version_of(python)),
        vllm_version=owners[0].version if owners else _built_version(package_dir),
        editable=editable,
        writable=os.access(package_dir, os.W_OK) and os.access(site, os.W_OK),
        other_sites=tuple(other for other in _with_linked_sites(site, python) if other != site),
        reads_pth=_reads_pth(site, python),
    )


def _reads_pth(site: str, python: str | None) -> bool:
    if python is None:
        return os.path.basename(site) in SITE_NAMES
    return python == python_for(site) or site in sites_of(python)


def _is_site(folder: str) -> bool:
    return any(name.endswith(".dist-info") for name in names_or_empty(folder))


def _with_linked_sites(site: str, python: str | None) -> list[str]:
    """The interpreter's site folders, and those that a .pth file borrows from another environment."""
    sites = list(dict.fromkeys([*(sites_of(python) if python else []), site]))
    linked = [folder for path in sites for folder in Redirects(SiteFolder(path)).folders if _is_site(folder)]
    return list(dict.fromkeys([*sites, *linked]))


def _built_version(package_dir: str) -> str | None:
    for line in text_or_empty(f"{package_dir}/_version.py").splitlines():
        if line.startswith("__version__ ="):
            version = line.rpartition("=")[2].strip(" '\"")
            return version if version.isprintable() else None
    return None


def first_install(sites: Iterable[str], python: str | None = None) -> Install | None:
    return next(filter(None, (install_in(os.path.realpath(site), python) for site in sites)), None)


def at_path(path: str) -> Install:
    """The install of a venv, an interpreter, a site-packages folder or a `vllm` folder."""
    given = _existing(path)
    if os.path.isdir(given):
        install, looked = _in_folder(given)
    else:
        install, looked = _of_interpreter(given)
    if install is None:
        raise _not_found(f"There is no vLLM in {path}.", looked)
    return install


def _existing(path: str) -> str:
    given = os.path.expanduser(path)
    if is_python_name(given) and not os.path.lexists(given):
        on_path = (os.path.join(folder, given) for folder in os.get_exec_path())
        given = next(filter(os.path.isfile, on_path), given)
    try:
        # A venv whose base Python was removed is still a venv.
        (os.lstat if is_python_name(os.path.basename(given)) else os.stat)(given)
        return os.path.abspath(given)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise _not_found(f"Cannot look for vLLM in {path or repr(path)}: {cause}.", []) from None


def _not_found(title: str, looked: list[str]) -> PatchbayError:
    return PatchbayError(
        title,
        looked,
        [
            "Give a venv, an interpreter, a site-packages folder or a vllm folder.",
            Hint("List those that were found", "envs"),
        ],
    )


def _looked_in(sites: Iterable[str]) -> list[str]:
    return [f"Looked for vllm/__init__.py, or an editable install, in {site}" for site in sites]


def _of_interpreter(python: str) -> tuple[Install | None, list[str]]:
    looked: dict[str, None] = {}
    # A link to a venv's Python, as ~/bin often has, names that venv.
    for _ in range(MAX_LINK_HOPS):
        name = os.path.basename(python)
        if is_python_name(name) or name == "vllm":
            sites = sites_of(python)
            install = first_install(sites, python if name != "vllm" else None)
            if install:
                return install, []
            looked.update(dict.fromkeys(sites or [f"{prefix_of(python)}/lib/python3*/site-packages"]))
        if not os.path.islink(python) or is_venv(prefix_of(python)):
            break
        python = os.path.normpath(
            os.path.join(os.path.realpath(os.path.dirname(python)), os.readlink(python))
        )
    return None, _looked_in(looked) or ["It is a file, and not a Python interpreter."]


def _in_folder(given: str) -> tuple[Install | None, list[str]]:
    if os.path.basename(given) == "vllm" and (is_package(given) or _is_site(os.path.dirname(given))):
        given = os.path.dirname(given)
    folder = os.path.realpath(given)
    if is_package(folder) and os.path.basename(folder) == "vllm":
        folder = os.path.dirname(folder)
    prefix = os.path.dirname(folder) if os.path.basename(folder) == "bin" else folder
    python = python_in(prefix)
    # The environment comes first: a venv is often made in, or beside, a checkout of vLLM.
    own = sites_under(prefix, python and version_of(python))
    borrowed = [site for site in (sites_of(python) if python else []) if site not in own]
    others = [site for site in sites_under(prefix) if site not in own]
    install = first_install(own) or first_install(borrowed, python) or first_install([*others, folder])
    if install and install.site_packages == folder and not install.python and not _is_site(folder):
        install = _environment_of(install)
    if not os.access(folder, os.R_OK | os.X_OK):
        return install, ["This user may not read it."]
    sites = [*own, *borrowed, *others] or [folder, f"{prefix}/lib/python3*/site-packages"]
    return install, _looked_in(sites)


def _environment_of(sources: Install) -> Install:
    """The environment that a checkout is installed in, or else the checkout itself.

    Raises if there are several. The checkout and its environment thus share one history.
    """
    root = sources.site_packages
    if not any(os.path.lexists(f"{root}/{name}") for name in (".git", "pyproject.toml", "setup.py")):
        return sources
    nearby = [site for name in (".venv", "venv") for site in sites_under(f"{root}/{name}")]
    users = [i for i in discover(nearby).installs if i.python and i.package_dir == sources.package_dir]
    if len(users) > 1:
        raise PatchbayError(
            f"{sources.package_dir} is installed in {len(users)} environments.",
            [user.site_packages for user in users],
            option_hint("Name one of them", "--env", "PATH"),
        )
    return users[0] if users else sources
