"""Finds the folder for a diff that only adds files, where no installed file can show it."""

from __future__ import annotations

from patchbay._diffs.file_diff import FileDiff
from patchbay._diffs.file_names import PACKAGE
from patchbay._diffs.roots import Names, Root
from patchbay._diffs.written_paths import is_compiled, is_left_out, spellings_of

FLASHINFER = "flashinfer"
_SOURCES = f"{FLASHINFER}/data/"  # holds its repository's csrc/ and include/


def is_for_flashinfer(files: list[FileDiff], names: Names) -> bool:
    """Whether a diff that only adds files adds them to FlashInfer's compiled sources.

    The files must name FlashInfer, or at least not vLLM, since vLLM's repository has a csrc/ too.
    """
    written = [spellings_of(file)[0] for file in files]
    sources = [parts for parts in written if is_compiled(parts) and parts[0] != FLASHINFER]
    if not sources or any(len(parts) < 2 for parts in sources):
        return False
    text = b"".join(hunk.new for file in files for hunk in file.hunks).lower()
    says_so = any(FLASHINFER in parts for parts in written)
    if not says_so and PACKAGE.encode() in text:
        return False
    # A folder that FlashInfer lacks is more likely vLLM's.
    depth = 1 if says_so or FLASHINFER.encode() in text else -1
    folders = {_SOURCES + "/".join(parts[:depth]) for parts in sources}
    return names.existing(sorted(folders)) == folders


def homes_of(written: list[list[str]], names: Names) -> list[Root]:
    """The folders that hold the subpackage which the files go into. Those in vLLM, if there are any."""
    if any(parts[1:] == ["__init__.py"] for parts in written):
        return []  # The diff brings a package of its own.
    tops = {
        parts[0] for parts in written if len(parts) > 1 and not is_left_out(parts) and not is_compiled(parts)
    }
    if not tops:
        return []
    tail = f"{min(tops)}/__init__.py"
    roots = [Root((), path.removesuffix(tail)) for path in names.ending_with(tail)]
    return [root for root in roots if root.folder.startswith(f"{PACKAGE}/")] or roots
