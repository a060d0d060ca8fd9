"""Works out which installed file each path of a diff means."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import dropwhile
from typing import NamedTuple, Protocol

from patchbay._diffs.parser import FileDiff
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint
from patchbay._target.core.hunks import Match
from patchbay._target.core.paths import is_bytecode, path_problem

PACKAGE = "vllm"
MAX_NAMED = 8

_SITE_FOLDERS = ("site-packages", "dist-packages")
_COMPILED_FOLDERS = frozenset({"csrc", "cmake", "rust"})
_COMPILED_ENDINGS = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".hip", ".rs", "CMakeLists.txt")
_REPOSITORY_FOLDERS = frozenset({"tests", "test", "docs", "examples", "docker", "requirements"})
_SHARED_FOLDERS = frozenset({"benchmarks", "tools", "scripts"})  # the package may have one of the same name
_REPOSITORY_ENDINGS = (".md", ".rst", ".txt", ".toml", ".yaml", ".yml", ".in", ".cfg", ".sh", "Dockerfile")
_REPOSITORY_FILES = frozenset({"setup.py", "use_existing_torch.py", "LICENSE", "DCO"})
_BACKUP_ENDINGS = (".orig", ".bak", ".old", ".new", ".patched", "~")


class Names(Protocol):
    """What an environment can say of its files."""

    def existing(self, paths: list[str]) -> set[str]: ...

    def ending_with(self, tail: str) -> list[str]: ...

    def contents(self, paths: list[str]) -> Mapping[str, bytes | None]: ...


class Placed(NamedTuple):
    files: list[FileDiff]  # with logical paths, which differ only in a rename or a copy
    notes: list[str]


def place(files: list[FileDiff], origin: str, names: Names | None, exclude: Sequence[str] = ()) -> Placed:
    """Without `names`, paths are taken at their word, less git's a/ and b/."""
    placed, notes = [], []
    if exclude and (unwanted := [path for path in map(_written, files) if _is_excluded(path, exclude)]):
        files = [file for file in files if not _is_excluded(_written(file), exclude)]
        notes.append(f"Left out on request: {', '.join(_listed(unwanted))}.")
    resolver = _Resolver(files, origin, names)
    left_out: list[str] = []
    compiled: list[str] = []
    for file in files:
        spellings = _parts(file)
        written = "/".join(spellings[0])
        path = resolver.resolve(spellings, file)
        if path is None or is_bytecode(path):
            (compiled if _is_compiled(spellings[0]) else left_out).append(written)
        elif file.how in ("binary", "link"):
            what = "is binary" if file.how == "binary" else "is a symbolic link or a submodule"
            raise PatchbayError(
                f"{origin}: {written} {what}, which a diff cannot hold.",
                next_step="Take it out of the diff; an add-file edit can add a binary file.",
            )
        elif file.how == "mode" or (file.old and file.new and not file.hunks and not file.how):
            notes.append(f"Left out {written}: the diff changes none of its lines.")
        else:
            source = resolver.resolve(spellings[-1:], file) if file.how and file.old and file.new else path
            if source is None:
                raise PatchbayError(f"{origin}: {written} comes from {file.old}, which no wheel has.")
            if source == path and file.old and file.new and not file.hunks:
                continue
            old, new = (
                name and _checked(logical, origin) for name, logical in ((file.old, source), (file.new, path))
            )
            placed.append(FileDiff(old, new, file.hunks, file.how))
            if names and not file.old and "/" not in path:
                notes.append(f"{path} names no folder, so it goes into site-packages itself, beside vllm/.")
            if file.miscounted:
                notes.append(f"A hunk of {path} miscounts its lines, so the lines themselves were read.")
    if compiled:
        raise PatchbayError(
            f"{origin} changes compiled sources, which cannot take effect in an installed vLLM.",
            _listed(compiled),
            [
                "Build vLLM with this diff.",
                Hint("If its Python part stands alone, add that", "add", (origin,), ("--exclude", "PATH")),
            ],
        )
    if not placed:
        raise PatchbayError(f"{origin} changes no file that a wheel installs.", _listed(left_out) + notes)
    if left_out:
        notes.insert(0, f"Left out, because no wheel has them: {', '.join(_listed(left_out))}.")
    return Placed(placed, list(dict.fromkeys(notes)))


def _written(file: FileDiff) -> str:
    return "/".join(_parts(file)[0])


def _is_excluded(path: str, patterns: Sequence[str]) -> bool:
    from fnmatch import fnmatchcase

    return any(fnmatchcase(path, each) or path.startswith(each.rstrip("/") + "/") for each in patterns)


def _listed(paths: list[str]) -> list[str]:
    unique = [path if path.isprintable() else ascii(path) for path in dict.fromkeys(paths)]
    return unique[:MAX_NAMED] + [f"and {len(unique) - MAX_NAMED} more"] * (len(unique) > MAX_NAMED)


def _checked(path: str, origin: str) -> str:
    if problem := path_problem(path):
        raise PatchbayError(
            f"{origin}: the path {path[:200]!r} {problem}.",
            next_step="Write it from the package's name on, as in a/vllm/envs.py.",
        )
    return path


def _parts(file: FileDiff) -> list[list[str]]:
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
    """`diff -ruN ../old/vllm vllm` names a deleted file only by its way to the other tree."""
    rest = list(dropwhile(lambda part: part == "..", parts))
    if len(rest) < len(parts) and ".." not in rest and PACKAGE in rest[:-1]:
        return rest[rest.index(PACKAGE) :]
    return parts


def _outright(parts: list[str]) -> str | None:
    """The logical path, if the components leave no doubt of it."""
    if ".." in parts:
        return "/".join(parts)  # to be refused by name
    for index in range(len(parts) - 2, -1, -1):
        if parts[index] in _SITE_FOLDERS:
            return "/".join(parts[index + 1 :])
    is_in_package = len(parts) > 1 and parts[0] == PACKAGE and PACKAGE not in parts[1:]
    if is_in_package and parts[1] not in _REPOSITORY_FOLDERS and parts[1] not in _COMPILED_FOLDERS:
        return "/".join(parts)
    return None


def _is_compiled(parts: list[str]) -> bool:
    if not {*_REPOSITORY_FOLDERS, *_SHARED_FOLDERS}.isdisjoint(parts[:2]):
        return False
    in_sources = not _COMPILED_FOLDERS.isdisjoint(parts[:-1]) and not parts[-1].endswith(".md")
    return in_sources or parts[-1].endswith(_COMPILED_ENDINGS)


def _is_repository_only(parts: list[str]) -> bool:
    if len(parts) < 2:
        return all(name in _REPOSITORY_FILES or name.startswith(".") for name in parts)
    return parts[0] in _REPOSITORY_FOLDERS or parts[0] in _COMPILED_FOLDERS or parts[0].startswith(".")


class _Resolver:
    def __init__(self, files: list[FileDiff], origin: str, names: Names | None) -> None:
        self.origin = origin
        self.names = names
        self.settled: dict[tuple[str, ...], str | None] = {}
        self.existing: set[str] = set()
        written = [parts for file in files for parts in _parts(file)]
        doubtful = [parts for parts in written if not _outright(parts)]
        if names and doubtful:
            asked = {path for parts in doubtful for path in _questions(parts) if not path_problem(path)}
            self.existing = names.existing(sorted(asked))
        # One diff is made from one folder, so the paths that are sure settle those that are not.
        self.from_above = any(parts[0] == PACKAGE for parts in written)
        inside = [
            parts
            for parts in doubtful
            if f"{PACKAGE}/{parts[0]}" in self.existing
            and parts[0] not in self.existing
            and parts[0] not in _SHARED_FOLDERS
        ]
        self.from_inside = bool(inside) and not self.from_above
        self.has_folder_inside = self.from_inside and any(len(parts) > 1 for parts in inside)

    def resolve(self, spellings: list[list[str]], file: FileDiff) -> str | None:
        """None for a file that no wheel has."""
        parts = spellings[0]
        if self.names is None:
            return "/".join(parts)
        if path := _outright(parts):
            return path
        key = tuple(parts)
        if key not in self.settled:
            self.settled[key] = self._search(spellings[:1] if file.how else spellings, file, self.names)
        return self.settled[key]

    def _search(self, spellings: list[list[str]], file: FileDiff, names: Names) -> str | None:
        parts = spellings[0]
        if _is_repository_only(parts) or (parts[0] == PACKAGE and _is_repository_only(parts[1:])):
            return None
        is_new = file.old is None or bool(file.how)
        for spelling in spellings:
            if found := self._installed(spelling, is_new, names):
                return self._only(found, file, names)
        if PACKAGE in parts[:-1]:
            inner = parts[max(index for index, part in enumerate(parts[:-1]) if part == PACKAGE) :]
            return None if _is_repository_only(inner[1:]) else "/".join(inner)
        homes = [path for path in self._readings(parts) if _home(path, len(parts)) in self.existing]
        if parts[0] in _SHARED_FOLDERS and not self.from_inside:
            return None
        if not homes and (
            _is_compiled(parts) or (len(parts) == 1 and parts[0].endswith(_REPOSITORY_ENDINGS))
        ):
            return None
        if homes and len(parts) > 1:
            return self._only(homes, file, names)
        if not _REPOSITORY_FOLDERS.isdisjoint(parts[:-1]):
            return None
        for index in range(1, len(parts) - 1):  # src/transformers/...
            if "/".join(parts[index:-1]) in self.existing:
                return "/".join(parts[index:])
        if (file.new or file.old or "").startswith("/"):
            return "/" + "/".join(parts)  # to be refused by name
        return "/".join([PACKAGE, *parts] if self.from_inside else parts)

    def _readings(self, parts: list[str]) -> list[str]:
        """As written from site-packages, and from inside vLLM."""
        path = "/".join(parts)
        return [path] * (not self.from_inside) + [f"{PACKAGE}/{path}"] * (not self.from_above)

    def _installed(self, parts: list[str], is_new: bool, names: Names) -> list[str]:
        found = [path for path in self._readings(parts) if path in self.existing]
        if is_new:  # it must resolve alike before and after it is added
            return []
        tail = "/".join(parts)
        may_be_deeper = not (self.from_above or path_problem(tail))
        if may_be_deeper and (len(parts) == 1 or not (found or parts[0] in self.existing)):
            found += [path for path in names.ending_with(tail) if path not in found]
        suffixes = ["/".join(parts[index:]) for index in range(1, len(parts) - 1)]
        if f"{PACKAGE}/{parts[0]}" in self.existing or parts[0] in _SHARED_FOLDERS:
            suffixes = [path for path in suffixes if path.startswith(f"{PACKAGE}/")]
        return found or [path for path in suffixes if path in self.existing][:1]

    def _only(self, paths: list[str], file: FileDiff, names: Names) -> str:
        """Of several files with the right name, the one that the hunks fit."""
        if len(paths) == 1:
            return paths[0]
        contents = names.contents(paths)
        scores = {path: _score(file, contents.get(path)) for path in paths}
        best = [path for path in paths if scores[path] == max(scores.values())]
        if self.has_folder_inside:
            best = [path for path in best if path.count("/") == 1] or best
        if len(best) > 1:
            raise PatchbayError(
                f"{self.origin}: {_written(file)} could be any of {len(best)} files.",
                _listed(sorted(best)),
                "Write the whole path of the one you mean in the diff's `---` and `+++` lines, "
                "starting with site-packages/ if it is not vLLM's.",
            )
        return best[0]


def _score(file: FileDiff, content: bytes | None) -> int:
    """How many of the hunks are in this file, in either form."""
    if content is None:
        return -1 if file.new else len(file.hunks)
    hunks = file.hunks if file.new and file.old else [hunk._replace(line=None) for hunk in file.hunks]
    return sum(map(bool, Match(content, hunks).fits))


def _home(path: str, written_parts: int) -> str:
    """The folder that the first written component stands for."""
    return path.rsplit("/", written_parts - 1)[0]


def _questions(parts: list[str]) -> list[str]:
    path = "/".join(parts)
    inner = [parts[index:] for index in range(1, min(len(parts) - 1, 32))]
    folders = ["/".join(suffix[:-1]) for suffix in inner]
    return [path, f"{PACKAGE}/{path}", parts[0], f"{PACKAGE}/{parts[0]}", *map("/".join, inner), *folders]
