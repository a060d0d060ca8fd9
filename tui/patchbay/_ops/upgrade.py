"""Upgrade day's table: what became of each patch on a new build, why, and what to do next."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from patchbay._catalog.catalog import is_built_in
from patchbay._ops.port.merge.outcomes import PortOutcome
from patchbay._ops.trial import Build, case_of
from patchbay._ops.verdict import judge
from patchbay._pipeline.verdict import Finding, Weight
from patchbay._planning.state.status import State
from patchbay._target.core.errors import Hint
from patchbay._target.core.text import count

if TYPE_CHECKING:
    from patchbay._ops.port.patch_port import PatchPort
    from patchbay._ops.port.porter import Attempt, Porter

MIN_TELLING_LENGTH = 20  # a shorter line may be in the new build by chance
MIN_TELLING_LINES = 3
MIN_SHARE_SHIPPED = 0.7


class Outcome(Enum):
    CARRIED = "carried"
    SHIPPED = "probably shipped"
    NEEDS_ANSWER = "needs an answer"
    BROKEN = "broken"


class Row(NamedTuple):
    id: str
    outcome: Outcome
    reason: str
    next_step: Hint | None = None
    is_settled: bool = False  # it can go on, or is surely not needed


class UpgradeTable(NamedTuple):
    version: str | None  # of the new build
    rows: Sequence[Row]  # in the order of applying
    next_step: Hint | None = None  # for all that was carried

    def having(self, outcome: Outcome) -> list[Row]:
        return [row for row in self.rows if row.outcome is outcome]

    @property
    def unsettled(self) -> list[str]:
        return [row.id for row in self.rows if not row.is_settled]

    def judged(self, findings: Iterable[Finding]) -> UpgradeTable:
        """This table, with each carried patch that the verdict fails marked as broken."""
        failing = {found.patch: found for found in reversed(list(findings)) if found.weight > Weight.SAID}
        rows = []
        for row in self.rows:
            if row.outcome is Outcome.CARRIED and (found := failing.get(row.id)):
                way = found.next_step or Hint("Mend it", "edit", (row.id,))
                row = Row(row.id, Outcome.BROKEN, f"It {found.kind.headline}. {found.reason}", way)
            rows.append(row)
        return self._replace(rows=rows)


def table_of(porter: Porter, attempts: Sequence[Attempt], flags: tuple[str, ...] = ()) -> UpgradeTable:
    """The table for these ports. `flags` are what a further `port` needs to reach the same build."""
    reading = porter.reading
    rows = [_row(one, porter, flags) for one in attempts]
    table = UpgradeTable(reading.environment.install.vllm_version, rows)
    if carried := [row.id for row in table.having(Outcome.CARRIED)]:
        build = Build(reading.environment, reading.survey)
        together = list(dict.fromkeys([*carried, *porter.companions]))
        table = table.judged(judge([case_of(build, reading.survey, together, None)]))
    off = [row.id for row in table.having(Outcome.CARRIED) if not reading.survey.status(row.id).is_on]
    if not off or "--release" in flags:
        return table
    if all(reading.survey.status(patch_id).lost for patch_id in off) and not table.having(Outcome.BROKEN):
        return table._replace(next_step=Hint("Put back what was wiped", "apply", flags=("--wiped",)))
    return table._replace(next_step=Hint("Put on what was carried", "apply", tuple(off)))


def _row(attempt: Attempt, porter: Porter, flags: tuple[str, ...]) -> Row:
    patch_id, port, result, error = attempt
    above = porter.catalog.needing(patch_id)  # `remove` would refuse it for their sake
    stays = f" It stays in the catalog for {', '.join(above)}." if above else ""
    if result and result.state is State.UPSTREAM:
        lead = "Once you have upgraded, drop it" if "--release" in flags else "Drop it"
        patch = porter.catalog.patches.get(patch_id)
        drop = None if above or (patch and is_built_in(patch.source)) else Hint(lead, "remove", (patch_id,))
        reason = f"This build has all of its change.{stays}"
        return Row(patch_id, Outcome.SHIPPED, reason, drop, is_settled=True)
    if result:
        reason = "It has a new form for this build." if result.folder else "It fits as it is."
        if porter.reading.survey.status(patch_id).state is State.PATCHED:
            reason = "It is on."
        caveats = porter.reading.survey.subjects.by_key[patch_id].patch.caveats
        return Row(patch_id, Outcome.CARRIED, " ".join([reason, *caveats]), is_settled=True)
    if port and (waiting := port.open_hunks):
        if sign := _sign_of_shipping(port):
            lead = f"Compare, then drop {'its open hunks' if above else 'it'} or answer"
            return Row(patch_id, Outcome.SHIPPED, sign + stays, Hint(lead, "port", (patch_id,), flags))
        first = next((view for view in waiting if view.outcome is PortOutcome.CONFLICT), waiting[0])
        where = first.hunk.place or first.hunk.path
        reason = f"{len(waiting)} of {count(len(port.hunks), 'hunk')} open. {where}: {first.why}"
        way = Hint("See and answer", "port", (patch_id,), flags)
        # Such a hunk has no conflict with the new build: the merged code would not run.
        is_broken = first.outcome is PortOutcome.CONFLICT and first.hunk.outcome is not PortOutcome.CONFLICT
        return Row(patch_id, Outcome.BROKEN if is_broken else Outcome.NEEDS_ANSWER, reason, way)
    assert error is not None
    hint = next((step for step in error.steps if isinstance(step, Hint)), None)
    reason = " ".join([error.title, *map(str, error.details[:1])])
    if hint and hint.verb == "port" and len(hint.subjects) > 1:  # It waits for a patch under it.
        way = Hint(f"Answer {hint.subjects[0]} first", "port", hint.subjects, flags)
        return Row(patch_id, Outcome.NEEDS_ANSWER, reason, way)
    if not hint or hint.verb == "port":
        hint = Hint("See why", "port", (patch_id,), flags[:2] if "--release" in flags else ())
    return Row(patch_id, Outcome.BROKEN, reason, hint)


def _sign_of_shipping(port: PatchPort) -> str | None:
    """Says why a patch with open hunks seems to have shipped, perhaps in another form."""
    hunks = [view.hunk for view in port.hunks]
    shipped = sum(hunk.outcome is PortOutcome.UPSTREAM for hunk in hunks)
    new_files = sum(
        hunk.outcome is PortOutcome.CONFLICT and not hunk.old.text and bool(hunk.new) for hunk in hunks
    )
    if shipped > 1 and 2 * (shipped + new_files) > len(hunks):
        files = f", and its own version of {count(new_files, 'file')} that it adds" if new_files else ""
        return f"This build has {shipped} of its {len(hunks)} hunks{files}."
    there, added = _lines_in_new_build(port)
    if added >= MIN_TELLING_LINES and there >= MIN_SHARE_SHIPPED * added:
        return f"This build has {there} of its {added} longer lines."
    return None


def _lines_in_new_build(port: PatchPort) -> tuple[int, int]:
    """Of the telling lines that a patch adds: how many the new build has at their places, and of how many."""
    there = total = 0
    for view in port.hunks:
        hunk = view.hunk
        old, patched = (
            {line.strip() for line in text.splitlines()} for text in (hunk.old.text, hunk.patched)
        )
        added = [line for line in patched - old if len(line) >= MIN_TELLING_LENGTH and line[:1] != b"#"]
        total += len(added)
        if hunk.outcome is PortOutcome.UPSTREAM:
            there += len(added)
        elif hunk.new:
            there += sum(line in hunk.new.text for line in added)
    return there, total
