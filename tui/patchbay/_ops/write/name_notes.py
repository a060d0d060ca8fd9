"""Notes on the names that a write leaves undefined, for a review or a dry run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from patchbay._ops.environments import Environment
from patchbay._ops.status import EnvironmentLayout
from patchbay._target.core.requests import Change
from patchbay._target.core.text import count
from patchbay._target.packages import snapshots

MAX_NOTES = 10


def name_notes(environment: Environment, changes: Iterable[Change]) -> list[str]:
    from patchbay._planning.names.check import new_name_problems

    link, install = environment
    problems = new_name_problems(
        [(change.path, change.before, change.after) for change in changes],
        EnvironmentLayout(environment),
        lambda words: link.call(snapshots.mentioning, install, words),
    )
    notes = []
    for text, files in Counter(each.text for each in problems).most_common():
        first = next(each for each in problems if each.text == text)
        others = f" The same goes for {count(files - 1, 'other file')}." if files > 1 else ""
        notes.append(f"{first.path}:{first.line}: after this change, {text}.{others}")
    if len(notes) > MAX_NOTES:
        notes[MAX_NOTES:] = [f"And {len(notes) - MAX_NOTES} more like these."]
    return notes
