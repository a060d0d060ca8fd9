"""What `add` and `capture` made."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._ops.adopt.add import Attempt, patch_ids
from patchbay._ops.adopt.new_patch import Adopted
from patchbay._ops.adopt.outcomes import Outcome
from patchbay._ops.environments import Environment, Scope
from patchbay._planning.state.status import PatchStatus, State
from patchbay._reports.lines import Paragraph, Report, prose, state_span
from patchbay._target.core.hints import Hint
from patchbay._target.core.text import count

MAX_LISTED_FILES = 10

_ROLES = {Outcome.ADOPTED: "good", Outcome.UPSTREAM: "upstream", Outcome.REFUSED: "bad"}


def state_report(status: PatchStatus) -> Report:
    """The new patch in one environment."""
    report: Report = [[("  ", ""), state_span(status.state), ("  ", ""), (status.id, "strong")]]
    report += [[(f"    {path}", "")] for path in status.files[:MAX_LISTED_FILES]]
    if (more := len(status.files) - MAX_LISTED_FILES) > 0:
        report.append([(f"    and {count(more, 'more file')}", "")])
    return [*report, *prose([status.reason, status.hint], indent=4)]


def adopted_report(adopted: Adopted) -> Report:
    report = prose(adopted.notes)
    if adopted.no_patch:
        found = "the mod found its change already there, so there is nothing to apply."
        found = found if adopted.no_patch is Outcome.UPSTREAM else "it gave no patch."
        return [
            *report,
            *prose(adopted.unheld, "warning"),
            Paragraph(f"{adopted.id} is {adopted.no_patch.value}: {found}"),
        ]
    if adopted.unheld:
        report.append(Paragraph("The patch does not hold all that was done:", "warning"))
        report += prose(adopted.unheld, "warning", 2)
    whole = "The edits are now part of: " if adopted.is_extended else "Added: "
    verdict = ("Only partly adopted: ", "warning") if adopted.partly else (whole, "good")
    return [*report, [verdict, (adopted.folder, "")]]


def attempts_report(attempts: Sequence[Attempt], scope: Scope) -> Report:
    if not attempts:
        return [Paragraph("Nothing to add: there is no new or changed mod.")]
    report: Report = []
    recipe = None
    for attempt in attempts:
        if attempt.recipe != recipe:
            recipe = attempt.recipe
            report.append([(f"{recipe or 'Other sources'}:", "strong")])
        outcome = (f"{attempt.outcome.value:<16}", _ROLES.get(attempt.outcome, "warning"))
        report += [[outcome, (attempt.id or attempt.source, "strong")], *prose(attempt.remarks, indent=4)]
    any_added = any(attempt.outcome.has_patch for attempt in attempts)
    where = f". Your patches are in {scope.own_catalog}" if any_added else "."
    return [*report, [(tally(attempts), "strong"), (where, "")]]


def tally(attempts: Sequence[Attempt]) -> str:
    outcomes = [attempt.outcome for attempt in attempts]
    return ", ".join(f"{outcomes.count(each)} {each.value}" for each in Outcome if each in outcomes)


def apply_hint(results: Adopted | Sequence[Attempt], scope: Scope) -> Hint | None:
    """How to put on those of the new patches that can go on."""
    recipes = set() if isinstance(results, Adopted) else {attempt.recipe for attempt in results}
    recipe = recipes.pop() if len(recipes) == 1 else None
    if not isinstance(results, Adopted):
        if order_hint := next((attempt.order_hint for attempt in results if attempt.order_hint), None):
            return order_hint
        if any(recipes) or (recipe and any(attempt.outcome is Outcome.REFUSED for attempt in results)):
            return None
    if isinstance(results, Adopted):
        fits_after_sync: set[Environment] = set()
        adopted, put = [results], "Put that part" if results.partly else "Put it"
    else:
        made = [attempt.result for attempt in results if isinstance(attempt.result, Adopted)]
        wanted = patch_ids(results)
        fits_after_sync = {each for attempt in results for each in attempt.fits_after_sync}
        adopted, put = (
            [each for each in made if each.id in wanted and (recipe or not each.partly)],
            "Put the recipe" if recipe else "Put the adopted ones",
        )
    fitting = {
        each.id: [
            environment
            for environment, status in each.states
            if status.state is State.PRISTINE
            or status.outdated
            or (environment in fits_after_sync and not status.is_on)
        ]
        for each in adopted
        if recipe or not each.blocked
    }
    # Named targets are written to together, so a patch has to fit them all.
    ids = [patch_id for patch_id, places in fitting.items() if len(places) >= max(len(scope.on), 1)]
    if not ids:
        return None
    places = fitting[ids[0]]
    where, options = "on", []
    if any(each.link.is_image for each in places):
        targets = [each.link.name for each in places if not each.link.is_image]
        if not targets:
            where = "on a container of that image"
            targets = [f"{places[0].link.host}docker:CONTAINER"]
        options = [word for target in targets for word in ("--on", target)]
        options += ["--env", scope.env] if scope.env else []
    elif max(len(each.states) for each in adopted) > max(len(scope.on), 1):
        options = list(places[0].options)
    verb, subjects = ("sync", [recipe]) if recipe else ("apply", ids)
    return Hint(f"{put} {where}", verb, tuple(subjects), scope=tuple(options))
