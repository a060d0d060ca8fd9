"""Finds the release that an edited copy of a file was cut from, by the least difference."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from patchbay._diffs.differ import is_binary
from patchbay._edits.edit import Files
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import attempt_each
from patchbay._ops.fetch import releases
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import digest
from patchbay._target.core.line_diff import edited_regions
from patchbay._target.core.text import count
from patchbay._target.core.versions import release_numbers

MAX_RELEASES = 40  # the nearest to the installed build
MIN_LIKENESS = 0.3
MIN_COPIED_LINES = 10  # Any script may quote fewer.
MAX_UNCHECKED_LINES = 3  # that a copy may take out of a base which could not be confirmed

_LABEL = "Looking for the release that a file was cut from"

Result = TypeVar("Result")


class Cut(NamedTuple):
    """Where one copy came from."""

    path: str
    version: str | None
    base: bytes | None  # the file that its author started from
    own_lines: int  # that its author added or removed
    other_lines: int  # in which it differs from the installed build, besides those
    is_installed: bool  # the installed build has the same base
    is_newer: bool  # than the installed build
    near: str | None  # a neighbouring release, of which it has some lines too
    is_guess: bool  # what it takes out may be upstream's work since a release that could not be read
    backport_of: str | None  # a release after the base, which has the copy's very bytes

    @property
    def is_stale(self) -> bool:
        """Whether the copy would take back changes that the installed build has."""
        return not (self.is_installed or self.is_newer)

    @property
    def origin(self) -> str:
        if self.near:
            return f"cut from a build near {self.version} (it has lines of {self.near} too)"
        return f"cut from {self.version}"

    @property
    def undoes(self) -> str:
        return f"{self.path}: {self.origin}; takes back {count(self.other_lines, 'line')} that changed since."


class Cuts(NamedTuple):
    by_path: dict[str, Cut]
    doubts: list[str]  # why a nearer release may have been missed

    @property
    def stale(self) -> list[Cut]:
        return [cut for cut in self.by_path.values() if cut.is_stale]


def likeness(first: bytes, second: bytes) -> float:
    """The share of their distinct lines that two files have in common, from 0 to 1."""
    ours, theirs = _distinct_lines(first), _distinct_lines(second)
    return 2 * len(ours & theirs) / max(len(ours) + len(theirs), 1)


def holds_copy(container: bytes, content: bytes) -> bool:
    """Whether `container` has nearly all the lines of a file, as an edited copy or a here-document does."""
    lines = _distinct_lines(content)
    return len(lines) >= MIN_COPIED_LINES and len(lines & _distinct_lines(container)) >= 0.8 * len(lines)


def find_cuts(
    copies: Mapping[str, bytes],
    installed: Files,
    version: str | None,
    dialogue: Dialogue,
    start: str | None = None,
) -> Cuts:
    """Traces each copy to a release, or to the installed build. Only these files of a release are read.

    `installed` has their originals in the build `version`: None for a file that it never had, and no entry
    for one whose original is unknown. `start` names the release outright.
    """
    paths = {path for path, copy in copies.items() if path.startswith("vllm/") and not is_binary(copy)}
    builds: dict[str | None, Files] = {version: installed}
    doubts: list[str] = []
    unread: set[str] | None = set()
    if paths and start and not is_installed(start, version):
        doubts += releases.check_with_index(start, dialogue).warnings
        release = releases.Release(start, dialogue)
        builds = {release.version: release.files(paths)}
    elif paths and not start:
        search = _Search(version, dialogue)
        published = search.files({path: copies[path] for path in paths}, installed)
        builds = {**published, version: {**published.get(version, {}), **installed}}
        doubts, unread = search.doubts, search.unread
    in_order = sorted(builds, key=lambda name: (release_numbers(name), name == version))
    distances = {
        name: {path: distance(files[path], copies[path]) for path in paths if path in files}
        for name, files in builds.items()
    }
    here = release_numbers(version)

    def total(name: str | None) -> int:
        return sum(distances[name].get(path, copies[path].count(b"\n")) for path in paths)

    latest_first = in_order[::-1]
    # Among equals: the installed build, else the latest before it.
    ranked = sorted(
        latest_first, key=lambda name: (total(name), name != version, release_numbers(name) > here)
    )

    def is_candidate(name: str | None, path: str) -> bool:
        if name == version or start:
            return path in distances[name]
        # A file that is newer than its companions, or than a build without it, is a backport.
        is_new = installed.get(path, b"") is None
        newest = here if is_new else max(here, release_numbers(ranked[0]))
        base = builds[name].get(path)
        if not base or release_numbers(name) > newest:
            return False
        return base == copies[path] or likeness(base, copies[path]) >= MIN_LIKENESS

    cuts = {}
    for path, copy in copies.items():
        candidates = [name for name in ranked if path in paths and is_candidate(name, path)]
        if not candidates and path not in installed:
            continue
        best = min(candidates, key=lambda name: distances[name][path], default=version)
        base = builds[best][path] if candidates else installed[path]
        own = _changed_lines(base, copy)
        is_same = path in installed and base == installed[path]
        by_build = {name: found[path] for name, found in distances.items() if path in found}
        taken_out = sum(end - begin for begin, end, _, _ in edited_regions(base or b"", copy))
        is_doubtful = path in paths and taken_out > MAX_UNCHECKED_LINES
        cuts[path] = Cut(
            path,
            version=best,
            base=base,
            own_lines=own,
            other_lines=0 if is_same else max(_changed_lines(installed.get(path, base), copy) - own, 0),
            is_installed=is_same,
            is_newer=not is_same and release_numbers(best) > here,
            near=_neighbour_in(copy, base, {name: builds[name].get(path) for name in in_order}, best),
            is_guess=is_doubtful and not _is_confirmed(best, by_build, unread),
            backport_of=next((name for name in in_order if own and by_build.get(name) == 0), None),
        )
    return Cuts(cuts, doubts)


def in_releases(copies: Mapping[str, bytes], version: str | None, dialogue: Dialogue) -> Sequence[Files]:
    """These files in each release that can be read. They stay cached for `find_cuts`."""
    ours = {path: copies[path] for path in copies if path.startswith("vllm/")}
    return list(_Search(version, dialogue).files(ours, {}).values())


def is_installed(start: str, version: str | None) -> bool:
    """Whether --from names the installed build."""
    return start.removeprefix("v") in (version, (version or "").partition("+")[0])


class _Search(Dialogue):
    """Reads the nearest releases, and shows that as one stage which advances with each of them."""

    def __init__(self, version: str | None, dialogue: Dialogue) -> None:
        self._version, self._dialogue = version, dialogue
        self._steps: list[str] = []
        self._total: int | None = None
        names, self._failures = releases.known(self)
        self.unread: set[str] | None = None if self._failures else set()  # None: even their names are unknown
        ordered = sorted(names, key=release_numbers)
        place = sum(release_numbers(name) <= release_numbers(version) for name in ordered)
        nearest = sorted(ordered, key=lambda name: abs(ordered.index(name) - place))[:MAX_RELEASES]
        self._releases = {name: releases.Release(name, self, whole_wheel=False) for name in nearest}
        self._total = 2 * len(nearest)  # their checksums, then their files

    def progress(self, label: str, done: int = 0, total: int | None = None) -> None:
        self._dialogue.progress(_LABEL, len(self._steps), self._total)

    def _in_each(self, read: Callable[[releases.Release], Result]) -> dict[str, Result]:
        """What `read` gives, by version. A release that fails is not asked again."""

        def step(name: str) -> Result:
            try:
                return read(self._releases[name])
            finally:
                self._steps.append(name)

        names, found = list(self._releases), {}
        for name, result in zip(names, attempt_each(step, names), strict=True):
            if isinstance(result, CancelledError):
                raise result
            if isinstance(result, PatchbayError):
                self._failures.append(result)
                if self.unread is not None:
                    self.unread.add(name)
                del self._releases[name]
            else:
                found[name] = result
        return found

    def files(self, copies: Mapping[str, bytes], installed: Files) -> dict[str | None, Files]:
        """Each release's files at these paths. An unedited copy is only in those that have its bytes.

        Checksums find such copies, which are most of a large tree, so that they need no download.
        """
        digests = {path: digest(copy) for path, copy in copies.items()}
        alike = self._in_each(lambda release: release.paths_with_digests(digests))
        unedited = {path for path in copies if installed.get(path) == copies[path]}.union(*alike.values())
        edited, unknown = copies.keys() - unedited, copies.keys() - installed.keys()
        fetched = self._in_each(
            lambda release: release.files(edited | unknown if release.version == self._version else edited)
        )
        return {
            name: {**files, **{path: copies[path] for path in alike[name]}} for name, files in fetched.items()
        }

    @property
    def doubts(self) -> list[str]:
        doubt = "Not every release could be read, so it may be cut from another, and undo what changed since."
        return [f"{doubt} {failure.title}" for failure in self._failures[:1]]


def _is_confirmed(best: str | None, distances: Mapping[str | None, int], unread: set[str] | None) -> bool:
    """Whether on each side of the best build a worse one comes before any release that was not read."""
    if unread is None:
        return False
    names = sorted({best, *distances, *unread}, key=release_numbers)
    least = distances.get(best, 0)
    for side in _outward_from(best, names):
        nearest = next((name for name in side if name not in distances or distances[name] > least), best)
        if nearest != best and nearest not in distances:
            return False
    return True


def _neighbour_in(
    copy: bytes, base: bytes | None, history: dict[str | None, bytes | None], best: str | None
) -> str | None:
    """The release just before or after the base that has some of the lines which seem to be the author's.

    A copy of a nightly lies between two releases, and so shares changes with both.
    """
    if base is None or best not in history:
        return None
    added = _distinct_lines(copy) - _distinct_lines(base)
    for side in _outward_from(best, list(history)):
        nearest = next((name for name in side if history[name] != base), best)
        if added & _distinct_lines(history[nearest] or b""):
            return nearest
    return None


def _outward_from(name: str | None, names: list[str | None]) -> list[list[str | None]]:
    """The releases after this one, and those before it, each the nearest first."""
    place = names.index(name)
    return [names[place + 1 :], names[:place][::-1]]


def _distinct_lines(content: bytes) -> set[bytes]:
    """Without lines such as `)` and `else:`, which any two files share."""
    return {line for line in map(bytes.strip, content.splitlines()) if len(line) > len("else:")}


def distance(base: bytes | None, copy: bytes | None) -> int:
    """How many lines only one of them has. It is far quicker than a diff, and ranks releases as well."""
    if base == copy:
        return 0
    ours, theirs = Counter((base or b"").splitlines()), Counter((copy or b"").splitlines())
    return (ours - theirs).total() + (theirs - ours).total()


def _changed_lines(before: bytes | None, after: bytes) -> int:
    return sum(i2 - i1 + j2 - j1 for i1, i2, j1, j2 in edited_regions(before or b"", after))
