"""The lines under the heading that say what needs attention."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._app.render.header import node_names
from patchbay._app.render.spans import advice
from patchbay._app.state.session import Session
from patchbay._reports.lines import Line
from patchbay._reports.servers import stale_cache_warnings
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import prefixed
from patchbay._target.core.text import count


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
            banner(f"{name} cannot be read. {node.failure.title}", "R", "tries again", "bad")
    if view.interrupted:
        broken_off = [each and each.interrupted for each in ledgers]
        banner(f"A write was interrupted{where(broken_off)}.", "r", "finishes or cancels it", "bad")
    if any(busy := [each and each.busy for each in ledgers]):
        banner(f"Another write is under way{where(busy)}; these states may be about to change.")
    for damage in dict.fromkeys(each.damage for each in ledgers if each and each.damage):
        lines += advice([prefixed("▲ ", damage[0]), *damage[1:]], "bad")
    if isinstance(session.audits, PatchbayError):
        banner(f"The files could not be audited. {session.audits.title}", "a", "tries again")
    elif any(each.faults for each in session.audits):
        from patchbay._app.render.audit_rows import headline

        text, role = headline(session.audits)
        faulty = {each.reading.environment for each in session.audits if each.faults}
        banner(f"{text}{where([each in faulty for each in view.environments])}.", "a", "lists them", role)
    if view.wiped:
        wiped = ", ".join(view.wiped) if len(view.wiped) <= 2 else count(len(view.wiped), "patch", "patches")
        if view.wiped_that_fit:
            banner(
                f"A reinstall wiped {wiped}.", "P", f"puts back the {len(view.wiped_that_fit)} that can go on"
            )
        else:
            fit, each = ("fit", "one") if view.wiped[1:] else ("fits", "it")
            banner(f"A reinstall wiped {wiped}, which no longer {fit}.", "p", f"ports {each}; x forgets it")
    if any(older := [node.needs_restart for node in view.nodes]):
        banner(f"Restart needed{where(older)}: vLLM started before the change.", "s", "shows how")
    if any(stale := [stale_cache_warnings(node.serving.caches) for node in view.nodes]):
        banner(f"vLLM's cache{where(stale)} may hold code from before a change.", "s", "shows more")
    if any(node.ephemeral for node in view.nodes) and any(each and each.remembered for each in ledgers):
        banner("Changes here last only as long as the container.", "E", "exports them")
    if view.differing:
        banner(f"The nodes disagree on {count(len(view.differing), 'patch', 'patches')}, marked ≠.")
    return [*lines, *advice(session.notices, "warning")]
