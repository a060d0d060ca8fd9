"""What the app says of a patch above its diff, and of an entry in the history."""

from __future__ import annotations

import time
from collections.abc import Sequence

from patchbay._app.render.document import Part
from patchbay._app.render.spans import advice, paragraphs
from patchbay._app.state.cluster import Cluster
from patchbay._planning.comparison import of_patch
from patchbay._planning.state.status import PatchStatus, State
from patchbay._planning.state.survey import Survey
from patchbay._reports.lines import Line, state_span
from patchbay._reports.wording import remarks
from patchbay._target.core.requests import HistoryEntry

MAX_PLAIN_NODES = 4  # with more, the table has to cut their names

_ROLES = {State.DRIFTED: "warning", State.INVALID: "bad"}


def about_patch(view: Cluster, patch_id: str, node: int, names: Sequence[str]) -> list[Line]:
    statuses = view.statuses[patch_id]
    status = statuses[node] or view.known(patch_id)[0]
    lines = paragraphs([status.title], "strong") if status.title else []
    if patch_id in view.differing and len(names) > MAX_PLAIN_NODES:
        lines += [
            [("  ", ""), state_span(each.state, view.state_width + 2), (name, "")]
            for name, each in zip(names, statuses, strict=True)
            if each
        ]
    if status.hint and status.hint.verb == "diff":  # It is on the screen.
        status = status._replace(hint=None)
    lines += advice(remarks(status), _ROLES.get(status.state, "accent"))
    if status.needs:
        lines.append([(f"Needs {', '.join(status.needs)}.", "faint")])
    return [*lines, []] if lines else []


def needs_force(status: PatchStatus) -> bool:
    return status.state is State.DRIFTED and not status.outdated and not status.lost


def diff_of_patch(survey: Survey, patch_id: str) -> list[Part]:
    """And beneath it, why the patch exists."""
    parts: list[Part] = [*of_patch(survey, patch_id)]
    for block in filter(str.strip, survey.status(patch_id).about.split("\n\n")):
        parts += [[]] if parts else []
        parts.append([(" ".join(block.split()), "faint")])
    return parts


def when(entry: HistoryEntry, form: str = "%b %d %H:%M") -> str:
    return time.strftime(form, time.localtime(entry.time))


def entry_line(entry: HistoryEntry) -> Line:
    today = time.localtime(entry.time)[:3] == time.localtime()[:3]
    return [(f" {when(entry, '%H:%M' if today else '%b %d')}  ", "faint"), (entry.summary, "")]
