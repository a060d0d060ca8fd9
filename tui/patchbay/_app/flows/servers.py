"""Shows the running servers and their caches, and sets a stale cache aside."""

from __future__ import annotations

from functools import partial

from patchbay._app.flows.commit import by_node, change
from patchbay._app.pages.servers import ServersPage
from patchbay._app.shell import Shell
from patchbay._app.state.cluster import next_view
from patchbay._ops.caches import set_aside
from patchbay._reports.cache_moves import moves_report


async def show(shell: Shell) -> None:
    scope, earlier = shell.session.scope, shell.session.view
    shell.see(await shell.work("Looking for servers", lambda _: next_view(scope, earlier, reconnect=False)))
    await shell.ask(ServersPage(shell.session.view, partial(_set_aside, shell)))


async def _set_aside(shell: Shell) -> None:
    environments = shell.session.view.environments
    moves = await change(shell, "Setting the cache aside", lambda _: set_aside(environments))
    shell.session.last_command = shell.session.command("caches", "--set-aside")
    reports = {each: moves_report(each, its) for each, its in zip(environments, moves, strict=True)}
    shell.page.say(by_node(shell, reports) or [[("There was nothing to set aside.", "")]])
