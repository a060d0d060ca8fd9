"""Finding installs of vLLM. Nothing in an environment is run or imported to find it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from ..core.errors import PatchbayError
from ..core.hints import Hint, option_hint
from ..core.install import Discovery, Install
from ..core.paths import MAX_LINK_HOPS
from ..packages.distributions import SiteFolder
from ..system.safe_reads import file_id, is_package, names_or_empty, text_or_empty
from .editables import Redirects
from .interpreters import (
    SITE_NAMES,
    is_python_name,
    is_venv,
    prefix_of,
    python_for,
    python_in,
    sites_of,
    sites_under,
    version_in,
    version_of,
)


def discover(extra_hints: Sequence[str] = ()) -> Discovery:
    """Every install in the usual places and in the site folders of `extra_hints`, each once."""
    from .usual_places import usual_sites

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
    linked = [folder for each in sites for folder in Redirects(SiteFolder(each)).folders if _is_site(folder)]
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
