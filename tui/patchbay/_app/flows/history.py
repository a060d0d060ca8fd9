"""Opens the history, and goes back to one of its entries."""

from __future__ import annotations

from functools import partial

from patchbay._app.flows.commit import review
from patchbay._app.pages.history import HistoryPage
from patchbay._app.shell import Shell
from patchbay._ops.write.rewind import propose_rewind
from patchbay._target.core.requests import HistoryEntry


async def show(shell: Shell, entry: HistoryEntry | None = None) -> None:
    await shell.ask(HistoryPage(partial(_go_back_to, shell), entry))


async def _go_back_to(shell: Shell, entry: HistoryEntry) -> None:
    environments = shell.session.view.environments
    await review(shell, "Go back", lambda _: propose_rewind(environments, entry), None)
