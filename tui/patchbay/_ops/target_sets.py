"""Named sets of targets, for `--on @NAME`. Each is a text file with one target on a line."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence

from patchbay._ops.user_folders import config_dir
from patchbay._target.core.errors import Hint, PatchbayError, UsageError
from patchbay._target.system.files import bytes_or_empty, cause_of, names_or_empty, read_regular, replace_file
from patchbay._transports import targets

MAX_FILE_BYTES = 1 << 20
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


def set_names() -> list[str]:
    return [name for name in names_or_empty(_folder()) if _NAME.fullmatch(name)]


def all_sets() -> tuple[dict[str, tuple[str, ...]], dict[str, PatchbayError]]:
    """The targets of each saved set, and the error for each that cannot be used, both by name."""
    usable, broken = {}, {}
    for name in set_names():
        try:
            usable[name] = members(name)
        except PatchbayError as error:
            broken[name] = error
    return usable, broken


def expanded(specs: Iterable[str]) -> tuple[str, ...]:
    """The targets, each once, with every @NAME replaced by those of its set."""
    found = (target for spec in specs for target in (members(spec) if spec.startswith("@") else [spec]))
    return tuple(dict.fromkeys(found))


def members(name: str) -> tuple[str, ...]:
    """The targets of a saved set. Refuses an empty set, since no target at all would mean this machine."""
    name = plain_name(name)
    path = os.path.join(_folder(), name)
    again = Hint("Save it again", "targets", (name, "TARGET..."))
    try:
        text = read_regular(path, MAX_FILE_BYTES).decode("utf-8-sig", "replace")
    except FileNotFoundError:
        raise _unknown(name) from None
    except OSError as error:
        raise PatchbayError(f"Cannot read {path}: {cause_of(error)}.", [], again) from error
    specs = tuple(
        dict.fromkeys(word for line in text.splitlines() for word in line.partition("#")[0].split())
    )
    if not specs:
        raise UsageError(f"@{name} has no targets.", [path], again)
    try:
        _check(specs)
    except UsageError as error:
        raise UsageError(f"@{name} cannot be used: {error.title}", [path], [*error.steps, again]) from None
    return specs


def save(name: str, specs: Iterable[str]) -> tuple[str, ...]:
    """Saves a set of targets, and returns them. An earlier set keeps its comments. It connects to none."""
    path, specs = os.path.join(_folder(), plain_name(name)), expanded(specs)
    _check(specs)
    try:
        earlier = bytes_or_empty(path).decode("utf-8-sig", "replace")
        replace_file(os.path.realpath(path), _updated(earlier, specs).encode(), sync=True)
    except OSError as error:
        way = "Fix that, or point XDG_CONFIG_HOME at a writable folder."
        raise PatchbayError(f"Cannot write {path}: {cause_of(error)}.", [], way) from error
    return specs


def _updated(text: str, specs: Sequence[str]) -> str:
    """A set's text with these targets, in this order. A comment stays with the target below or beside it."""
    blocks, above = {}, ""
    for line in text.splitlines():
        words, mark, comment = line.partition("#")
        if not words.split():
            above += f"{line}\n"
            continue
        spec = next((word for word in words.split() if word in specs and word not in blocks), None)
        if spec:
            blocks[spec] = f"{above}{spec}  {mark}{comment}".rstrip() + "\n"
            above = ""
    return "".join(blocks.get(spec, f"{spec}\n") for spec in specs) + above


def delete(name: str) -> None:
    try:
        os.unlink(os.path.join(_folder(), plain_name(name)))
    except FileNotFoundError:
        raise _unknown(plain_name(name)) from None


def plain_name(name: str) -> str:
    """A set's name without its @. Refuses a name that is not valid."""
    if not _NAME.fullmatch(name.removeprefix("@")):
        raise UsageError(
            f"{name[:80]!r} cannot be the name of a set of targets.",
            next_step="Use up to 64 letters, digits, '_', '.' and '-', as in: sparks",
        )
    return name.removeprefix("@")


def _folder() -> str:
    return os.path.join(config_dir(), "targets")


def _check(specs: Iterable[str]) -> None:
    for spec in specs:
        targets.connect(spec)  # which starts nothing


def _unknown(name: str) -> UsageError:
    names = set_names()
    known = [f"There {'are' if len(names) > 1 else 'is'} @{', @'.join(names)}."] if names else []
    return UsageError(
        f"There is no set of targets called @{name}.", known, Hint("Make it", "targets", (name, "TARGET..."))
    )
