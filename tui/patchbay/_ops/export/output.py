"""Puts an export on the disk whole or not at all, and never over anything."""

from __future__ import annotations

import io
import os
import zipfile

from patchbay._ops.destination import refuse_inside, staged
from patchbay._ops.environments import Environment
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.system.durable_writes import create_file


def confirm_free(output: str, environment: Environment) -> None:
    if not output:
        raise UsageError("--output is empty.", next_step="Name a new file or folder.")
    refuse_inside(output, environment)
    _refuse_taken(output)


def _refuse_taken(output: str) -> None:
    """An empty folder is free."""
    path = os.path.abspath(output)
    if os.path.lexists(path) and (os.path.islink(path) or not os.path.isdir(path) or os.listdir(path)):
        raise PatchbayError(
            f"{output} already exists, so nothing was exported.",
            next_step="Remove it, or give --output a new name.",
        )


def publish(output: str, content: bytes | dict[str, bytes]) -> None:
    """A folder becomes an archive if `output` ends in .zip."""
    if isinstance(content, dict) and output.endswith(".zip"):
        content = zipped(content)
    with staged(output, _refuse_taken) as path:
        if isinstance(content, bytes):
            create_file(path, content, 0o644)
        else:
            for name, data in content.items():
                create_file(os.path.join(path, name), data, _mode(name))


def zipped(files: dict[str, bytes]) -> bytes:
    """The same bytes each time."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in sorted(files.items()):
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o100000 | _mode(name)) << 16
            archive.writestr(member, content)
    return buffer.getvalue()


def _mode(name: str) -> int:
    return 0o755 if name.endswith(".sh") else 0o644
