"""The top line, and the banners beneath it: where you are, and what needs attention there."""

from __future__ import annotations

import os
from collections.abc import Sequence

from patchbay._app.render.spans import advice, harmless, shortened, width_of
from patchbay._app.state.session import Session
from patchbay._ops.environments import Environment
from patchbay._ops.status import Reading
from patchbay._reports.lines import Line
from patchbay._reports.wording import describe_install, describe_servers
from patchbay._target.core.hints import prefixed
from patchbay._target.core.text import count

MIN_PLACE_WIDTH = 14
MAX_NAMED = 3


def node_names(environments: Sequence[Environment]) -> list[str]:
    """As short as tells them apart."""
    short = [
        os.path.basename(each.root)
        if all(other.link.name == "local" for other in environments)
        else each.link.name.partition("/")[0].rpartition(":")[2]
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
    servers = [server for node in nodes for server in node.servers]
    serving_role = "warning" if any(server.restart_needed for server in servers) else "good"
    if len(nodes) > 1:
        place = f"{len(nodes)} nodes: {', '.join(node_names(session.view.environments))}"
        versions = sorted({node.environment.install.vllm_version or "unknown" for node in nodes})
        facts = [(f"vLLM {', '.join(versions)}", "warning" if len(versions) > 1 else "")]
        if servers:
            facts.append((f"{sum(bool(node.servers) for node in nodes)} serving", serving_role))
    else:
        environment = nodes[0].environment
        place = environment.label if session.demo is None else "a throw-away build"
        facts = [(fact, "") for fact in describe_install(environment)]
        if servers:
            words = describe_servers(servers)
            if len(servers) > MAX_NAMED or width_of(_dotted([*facts, (words, "")])) > spare:
                words = "serving" if serving_role == "good" else "restart needed"
            facts.append((words, serving_role))
    while width_of(_dotted(facts)) > spare and facts:
        del facts[1 if len(facts) > 2 else 0]  # whole, and Python's version first
    rest = _dotted(facts)
    room = max(width - width_of(line) - width_of(rest) - 2, MIN_PLACE_WIDTH)
    by_path = len(nodes) == 1 and nodes[0].environment.link.name == "local" and session.demo is None
    return [*line, (" ", ""), (shortened(harmless(place), room, keep_end=by_path), "strong"), *rest]


def _dotted(facts: Line) -> Line:
    return [span for fact in facts for span in ((" · ", "faint"), fact)]


def banners(session: Session) -> list[Line]:
    view = session.view
    names = node_names(view.environments)
    lines: list[Line] = []

    def banner(text: str, key: str = "", does: str = "", role: str = "warning") -> None:
        lines.append([("▲ ", role), (text, role), (f" {key} " if key else "", "key"), (does, "")])

    def where(flags: Sequence[object]) -> str:
        chosen = [name for name, flag in zip(names, flags, strict=True) if flag]
        return f" on {', '.join(chosen)}" if len(names) > 1 else ""

    ledgers = [node.reading.ledger if node.reading else None for node in view.nodes]
    for name, node in zip(names, view.nodes, strict=True):
        if node.failure:
            cause = node.failure.title.removeprefix(f"Cannot reach {node.environment.link.name}: ")
            banner(f"{name} cannot be read: {cause}", "R", "tries again", "bad")
    if view.interrupted:
        broken_off = [each and each.interrupted for each in ledgers]
        banner(f"A write was interrupted{where(broken_off)}.", "r", "recovers: all of it or none", "bad")
    if any(busy := [each and each.busy for each in ledgers]):
        banner(f"Another write is under way{where(busy)}; these states may be about to change.")
    for damage in dict.fromkeys(each.damage for each in ledgers if each and each.damage):
        lines += advice([prefixed("▲ ", damage[0]), *damage[1:]], "bad")
    if view.wiped:
        wiped = ", ".join(view.wiped) if len(view.wiped) <= 2 else count(len(view.wiped), "patch", "patches")
        if view.wiped_that_fit:
            banner(
                f"A reinstall wiped {wiped}.", "P", f"puts back the {len(view.wiped_that_fit)} that can go on"
            )
        else:
            banner(f"A reinstall wiped {wiped}, which this build cannot take.", "x", "forgets one")
    ephemeral = [node.ephemeral for node in view.nodes]
    if any(stale := [any(each.restart_needed for each in node.servers) for node in view.nodes]):
        how = "restart the server, not the container" if any(ephemeral) else "vLLM started before the change"
        banner(f"Restart needed{where(stale)}: {how}.")
    if any(ephemeral) and any(each and each.remembered for each in ledgers):
        banner("Changes here die with the container.", "E", "exports them, to last")
    if view.differing:
        banner(f"The nodes disagree on {count(len(view.differing), 'patch', 'patches')}, marked ≠.")
    if not session.audited and not lines and any(map(_has_other_hands, view.readings)):
        lines.append(
            [("Only known patches are listed. ", "faint"), ("a", "key"), (" audits every file.", "faint")]
        )
    return lines


def _has_other_hands(reading: Reading) -> bool:
    """Whether it is likely to hold changes that Patchbay did not make."""
    remembered, survey = reading.ledger.remembered, reading.survey
    if reading.environment.link.name != "local" and not remembered:
        return True
    return any(survey.status(each).is_on and each not in remembered for each in survey.ids)
