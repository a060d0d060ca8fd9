"""Finds the changes that cannot take effect, because something else is loaded in place of the source."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress

from ..core.errors import PatchbayError
from ..core.install import Install
from ..core.text import count
from ..discovery import interpreters
from ..packages.resolver import Packages
from ..system.files import bytes_or_empty, is_package, names_or_empty
from . import hook

_FLASHINFER_SOURCES = "flashinfer/data/"
_PREBUILT = "flashinfer_jit_cache"
_CUSTOMIZERS = (hook.CUSTOMIZER, "sitecustomize.py")  # in the order in which Python tries them


def warnings(install: Install, paths: Sequence[str]) -> list[str]:
    places = Packages(install)
    found = []
    for path in paths:
        with suppress(PatchbayError):
            if path in _CUSTOMIZERS:
                if winner := _customizer_instead(install, places.real_path(path)):
                    found.append(
                        f"The change to {path} cannot take effect: Python runs only one sitecustomize, and "
                        f"that is {winner}. Start the code from a .pth file or a `runtime-hook` instead."
                    )
            elif path.endswith(".py") and (winner := _imported_instead(places.real_path(path))):
                found.append(
                    f"The change to {path} cannot take effect: Python imports {winner}, beside it, instead."
                )
    sources = [path for path in paths if is_kernel_source(path)]
    if sources and os.path.isdir(places.of(_PREBUILT).root):
        what = sources[0] if len(sources) == 1 else count(len(sources), "FlashInfer source")
        found.append(
            f"The change to {what} cannot take effect in any kernel that {_PREBUILT} has prebuilt, "
            f"since FlashInfer loads those without reading its sources. "
            f"To have them compiled from source (slow, and needs nvcc): {_uninstall(install, places)}"
        )
    return found


def is_kernel_source(path: str) -> bool:
    return path.startswith(_FLASHINFER_SOURCES) and not path.endswith(".py")


def _customizer_instead(install: Install, real: str) -> str | None:
    """The sitecustomize that Python finds before the one at `real`. The cache hook's runs the next."""
    folders = [install.site_packages]
    if install.python and install.reads_pth:
        folders = [*interpreters.search_path(install.python), *folders]
    for folder in folders:
        for name in _CUSTOMIZERS:
            found = os.path.join(folder, name)
            if os.path.realpath(found) == os.path.realpath(real):
                return None
            if os.path.isfile(found) and not hook.is_starter(name, bytes_or_empty(found)):
                return found
    return None


def _imported_instead(real: str) -> str | None:
    """The name of a package or compiled module that Python imports in place of this source file, if any."""
    folder, stem = os.path.split(real.removesuffix(".py"))
    if is_package(f"{folder}/{stem}"):
        return f"{stem}/"
    built = (name for name in names_or_empty(folder) if name.startswith(f"{stem}.") and name.endswith(".so"))
    return next(built, None)


def _uninstall(install: Install, places: Packages) -> str:
    names = {
        distribution.name
        for folder in places.site_folders
        for distribution in places.site(folder).distributions
        if distribution.name.startswith(_PREBUILT)
    }
    return shlex.join([install.python or "python3", "-m", "pip", "uninstall", *sorted(names or [_PREBUILT])])
