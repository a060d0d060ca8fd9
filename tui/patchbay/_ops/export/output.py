"""Puts an export on the disk whole or not at all, and never over anything."""

from __future__ import annotations

import io
import os
import tempfile
import zipfile

from ..._writer.errors import PatchbayError, UsageError
from ..._writer.probing import is_within
from ..environments import Environment


def confirm_free(output: str, environment: Environment) -> None:
    if not output:
        raise UsageError("--output is empty.", next_step="Name a new file or folder.")
    install = environment.install
    inside = any(
        is_within(os.path.realpath(output), root) for root in (install.site_packages, install.package_dir)
    )
    if inside and environment.link.name == "local":
        raise PatchbayError(
            f"{output} is inside the environment.", next_step="Give --output a place outside it."
        )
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
    files = (
        {"export": content} if isinstance(content, bytes) else {f"export/{n}": c for n, c in content.items()}
    )
    try:
        os.makedirs(os.path.dirname(output), exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".patchbay-", dir=os.path.dirname(output)) as scratch:
            for name, data in files.items():
                path = os.path.join(scratch, name)
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "xb") as file:
                    file.write(data)
                os.chmod(path, _mode(name))
            # Whatever the umask: the user in a container is seldom the one who exported.
            for folder, _, _ in os.walk(os.path.join(scratch, "export")):
                os.chmod(folder, 0o755)
            os.rename(os.path.join(scratch, "export"), output)
    except OSError as error:
        raise PatchbayError(
            f"Cannot write {output}: {error.strerror}.", next_step="Give --output another place."
        ) from error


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
