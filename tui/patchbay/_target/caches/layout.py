"""The entries of vLLM's cache that a start reuses without looking at all the code that shaped them."""

from __future__ import annotations

import os
from fnmatch import fnmatchcase

from ..core.named_tuple import NamedTuple
from ..system import trees
from ..system.safe_reads import names_if_present

# Each is checked against the files that torch.compile traced, and so misses code that ran before tracing.
COMPILED = (
    "torch_compile_cache/torch_aot_compile/*/rank_*",
    "torch_aot_compile/*/rank_*",  # where the oldest releases keep it
    "torch_compile_cache/*/rank_*/*",
)
PATTERNS = (
    *COMPILED,
    "modelinfos/*.json",  # checked against the architecture's own file only
    "startup_plan/*.json",  # a memory measurement, checked against no code
)
# For a shell to delete. Without its index, nothing else in a `rank_N_M/PART` folder is read.
KEY_PATTERNS = tuple(f"{each}/vllm_compile_cache.py" if each.endswith("/*") else each for each in PATTERNS)
# The one file of each entry without which a start does not reuse it.
KEY_FILES = tuple(f"{each}/model" if each.endswith("rank_*") else each for each in KEY_PATTERNS)
# Keyed on their own content, so never stale; and a live server goes on using them.
_LEFT_ALONE = ("inductor_cache", "triton_cache")
_WRITTEN_LAST = ("model", "vllm_compile_cache.py")


class CacheEntry(NamedTuple):
    path: str  # inside the cache
    first_written: float
    last_written: float
    stamp: str  # changes when it is written again, and not when it is moved
    finished: bool


def entries_of(root: str) -> list[CacheEntry]:
    """The entries of the cache at `root` that match `PATTERNS`. Raises OSError if it cannot be read."""
    found = []
    for pattern in PATTERNS:
        paths = [""]
        for part in pattern.split("/"):
            paths = [
                os.path.join(folder, name)
                for folder in paths
                for name in names_if_present(os.path.join(root, folder))
                if _matches(name, part)
            ]
        found += [entry for path in paths if (entry := entry_at(root, path))]
    return found


def entry_at(root: str, path: str) -> CacheEntry | None:
    """The entry at `path` inside `root`. None if nothing is there, or only an empty folder."""
    real = os.path.join(root, path)
    try:
        if os.path.islink(real) or not os.path.isdir(real):
            files, finished = [os.lstat(real)], True
        else:
            # Files further down are many, and are written along with those at the top.
            inside = [each for each in trees.entries_in(real) if not trees.is_folder(each)]
            inside = inside or [each for each in trees.walk(real) if not trees.is_folder(each)]
            files = [each.stat(follow_symlinks=False) for each in inside]
            finished = any(each.name in _WRITTEN_LAST for each in inside)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not files:
        return None
    times = [file.st_mtime for file in files]
    stamp = f"{max(file.st_mtime_ns for file in files)}-{sum(file.st_size for file in files)}"
    return CacheEntry(path, min(times), max(times), stamp, finished)


def is_entry(path: str, patterns: tuple[str, ...] = PATTERNS) -> bool:
    names = path.split("/")
    return any(
        len(parts) == len(names) and all(map(_matches, names, parts))
        for parts in (pattern.split("/") for pattern in patterns)
    )


def kernels_beside(root: str, path: str) -> list[str]:
    """Names the compiled graphs that an entry may point to. vLLM fails to start if they have gone."""
    return names_if_present(os.path.join(root, os.path.dirname(path), "inductor_cache/fxgraph"))


def paths_in(real: str) -> list[str]:
    """An entry's own path, and all below it."""
    inside = () if os.path.islink(real) else trees.walk(real, on_error=trees.ignore)
    return [real, *(each.path for each in inside)]


def size_of(real: str) -> int:
    return sum(os.lstat(path).st_size for path in paths_in(real))


def _matches(name: str, part: str) -> bool:
    return name[:1] not in ("", ".") and name not in _LEFT_ALONE and fnmatchcase(name, part)
