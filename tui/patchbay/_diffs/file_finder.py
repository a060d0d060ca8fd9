"""Finds the installed file that a path of a diff means, where the path alone leaves doubt."""

from __future__ import annotations

from patchbay._diffs.file_diff import FileDiff
from patchbay._diffs.file_names import PACKAGE
from patchbay._diffs.new_files import FLASHINFER, homes_of, is_for_flashinfer
from patchbay._diffs.roots import IN_VLLM, SITE, Names, Root, RootFinder, hunks_found, readings
from patchbay._diffs.written_paths import (
    REPOSITORY_ENDINGS,
    REPOSITORY_FOLDERS,
    SHARED_FOLDERS,
    as_written,
    is_compiled,
    is_left_out,
    is_repository_only,
    listed,
    outright,
    spellings_of,
)
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.paths import path_problem


class FileFinder:
    def __init__(self, files: list[FileDiff], origin: str, names: Names) -> None:
        self.origin = origin
        self.names = names
        self.settled: dict[tuple[str, ...], str | None] = {}
        written = [parts for file in files for parts in spellings_of(file)]
        doubtful = [parts for parts in written if not outright(parts)]
        asked = {path for parts in doubtful for path in _questions(parts) if not path_problem(path)}
        self.existing = self.names.existing(sorted(asked))
        # One diff is made from one folder, so the paths that are sure settle those that are not.
        self.from_above = any(parts[0] == PACKAGE for parts in written)
        inside = [
            parts
            for parts in doubtful
            if f"{PACKAGE}/{parts[0]}" in self.existing
            and parts[0] not in self.existing
            and parts[0] not in SHARED_FOLDERS
        ]
        self.from_inside = bool(inside) and not self.from_above
        self.has_folder_inside = self.from_inside and any(len(parts) > 1 for parts in inside)
        self.root: Root | None = None
        self.package: str | None = None  # other than vLLM, if the diff was made in its repository
        if not any(outright(parts) == "/".join(parts) for parts in written):
            self._find_root(files)

    def _find_root(self, files: list[FileDiff]) -> None:
        installed: dict[tuple[str, ...], FileDiff] = {}
        made = set()
        for file in files:
            spellings = spellings_of(file)
            parts = spellings[-1] if file.how else spellings[0]
            may_ship = is_compiled(parts) or not (is_left_out(parts) or parts == [PACKAGE])
            if file.old and tuple(parts) not in made and may_ship and not outright(parts):
                installed.setdefault(tuple(parts), file)
            made.add(tuple(spellings[0]))
        finder = RootFinder(installed, self.existing, self.names)
        roots, self.package = finder.best(), finder.package
        if not installed:
            self._place_new_files(files)
        elif len(roots) == 1:
            self.root = roots[0]
        elif any(root != SITE and not root.folder.startswith(f"{PACKAGE}/") for root in roots):
            first = list(next(iter(installed)))
            raise self._ambiguous("/".join(first), [root.path(first) for root in roots])

    def _place_new_files(self, files: list[FileDiff]) -> None:
        """Sets the root or package of a diff that changes no installed file, going by its folders."""
        written = [spellings_of(file)[0] for file in files]
        if self.from_above or any(path_problem("/".join(parts)) for parts in written):
            return
        if is_for_flashinfer(files, self.names):
            self.package = FLASHINFER
        elif self.existing.isdisjoint(
            name for parts in written for name in (parts[0], f"{PACKAGE}/{parts[0]}")
        ):
            roots = homes_of(written, self.names)
            if len(roots) > 1:
                raise self._ambiguous("/".join(written[0]), [root.path(written[0]) for root in roots])
            self.root = roots[0] if roots else None

    def _in_package(self, parts: list[str]) -> str | None:
        """The installed path for a file of a diff from another package's repository, or None."""
        if parts[0] == self.package:
            return "/".join(parts)
        # A package may ship its repository's csrc/ or include/ inside itself, as FlashInfer does.
        folders = [*([self.root.folder] if self.root else []), f"{self.package}/data/"]
        found = (folder for folder in folders if self.names.existing([folder + parts[0]]))
        return next((folder + "/".join(parts) for folder in found), None)

    def _under_root(self, root: Root, parts: list[str]) -> str | None:
        """Where the folder that the diff was made in puts this path. None if that does not settle it."""
        rest, path = root.rest(parts), root.path(parts)
        if rest is None:
            return None
        in_vllm = root.folder.startswith(f"{PACKAGE}/")
        if in_vllm and len(rest) == 1 and not (is_repository_only(rest) or rest[0].endswith(".md")):
            return path
        is_at_top = root.folder in (SITE.folder, IN_VLLM.folder)
        if is_at_top and (is_left_out(rest) or (is_compiled(rest) and path not in self.existing)):
            return None
        if root in (SITE, IN_VLLM):
            return path if path in self.existing else None
        return None if is_left_out(rest) and not self.names.existing([root.folder + rest[0]]) else path

    def resolve(self, spellings: list[list[str]], file: FileDiff) -> str | None:
        """The installed path that a section means. None for a file that no wheel has."""
        key = tuple(spellings[0])
        if key not in self.settled:
            self.settled[key] = self._search(spellings[:1] if file.how else spellings, file)
        return self.settled[key]

    def _search(self, spellings: list[list[str]], file: FileDiff) -> str | None:
        parts = spellings[0]
        if (
            parts[0] == PACKAGE
            and REPOSITORY_FOLDERS.intersection(parts[1:2])
            and "/".join(parts) in self.existing
        ):
            return "/".join(parts)  # This build does ship it.
        if len(spellings) == 1:
            if self.package and (path := self._in_package(parts)):
                return path
            if self.root and not self.package and (path := self._under_root(self.root, parts)):
                return path
        rest = self.root.rest(parts) if self.root and self.root.dropped else None
        if rest and (is_left_out(rest) or is_compiled(rest)):
            return None
        return self._by_itself(spellings, file)

    def _by_itself(self, spellings: list[list[str]], file: FileDiff) -> str | None:
        """Resolves a path on its own, where the folder that the diff was made in does not settle it."""
        parts = spellings[0]
        if is_repository_only(parts) or (parts[0] == PACKAGE and is_repository_only(parts[1:])):
            return None
        is_new = file.old is None or bool(file.how)
        for spelling in spellings:
            if found := self._installed(spelling, is_new):
                return self._only(found, file)
        if PACKAGE in parts[:-1]:
            inner = parts[max(index for index, part in enumerate(parts[:-1]) if part == PACKAGE) :]
            return None if is_repository_only(inner[1:]) else "/".join(inner)
        homes = [path for path in self._readings(parts) if _home(path, len(parts)) in self.existing]
        if parts[0] in SHARED_FOLDERS and not self.from_inside:
            return None
        if not homes and (is_compiled(parts) or (len(parts) == 1 and parts[0].endswith(REPOSITORY_ENDINGS))):
            return None
        if homes and len(parts) > 1:
            return self._only(homes, file)
        if not REPOSITORY_FOLDERS.isdisjoint(parts[:-1]):
            return None
        for index in range(1, len(parts) - 1):  # src/transformers/...
            if "/".join(parts[index:-1]) in self.existing:
                return "/".join(parts[index:])
        if (file.new or file.old or "").startswith("/"):
            return "/" + "/".join(parts)  # to be refused by name
        return "/".join([PACKAGE, *parts] if self.from_inside else parts)

    def _readings(self, parts: list[str]) -> list[str]:
        """The paths that this could mean: as written from site-packages, and from inside vLLM."""
        path = "/".join(parts)
        return [path] * (not self.from_inside) + [f"{PACKAGE}/{path}"] * (not self.from_above)

    def _installed(self, parts: list[str], is_new: bool) -> list[str]:
        found = [path for path in self._readings(parts) if path in self.existing]
        if is_new:  # it must resolve alike before and after it is added
            return []
        tail = "/".join(parts)
        may_be_deeper = not (self.from_above or path_problem(tail))
        if may_be_deeper and (len(parts) == 1 or not (found or parts[0] in self.existing)):
            deeper = [path for path in self.names.ending_with(tail) if path.startswith(f"{PACKAGE}/")]
            found += [path for path in deeper if path not in found]
        suffixes = ["/".join(parts[index:]) for index in range(1, len(parts) - 1)]
        if f"{PACKAGE}/{parts[0]}" in self.existing or parts[0] in SHARED_FOLDERS:
            suffixes = [path for path in suffixes if path.startswith(f"{PACKAGE}/")]
        return found or [path for path in suffixes if path in self.existing][:1]

    def _only(self, paths: list[str], file: FileDiff) -> str:
        """Of several files with the right name, the one that the hunks fit."""
        if len(paths) == 1:
            return paths[0]
        contents = self.names.contents(paths)
        scores = {path: hunks_found(file, contents.get(path)) for path in paths}
        best = [path for path in paths if scores[path] == max(scores.values())]
        if not any(scores.values()):  # The diff has drifted, and the name as written is all that is left.
            best = [path for path in best if path.rpartition("/")[0] == PACKAGE] or best
        if self.has_folder_inside:
            best = [path for path in best if path.count("/") == 1] or best
        if len(best) > 1:
            raise self._ambiguous(as_written(file), best)
        return best[0]

    def _ambiguous(self, written: str, paths: list[str]) -> PatchbayError:
        return PatchbayError(
            f"{self.origin}: {written} could be any of {len(paths)} files.",
            listed(sorted(paths)),
            "Write the whole path of the one you mean in the diff's `---` and `+++` lines, "
            "starting with site-packages/ if it is not vLLM's.",
        )


def _home(path: str, written_parts: int) -> str:
    """The folder that the first written component stands for."""
    return path.rsplit("/", written_parts - 1)[0]


def _questions(parts: list[str]) -> list[str]:
    inner = [parts[index:] for index in range(1, min(len(parts) - 1, 32))]
    folders = ["/".join(suffix[:-1]) for suffix in inner]
    paths = [root.path(parts) for root in readings(parts)]
    return [*paths, parts[0], f"{PACKAGE}/{parts[0]}", *map("/".join, inner), *folders]
