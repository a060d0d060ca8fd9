"""What a diff does to execute bits, from its first section to its last."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import MappingProxyType

from patchbay._diffs.file_diff import FileDiff
from patchbay._target.core.named_tuple import NamedTuple

# By path: whether the file is a program, or the path of the file whose bit it takes over.
BitTable = Mapping[str, bool | str]


class BitChanges(NamedTuple):
    on: BitTable = MappingProxyType({})  # when the diff is applied
    off: BitTable = MappingProxyType({})  # when it is taken off


def bit_changes(files: list[FileDiff]) -> BitChanges:
    """Returns the execute bits to set when the diff is applied, and when it is taken off.

    `files` have logical paths.
    """
    if all(file.old == file.new and file.executable == file.was_executable for file in files):
        return BitChanges()
    return BitChanges(_net(files), _net(file.reversed() for file in reversed(files)))


def _net(files: Iterable[FileDiff]) -> BitTable:
    bits: dict[str, bool | str] = {}
    there_before: dict[str, bool] = {}
    for file in files:
        if file.old:
            there_before.setdefault(file.old, True)
        inherited = bits.get(file.old, file.old) if file.old else None
        if file.old and file.how != "copy":
            bits.pop(file.old, None)
        if file.new and file.how != "uncopy":
            there_before.setdefault(file.new, False)
            bit = inherited if file.executable in (None, file.was_executable) else file.executable
            if bit is not None and bit != file.new:
                bits[file.new] = bit
    # A new file is no program unless the diff says so.
    return {path: bit for path, bit in bits.items() if bit or there_before[path]}
