"""Which site folders belong to which Python, worked out from the layout on disk. No Python is started."""

from __future__ import annotations

import ast
import json
import os
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

from ..core.python_source import parse_expression
from ..packages.distributions import Distribution, SiteFolder
from ..system.files import is_package, names_or_empty, text_or_empty

SITE_NAMES = ("site-packages", "dist-packages")


def version_in(name: str) -> str | None:
    """`python3.13t` gives `3.13`."""
    major, _, minor = name.removeprefix("python").rstrip("tdm").partition(".")
    return f"{major}.{minor}" if major.isdigit() and minor.isdigit() else None


def is_python_name(name: str) -> bool:
    return name.startswith("python") and not name[6:].rstrip("tdm").strip("0123456789.")


def is_venv(prefix: str) -> bool:
    return os.path.isfile(f"{prefix}/pyvenv.cfg")


def prefix_of(python: str) -> str:
    """An interpreter's `sys.prefix`: for a venv by the path as given, otherwise by where the links lead."""
    prefix = os.path.dirname(os.path.dirname(python))
    return prefix if is_venv(prefix) else os.path.dirname(os.path.dirname(os.path.realpath(python)))


def version_of(python: str) -> str | None:
    settings = _venv_settings(prefix_of(python))
    declared = ".".join((settings.get("version") or settings.get("version_info", "")).split(".")[:2])
    return version_in(os.path.basename(os.path.realpath(python))) or version_in(declared)


def sites_under(prefix: str, version: str | None = None) -> list[str]:
    """The real site folders of a venv, a conda environment or /usr, in the order of import."""
    sites = []
    for library in ("local/lib64", "local/lib", "lib64", "lib"):
        folder = os.path.join(prefix, library)
        if version:
            names = [f"python{version}", f"python{version}t", "python3"]
        else:
            names = [name for name in names_or_empty(folder) if name.startswith("python3")]
        sites += [f"{folder}/{name}/{kind}" for name in names for kind in SITE_NAMES]
    return _real_folders(sites)


def sites_of(python: str, home: str | None = None) -> list[str]:
    """Every site folder that an interpreter imports from, in order. `home` is its user's, if not ours."""
    prefix, version = prefix_of(python), version_of(python)
    own = []
    if is_venv(prefix):
        own = sites_under(prefix, version) or sites_under(prefix)
        settings = _venv_settings(prefix)
        if settings.get("include-system-site-packages", "").lower() != "true" or "home" not in settings:
            return own
        prefix = os.path.dirname(os.path.realpath(settings["home"]))
    user = sites_under(user_base(home), version) if version else []
    return list(dict.fromkeys([*own, *user, *_system_sites(prefix, version)]))


def search_path(python: str) -> list[str]:
    """The folders that an interpreter imports from, in order, less those that .pth files add."""
    program = os.path.realpath(python)
    home = _venv_settings(prefix_of(python)).get("home") or os.path.dirname(program)
    prefixes = (os.path.dirname(os.path.dirname(program)), os.path.dirname(home))
    libraries = [
        f"{prefix}/{lib}/python{version_of(python)}" for prefix in prefixes for lib in ("lib", "lib64")
    ]
    standard = [folder for folder in libraries if os.path.isfile(f"{folder}/os.py")][:1]
    return [*filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)), *standard, *sites_of(python)]


def _system_sites(prefix: str, version: str | None) -> list[str]:
    sites = sites_under(prefix, version)
    # dist-packages under /usr/local belongs to Debian's /usr/bin/python, not to one built in /usr/local.
    if os.path.basename(prefix) == "local":
        return [site for site in sites if not site.endswith("/dist-packages")]
    if any(site.endswith("/dist-packages") for site in sites):
        return [site for site in sites if site.endswith("/dist-packages")]
    return sites


def user_base(home: str | None = None) -> str:
    if home:
        return f"{home}/.local"
    return os.environ.get("PYTHONUSERBASE") or os.path.expanduser("~/.local")


def python_in(prefix: str, name: str = "python3") -> str | None:
    names = ("python", "python3", name) if is_venv(prefix) else (name,)
    return next(filter(os.path.isfile, (os.path.join(prefix, "bin", program) for program in names)), None)


def python_for(site: str) -> str | None:
    """The interpreter that a site folder was made for; None for a bare folder."""
    versioned, kind = os.path.split(site)
    library, name = os.path.split(versioned)
    prefix = os.path.dirname(library)
    if kind not in SITE_NAMES or not is_python_name(name):
        return None
    prefixes = [prefix]
    if os.path.basename(prefix) == "local":
        prefixes.insert(0 if kind == "dist-packages" else 1, os.path.dirname(prefix))
    if os.path.basename(prefix) == ".local" or prefix == os.path.realpath(user_base()):
        on_path = [os.path.dirname(folder) for folder in os.get_exec_path() if os.path.isabs(folder)]
        prefixes = [folder for folder in ("/usr/local", "/usr", *on_path) if not is_venv(folder)]
    for folder in prefixes:
        python = python_in(folder, name)
        if python and (version_in(name) is None or version_of(python) in (None, version_in(name))):
            return python
    return None


def _venv_settings(prefix: str) -> dict[str, str]:
    pairs = (line.partition("=") for line in text_or_empty(f"{prefix}/pyvenv.cfg").splitlines())
    return {key.strip().lower(): value.strip() for key, _, value in pairs if "\0" not in value}


def _real_folders(paths: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(os.path.realpath(path) for path in paths if os.path.isdir(path)))


# Follows `.pth` files and editable installs to their folders. They are read as text, never run.

_SOURCE_FOLDERS = ("", "src", "python")


class Redirects:
    def __init__(self, site: SiteFolder) -> None:
        self._site = site
        self.folders: list[str] = []  # added to sys.path
        self.code: dict[str, list[str]] = {}  # by .pth file: the lines that Python runs as it starts
        self._mapping: dict[str, str] | None = None
        for name in site.names:
            if name.endswith(".pth") and not name.startswith("."):
                self._read(name)

    def _read(self, name: str) -> None:
        for line in text_or_empty(f"{self._site.folder}/{name}").splitlines():
            if line.startswith(("import ", "import\t")):
                self.code.setdefault(name, []).append(line)
            elif line.strip() and not line.startswith("#"):
                folder = os.path.join(self._site.folder, line.rstrip())
                if os.path.isdir(folder):
                    self.folders.append(os.path.realpath(folder))

    @property
    def mapping(self) -> dict[str, str]:
        """Module names to their sources, by the finders that the `.pth` files install."""
        if self._mapping is None:
            self._mapping = {}
            for lines in self.code.values():
                for line in lines:
                    module = line[7:].partition(";")[0].strip()
                    if module.isidentifier() and "editable" in module:
                        self._mapping.update(_mapping_in(text_or_empty(f"{self._site.folder}/{module}.py")))
        return self._mapping

    def source_of(self, top: str, skipped_folder: str | None = None) -> str | None:
        """The folder or file outside the site that a top-level name is imported from."""
        module, suffix = (top[:-3], ".py") if top.endswith(".py") else (top, "")
        exists = os.path.isfile if suffix else is_package
        candidates = [f"{folder}/{top}" for folder in self.folders if folder != skipped_folder]
        if module in self.mapping:
            candidates.append(self.mapping[module] + suffix)
        for distribution in self._site.named(module):
            project = editable_project(distribution)
            if project:
                candidates += [os.path.join(project, folder, top) for folder in _SOURCE_FOLDERS]
        return next(filter(exists, candidates), None)


def editable_project(distribution: Distribution) -> str | None:
    """The project folder that `direct_url.json` names, for an editable install."""
    text = distribution.text("direct_url.json")
    if "editable" not in text:
        return None
    try:
        origin = json.loads(text)
        url = urlsplit(origin["url"])
        if origin["dir_info"]["editable"] is True and url.scheme == "file":
            return os.path.join(unquote(url.path), origin.get("subdirectory", ""))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    return None


def _mapping_in(source: str) -> dict[str, str]:
    """Module names to their paths, read from the source of an editable install's finder.

    Setuptools writes `MAPPING = {…}`; hatch and PDM write `F.map_module(name, file)`.
    """
    mapping = {}
    for line in source.splitlines():
        if line.startswith("MAPPING"):
            pairs = _literal(line.partition("=")[2])
        elif line.startswith("F.map_module("):
            pairs = _literal("{" + line[13:].rstrip(") ").replace(",", ":", 1) + "}")
        else:
            continue
        for name, path in pairs.items() if isinstance(pairs, dict) else ():
            if isinstance(name, str) and isinstance(path, str) and os.path.isabs(path):
                mapping[name] = path.removesuffix("/__init__.py").removesuffix(".py")
    return mapping


def _literal(text: str) -> object:
    try:
        return ast.literal_eval(parse_expression(text.strip()))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
