"""Whether the running vLLM has the code on disk: how to restart it, and the state of its caches."""

from __future__ import annotations

from functools import partial

from patchbay._app.cluster import Cluster
from patchbay._app.input import Action
from patchbay._app.pages.document_page import DocumentPage
from patchbay._app.pages.review import by_node, change
from patchbay._app.render.document import Document
from patchbay._app.render.spans import error_lines, report_lines
from patchbay._app.shell import Shell
from patchbay._ops.serving import set_aside
from patchbay._reports.lines import Line
from patchbay._reports.servers import cache_state_report, describe_servers, restart_report, set_aside_report


def actions(shell: Shell) -> list[Action]:
    description, closed = "Server: how to restart it, and its caches", shell.session.why_not_read
    return [Action("s", description, partial(show, shell), why_not=closed, group="Look", aliases="caches")]


class ServersPage(DocumentPage[None]):
    def __init__(self, view: Cluster) -> None:
        super().__init__("Server and caches", Document(_lines(view)))

    def follow_disk(self) -> None:
        self.pane.show(Document(_lines(self.shell.session.view)), keep_place=True)

    def own_actions(self) -> list[Action]:
        description = "Set the cache aside, so that the next start compiles anew"
        run, locked = partial(_set_aside, self.shell), self.shell.session.why_not_write
        return [Action("c", description, run, "set cache aside", locked, "Server"), *super().own_actions()]


def _lines(view: Cluster) -> list[Line]:
    lines: list[Line] = []
    for number, node in enumerate(view.nodes):
        where = view.where(number)
        if node.failure:
            lines += [*error_lines(node.failure), []]
            continue
        lines += [
            [(f"vLLM{where}: ", "strong"), (describe_servers(node.serving), "")],
            *report_lines(restart_report(node.environment, node.serving, indent=2)),
            [],
            [(f"Its cache of compiled code{where}", "strong")],
            *report_lines(cache_state_report(node.serving.cache)),
            [],
        ]
    return lines[:-1]


async def show(shell: Shell) -> None:
    await shell.ask(ServersPage(await shell.reread("Looking for servers")))


async def _set_aside(shell: Shell) -> None:
    environments = shell.session.view.environments
    results = await change(shell, "Setting the cache aside", lambda _: set_aside(environments))
    shell.session.last_command = shell.session.command("caches", set_aside=True)
    reports = {node: set_aside_report(node, done) for node, done in zip(environments, results, strict=True)}
    shell.page.say(by_node(shell, reports))
