"""Frames that carry values over a link.

A frame is two lengths, a JSON text, then the bytes that the text refers to, in order. In the text every array
starts with a tag. The far end may be a stranger's container, so a frame can name nothing but `_target`'s own
named tuples and errors, and decoding runs none of its code.
"""

from __future__ import annotations

import importlib
import io
import json
from collections.abc import Callable
from typing import Any

from ..core.errors import Hint, PatchbayError

MAX_TEXT_BYTES = 64 << 20
MAX_BINARY_BYTES = 1 << 30
MAX_DEPTH = 32
CHUNK_BYTES = 1 << 20
PULSE = bytes(8)  # an empty frame, which only says that its sender is alive

_PACKAGE = __name__.rsplit(".", 2)[0]
_COLLECTIONS = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


class WireError(Exception):
    """A value could not be encoded, or a frame could not be decoded."""


def name_of(thing: Any) -> str:
    """`folder.module.name` of a function or class in `_target`."""
    module: str = thing.__module__
    if not module.startswith(f"{_PACKAGE}."):
        raise WireError(f"{thing.__qualname__} is not part of the target's code")
    return f"{module[len(_PACKAGE) + 1 :]}.{thing.__qualname__}"


def named(name: str) -> Any:
    """The inverse of `name_of`, for public names only."""
    module, _, attribute = name.rpartition(".")
    if module and all(part.isidentifier() and not part.startswith("_") for part in name.split(".")):
        try:
            found = getattr(importlib.import_module(f"{_PACKAGE}.{module}"), attribute, None)
        except ModuleNotFoundError as error:
            raise WireError(str(error)) from error
        if getattr(found, "__module__", None) == f"{_PACKAGE}.{module}":
            return found
    raise WireError(f"the target's code has no {name[:80]!r}")


def encode(value: object) -> bytes:
    """The value as one frame."""
    binary: list[bytes] = []

    def flatten(item: Any, depth: int) -> object:
        if item is None or isinstance(item, (str, int, float)):
            return item
        if isinstance(item, bytes):
            binary.append(item)
            return ["bytes", len(item)]
        if depth >= MAX_DEPTH:
            raise WireError(f"a value is nested more than {MAX_DEPTH} deep")
        if isinstance(item, dict):
            tag, parts = "dict", [part for pair in item.items() for part in pair]
        elif isinstance(item, PatchbayError):
            tag, parts = name_of(type(item)), [item.title, item.details, item.steps]
        elif type(item) in _COLLECTIONS.values():
            tag, parts = type(item).__name__, item
        elif isinstance(item, tuple):
            tag, parts = name_of(type(item)), list(item)
        else:
            raise WireError(f"a {type(item).__name__} cannot cross a link")
        return [tag, *[flatten(part, depth + 1) for part in parts]]

    text = json.dumps(flatten(value, 0), separators=(",", ":")).encode()
    size = sum(map(len, binary))
    _check_sizes(len(text), size)
    return b"".join([len(text).to_bytes(4, "big"), size.to_bytes(4, "big"), text, *binary])


def receive(read: Callable[[int], bytes]) -> Any:
    """The next value, past any pulses. `read` gives up to so many bytes, and none at the end: EOFError."""
    header = PULSE
    while header == PULSE:
        header = _exactly(read, len(PULSE))
    text_size, binary_size = int.from_bytes(header[:4], "big"), int.from_bytes(header[4:], "big")
    _check_sizes(text_size, binary_size)
    text = _exactly(read, text_size)
    binary = io.BytesIO(_exactly(read, binary_size))
    try:
        return _rebuild(json.loads(text), binary, 0)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise WireError(f"a frame is malformed ({type(error).__name__})") from error


def _check_sizes(text: int, binary: int) -> None:
    if text > MAX_TEXT_BYTES or binary > MAX_BINARY_BYTES:
        raise WireError(
            f"a frame may hold {MAX_TEXT_BYTES >> 20} MiB of text and {MAX_BINARY_BYTES >> 20} MiB of files, "
            f"not {text >> 20} and {binary >> 20}"
        )


def _exactly(read: Callable[[int], bytes], size: int) -> bytes:
    # In chunks, so that a false length costs no memory.
    chunks = []
    while size:
        chunk = read(min(size, CHUNK_BYTES))
        if not chunk:
            raise EOFError
        chunks.append(chunk)
        size -= len(chunk)
    return b"".join(chunks)


def _rebuild(item: Any, binary: io.BytesIO, depth: int) -> Any:
    if item is None or isinstance(item, (str, int, float)):
        return item
    if not isinstance(item, list) or not item or not isinstance(item[0], str):
        raise WireError("a value has no tag")
    tag, *rest = item
    if tag == "bytes":
        (size,) = rest
        content = binary.read(size)
        if len(content) != size:
            raise WireError("a frame holds fewer bytes than it names")
        return content
    if depth >= MAX_DEPTH:
        raise WireError(f"a value is nested more than {MAX_DEPTH} deep")
    parts = [_rebuild(part, binary, depth + 1) for part in rest]
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](parts)
    if tag == "dict" and len(parts) % 2 == 0:
        return dict(zip(parts[::2], parts[1::2]))
    kind = named(tag)
    if isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return kind(*parts)
    if isinstance(kind, type) and issubclass(kind, PatchbayError):
        title, details, steps = parts
        if isinstance(title, str) and _are_messages(details) and _are_messages(steps):
            error = kind.__new__(kind)  # a subclass may take other arguments
            PatchbayError.__init__(error, title, details, steps)
            return error
    raise WireError(f"{tag[:80]!r} is not a value that may cross a link")


def _are_messages(items: object) -> bool:
    def is_hint(item: object) -> bool:
        if not isinstance(item, Hint) or {type(item.subjects), type(item.flags), type(item.scope)} != {tuple}:
            return False
        words = (item.prefix, item.lead, item.verb, *item.subjects, *item.flags, *item.scope)
        return all(isinstance(word, str) for word in words)

    return isinstance(items, list) and all(isinstance(item, str) or is_hint(item) for item in items)
