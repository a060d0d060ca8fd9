"""Converts records to JSON data and back, checking the data against the records' annotations.

    @stored("path sha256 text", binary=HEX)
    class Saved(NamedTuple):
        path: str
        digest: str
        content: bytes | None = None

    decode(list[Saved], json.loads(json.dumps(encode([saved]))))

A record that declares keys is a JSON object. Unknown keys are ignored, and a field with a default may be
absent, which is how a format grows. Any other named tuple is an array, and an enum is its value.
"""

from __future__ import annotations

import ast
import base64
import enum
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, Union, get_args, get_origin, overload

from .python_source import parse_expression

Value = TypeVar("Value")


class DecodeError(ValueError):
    """The data does not have the type that was asked for."""

    def __init__(self, keys: tuple[str, ...] = ()) -> None:
        super().__init__(f"{'.'.join(keys) or 'the content'} is missing or malformed")
        self.keys = keys  # from the outermost record to the one at fault


class BytesFormat(NamedTuple):
    """How bytes are written as a JSON string."""

    to_text: Callable[[bytes], str]
    from_text: Callable[[str], bytes]


BASE64 = BytesFormat(lambda data: base64.b64encode(data).decode(), base64.b64decode)
HEX = BytesFormat(bytes.hex, bytes.fromhex)
TEXT = BytesFormat(
    lambda data: data.decode(errors="surrogateescape"), lambda text: text.encode(errors="surrogateescape")
)


class _Layout(NamedTuple):
    keys: Sequence[str] = ()
    binary: BytesFormat = BASE64


_LAYOUTS: dict[type, _Layout] = {}
_ARRAY = _Layout()
_COLLECTIONS = (list, tuple, set, frozenset)


def stored(keys: str = "", binary: BytesFormat = BASE64) -> Callable[[type[Value]], type[Value]]:
    """Declare a named tuple's stored keys, one for each field in order, and the format of its bytes.

    The keys are spelled out so that renaming a field cannot change a stored format.
    """

    def declare(record: Any) -> Any:
        if keys and len(keys.split()) != len(record._fields):
            raise TypeError(f"{record.__name__} needs one key for each of its fields.")
        _LAYOUTS[record] = _Layout(keys.split(), binary)
        return record

    return declare


def encode(value: Any, binary: BytesFormat = BASE64) -> Any:
    """Return `value` as data for `json.dumps`."""
    if isinstance(value, enum.Enum):
        return value.value
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, bytes):
        return binary.to_text(value)
    if hasattr(value, "_fields"):
        layout = _LAYOUTS.get(type(value), _ARRAY)
        fields = [encode(field, layout.binary) for field in value]
        return dict(zip(layout.keys, fields)) if layout.keys else fields
    if isinstance(value, (list, tuple)):
        return [encode(item, binary) for item in value]
    if isinstance(value, (set, frozenset)):
        return [encode(item, binary) for item in sorted(value)]
    if isinstance(value, Mapping):
        return {str(key): encode(item, binary) for key, item in value.items()}
    raise TypeError(f"A {type(value).__name__} cannot be stored.")


@overload
def decode(kind: type[Value], data: object) -> Value: ...
@overload
def decode(kind: object, data: object) -> Any: ...
def decode(kind: object, data: object) -> Any:
    """Build a value of type `kind` from what `json.loads` returned, or raise DecodeError."""
    return _decode(kind, data, BASE64)


def checked(kind: object, value: object) -> Any:
    """Like `decode`, for a value whose records and bytes are built already, such as a target's reply."""
    return _decode(kind, value, None)


@functools.cache
def annotations_of(owner: Any) -> dict[str, Any]:
    """The evaluated annotations of a record or function. `get_type_hints` rejects `A | B` on Python 3.9."""
    names = {**vars(sys.modules[owner.__module__]), "Union": Union}

    def evaluate(annotation: Any) -> Any:
        text = getattr(annotation, "__forward_arg__", annotation)
        if not isinstance(text, str):
            return annotation
        tree = _SpellOutUnions().visit(parse_expression(text))
        return eval(compile(ast.fix_missing_locations(tree), "<annotation>", "eval"), names)

    return {name: evaluate(annotation) for name, annotation in owner.__annotations__.items()}


class _SpellOutUnions(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.Subscript:
        members = ast.Tuple([self.visit(node.left), self.visit(node.right)], ast.Load())
        return ast.Subscript(ast.Name("Union", ast.Load()), members, ast.Load())


def _decode(kind: Any, data: Any, binary: BytesFormat | None) -> Any:
    """`binary` is None if `data` is not JSON but a built value."""
    if type(data) is kind and not isinstance(data, tuple):
        return data
    if origin := get_origin(kind):
        return _decode_generic(origin, get_args(kind), data, binary)
    if kind in (str, int, bool, float, type(None)):
        if isinstance(data, kind) or (kind is float and type(data) is int):
            return data
        raise DecodeError
    if kind is Any or (kind is None and data is None):
        return data
    if hasattr(kind, "_fields"):
        return _decode_record(kind, data, is_json=binary is not None)
    try:
        if kind is bytes and binary and isinstance(data, str):
            return binary.from_text(data)
        if isinstance(kind, enum.EnumMeta):
            return kind(data)
    except ValueError:
        raise DecodeError from None
    if kind is not None and isinstance(data, kind):
        return data
    raise DecodeError


def _decode_generic(origin: Any, arguments: tuple[Any, ...], data: Any, binary: BytesFormat | None) -> Any:
    if origin is Union or origin.__name__ == "UnionType":
        return _decode_union(arguments, data, binary)
    if origin in (dict, Mapping) and isinstance(data, dict):
        key_kind, item_kind = arguments
        return {_decode_key(key_kind, key): _decode(item_kind, item, binary) for key, item in data.items()}
    if origin is tuple and arguments[-1] is not Ellipsis:
        if isinstance(data, (list, tuple)) and len(data) == len(arguments):
            return tuple([_decode(kind, item, binary) for kind, item in zip(arguments, data)])
    elif origin in (*_COLLECTIONS, Sequence) and isinstance(data, _COLLECTIONS):
        items = [_decode(arguments[0], item, binary) for item in data]
        return items if origin is Sequence else origin(items)
    raise DecodeError


def _decode_union(members: tuple[Any, ...], data: Any, binary: BytesFormat | None) -> Any:
    faults = []
    for member in members:
        try:
            return _decode(member, data, binary)
        except DecodeError as error:
            faults.append(error.keys)
    raise DecodeError(max(faults, key=len))


def _decode_key(kind: Any, key: Any) -> Any:
    is_number = kind is int and isinstance(key, str) and key.removeprefix("-").isdecimal()
    return int(key) if is_number else _decode(kind, key, BASE64)


def _decode_record(kind: Any, data: Any, is_json: bool) -> Any:
    layout = _LAYOUTS.get(kind, _ARRAY)
    keys = layout.keys or kind._fields
    json_type = dict if layout.keys else list
    if not isinstance(data, json_type if is_json else kind):
        raise DecodeError
    if not isinstance(data, dict):
        if len(data) > len(keys):
            raise DecodeError
        data = dict(zip(keys, data))
    fields = {}
    for key, (name, annotation) in zip(keys, annotations_of(kind).items()):
        if key in data:
            try:
                fields[name] = _decode(annotation, data[key], layout.binary if is_json else None)
            except DecodeError as error:
                raise DecodeError((key, *error.keys)) from None
        elif name not in kind._field_defaults:
            raise DecodeError((key,))
    return kind(**fields)
