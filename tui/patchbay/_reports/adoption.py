"""What `add` and `capture` made."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._ops.adopt.add import ADOPTED, PARTLY_ADOPTED, REFUSED, Attempt, tally
from patchbay._ops.adopt.new_patch import Adopted
from patchbay._ops.environments import Scope
from patchbay._planning.state.status import PatchStatus, State
from patchbay._reports.lines import Paragraph, Report, prose, state_span
from patchbay._target.core.hints import Hint
from patchbay._target.core.text import count

MAX_LISTED_FILES = 10

_ROLES = {ADOPTED: "good", PARTLY_ADOPTED: "warning", REFUSED: "bad"}


def state_report(status: PatchStatus) -> Report:
    """The new patch in one environment."""
    report: Report = [[("  ", ""), state_span(status.state), ("  ", ""), (status.id, "strong")]]
    report += [[(f"    {path}", "")] for path in status.files[:MAX_LISTED_FILES]]
    if (more := len(status.files) - MAX_LISTED_FILES) > 0:
        report.append([(f"    and {count(more, 'more file')}", "")])
    return [*report, *prose([status.reason, status.hint], indent=4)]


def adopted_report(adopted: Adopted) -> Report:
    report = prose(adopted.notes)
    if adopted.unheld:
        report.append(Paragraph("The patch does not hold all that was done:", "warning"))
        report += prose(adopted.unheld, "warning", 2)
    verdict = ("Only partly adopted: ", "warning") if adopted.partly else ("Added: ", "good")
    return [*report, [verdict, (adopted.folder, "")]]


def attempts_report(attempts: Sequence[Attempt], scope: Scope) -> Report:
    report: Report = []
    for attempt in attempts:
        outcome = (f"{attempt.outcome:<16}", _ROLES[attempt.outcome])
        report += [[outcome, (attempt.id or attempt.source, "strong")], *prose(attempt.remarks, indent=4)]
    any_added = any(isinstance(attempt.result, Adopted) for attempt in attempts)
    where = f". The catalog is {scope.own_catalog}" if any_added else "."
    return [*report, [(tally(attempts), "strong"), (where, "")]]


def apply_hint(results: Adopted | Sequence[Attempt], scope: Scope) -> Hint | None:
    """How to put on those of the new patches that can go on."""
    if isinstance(results, Adopted):
        adopted, put = [results], "Put that part" if results.partly else "Put it"
    else:
        made = [attempt.result for attempt in results if isinstance(attempt.result, Adopted)]
        adopted, put = [each for each in made if not each.partly], "Put the adopted ones"
    fitting = {
        each.id: [
            environment
            for environment, status in each.states
            if status.state is State.PRISTINE or status.outdated
        ]
        for each in adopted
        if not each.blocked
    }
    # Named targets are written to together, so a patch has to fit them all.
    ids = [patch_id for patch_id, places in fitting.items() if len(places) >= max(len(scope.on), 1)]
    if not ids:
        return None
    places = fitting[ids[0]]
    where, options = "on", []
    if any(each.link.read_only for each in places):
        targets = [each.link.name for each in places if not each.link.read_only]
        if not targets:
            where = "on a container of that image"
            targets = [f"{places[0].link.name.partition('image:')[0]}docker:CONTAINER"]
        options = [word for target in targets for word in ("--on", target)]
        options += ["--env", scope.env] if scope.env else []
    elif len(adopted[0].states) > max(len(scope.on), 1):
        options = list(places[0].options)
    return Hint(f"{put} {where}", "apply", tuple(ids), scope=tuple(options))
