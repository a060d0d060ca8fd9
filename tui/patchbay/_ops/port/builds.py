"""The files of one build of vLLM, with every patch off or with some chosen ones on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable

from patchbay._edits.edit import Files, PackageLayout
from patchbay._ops.environments import Environment
from patchbay._ops.status import EnvironmentLayout
from patchbay._planning.state.survey import Survey
from patchbay._porting.outline import Outline
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hunks import lines_of
from patchbay._target.packages import snapshots, text_search


class BuildFiles(ABC):
    """Read access to one build's files.

    It is also a `PackageLayout`, so a diff's paths can be found in it.
    """

    version: str | None

    @abstractmethod
    def contents(self, paths: list[str]) -> Files: ...

    @abstractmethod
    def existing(self, paths: list[str]) -> set[str]: ...

    @abstractmethod
    def ending_with(self, tail: str) -> list[str]: ...

    def knows(self, paths: Iterable[str]) -> bool:
        """Whether it can say what these files hold."""
        return True


class UnpatchedBuild(BuildFiles):
    """The files of an environment or a release, with the patches that `survey` finds taken off in memory."""

    def __init__(self, environment: Environment, survey: Survey | None = None) -> None:
        self.version = environment.install.vllm_version
        self._environment = environment
        self._survey = survey
        self._layout = EnvironmentLayout(environment)
        self._files: dict[str, bytes | None] = {}
        self._searches: dict[tuple[bytes, str], list[str]] = {}

    def contents(self, paths: list[str]) -> Files:
        for path in paths:
            if path not in self._files and self._survey and (stack := self._survey.stacks.at(path)):
                self._files[path] = stack.base[path]
        if unread := [path for path in paths if path not in self._files]:
            link, install = self._environment
            snapshot = link.call(snapshots.snapshot, install, unread)
            for path, cause in snapshot.unreadable.items():
                raise PatchbayError(
                    f"{path} cannot be read: {cause.rstrip('.')}.", next_step="Fix that, then try again."
                )
            self._files.update(snapshot.files)
        return {path: self._files[path] for path in paths}

    def existing(self, paths: list[str]) -> set[str]:
        return self._layout.existing(paths)

    def ending_with(self, tail: str) -> list[str]:
        return self._layout.ending_with(tail)

    def mentioning(self, words: list[str]) -> list[str]:
        link, install = self._environment
        return link.call(snapshots.mentioning, install, words)

    def files_with(self, text: bytes, package: str) -> list[str]:
        if (text, package) not in self._searches:
            link, install = self._environment
            self._searches[text, package] = link.call(text_search.python_files_with, install, package, text)
        return self._searches[text, package]


class PartialBuild(BuildFiles):
    """A few files that were kept of a build. Other names are taken to be as they are in `rest`."""

    def __init__(self, version: str | None, files: Files, rest: PackageLayout) -> None:
        self.version = version
        self._files = files
        self._rest = rest

    def knows(self, paths: Iterable[str]) -> bool:
        return all(path in self._files for path in paths)

    def contents(self, paths: list[str]) -> Files:
        others = [path for path in paths if path not in self._files]
        return {**(self._rest.contents(others) if others else {}), **_only(self._files, paths)}

    def existing(self, paths: list[str]) -> set[str]:
        there = [f"{path}/" for path, content in self._files.items() if content is not None]
        ours = {path for path in paths if any(each.startswith(f"{path}/") for each in there)}
        return ours | self._rest.existing([path for path in paths if path not in self._files])

    def ending_with(self, tail: str) -> list[str]:
        there = [path for path, content in self._files.items() if content is not None]
        return [path for path in there if f"/{path}".endswith(f"/{tail}")] or self._rest.ending_with(tail)


class TargetBuild(PartialBuild):
    """The build that a patch is ported to, with the patches that it rests on applied."""

    def __init__(self, unpatched: UnpatchedBuild, changed: Files) -> None:
        super().__init__(unpatched.version, changed, unpatched)
        self.files_with, self.mentioning = unpatched.files_with, unpatched.mentioning
        self._outlines: dict[str, Outline | None] = {}

    def knows(self, paths: Iterable[str]) -> bool:
        return True

    def outline(self, path: str) -> Outline | None:
        if path not in self._outlines:
            content = self.contents([path])[path]
            self._outlines[path] = None if content is None else Outline(path, lines_of(content))
        return self._outlines[path]


def _only(files: Files, paths: list[str]) -> Files:
    return {path: files[path] for path in paths if path in files}
