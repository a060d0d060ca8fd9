"""Copies a shell command, and shows it folded in a way that a shell still reads as one."""

from __future__ import annotations

from patchbay._app.pages.document_page import CopiedPage
from patchbay._app.render.spans import folds
from patchbay._app.shell import Shell


async def copy_shell_line(shell: Shell, what: str, command: str) -> None:
    shell.copy_to_clipboard(command)
    await shell.ask(CopiedPage(what, continued(command, shell.page.columns - 5)))


def continued(command: str, width: int) -> str:
    """Wraps a command with backslashes, so that a shell still reads it as one.

    Pasted with plain line breaks, its first line would run without --env.
    """
    lines, quote = [], ""
    for start, end in folds(command, max(width, 8)):
        line = "'" if quote == "'" else ""
        for char in command[start:end]:
            if char in "'\"" and quote in ("", char):
                quote = "" if quote else char
        lines.append(line + command[start:end] + ("'" if quote == "'" else ""))
    return "\\\n".join(lines)
