"""Typed access to one table of a `patch.toml`, with mistakes reported by file and key."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.paths import path_problem


class Attachments(Protocol):
    """The files beside a `patch.toml`. Both methods raise OSError, with the cause as its text."""

    def file(self, name: str) -> bytes: ...

    def tree(self, name: str) -> dict[str, bytes]:
        """Every file under a folder, by relative path, less bytecode."""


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
    from difflib import get_close_matches

    return next(iter(get_close_matches(word, sorted(choices), 1, 0.7)), None)
