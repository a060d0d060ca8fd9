"""What `add`, `capture`, `edit` and `remove` did to the catalog."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from patchbay._ops.adopt.attempts import Attempt, FileFate, patch_ids
from patchbay._ops.adopt.by_origin import Captured
from patchbay._ops.adopt.closing import closing_command
from patchbay._ops.adopt.edit import Edited
from patchbay._ops.adopt.new_patch import Adopted
from patchbay._ops.adopt.records import Outcome
from patchbay._ops.environments import Scope
from patchbay._ops.remove import Removed
from patchbay._planning.state.status import PatchStatus, State
from patchbay._reports.json_schema import Json, error_json, messages_json, origin_json, reason_json
from patchbay._reports.lines import Line, Paragraph, Report, error_report, prose, state_span
from patchbay._target.core.errors import Hint, Message, PatchbayError
from patchbay._target.core.text import count, few_in_a_line

MAX_LISTED_FILES = 10
_OUTCOME_WIDTH = 16
_CODE_SUFFIXES = (".py", ".sh", ".patch", ".diff")

_ROLES = {Outcome.ADOPTED: "good", Outcome.UPSTREAM: "upstream", Outcome.REFUSED: "bad"}


def state_report(status: PatchStatus) -> Report:
    """The new patch in one environment."""
    report: Report = [[("  ", ""), state_span(status.state), ("  ", ""), (status.id, "strong")]]
    report += [[(f"    {path}", "")] for path in status.files[:MAX_LISTED_FILES]]
    if (more := len(status.files) - MAX_LISTED_FILES) > 0:
        report.append([(f"    and {count(more, 'more file')}", "")])
    return [*report, *prose([status.reason, status.hint], indent=4)]


def _listed(files: Sequence[FileFate], among: Sequence[FileFate]) -> Paragraph:
    """The names of these files. A folder stands for many, if they are all that it has, or are no code."""

    def folders(file: FileFate) -> list[str]:
        return [file.name[: place + 1] for place, letter in enumerate(file.name[:-1]) if letter == "/"]

    ours, every = (Counter(folder for file in group for folder in folders(file)) for group in (files, among))
    others = [file for file in files if not file.name.endswith(_CODE_SUFFIXES)]
    beside_code = Counter(folder for file in others for folder in folders(file)[:1])

    def shown(file: FileFate) -> str:
        whole = [folder for folder in folders(file) if MAX_LISTED_FILES < ours[folder] == every[folder]]
        top = next(iter(folders(file)), "")
        is_among_many = beside_code[top] > MAX_LISTED_FILES and not file.name.endswith(_CODE_SUFFIXES)
        if is_among_many and top not in whole:
            return f"{top} ({beside_code[top]:,} of its files)"
        return f"{whole[0]} ({count(ours[whole[0]], 'file')})" if whole else file.name

    return Paragraph(", ".join(dict.fromkeys(map(shown, files))), "faint", 4)


def _passed_over_report(files: Sequence[FileFate]) -> Report:
    report: Report = []
    for why in dict.fromkeys(file.why for file in files if file.id is None):
        report.append([(f"{'passed over':<{_OUTCOME_WIDTH}}", "warning"), (why or "", "")])
        report.append(_listed([file for file in files if file.id is None and file.why == why], files))
    return report


def adopted_report(adopted: Adopted, scope: Scope, files: Sequence[FileFate] = ()) -> Report:
    report: Report = []
    if len(files) > 1:
        report += [
            _outcome_row(adopted.outcome, adopted.id),
            _listed([file for file in files if file.id], files),
        ]
    report += [*_passed_over_report(files), *prose(adopted.notes)]
    if adopted.no_patch:
        found = "it gave no patch."
        if adopted.no_patch is Outcome.UPSTREAM:
            found = "the mod found its change already there, so there is nothing to apply."
        report += prose(adopted.unheld, "warning")
        return [*report, Paragraph(f"{adopted.id} is {adopted.no_patch.value}: {found}")]
    if adopted.unheld:
        report.append(Paragraph("The patch does not hold all that was done:", "warning"))
        report += prose(adopted.unheld, "warning", 2)
    whole = "The edits are now part of: " if adopted.is_extended else "Added: "
    verdict = ("Only partly adopted: ", "warning") if adopted.partly else (whole, "good")
    return [*report, [verdict, (adopted.folder, "")], *prose([apply_hint(adopted, scope)])]


def _outcome_row(outcome: Outcome, name: str) -> Line:
    return [(f"{outcome.value:<{_OUTCOME_WIDTH}}", _ROLES.get(outcome, "warning")), (name, "strong")]


def attempts_report(attempts: Sequence[Attempt], scope: Scope, files: Sequence[FileFate] = ()) -> Report:
    if not attempts:
        return [Paragraph("Nothing to add: there is no new or changed mod.")]
    report = _passed_over_report(files)  # first, so that what needs reading stays on the screen
    recipe = None
    for attempt in attempts:
        if attempt.recipe != recipe:
            recipe = attempt.recipe
            report.append([(f"{recipe or 'Other sources'}:", "strong")])
        report.append(_outcome_row(attempt.outcome, attempt.id or attempt.source))
        if not recipe and (own := [file for file in files if file.id == attempt.id]):
            report.append(_listed(own, files))
        report += prose(attempt.remarks, indent=4)
    any_added = any(attempt.outcome.has_patch for attempt in attempts)
    where = f". Your patches are in {scope.own_catalog}" if any_added else "."
    if passed_over := sum(file.id is None for file in files):
        where = f"; {count(passed_over, 'file')} passed over{where}"
    report.append([(_tally(attempts), "strong"), (where, "")])
    hint = apply_hint(attempts, scope)
    if hint and hint.verb == "apply" and (left_out := _left_out(attempts, hint.subjects)):
        report.append(Paragraph(_left_out_sentence(left_out), "warning"))
    return [*report, *prose([hint])]


def _left_out(attempts: Sequence[Attempt], applied: Sequence[str]) -> list[Attempt]:
    """The sources whose work is still missing once these patches are applied."""
    kept = patch_ids(attempts)

    def is_missing(result: Adopted | PatchbayError) -> bool:
        if isinstance(result, PatchbayError):
            return True
        is_there = (status.is_on or status.state is State.UPSTREAM for _, status in result.states)
        return result.id in kept and result.id not in applied and not all(is_there)

    return [attempt for attempt in attempts if is_missing(attempt.result)]


def _left_out_sentence(left_out: Sequence[Attempt]) -> str:
    names = [attempt.id or attempt.source for attempt in left_out]
    sentence = f"The next step leaves out {few_in_a_line(names, MAX_LISTED_FILES)}."
    drifted = [
        attempt.id
        for attempt in left_out
        if isinstance(attempt.result, Adopted)
        if any(status.state is State.DRIFTED for _, status in attempt.result.states)
    ]
    if drifted:
        sentence += (
            f" A bare `status --check` fails on {few_in_a_line(drifted, MAX_LISTED_FILES)}:"
            " port or remove what is drifted, or name the patches to check."
        )
    return sentence


def _tally(attempts: Sequence[Attempt]) -> str:
    outcomes = [attempt.outcome for attempt in attempts]
    return ", ".join(
        f"{outcomes.count(outcome)} {outcome.value}" for outcome in Outcome if outcome in outcomes
    )


def apply_hint(results: Adopted | Sequence[Attempt], scope: Scope) -> Hint | None:
    """How to put on those of the new patches that can go on."""
    attempts = [Attempt("", results.id, results)] if isinstance(results, Adopted) else results
    command = closing_command(attempts, scope)
    if command is None:
        return None
    ids, places, recipe = command
    patches = [attempt.result for attempt in attempts if isinstance(attempt.result, Adopted)]
    if recipe:
        what = "the recipe"
    elif any(patch.partly for patch in patches if patch.id in ids):
        what = "that part"
    elif isinstance(results, Adopted):
        what = "it"
    elif left_out := _left_out(attempts, ids):
        what = f"{len(ids)} of the {len(ids) + len(left_out)}"
    else:
        what = "the adopted ones"
    where, options = "on", []
    if any(environment.link.is_image for environment in places):
        targets = [environment.link.name for environment in places if not environment.link.is_image]
        if not targets:
            where = "on a container of that image"
            targets = [f"{places[0].link.host}docker:CONTAINER"]
        options = [word for target in targets for word in ("--on", target)]
        options += ["--env", scope.env] if scope.env else []
    elif max(len(patch.states) for patch in patches) > max(len(scope.on), 1):
        options = list(places[0].options)
    verb, subjects = ("sync", [recipe]) if recipe else ("apply", ids)
    return Hint(f"Put {what} {where}", verb, tuple(subjects), scope=tuple(options))


def captured_report(captured: Captured, scope: Scope) -> Report:
    report = prose(captured.unheld, "warning")
    for group, result in captured.groups:
        if isinstance(result, Adopted):
            report += [line for _, status in result.states for line in state_report(status)]
            report += prose([group.origin and group.origin.sentence], "faint", 4)
            report += prose(result.notes, indent=4)
        else:
            report += [_outcome_row(Outcome.REFUSED, group.id), *error_report(result, indent=4)]
    made = sum(isinstance(result, Adopted) for _, result in captured.groups)
    if made:
        report.append(
            [("Added: ", "good"), (f"{count(made, 'patch', 'patches')} in {scope.own_catalog}", "")]
        )
    elif not captured.groups:
        report.append(Paragraph("There is no unexplained edit to capture."))
    if captured.faults:
        report.append(Paragraph(f"The audit still finds: {', '.join(captured.faults)}.", "warning"))
        report += prose([Hint("See what", "audit")])
    return report


def captured_json(captured: Captured) -> list[Json]:
    return [
        {
            "id": group.id,
            **_result_json(result),
            "origin": group.origin and origin_json(group.origin),
            "files": group.paths,
        }
        for group, result in captured.groups
    ]


def edited_report(patch_id: str, edited: Edited) -> Report:
    if edited.folder is None:
        outcome = "was not made" if edited.is_new else "is as it was"
        return [
            Paragraph(f"No file was changed, so {patch_id} {outcome}."),
            *prose(edited.notes, "warning", 2),
        ]
    return [
        [("Made " if edited.is_new else "Saved ", "good"), (f"{patch_id} in {edited.folder}", "")],
        *prose(edited.notes, "warning", 2),
        *prose(_ways_on(patch_id, edited)),
    ]


def _ways_on(patch_id: str, edited: Edited) -> list[Message]:
    if rivals := edited.collides_with:
        return [
            f"It is not on, and collides with {', '.join(rivals)}.",
            Hint("To have both changes, make this one there", "edit", rivals[:1]),
            Hint("Or make room for it", "revert", rivals),
        ]
    return [] if edited.done else [Hint("It is not on. Apply it", "apply", (patch_id,))]


def removed_report(removed: Removed) -> Report:
    return [
        [("Removed ", "good"), (f"{removed.id}: {removed.source}", "")],
        *prose([*removed.notes, Hint("A copy is kept. Get it back", "add", (removed.kept_at,))], indent=2),
    ]


def adopted_json(adopted: Adopted) -> Json:
    return {
        "id": adopted.id,
        "outcome": adopted.outcome.value,
        "folder": adopted.folder,
        "notes": messages_json(adopted.notes),
        "unheld": adopted.unheld,
        "output": adopted.output,
    }


def _result_json(result: Adopted | PatchbayError) -> Json:
    return {"patch": adopted_json(result)} if isinstance(result, Adopted) else {"error": error_json(result)}


def files_json(files: Sequence[FileFate]) -> list[Json]:
    return [{"path": file.path, "patch": None if file.why else file.id, "reason": file.why} for file in files]


def state_json(status: PatchStatus) -> Json:
    return {
        "id": status.id,
        "state": status.state.value,
        "reason": reason_json(status),
        "files": status.files,
    }


def attempt_json(attempt: Attempt) -> Json:
    return {
        "source": attempt.source,
        "id": attempt.id,
        "outcome": attempt.outcome.value,
        "recipe": attempt.recipe,
        "builds_on": list(attempt.builds_on),
        **_result_json(attempt.result),
    }
