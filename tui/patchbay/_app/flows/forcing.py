"""Offers to force a refused write, where the command line would suggest --force."""

from __future__ import annotations

from patchbay._app.dialogs.question import Choice, complain
from patchbay._app.shell import Shell
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint

FORCE = Choice("f F", "force, after a review")


async def wants_force(shell: Shell, error: PatchbayError, verb: str) -> bool:
    """Shows a refusal, and returns whether the operator chose to force the write.

    Raises the error again if it does not advise `verb --force`.
    """
    hints = [each for each in (*error.steps, *error.details) if isinstance(each, Hint)]
    if not any(each.verb == verb and "--force" in each.flags for each in hints):
        raise error
    return bool(await complain(shell, error, [FORCE]))
