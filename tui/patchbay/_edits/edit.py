"""What every kind of edit can do, and the table of `patch.toml` that it is built from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from difflib import get_close_matches
from enum import Enum
from typing import Any, NamedTuple, Optional, Protocol

from patchbay._diffs.commit_order import BitChanges
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hunks import Hunk, Match
from patchbay._target.core.install import digest, path_problem

# Edits are pure: they see bytes, and never the disk or the network.

Files = Mapping[str, Optional[bytes]]

# The function that each hunk or `replace` was seen to belong in, and an `index` line for the file that a diff
# went on. The keys come from `place_key`, so tables from different builds, forms and versions can be merged.
Functions = Mapping[str, str]


def place_key(path: str, *text: object) -> str:
    return f"{path}#{digest(ascii(text).encode())[:16]}"


class EditState(Enum):
    BEFORE = "before"  # not applied, and can be
    AFTER = "after"  # applied and intact
    NEITHER = "neither"  # the place exists and holds something else
    MISSING = "missing"  # this build has no such file, class or function


class Finding(NamedTuple):
    """The result of inspecting an edit. The fields after `form` are set only for NEITHER and MISSING."""

    form: EditState
    path: str = ""
    line: int | None = None  # where `found` starts
    place: str = ""  # "DFlashAttention.get_kv_cache_spec", "hunk 2"
    cause: str = ""  # one sentence
    expected: str = ""
    found: str = ""
    partly_made: bool = False  # some of the edit is there, intact or tampered with
    hunks: int = 1  # how many hunks this is about; an edit that is not a diff counts as one

    def describe(self) -> str:
        where = f"{self.path}:{self.line}" if self.line else self.path
        cause = self.cause.removesuffix(".") + "."
        return f"{where}, {self.place}: {cause}" if self.place else f"{where}: {cause}"


MATCHES_NEITHER = "the code matches neither the original nor the patched version."
BEFORE = Finding(EditState.BEFORE)
AFTER = Finding(EditState.AFTER)


class Download(NamedTuple):
    url: str
    sha256: str | None
    path: str


class PackageLayout(Protocol):
    """Looks up the files of one environment, as for diffs whose paths do not start with a package."""

    def existing(self, paths: list[str]) -> set[str]:
        """Those logical paths that are a file or folder now, or were at install time."""

    def ending_with(self, tail: str) -> list[str]:
        """vLLM's files whose path ends with the components of `tail`."""

    def contents(self, paths: list[str]) -> Files:
        """The bytes of these files."""


class Bound(NamedTuple):
    edits: list[Edit]
    notes: list[str]  # such as the files that were left out
    bits: BitChanges = BitChanges()
    gaps: tuple[str, ...] = ()  # those of `notes` that a write repeats, since it does less than was meant


class Edit(ABC):
    """A reversible change to files: the base of every kind of edit.

    `files` always holds every one of `paths`. Methods that change files return only those that change. A
    `memo` is what `remember` returned when Patchbay applied the edit, or None if something else did.
    """

    paths: tuple[str, ...]  # one, but for a rename
    place = ""  # the class or function that it changes, if it has just one and that is known
    costly = False  # `apply` loads LibCST, so reading a state avoids it; no other method may load it
    by_text = False  # finds its place by matching text, which another patch could move or imitate
    hunks: tuple[Hunk, ...] = ()  # of a diff
    goes_first = False  # its lines belong above whatever a diff inserts at the same place
    creates = False  # adds `paths[-1]`, so it must never be forced over a file that shipped
    may_ship = False  # a file may already have it for its own reasons, so it can be applied even when AFTER
    download: Download | None = None  # `apply` gives a one-line placeholder until `with_payload` is used
    tree: str | None = None  # the folder that it helps to add, whose name must be free
    hooked_module: str | None = None  # for a runtime hook: the module whose import fires it

    def lookups(self) -> list[str]:
        """The paths that `bind` will ask about first, so that one call can answer for a whole catalog."""
        return []

    def bind(self, layout: PackageLayout) -> Bound:
        """Resolves this edit into the edits to make in one environment.

        Raises PatchbayError if its files cannot be placed.
        """
        return Bound([self], [])

    def at(self, path: str) -> Edit:
        """Returns this edit aimed at another path of the same file. By default it is returned unchanged."""
        return self

    def with_payload(self, payload: bytes) -> Edit:
        """Returns this edit with the downloaded bytes in place of its placeholder."""
        return self

    @abstractmethod
    def inspect(self, files: Files, memo: str | None) -> Finding:
        """Says whether the edit is applied in `files`, can be applied, or neither.

        Never raises, whatever the bytes.
        """

    def misfits(self, files: Files, memo: str | None) -> list[Finding]:
        """As `inspect`, with one finding for each hunk that does not fit."""
        return [self.inspect(files, memo)]

    def match(self, files: Files, memo: str | None) -> Match | None:
        """Locates its hunks, if it is a diff of one file that exists."""
        return None

    def functions(self, files: Files) -> Functions:
        """The functions that it would change in `files`, which it fits, if it finds its place by text."""
        return {}

    def within(self, functions: Functions) -> Edit:
        """Returns this edit held to these functions, wherever it does not name its own."""
        return self

    def from_another_build(self) -> Edit:
        """Returns this edit, knowing that its line numbers were counted in another build."""
        return self

    def twin(self, files: Files, added: Callable[[], Iterable[Hunk]] = tuple) -> Finding | None:
        """Says why its place in `files`, which it fits or is applied in, may not be the one that is meant.

        `added` gives the hunks that other patches have for the same file.
        """
        return None

    def loosened(self, files: Files) -> Edit | None:
        """Returns this edit without the context lines that have changed, if its new lines are in `files`."""
        return None

    def partial_memos(self) -> Iterator[str]:
        """Yields a memo for each proper subset of its hunks that the release could already contain."""
        return iter(())

    def is_applied(self, files: Files, memo: str | None) -> bool:
        """Whether `inspect` would say AFTER. Override it where explaining a misfit is slow."""
        return self.inspect(files, memo).form is EditState.AFTER

    def fits(self, files: Files, memo: str | None) -> bool:
        """Whether `inspect` would say BEFORE."""
        return self.inspect(files, memo).form is EditState.BEFORE

    def is_chance(self, files: Files) -> bool:
        """Whether the original files hold the edit's new text by coincidence, so that it is not upstream."""
        return False

    @abstractmethod
    def apply(self, files: Files) -> Files:
        """Applies the edit to files whose state is BEFORE."""

    def remember(self, files: Files) -> str | None:
        """Returns the memo: what `revert` will need to know of the unpatched files, such as their layout."""
        return None

    @abstractmethod
    def revert(self, files: Files, memo: str | None) -> Iterator[Files]:
        """Reverts the edit in files whose state is AFTER. Yields every plausible result, likeliest first."""

    def clear(self, files: Files, memo: str | None) -> Files | None:
        """For --force: turns a drifted place (NEITHER) back into BEFORE. None if that would be a guess."""
        return None


# Typed access to one table of a `patch.toml`, with mistakes reported by file and key.


class Attachments(Protocol):
    """The files beside a `patch.toml`. Both methods raise OSError, with the cause as its text."""

    def file(self, name: str) -> bytes: ...

    def tree(self, name: str) -> dict[str, bytes]:
        """Every file under a folder, by relative path, except bytecode."""


class Table:
    def __init__(
        self, values: Mapping[str, Any], origin: str, label: str, patch_id: str, attachments: Attachments
    ) -> None:
        self.origin = origin  # the file that it was read from
        self.patch_id = patch_id
        self._values = values
        self._label = label
        self._attachments = attachments
        self._known: set[str] = set()

    def error(self, key: str, cause: str) -> PatchbayError:
        return PatchbayError(f"{self.origin}: {self._label}{key} {cause}.")

    def has(self, key: str) -> bool:
        self._known.add(key)
        return key in self._values

    def value(self, key: str, kind: type[Any], wanted: str) -> Any:
        if not self.has(key):
            guess = _closest(key, set(self._values) - self._known)
            raise self.error(key, f"is missing; `{guess}` may be it, misspelt" if guess else "is missing")
        if not isinstance(self._values[key], kind):
            raise self.error(key, f"must be {wanted}")
        return self._values[key]

    def text(self, key: str) -> str:
        return str(self.value(key, str, "a string"))

    def optional_text(self, key: str) -> str | None:
        return self.text(key) if self.has(key) else None

    def flag(self, key: str) -> bool:
        return self.has(key) and bool(self.value(key, bool, "true or false"))

    def texts(self, key: str) -> tuple[str, ...]:
        """A list of strings; empty if the key is left out."""
        if not self.has(key):
            return ()
        items = self.value(key, list, "a list of strings")
        if not all(isinstance(item, str) for item in items):
            raise self.error(key, "must be a list of strings")
        return tuple(items)

    def path(self, key: str) -> str:
        """A logical path in the environment."""
        path = self.text(key).removeprefix("./").removesuffix("/")
        if problem := path_problem(path):
            raise self.error(key, f"{problem}; start it with a package's name, as in vllm/envs.py")
        return path

    def file(self, key: str) -> bytes:
        """The bytes of the patch's own file that `key` names."""
        try:
            return self._attachments.file(self.text(key))
        except OSError as error:
            raise self.error(key, f"names {self.text(key)}: {error.strerror or error}") from None

    def tree(self, key: str) -> dict[str, bytes]:
        try:
            return self._attachments.tree(self.text(key))
        except OSError as error:
            raise self.error(key, f"names {self.text(key)}: {error.strerror or error}") from None

    def tables(self, key: str) -> list[Table]:
        if not self.has(key):
            return []
        items = self.value(key, list, f"written as [[{key}]]")
        if not all(isinstance(item, dict) for item in items):
            raise self.error(key, f"must be written as [[{key}]]")
        return [
            Table(item, self.origin, f"{self._label}{key}[{number}].", self.patch_id, self._attachments)
            for number, item in enumerate(items, 1)
        ]

    def refuse_unknown_keys(self) -> None:
        for key in self._values:
            if key not in self._known:
                guess = _closest(key, self._known)
                hint = (
                    f"did you mean `{guess}`" if guess else f"the keys are {', '.join(sorted(self._known))}"
                )
                raise self.error(key, f"is not a known key; {hint}")


def _closest(word: str, choices: set[str]) -> str | None:
    return next(iter(get_close_matches(word, sorted(choices), 1, 0.7)), None)
