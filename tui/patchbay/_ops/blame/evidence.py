"""What `blame` is given: a log, as a file, a pipe or pasted text, or a single PATH:LINE."""

from __future__ import annotations

import os
import re
from typing import BinaryIO

from patchbay._ops.blame.server_log import ServerLog
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.system.safe_reads import cause_of

MAX_LOG_BYTES = 256 << 20
WAYS_TO_GIVE_A_LOG = "Give the server's log as a file or through a pipe, or give one place as PATH:LINE."


def load_evidence(given: str) -> ServerLog:
    """Reads a log from a file's name, a PATH:LINE, or pasted text.

    Of a file over the size limit, only the end is read.
    """
    path = os.path.expanduser(given.strip())
    if not os.path.lexists(path):
        if place := re.fullmatch(r"(\S[^\n\"]*\.\w+):(\d{1,9})(?::\d*)?", path):
            return ServerLog(os.fsencode(f'File "{place[1]}", line {place[2]}\n'))
        if "\n" in path or 'File "' in path or "Error: " in path:
            return evidence_in(given)
    try:
        with open(path, "rb") as file:  # a pipe too, for <(docker logs NAME)
            if not os.path.isfile(path):
                return evidence_from(file)
            file.seek(max(0, os.path.getsize(path) - MAX_LOG_BYTES))
            return evidence_in(file.read())
    except (OSError, ValueError) as error:
        cause = cause_of(error) if isinstance(error, OSError) else "that is not a file's name"
        raise UsageError(f"Cannot read the log {path}: {cause}.", next_step=WAYS_TO_GIVE_A_LOG) from None


def evidence_from(stream: BinaryIO) -> ServerLog:
    return evidence_in(_read_stream(stream))


def evidence_in(log: str | bytes) -> ServerLog:
    content = log.encode(errors="replace") if isinstance(log, str) else log
    if content.startswith(b"\x1f\x8b"):
        content = _unzipped(content)
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):  # as PowerShell's > writes it
        content = content.decode("utf-16", "replace").encode()
    if not content or content.isspace():
        raise PatchbayError(
            "The log is empty.",
            next_step="vLLM also logs to stderr, so add 2>&1 to the command that shows the log.",
        )
    return ServerLog(content)


def _read_stream(file: BinaryIO) -> bytes:
    content = file.read(MAX_LOG_BYTES + 1)
    if len(content) > MAX_LOG_BYTES:
        raise PatchbayError(
            f"The log is larger than {MAX_LOG_BYTES >> 20} MiB.", next_step="Give only its end, with tail."
        )
    return content


def _unzipped(content: bytes) -> bytes:
    import gzip
    import io
    import zlib
    from typing import cast

    try:
        return _read_stream(cast(BinaryIO, gzip.GzipFile(fileobj=io.BytesIO(content))))
    except (OSError, EOFError, zlib.error) as error:
        raise PatchbayError(
            f"The log is a damaged gzip file: {error}.", next_step="Give what zcat can still read of it."
        ) from None
