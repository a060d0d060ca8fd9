"""To the clipboard by OSC 52, and onto the screen, since a default tmux drops that."""

from __future__ import annotations

from typing import TYPE_CHECKING

from patchbay._app.pages.document_page import Reader
from patchbay._app.render.document import Document
from patchbay._app.render.spans import folds, paragraphs
from patchbay._planning.change.intent import Intent

if TYPE_CHECKING:
    from patchbay._app.app import PatchbayApp


class Copied(Reader[None]):
    def __init__(self, what: str, text: str) -> None:
        super().__init__("", Document(paragraphs([text.removesuffix("\n")])))
        self.pane.remove_class("framed")  # A border would be selected along with the text.
        self._what = what

    async def begin(self) -> None:
        sent = f"✓ {self._what} was sent to the clipboard."
        otherwise = " If it did not arrive (tmux needs set-clipboard on), select it here with shift held."
        self.say([[(sent, "good"), (otherwise, "faint")]])


async def copy(app: PatchbayApp, what: str, text: str) -> None:
    app.copy_to_clipboard(text)
    await app.ask(Copied(what, text))


async def copy_shell_line(app: PatchbayApp, what: str, command: str) -> None:
    app.copy_to_clipboard(command)
    await app.ask(Copied(what, continued(command, app.size.width - 5)))


def continued(command: str, width: int) -> str:
    """Folded as a shell reads it. Pasted with plain line breaks, its first line would run without --env."""
    lines, quote = [], ""
    for start, end in folds(command, max(width, 8)):
        line = "'" if quote == "'" else ""
        for char in command[start:end]:
            if char in "'\"" and quote in ("", char):
                quote = "" if quote else char
        lines.append(line + command[start:end] + ("'" if quote == "'" else ""))
    return "\\\n".join(lines)


async def copy_command(app: PatchbayApp) -> None:
    """For what is staged; else for the last action; else for toggling the selected patch."""
    session, patch_id = app.session, app.home.selected
    if session.staged:
        await copy_shell_line(
            app, "The command for what is staged", session.command_for(session.staged_intent)
        )
    elif session.last_command:
        await copy_shell_line(app, "The command for the last action", session.last_command)
    elif patch_id:
        intent = Intent(off=(patch_id,)) if patch_id in session.view.applied else Intent(on=(patch_id,))
        await copy_shell_line(app, "The command that toggles the patch", session.command_for(intent))
    else:
        await copy_shell_line(app, "The command for these states", session.command("status"))
