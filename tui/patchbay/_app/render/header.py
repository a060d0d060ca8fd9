"""The top of the screen: where you are, whether a server runs there, and what needs attention."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from patchbay._app.cluster import NO_SERVER, Node
from patchbay._app.render.spans import escaped, message_lines, report_lines, shortened, width_of
from patchbay._app.session import Session
from patchbay._reports.audit import headline
from patchbay._reports.lines import Line, clock
from patchbay._reports.status import describe_install, ledger_warnings
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.text import count

if TYPE_CHECKING:
    from patchbay._ops.blame.blame import Blame

MIN_PLACE_WIDTH = 14
TRIAL_LOG_LINES = 3
MAX_ERROR_LENGTH = 150
_SERVER_STATES = {
    "looping": ("✗", "bad"),
    "down": ("✗", "bad"),
    "starting": ("○", "warning"),
    "serving": ("●", "good"),
    NO_SERVER: ("○", "faint"),
}


def heading(session: Session, width: int) -> Line:
    line: Line = [(" patchbay ", "brand")]
    badges = []
    if session.demo is not None:
        badges.append("DEMO" if session.demo else "SAMPLE")
    if session.read_only:
        badges.append("READ-ONLY")
    for badge in badges:
        line += [(" ", ""), (f" {badge} ", "badge")]
    nodes = session.view.nodes
    if not nodes:
        return line
    spare = width - width_of(line) - MIN_PLACE_WIDTH - 2
    if len(nodes) > 1:
        place = f"{len(nodes)} nodes: {', '.join(session.view.names)}"
        versions = sorted({node.environment.install.vllm_version or "unknown" for node in nodes})
        facts = [(f"vLLM {', '.join(versions)}", "warning" if len(versions) > 1 else "")]
    else:
        environment = nodes[0].environment
        place = environment.label if session.demo is None else "a throw-away build"
        facts = [(fact, "") for fact in describe_install(environment)]
    facts += _server_facts(nodes)
    while width_of(_dotted(facts)) > spare and facts:
        del facts[-2 if facts[1:] else 0]  # whole, and the server last
    rest = _dotted(facts)
    room = max(width - width_of(line) - width_of(rest) - 2, MIN_PLACE_WIDTH)
    by_path = len(nodes) == 1 and nodes[0].environment.link.is_local and session.demo is None
    return [*line, (" ", ""), (shortened(escaped(place), room, keep_end=by_path), "strong"), *rest]


def _server_facts(nodes: Sequence[Node]) -> Line:
    """The server's state; of several nodes, the gravest, with how many are in it."""
    for word, (glyph, role) in _SERVER_STATES.items():
        if alike := [node for node in nodes if node.server == word and not node.environment.link.is_image]:
            text = f"{glyph} {len(alike)} {word}" if nodes[1:] and word != NO_SERVER else f"{glyph} {word}"
            if word == "starting" and alike[0].server_since is not None:
                text += f" {clock(time.monotonic() - alike[0].server_since)}"
            if word == "serving" and any(node.serving.needs_restart for node in nodes):
                return [(f"{text} old code", "warning")]
            return [(text, role)]
    return []


def trial_lines(session: Session, width: int) -> list[Line]:
    """The restart that is being tried, with the end of the server's log; or else the last one's verdict."""
    if not (trial := session.trial):
        return session.verdict
    log = list(trial.log[-TRIAL_LOG_LINES:])
    log += [""] * (TRIAL_LOG_LINES - len(log))  # The pane keeps its height.
    return [
        [(f"{clock(time.monotonic() - trial.began)}  ", "accent"), (trial.stage[0], "strong")],
        *([("│ ", "rule"), (shortened(escaped(line), width - 5), "faint")] for line in log),
    ]


def _crash_lines(crash: Blame) -> list[Line]:
    error: Line = [(f"✗ {shortened(escaped(crash.error or ''), MAX_ERROR_LENGTH)}", "bad")]
    if not crash.suspects:
        return [error, [("  The server's log points to no patch.", "")]]
    first = crash.suspects[0]
    key, does = (" x ", "on its row rolls it back") if first.id else (" a ", "goes to it")
    lines = [
        error,
        [("  Likeliest cause: ", ""), (f"{first.name}.", "warning strong"), (key, "key"), (does, "")],
    ]
    if first.origin and not first.id:  # A patch's is beside its row.
        lines.append([(f"  {shortened(escaped(first.origin.sentence), MAX_ERROR_LENGTH)}", "")])
    return lines


def _dotted(facts: Line) -> Line:
    return [span for fact in facts for span in ((" · ", "faint"), fact)]


def banners(session: Session) -> list[Line]:
    view = session.view
    names = view.names
    lines: list[Line] = []

    def banner(text: str, key: str = "", does: str = "", role: str = "warning") -> None:
        lines.append([("▲ ", role), (text, role), (f" {key} " if key else "", "key"), (does, "")])

    def where(flags: Sequence[object]) -> str:
        return view.where(*(number for number, flag in enumerate(flags) if flag))

    if session.crash and session.crash.error and not session.trial:
        lines += _crash_lines(session.crash)
    ledgers = [node.reading.ledger if node.reading else None for node in view.nodes]
    for name, node in zip(names, view.nodes, strict=True):
        if node.failure:
            banner(f"{name} cannot be read. {node.failure.title}", "R", "tries again", "bad")
    warnings = [
        report_lines(ledger_warnings(ledger)) if ledger and not session.trial else [] for ledger in ledgers
    ]
    for text, role in dict.fromkeys(line[0] for of_node in warnings for line in of_node):
        on_nodes = where([[(text, role)] in of_node for of_node in warnings])
        banner(f"{text} ({on_nodes.strip()})" if on_nodes else text, role=role)
    if isinstance(session.audits, PatchbayError):
        banner(f"The files could not be audited. {session.audits.title}", "a", "tries again")
    elif any(audited.faults for audited in session.audits):
        text, role = headline(session.audits)
        faulty = {audited.reading.environment for audited in session.audits if audited.faults}
        on_nodes = where([environment in faulty for environment in view.environments])
        banner(f"{text}{on_nodes}.", "a", "lists them", role)
    if view.wiped:
        wiped = ", ".join(view.wiped) if len(view.wiped) <= 2 else count(len(view.wiped), "patch", "patches")
        if view.wiped_that_fit:
            banner(
                f"A reinstall wiped {wiped}.", "P", f"puts back the {len(view.wiped_that_fit)} that can go on"
            )
        else:
            fit, it = ("fit", "one") if view.wiped[1:] else ("fits", "it")
            banner(f"A reinstall wiped {wiped}, which no longer {fit}.", "U", f"ports {it}; x forgets it")
    if any(older := [node.serving.needs_restart for node in view.nodes]) and not session.trial:
        banner(f"Restart needed{where(older)}: vLLM started before the change.", "t", "restarts it")
    if any(stale := [bool(node.serving.cache.doubt) for node in view.nodes]):
        banner(f"vLLM's cache{where(stale)} may hold code from before a change.", "s", "shows more")
    if any(node.ephemeral for node in view.nodes) and any(ledger and ledger.remembered for ledger in ledgers):
        banner("Changes here last only as long as the container.", "E", "exports them")
    if view.differing:
        banner(f"The nodes disagree on {count(len(view.differing), 'patch', 'patches')}, marked ≠.")
    return [*lines, *message_lines(session.notices, "warning")]
