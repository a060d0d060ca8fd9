"""Runs the operator's editor."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Sequence

from patchbay._ops.port.merge.resolution import EditorText
from patchbay._target.core.errors import PatchbayError
from patchbay._target.system.files import create_file, read_regular
from patchbay._target.system.subprocesses import Child

_USUAL = ("nano", "vim", "vi")
_TAKE_A_LINE = ("vi", "vim", "nvim", "nano", "emacs", "micro", "joe", "kak")


def run_editor(paths: Sequence[str], line: int | None = None) -> None:
    """Opens the files in the operator's editor, and waits for it.

    The app must give up the terminal first. VISUAL or EDITOR is read by a shell, as git reads it.
    """
    named = os.environ.get("VISUAL", "").strip() or os.environ.get("EDITOR", "").strip()
    editor = named or (next(filter(shutil.which, _USUAL), None) if os.isatty(0) else None)
    if not editor:
        raise PatchbayError("No editor is set.", next_step="Name one, as in: export EDITOR=nano")
    jump = [f"+{line}"] if line and os.path.basename(editor.split()[0]) in _TAKE_A_LINE else []
    argv = ["/bin/sh", "-c", f'{editor} "$@"', editor, *jump, *paths]
    with Child(argv, attached=True, group_only=True, stdin=None, stdout=None, stderr=None) as child:
        child.wait(None)
    if child.status in (126, 127):
        way = "Set VISUAL or EDITOR to one that is installed."
        raise PatchbayError(f"The editor `{editor}` could not be started.", next_step=way)
    if child.status:
        raise PatchbayError(f"The editor ended with status {child.status}, so its changes were not used.")


def edited(text: EditorText) -> bytes:
    """Opens a temporary copy of the text in the editor, and returns what was saved.

    The copy has the file's real name, so that the editor knows its language.
    """
    with tempfile.TemporaryDirectory(prefix="patchbay-") as folder:
        path = os.path.join(folder, text.path)
        create_file(path, text.content)
        run_editor([path], text.line)
        try:
            return read_regular(path)
        except OSError as error:
            raise PatchbayError(f"The edited file cannot be read: {error.strerror}.") from None
