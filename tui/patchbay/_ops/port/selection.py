"""Which patches `port` is asked for, and on which build."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, Scope
from patchbay._ops.port.porter import Porter
from patchbay._ops.status import Reading, read, require_known
from patchbay._target.core.errors import UsageError
from patchbay._target.core.hints import Hint


def start_ports(
    scope: Scope,
    ids: Sequence[str],
    dialogue: Dialogue,
    *,
    applied: bool = False,
    wiped: bool = False,
    release: str | None = None,
) -> tuple[Porter, list[str]]:
    """Returns a `Porter` for the chosen build, and the ids to port in turn.

    It needs an environment, unless only `release` and plain ids are given.
    """
    if not (ids or applied or wiped):
        way = Hint("After an upgrade, port all that it wiped", "port", flags=("--wiped",))
        raise UsageError("Name the patches to port, or give --applied or --wiped.", next_step=way)
    catalog, journal = scope.catalog(), None
    needs_one = applied or wiped or not release or scope.env or scope.on
    environments = (scope.for_reading() if needs_one else scope.find()).environments
    if len(environments) > 1 and needs_one and (len(scope.on) < 2 or _differ(environments)):
        choices = [each.as_choice for each in environments]
        raise UsageError("A patch is ported to one build at a time.", choices, "Name one of them.")
    if environments:
        journal = read(environments[0], catalog)
        ids = list(dict.fromkeys([*ids, *(_once_applied(journal, applied) if applied or wiped else ())]))
    if release:
        from patchbay._ops.fetch.releases import Release

        # A patch whose file is gone is still in the journal, which the release does not have.
        kept = journal.survey.subjects.by_key if journal else {}
        catalog = catalog._replace(
            patches={**{i: kept[i].patch for i in ids if i in kept}, **catalog.patches}
        )
        target = read(Release(release, dialogue).environment(), catalog)
    else:
        assert journal
        target = journal
    require_known(ids, [target])
    porter = Porter(target, catalog, dialogue, journal)
    return porter, porter.queue(ids)


def _differ(environments: Sequence[Environment]) -> bool:
    return len({each.install.vllm_version for each in environments}) > 1


def _once_applied(reading: Reading, applied: bool) -> list[str]:
    """The patches that an upgrade wiped, and with `applied` those that are on, in the order they went on."""
    from patchbay._ops.profiles import applied_once

    survey, remembered = reading.survey, reading.ledger.remembered
    on = applied_once(survey) if applied else set()
    chosen = [each for each in survey.ids if each in on or survey.status(each).lost]
    return sorted(chosen, key=lambda each: remembered[each].number if each in remembered else 0)
