"""Copies the command that does what the app would do, or just did."""

from __future__ import annotations

from patchbay._app.pages.copied import copy_shell_line
from patchbay._app.shell import Shell
from patchbay._planning.change.intent import Intent


async def copy_command(shell: Shell) -> None:
    """Copies the command for what is staged; else for the last action; else to toggle the selected patch."""
    session, patch_id = shell.session, shell.home.selected
    if session.staged:
        command = session.command_for(session.staged_intent, patch_set=session.staged_set)
        await copy_shell_line(shell, "The command for what is staged", command)
    elif session.last_command:
        await copy_shell_line(shell, "The command for the last action", session.last_command)
    elif patch_id:
        intent = Intent(off=(patch_id,)) if patch_id in session.view.applied else Intent(on=(patch_id,))
        await copy_shell_line(shell, "The command that toggles the patch", session.command_for(intent))
    else:
        await copy_shell_line(shell, "The command for these states", session.command("status"))
