"""`typing.NamedTuple` without its cost at import.

The standard one compiles every annotation and a constructor for each class, which for all our classes is a
fifth of `status`. To a type checker this is the standard one.
"""

from __future__ import annotations

from collections import namedtuple
from functools import cache
from types import FunctionType
from typing import TYPE_CHECKING, Any

__all__ = ["NamedTuple"]


@cache
def _template(size: int) -> Any:
    """A plain namedtuple of `size` fields, whose constructor code and getters classes of that size share."""
    return namedtuple("Template", [f"field{number}" for number in range(size)])


def _members(name: str, fields: tuple[str, ...], body: dict[str, Any]) -> dict[str, Any]:
    template = _template(len(fields))
    defaults = {field: body[field] for field in fields if field in body}
    if tuple(defaults) != fields[len(fields) - len(defaults) :]:
        raise TypeError(f"In {name}, a field without a default follows one with a default.")
    code = template.__new__.__code__
    code = code.replace(co_varnames=(code.co_varnames[0], *fields))
    return {
        **body,
        **{field: getattr(template, plain) for field, plain in zip(fields, template._fields)},
        "__new__": FunctionType(code, template.__new__.__globals__, name, tuple(defaults.values())),
        "__slots__": (),
        "__match_args__": fields,
        "_fields": fields,
    }


if TYPE_CHECKING:
    from typing import NamedTuple
else:

    class _NamedTupleType(type):
        def __new__(cls, name, bases, body):
            if fields := tuple(body.get("__annotations__", ())):
                body = _members(name, fields, body)
            return super().__new__(cls, name, bases, body)

    class NamedTuple(tuple, metaclass=_NamedTupleType):
        __slots__ = ()

        def _asdict(self):
            return dict(zip(self._fields, self))

        def _replace(self, /, **changes):
            changed = tuple.__new__(type(self), map(changes.pop, self._fields, self))
            if changes:
                raise ValueError(f"{type(self).__name__} has no field {next(iter(changes))}")
            return changed

        def __getnewargs__(self):
            return tuple(self)

        def __repr__(self):
            fields = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
            return f"{type(self).__name__}({fields})"
