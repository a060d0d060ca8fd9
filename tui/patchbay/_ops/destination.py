"""Writes the file or folder that `--output` names: whole or not at all, and never over anything.

It must be outside the environment.
"""

from __future__ import annotations

import hashlib
import io
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from patchbay._ops.environments import Environment
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.system import signals
from patchbay._target.system.files import create_file, is_folder, is_within, walk


class OutputFolder:
    """A folder as it is filled, with the digest of each file."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._hashes: dict[str, hashlib._Hash] = {}

    def append(self, path: str, content: bytes, executable: bool = False) -> None:
        real = os.path.join(self._root, path)
        os.makedirs(os.path.dirname(real), exist_ok=True)
        with open(real, "ab") as file:
            file.write(content)
            os.fchmod(file.fileno(), _mode(executable))
        self._hashes.setdefault(path, hashlib.sha256()).update(content)

    def digests(self) -> dict[str, str]:
        return {path: self._hashes[path].hexdigest() for path in sorted(self._hashes)}


def confirm_free(output: str, environment: Environment, empty_folder_is_free: bool = False) -> str:
    """Refuses an output path that is taken or inside the environment. Returns it as an absolute path."""
    if not output or not output.isprintable():
        raise UsageError(f"{output!r} is no name for a file or folder.", next_step="Give a new name.")
    link, install = environment
    roots = map(os.path.realpath, (install.site_packages, install.package_dir, *install.other_sites))
    if link.is_local and any(is_within(os.path.realpath(output), root) for root in roots):
        raise PatchbayError(f"{output} is inside the environment.", [], "Choose a place outside it.")
    _refuse_taken(os.path.abspath(output), empty_folder_is_free)
    return os.path.abspath(output)


def publish(output: str, content: bytes | dict[str, bytes]) -> None:
    """Writes one file, or a folder's files by name, to `output`.

    A folder becomes a zip if `output` ends in .zip.
    """
    if isinstance(content, dict) and output.endswith(".zip"):
        content = zipped(content)
    with staged(output, empty_folder_is_free=True) as path:
        if isinstance(content, bytes):
            create_file(path, content, _mode(False))
            return
        folder = OutputFolder(path)
        for name, data in content.items():
            folder.append(name, data, _is_script(name))


def zipped(files: dict[str, bytes]) -> bytes:
    """A zip of these files, with a fixed order and dates, so that it is reproducible."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in sorted(files.items()):
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o100000 | _mode(_is_script(name))) << 16
            archive.writestr(member, content)
    return buffer.getvalue()


@contextmanager
def staged(output: str, empty_folder_is_free: bool = False) -> Iterator[str]:
    """Yields a hidden path to make a file or folder at, and renames it to `output` if the block succeeds."""
    nearest = os.path.dirname(output)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    try:
        scratch = tempfile.mkdtemp(prefix=".patchbay-", dir=nearest)
        remove = partial(shutil.rmtree, scratch, ignore_errors=True)
        signals.before_dying.append(remove)
        try:
            path = os.path.join(scratch, "output")
            yield path
            for entry in filter(is_folder, walk(scratch)):
                os.chmod(entry.path, _mode(True))
            _refuse_taken(output, empty_folder_is_free)
            os.makedirs(os.path.dirname(output), exist_ok=True)
            os.rename(path, output)
        finally:
            remove()
            signals.before_dying.remove(remove)
    except OSError as error:
        raise PatchbayError(
            f"Cannot write {output}: {error.strerror}.", next_step="Choose another place."
        ) from error


def _refuse_taken(path: str, empty_folder_is_free: bool) -> None:
    is_empty_folder = os.path.isdir(path) and not os.path.islink(path) and not os.listdir(path)
    if os.path.lexists(path) and not (is_empty_folder and empty_folder_is_free):
        raise PatchbayError(
            f"{path} already exists, so nothing was written.",
            next_step="Remove it, or choose a new name.",
        )


def _is_script(name: str) -> bool:
    return name.endswith(".sh")


def _mode(executable: bool) -> int:
    """A file mode that all can read, whatever the umask.

    The user in a container is seldom the one who made the file.
    """
    return 0o755 if executable else 0o644
