"""Notes on the names that a write leaves undefined, for a review or a dry run."""

from __future__ import annotations

from collections.abc import Iterable

from patchbay._ops.environments import Environment
from patchbay._ops.status import EnvironmentLayout
from patchbay._target.core.requests import Change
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
    notes = [f"{each.path}:{each.line}: after this change, {each.text}." for each in problems[:MAX_NOTES]]
    return notes + [f"There are {len(problems) - MAX_NOTES} more such names."] * (len(problems) > MAX_NOTES)
