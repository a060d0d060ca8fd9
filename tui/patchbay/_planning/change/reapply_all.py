"""Taking everything off and then putting some patches on, as one write."""

from __future__ import annotations

from patchbay._planning.change.plan import Plan
from patchbay._planning.state.survey import Survey
from patchbay._target.core.requests import Change


def as_one_plan(survey: Survey, cleared: Plan, plan: Plan, staying: list[str]) -> Plan:
    """Joins `cleared`, which takes patches off, and `plan`, which starts from its result, into one plan.

    Those in `staying` come off and go back on, which is not reported.
    """
    before, after = survey.snapshot, plan.after.snapshot
    bits = {bit.path: bit for bit in (*cleared.bits, *plan.bits) if after.files[bit.path] is not None}
    changes = [
        Change(path, before.files[path], after.files[path])
        for path in sorted({change.path for change in (*cleared.changes, *plan.changes)})
        if before.files[path] != after.files[path] or path in bits
    ]
    kept = [each for each in staying if survey.on_disk(each).journaled and not survey.status(each).outdated]
    return plan._replace(
        applied=tuple(each for each in plan.applied if each not in kept),
        reverted=tuple(each for each in cleared.reverted if each not in staying),
        changes=tuple(changes),
        records={**{each: None for each in cleared.records if each not in plan.records}, **plan.records},
        notes=(*cleared.notes, *plan.notes),
        bits=tuple(bits.values()),
    )
