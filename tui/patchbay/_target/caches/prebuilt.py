"""Changes that cannot take effect, because something already built is loaded in place of the source."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress

from ..core.errors import PatchbayError
from ..core.install import Install
from ..core.text import count
from ..packages.resolver import Packages
from ..system.safe_reads import is_package, names_or_empty

_FLASHINFER_SOURCES = "flashinfer/data/"
_PREBUILT = "flashinfer_jit_cache"


def warnings(install: Install, paths: Sequence[str]) -> list[str]:
    places = Packages(install)
    found = []
    for path in paths:
        with suppress(PatchbayError):
            if path.endswith(".py") and (winner := _imported_instead(places.real_path(path))):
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


def _imported_instead(real: str) -> str | None:
    """The name of a package or compiled module that Python imports in place of this source file, if any."""
    folder, stem = os.path.split(real.removesuffix(".py"))
    if is_package(f"{folder}/{stem}"):
        return f"{stem}/"
    built = (name for name in names_or_empty(folder) if name.startswith(f"{stem}.") and name.endswith(".so"))
    return next(built, None)


def _uninstall(install: Install, places: Packages) -> str:
    from shlex import join

    names = {
        each.name
        for folder in places.site_folders
        for each in places.site(folder).distributions
        if each.name.startswith(_PREBUILT)
    }
    return join([install.python or "python3", "-m", "pip", "uninstall", *sorted(names or [_PREBUILT])])
