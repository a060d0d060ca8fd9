"""Whether the running vLLM has the code on disk: how to restart it, and the state of its caches."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from patchbay._app.input.actions import Action, grouped
from patchbay._app.pages.document_page import DocumentPage
from patchbay._app.render.document import Document
from patchbay._app.render.header import node_names
from patchbay._app.render.spans import error_lines, report_lines
from patchbay._app.state.cluster import Cluster
from patchbay._reports.lines import Line
from patchbay._reports.servers import caches_report, describe_servers, restart_report


class ServersPage(DocumentPage[None]):
    def __init__(self, view: Cluster, set_aside: Callable[[], Awaitable[None]]) -> None:
        super().__init__("Server and caches", Document(_lines(view)))
        self._set_aside = set_aside

    def follow_disk(self) -> None:
        self.pane.show(Document(_lines(self.shell.session.view)), keep_place=True)

    def own_actions(self) -> list[Action]:
        description = "Set aside the cache entries that may be stale; the next start is slower"
        set_aside = Action(
            "c", description, self._set_aside, "set cache aside", self.shell.session.why_not_write
        )
        return [*grouped("Server", set_aside), *super().own_actions()]


def _lines(view: Cluster) -> list[Line]:
    lines: list[Line] = []
    for name, node in zip(node_names(view.environments), view.nodes, strict=True):
        where = f" on {name}" if view.nodes[1:] else ""
        servers, files_as_started, caches = node.serving
        if node.failure:
            lines += [*error_lines(node.failure), []]
            continue
        lines += [
            [(f"vLLM{where}: ", "strong"), (describe_servers(servers, files_as_started), "")],
            *report_lines(restart_report(node.environment, node.serving, indent=2)),
            [],
            [(f"Its cache of compiled code{where}", "strong")],
            *report_lines(caches_report(caches)),
            [],
        ]
    return lines[:-1]
