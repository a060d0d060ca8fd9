"""Where a site folder sends imports elsewhere. Its `.pth` files and finders are read as text, never run."""

from __future__ import annotations

import os

from ..packages.distributions import Distribution, SiteFolder
from ..system.safe_reads import is_package, text_or_empty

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
    import json
    from urllib.parse import unquote, urlsplit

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
    import ast

    try:
        return ast.literal_eval(text.strip())
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
