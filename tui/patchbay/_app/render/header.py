"""The top line: where you are, and whether a server runs there."""

from __future__ import annotations

import os
from collections.abc import Sequence

from patchbay._app.render.spans import harmless, shortened, width_of
from patchbay._app.state.session import Session
from patchbay._ops.environments import Environment
from patchbay._reports.lines import Line
from patchbay._reports.servers import describe_servers
from patchbay._reports.wording import describe_install

MIN_PLACE_WIDTH = 14
MAX_NAMED = 3


def node_names(environments: Sequence[Environment]) -> list[str]:
    """A name for each node, as short as still tells them apart."""
    short = [
        os.path.basename(each.root)
        if all(other.link.is_local for other in environments)
        else each.link.short_name
        for each in environments
    ]
    for names in (short, [each.link.name for each in environments]):
        if len(set(names)) == len(names):
            return names
    return [each.label for each in environments]


def heading(session: Session, width: int) -> Line:
    line: Line = [(" patchbay ", "brand")]
    badges = [
        *([] if session.demo is None else ["DEMO" if session.demo else "SAMPLE"]),
        *(["READ-ONLY"] if session.read_only else []),
    ]
    for badge in badges:
        line += [(" ", ""), (f" {badge} ", "badge")]
    nodes = session.view.nodes
    if not nodes:
        return line
    spare = width - width_of(line) - MIN_PLACE_WIDTH - 2
    servers = [server for node in nodes for server in node.serving.servers]
    serving_role = "warning" if any(node.needs_restart for node in nodes) else "good"
    if len(nodes) > 1:
        place = f"{len(nodes)} nodes: {', '.join(node_names(session.view.environments))}"
        versions = sorted({node.environment.install.vllm_version or "unknown" for node in nodes})
        facts = [(f"vLLM {', '.join(versions)}", "warning" if len(versions) > 1 else "")]
        if servers:
            facts.append((f"{sum(bool(node.serving.servers) for node in nodes)} serving", serving_role))
    else:
        environment = nodes[0].environment
        place = environment.label if session.demo is None else "a throw-away build"
        facts = [(fact, "") for fact in describe_install(environment)]
        if servers:
            words = describe_servers(servers, nodes[0].serving.files_as_started)
            if len(servers) > MAX_NAMED or width_of(_dotted([*facts, (words, "")])) > spare:
                words = "serving" if serving_role == "good" else "restart needed"
            facts.append((words, serving_role))
    while width_of(_dotted(facts)) > spare and facts:
        del facts[1 if len(facts) > 2 else 0]  # whole, and Python's version first
    rest = _dotted(facts)
    room = max(width - width_of(line) - width_of(rest) - 2, MIN_PLACE_WIDTH)
    by_path = len(nodes) == 1 and nodes[0].environment.link.is_local and session.demo is None
    return [*line, (" ", ""), (shortened(harmless(place), room, keep_end=by_path), "strong"), *rest]


def _dotted(facts: Line) -> Line:
    return [span for fact in facts for span in ((" · ", "faint"), fact)]
