"""Published vLLM releases, fetched once into the operator's cache."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import os
import shutil
import time
import zipfile
from collections.abc import Iterator

from packaging.version import InvalidVersion, Version

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.fetch.package_index import download_wheel
from patchbay._ops.fetch.wheels import unpack_sources
from patchbay._ops.user_folders import cache_dir
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.transaction.write_lock import try_to_take

MAX_VERSION_LENGTH = 100


def normal_version(version: str) -> str:
    """As the index spells it: `v0.35.0` is `0.35.0`."""
    with contextlib.suppress(InvalidVersion):
        if len(version) <= MAX_VERSION_LENGTH:
            return str(Version(version))
    raise UsageError(
        f"{version[:MAX_VERSION_LENGTH]!r} is not a version.", [], "Name a release, as in 0.35.0."
    )


def wheel(version: str, dialogue: Dialogue) -> str:
    """The path of that release's wheel."""
    version = normal_version(version)
    if cached := _cached_wheel(version):
        return cached
    with _workspace(version, dialogue) as scratch:
        return _cached_wheel(version) or shutil.move(
            download_wheel(version, scratch, dialogue), _folder(version)
        )


def wheel_at_hand(version: str) -> str | None:
    """Only if it has been fetched before."""
    return _cached_wheel(normal_version(version))


def unpacked(version: str, dialogue: Dialogue) -> str:
    """A site folder with that release, less its compiled files. It is shared: never write there."""
    version = normal_version(version)
    site = os.path.join(_folder(version), "site-packages")
    if os.path.isdir(site):
        return site
    with _workspace(version, dialogue) as scratch:
        if not os.path.isdir(site):
            # A wheel fetched only for this goes with the scratch folder: it is several times the size.
            source = _cached_wheel(version) or download_wheel(version, scratch, dialogue)
            staged = os.path.join(scratch, "site-packages")
            unpack_sources(source, staged, dialogue, f"Unpacking vLLM {version}")
            os.rename(staged, site)
    return site


def throwaway(version: str, folder: str, dialogue: Dialogue) -> str:
    """A writable site folder with that release, made inside `folder`, which the caller removes."""
    source, site = unpacked(version, dialogue), os.path.join(folder, "site-packages")
    total = sum(len(names) for _, _, names in os.walk(source))
    counts = iter(range(total))

    def copy(old: str, new: str) -> None:
        dialogue.progress(f"Copying vLLM {version}", next(counts, total), total)
        shutil.copyfile(old, new)

    try:
        shutil.copytree(source, site, copy_function=copy)
    except OSError as error:
        raise PatchbayError(
            f"Cannot copy vLLM {version} to {site}.",
            [error.strerror or str(error)[:300]],
            "Free some space, or point TMPDIR at a folder that has some.",
        ) from error
    return site


def _folder(version: str) -> str:
    return os.path.join(cache_dir(), "releases", version)


def _cached_wheel(version: str) -> str | None:
    return next(filter(zipfile.is_zipfile, _wheels(version)), None)


def _wheels(version: str) -> list[str]:
    return glob.glob(f"{glob.escape(_folder(version))}/*.whl")


@contextlib.contextmanager
def _workspace(version: str, dialogue: Dialogue) -> Iterator[str]:
    """An empty folder in the cache, and the sole right to add to this release's part of it."""
    scratch = os.path.join(_folder(version), "partial")
    try:
        os.makedirs(_folder(version), exist_ok=True)
        with open(os.path.join(_folder(version), "lock"), "a") as lock:
            while not try_to_take(lock.fileno(), fcntl.LOCK_EX):
                dialogue.progress(f"Waiting for another Patchbay to fetch vLLM {version}")
                time.sleep(0.1)
            # What a kill or a power cut left behind.
            shutil.rmtree(scratch, ignore_errors=True)
            for path in _wheels(version):
                if not zipfile.is_zipfile(path):
                    os.unlink(path)
            os.mkdir(scratch)
            try:
                yield scratch
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise PatchbayError(
            f"Cannot keep vLLM {version} in {_folder(version)}: {error.strerror}.",
            next_step="Free some space, or point XDG_CACHE_HOME at a writable folder.",
        ) from error
