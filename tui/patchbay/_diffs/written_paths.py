"""What the paths written in a diff say by themselves, before any environment is asked."""

from __future__ import annotations

from itertools import dropwhile

from patchbay._diffs.file_diff import FileDiff
from patchbay._diffs.file_names import PACKAGE, SITE_FOLDERS
from patchbay._target.core.text import first_few

MAX_NAMED = 8

_COMPILED_FOLDERS = frozenset({"csrc", "cmake", "rust"})
_COMPILED_ENDINGS = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".hip", ".rs", "CMakeLists.txt")
REPOSITORY_FOLDERS = frozenset({"tests", "test", "docs", "examples", "docker", "requirements"})
SHARED_FOLDERS = frozenset({"benchmarks", "tools", "scripts"})  # the package may have one of the same name
REPOSITORY_ENDINGS = (".md", ".rst", ".txt", ".toml", ".yaml", ".yml", ".in", ".cfg", ".sh", "Dockerfile")
_REPOSITORY_FILES = frozenset({"setup.py", "use_existing_torch.py", "LICENSE", "DCO"})
_BACKUP_ENDINGS = (".orig", ".bak", ".old", ".new", ".patched", "~")


def as_written(file: FileDiff) -> str:
    return "/".join(spellings_of(file)[0])


def listed(paths: list[str]) -> list[str]:
    unique = [path if path.isprintable() else ascii(path) for path in dict.fromkeys(paths)]
    return first_few(unique, MAX_NAMED)


def spellings_of(file: FileDiff) -> list[list[str]]:
    """The components of the file's names, the likelier first, less the label of each side's tree."""
    sides = [
        _less_way_up([part for part in name.split("/") if part not in ("", ".")] or [""])
        for name in (file.new, file.old)
        if name
    ]
    if len(sides) == 2 and len(sides[0]) > 1 and sides[0][0] != sides[1][0] and sides[0][1:] == sides[1][1:]:
        labels = [side[0] for side in sides]
        if ".." not in labels:  # as in `diff -ru vllm.orig vllm`
            return [[PACKAGE, *sides[0][1:]] if PACKAGE in labels else sides[0][1:]]
    sides = [side[1:] if len(side) > 1 and side[0] in ("a", "b") else side for side in sides]
    if file.how or len(sides) == 1:
        return sides
    if sides[0] == sides[1]:
        return sides[:1]
    return sorted(sides, key=lambda side: (side[-1].endswith(_BACKUP_ENDINGS), PACKAGE not in side))


def _less_way_up(parts: list[str]) -> list[str]:
    """Cuts a path such as `../old/vllm/a.py` down to `vllm/a.py`.

    `diff -ruN ../old/vllm vllm` names a deleted file only in that way.
    """
    if parts[0] != "..":
        return parts
    rest = list(dropwhile(lambda part: part == "..", parts))
    return rest[rest.index(PACKAGE) :] if ".." not in rest and PACKAGE in rest[:-1] else parts


def outright(parts: list[str]) -> str | None:
    """The logical path, if the components leave no doubt of it."""
    if ".." in parts:
        return "/".join(parts)  # to be refused by name
    for index in range(len(parts) - 2, -1, -1):
        if parts[index] in SITE_FOLDERS:
            return "/".join(parts[index + 1 :])
    is_in_package = len(parts) > 1 and parts[0] == PACKAGE and PACKAGE not in parts[1:]
    if is_in_package and parts[1] not in REPOSITORY_FOLDERS and parts[1] not in _COMPILED_FOLDERS:
        return "/".join(parts)
    return None


def is_compiled(parts: list[str]) -> bool:
    if not {*REPOSITORY_FOLDERS, *SHARED_FOLDERS}.isdisjoint(parts[:2]):
        return False
    in_sources = not _COMPILED_FOLDERS.isdisjoint(parts[:-1]) and not parts[-1].endswith(".md")
    return in_sources or parts[-1].endswith(_COMPILED_ENDINGS)


def is_repository_only(parts: list[str]) -> bool:
    if len(parts) < 2:
        return all(name in _REPOSITORY_FILES or name.startswith(".") for name in parts)
    return parts[0] in REPOSITORY_FOLDERS or parts[0] in _COMPILED_FOLDERS or parts[0].startswith(".")


def is_left_out(parts: list[str]) -> bool:
    """Whether it looks like one of a repository's own files, which no wheel has."""
    if len(parts) == 1 and parts[0].endswith(REPOSITORY_ENDINGS):
        return True
    return is_repository_only(parts) or parts[0] in SHARED_FOLDERS
