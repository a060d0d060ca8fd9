"""Plans an intent on one install, and turns the plan into a request for a transaction."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from patchbay._catalog.journal_record import encode
from patchbay._edits.edit import Download
from patchbay._pipeline.reading import Target
from patchbay._pipeline.verdict import Case, Past
from patchbay._planning.change.plan import Intent, Plan, Problem, RefusedError
from patchbay._planning.change.planner import make_plan, with_dependencies
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import Hint, IncompleteError, Message, PatchbayError, option_hint
from patchbay._target.core.install import digest, is_program
from patchbay._target.core.requests import Ledger, Request
from patchbay._target.packages import snapshots
from patchbay._target.store import history


class Proposal(NamedTuple):
    request: Request
    notes: tuple[Message, ...]
    plan: Plan
    case: Case  # for the verdict on what it would leave
    force: bool


def interrupted_error() -> IncompleteError:
    return IncompleteError("A write was interrupted here.", next_step=Hint("Finish or cancel it", "recover"))


def plan_write(
    target: Target,
    ledger: Ledger,
    survey: Survey,
    intent: Intent,
    payloads: Mapping[Download, bytes],
    action: str = "",
) -> Proposal:
    """Plan `intent`, or raise RefusedError. A download that `payloads` lacks is planned as a placeholder."""
    if ledger.interrupted:
        raise interrupted_error()
    if payloads:
        survey = _with_payloads(survey, payloads)
    known = set(survey.ids)
    if missing := [patch_id for patch_id in intent.on if patch_id not in known]:
        raise PatchbayError(
            f"{', '.join(missing)} is only in another node's history.",
            next_step=option_hint("Name the folder that holds the patch", "--patches", "DIR"),
        )
    intent = intent._replace(off=tuple(patch_id for patch_id in intent.off if patch_id in known))
    intent = with_dependencies(survey, intent)
    plan = make_plan(survey, intent, _stored_files(target, survey, intent))
    _check_import_boundaries(target, plan)
    request = _request(ledger, survey, intent, plan, action)
    # To put back what was wiped is to answer for all that should be on.
    dropped = [patch_id for patch_id in survey.ids if intent.put_back and plan.after.is_dropped(patch_id)]
    ids = tuple(dict.fromkeys([*intent.on, *dropped]))
    case = Case(target, plan.after, ids, intent.on, changes=plan.changes, past=Past(survey))
    notes = (*plan.notes, *_caveats(survey, plan), *_after_upgrade(survey, plan, intent))
    return Proposal(request, notes, plan, case, intent.force)


def _after_upgrade(survey: Survey, plan: Plan, intent: Intent) -> list[Hint]:
    """A write runs no type checker, since that may need a download while the server is down."""
    losses = (survey.status(patch_id).lost for patch_id in plan.applied if intent.put_back)
    if intent.others_off or not any(
        lost and lost.applied_on != survey.install.vllm_version for lost in losses
    ):
        return []
    return [Hint("This release may lack attributes that they use. Check that", "port", flags=("--applied",))]


def downloads_in(plan: Plan) -> list[Download]:
    """Return the downloads that the plan writes."""
    changed = {change.path for change in plan.changes}
    edits = (edit for patch_id in plan.applied for edit in plan.after.subjects.by_key[patch_id].edits)
    return [edit.download for edit in edits if edit.download and edit.download.path in changed]


def _request(ledger: Ledger, survey: Survey, intent: Intent, plan: Plan, action: str) -> Request:
    steps = (("revert", plan.reverted), ("apply", plan.applied))
    # "No others" is a claim about every patch, which one that is applied meanwhile would make false.
    named = survey.ids if intent.others_off else (*intent.on, *intent.off)
    read_paths = {path for patch_id in named for path in survey.status(patch_id).files}
    read_paths -= {change.path for change in plan.changes}
    return Request(
        action=action or ("apply" if intent.on else "revert"),
        summary="; ".join(f"{verb} {', '.join(ids)}" for verb, ids in steps if ids),
        patches=(*plan.reverted, *plan.applied),
        changes=plan.changes,
        bits=plan.bits,
        planned_after=ledger.newest_entry if intent.others_off else None,
        records={patch_id: encode(record) if record else None for patch_id, record in plan.records.items()},
        touches=tuple(
            (patch_id, package)
            for patch_id in plan.applied
            for package in sorted({path.partition("/")[0] for path in survey.status(patch_id).files})
        ),
        relies_on=tuple(
            (path, digest(survey.snapshot.files[path]))
            for path in sorted(read_paths)
            if path in survey.snapshot.files
        ),
    )


def _caveats(survey: Survey, plan: Plan) -> list[str]:
    patches = [survey.subjects.by_key[patch_id].patch for patch_id in plan.applied]
    caveats = [f"{patch.id}: {caveat}" for patch in patches for caveat in patch.caveats]
    executable = {bit.path for bit in plan.bits if bit.on}
    return caveats + [
        f"{path} is a program, and is added without the execute bit: chmod +x it, if it is run by name."
        for path, before, after in plan.changes
        if before is None and path not in executable and is_program(after)
        if not path.endswith((".py", ".so"))
    ]


def _with_payloads(survey: Survey, payloads: Mapping[Download, bytes]) -> Survey:
    by_key = {
        key: patch.with_edits(
            edit.with_payload(payloads[edit.download])
            if edit.download and edit.download in payloads
            else edit
            for edit in patch.edits
        )
        for key, patch in survey.subjects.by_key.items()
    }
    return Survey(survey.subjects._replace(by_key=by_key), survey.snapshot, survey.install)


def _stored_files(target: Target, survey: Survey, intent: Intent) -> dict[str, bytes]:
    """Fetch the earlier files that --force may fall back on, or that an earlier --force displaced."""
    digests: set[str] = set()
    for patch_id in (*intent.on, *intent.off):
        for patch in survey.texts(patch_id):
            if intent.force:
                digests.update(survey.snapshot.shipped.get(path, "") for path in patch.paths)
            if patch.record and (intent.force or patch.record.cleared):
                digests.update(patch.record.before.values())
    digests.discard("")
    link, install = target
    return link.call(history.stored, install, sorted(digests)) if digests else {}


def _check_import_boundaries(target: Target, plan: Plan) -> None:
    """Refuse a write that breaks the import boundary of any applied patch."""
    link, install = target
    changed = {change.path: change.after for change in plan.changes}
    problems = []
    for bound in plan.after.subjects.by_key.values():
        patch_id = bound.patch.id
        for check in bound.patch.checks:
            touched = {path: data for path, data in changed.items() if path.startswith(check.folder + "/")}
            if not (touched or patch_id in plan.applied) or plan.after.on_disk(patch_id) is not bound:
                continue
            if not plan.after.status(patch_id).is_on:
                continue
            files = link.call(snapshots.snapshot, install, [], [check.folder]).files
            known = [] if patch_id in plan.applied else check.violations(files)
            leaks = check.violations({**files, **touched})
            if len(leaks) > len(known):
                way = "Move each import into a function, or under TYPE_CHECKING."
                problems.append(
                    Problem(patch_id, "has an import boundary that would break", tuple(leaks), way)
                )
    if problems:
        raise RefusedError(problems)
