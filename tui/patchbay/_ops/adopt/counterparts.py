"""Finds the installed file that an edited copy stands for."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from patchbay._ops.adopt.script_kinds import imports_of, is_module
from patchbay._ops.adopt.sources import Diff, Mod, WholeFiles, code_of
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.fetch.cuts import MIN_LIKENESS, holds_copy, in_releases, is_installed, likeness
from patchbay._ops.fetch.releases import Release, check_with_index
from patchbay._ops.trial import Build
from patchbay._target.core.errors import Hint, PatchbayError, UsageError, option_hint
from patchbay._target.core.install import path_problem
from patchbay._target.core.text import decoded
from patchbay._target.scripts.effects import vllm_files
from patchbay._target.system.files import bytes_or_empty

MAX_CHOICES = 10


def only_marks_a_package(path: str, content: bytes) -> bool:
    """Whether it is an `__init__.py` without code, which as a copy would empty vLLM's own."""
    return os.path.basename(path) == "__init__.py" and not code_of(content).strip()


def as_saved_on_linux(content: bytes) -> bytes:
    """A copy without what an editor or a terminal adds, which would make every line seem the author's."""
    text = decoded(content)[0]
    if b"\0" in text:
        return content
    text = text.replace(b"\r\n", b"\n") if b"\n" in text else text.replace(b"\r", b"\n")
    is_padded = text.count(b"\n") > 1 and not re.search(rb"\S\n", text)
    return re.sub(rb"(?m)(?<! ) +$", b"", text) if is_padded else text


def package_path(at: str | None) -> str | None:
    """What --at names among the packages, such as vllm/envs.py. None if it names a folder elsewhere."""
    if at is None:
        return None
    path = re.split(r"/(?:site|dist)-packages/", at)[-1].rstrip("/")
    if path_problem(path.removeprefix("/")):
        way = "Give a full path such as /etc/fixes, or a package's such as vllm/envs.py."
        raise UsageError(f"--at {at} names no folder or file.", next_step=way)
    return None if path.startswith("/") else path


class Counterparts:
    """The files that a copy may replace: those of an environment, or of the release that --from names."""

    def __init__(
        self, environments: Callable[[], Sequence[Environment]], dialogue: Dialogue, start: str | None
    ) -> None:
        """`environments` is called only once a file may be a copy. The first of them counts."""
        self._environments, self._dialogue, self._start = environments, dialogue, start
        self._published: dict[str, list[bytes]] = {}

    @cached_property
    def _environment(self) -> Environment | None:
        return next(iter(self._environments()), None)

    @cached_property
    def _build(self) -> Build | None:
        return Build(self._environment) if self._environment else None

    @cached_property
    def _release(self) -> Release | None:
        if not self._start or (self._build and is_installed(self._start, self._build.version)):
            return None
        check_with_index(self._start, self._dialogue)  # `cuts` passes on its warnings.
        return Release(self._start, self._dialogue)

    @cached_property
    def paths(self) -> set[str]:
        if self._release:
            return {path for path in self._release.paths() if path.startswith("vllm/")}
        if not self._environment:
            return set()
        return set(self._environment.call(vllm_files))

    @cached_property
    def folders(self) -> set[str]:
        return {path[: found.start()] for path in self.paths for found in re.finditer("/", path)}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        by_name: dict[str, list[str]] = {}
        for path in sorted(self.paths):
            by_name.setdefault(os.path.basename(path), []).append(path)
        return by_name

    @cached_property
    def _folder_names(self) -> set[str]:
        return set(map(os.path.basename, self.folders))

    def other_package(self, source: str, content: bytes) -> str | None:
        """The package that a file is part of, unless that is vLLM. A plugin's files often begin as copies."""
        is_in_vllm = False
        for folder in Path(os.path.abspath(source)).parents:
            if folder.name == "vllm":
                is_in_vllm = True
                continue
            imported = re.findall(
                rb"(?:from|import) %b(?:\.| import )(\w+)" % re.escape(os.fsencode(folder.name)), content
            )
            if any(
                os.path.exists(folder / (name.decode() + end)) for name in imported for end in ("", ".py")
            ):
                return folder.name
            if not is_in_vllm and self.is_other_package(str(folder)):
                return folder.name
        return None

    def is_other_package(self, folder: str) -> bool:
        """Whether the folder is a package, and stands for none of vLLM's."""
        name, marker = os.path.basename(folder), os.path.join(folder, "__init__.py")
        if not name.isidentifier() or not os.path.isfile(marker) or name in self._folder_names:
            return False
        return not self.candidates(marker, bytes_or_empty(marker))

    def imported_by(self, path: str) -> set[str]:
        """The top-level names that vLLM's own file imports."""
        return {name.partition(".")[0] for name in imports_of(self._contents([path])[path] or b"")}

    def has_any(self, paths: list[str]) -> bool:
        """Whether one of these files or folders is installed."""
        return bool(self._build and self._build.existing([path for path in paths if not path_problem(path)]))

    def is_new(self, path: str) -> bool:
        """Whether a module at this path would neither replace nor clash with one of vLLM's."""
        stem = path.removesuffix(".py")
        return stem not in self.folders and self.paths.isdisjoint([path, f"{os.path.dirname(stem)}.py"])

    def is_like(self, path: str, copy: bytes) -> bool:
        return path in self.paths and self._likeness([path], copy)[path] >= MIN_LIKENESS

    def copies_among(self, files: Mapping[str, bytes]) -> set[str]:
        """The paths whose content resembles vLLM's own there, in this build or else in some release."""
        files = {path: copy for path, copy in files.items() if not only_marks_a_package(path, copy)}
        found = {path for path, copy in files.items() if self.is_like(path, copy)}
        unasked = {path: files[path] for path in files.keys() - found - self._published.keys()}
        if unasked and self._build and not self._start:
            releases = in_releases(unasked, self._build.version, self._dialogue)
            for path in unasked:
                self._published[path] = [text for release in releases if (text := release.get(path))]
        return found | {
            path
            for path in files.keys() - found
            if any(
                _likeness_as_copy(text, files[path]) >= MIN_LIKENESS for text in self._published.get(path, ())
            )
        }

    def has_code(self, path: str) -> bool:
        """Whether vLLM has anything at this path that a file put there would overwrite."""
        return path in self.paths and bool(code_of(self._contents([path])[path] or b"").strip())

    def candidates(self, source: str, copy: bytes) -> list[str]:
        """The files that the copy at `source` may replace, the likeliest first. Several, if it is unclear."""
        if only_marks_a_package(source, copy):
            return []
        parts = os.path.abspath(source).split("/")
        tails = ["/".join(parts[start:]) for start in range(1, len(parts) - 1)]
        whole = next((tail for tail in tails if tail in self.paths), None)
        if whole and self.copies_among({whole: copy}):
            return [whole]
        # It may have been renamed, as in scheduler_fixed.py, or lie in another package's tree.
        stem, suffix = os.path.splitext(parts[-1])
        starts = [0, *(found.end() for found in re.finditer(r"[-_.]", stem))]
        ends = [len(stem), *(found.start() for found in re.finditer(r"[-_.]", stem))]
        names = {stem[start:end] + suffix for start in starts for end in ends}
        named = [path for name in sorted(names) for path in self._by_name.get(name, ())]
        if suffix == ".py" and self._build and not self._release:
            named += sorted(self._build.existing([tail for tail in tails if not path_problem(tail)]))
        scores = self._likeness(named, copy)
        best = max(scores.values(), default=0)
        close = [path for path in scores if scores[path] >= max(MIN_LIKENESS, best * 0.75)]

        def folders_shared(path: str) -> int:
            return sum(f"/{path}".endswith(f"/{tail}") for tail in (*tails, parts[-1]))

        most = max(map(folders_shared, close), default=0)
        return sorted(
            (path for path in close if folders_shared(path) == most), key=lambda path: -scores[path]
        )

    def choose(self, source: str, candidates: list[str]) -> str:
        """The one candidate, or the one that the operator picks."""
        if len(candidates) == 1:
            return candidates[0]
        choices = candidates[:MAX_CHOICES]
        if chosen := self._dialogue.choose(f"Which file does {source} replace?", choices):
            return chosen
        raise PatchbayError(
            f"{source} may be a copy of any of {len(candidates)} files.",
            choices,
            Hint("Name the one that it replaces", "add", (source,), ("--at", "PATH")),
        )

    def as_whole_file(self, found: Diff | Mod, at: str | None) -> WholeFiles | None:
        """A source of one file as a copy to put at `at`, or where it belongs. None for a script or a diff."""
        source = found.origin
        content = found.text if isinstance(found, Diff) else found.files[found.entry]
        name = os.path.basename(source if isinstance(found, Diff) else found.entry)
        if at:
            place = f"{at}/{name}" if at in self.folders else at
        elif not name.endswith(".py"):
            return None
        elif candidates := self.candidates(source, content):
            if candidates[0].startswith("vllm/") and (package := self.other_package(source, content)):
                raise PatchbayError(
                    f"{source} resembles {candidates[0]}, but is part of the package {package}.",
                    next_step=option_hint("To replace vLLM's anyway, repeat", "--at", value=candidates[0]),
                )
            place = self.choose(source, candidates)
        elif is_module(content):
            raise PatchbayError(
                f"{source} is a module, so it was not run, and it is like no file of this vLLM.",
                self._by_name.get(name, [])[:MAX_CHOICES],
                option_hint("Say where it goes", "--at", "vllm/PATH.py"),
            )
        else:
            return None
        if "/" in place and self._build and not self._build.existing([place.partition("/")[0]]):
            way = "Start with the package, as in vllm/envs.py, or give a script's folder as a full path."
            raise UsageError(f"--at {place} is in no installed package.", next_step=way)
        return WholeFiles(source, {place: as_saved_on_linux(content)})

    def _contents(self, paths: list[str]) -> Mapping[str, bytes | None]:
        if self._release:
            return self._release.files(paths)
        return self._build.contents(paths) if self._build else {}

    def _likeness(self, paths: list[str], copy: bytes) -> dict[str, float]:
        return {path: _likeness_as_copy(text or b"", copy) for path, text in self._contents(paths).items()}


def _likeness_as_copy(original: bytes, copy: bytes) -> float:
    """A variant that defines none of the original's names is a new module, however many lines it shares."""
    # Without comments, since a licence header is most of a small file.
    original, copy = (code_of(as_saved_on_linux(text)) for text in (original, copy))
    old, new = (set(re.findall(rb"(?m)^(?:def|class) (\w+)", text)) for text in (original, copy))
    if old and new and old.isdisjoint(new):
        return 0
    return max(likeness(original, copy), MIN_LIKENESS if holds_copy(copy, original) else 0)
