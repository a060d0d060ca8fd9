"""Plans what an operator asked for, for review, without writing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.journal_record import encode
from patchbay._edits.edit import Download
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Environment, on_all
from patchbay._ops.status import Reading, interrupted_error, read, require_known
from patchbay._planning.change.intent import Intent, Problem, RefusedError
from patchbay._planning.change.plan import Plan
from patchbay._planning.change.planner import make_plan, with_dependencies
from patchbay._planning.state.survey import Survey
from patchbay._target.core.digests import digest
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.core.hints import Message, option_hint
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.programs import is_program
from patchbay._target.core.requests import Request
from patchbay._target.packages import snapshots
from patchbay._target.store import history


class Write(NamedTuple):
    """One environment's share of a transaction."""

    environment: Environment
    request: Request
    notes: tuple[Message, ...] = ()
    plan: Plan | None = None  # None for a write that no intent led to, such as an undo

    @property
    def is_empty(self) -> bool:
        return not self.request.changes and not self.request.records and self.request.steps is None


class DownloadError(PatchbayError):
    """A file that a patch downloads could not be had. A local copy would do."""


class Payloads:
    """The downloads of one request, each fetched once for all nodes."""

    def __init__(self, dialogue: Dialogue, local_files: Sequence[str] = ()) -> None:
        self.dialogue = dialogue
        self._local_files = list(local_files)
        self.fetched: dict[Download, bytes] = {}

    def fetch(self, downloads: list[Download]) -> None:
        from patchbay._ops.fetch.downloads import obtain

        for download in downloads:
            if download not in self.fetched:
                try:
                    content = obtain(download, self.dialogue, self._local(download, len(downloads)))
                except (CancelledError, UsageError):
                    raise
                except PatchbayError as error:
                    raise DownloadError(error.title, error.details, error.steps) from error
                self.fetched[download] = content

    def _local(self, download: Download, count: int) -> str | None:
        name = download.path.rpartition("/")[2]
        named = [file for file in self._local_files if count == 1 or file.rpartition("/")[2] == name]
        if len(named) > 1:
            raise UsageError(
                f"Several files could stand in for {name}.", named, option_hint("Name only one", "--file")
            )
        return named[0] if named else None


def propose(
    environments: Sequence[Environment],
    catalog: Catalog,
    intent: Intent,
    payloads: Payloads | None,
    action: str = "",
) -> list[Write]:
    """Reads each environment, and plans its write for `intent`.

    With no `payloads`, downloads are left as placeholders: such a write may be shown, but never committed.
    """
    readings = on_all(lambda environment: read(environment, catalog), environments)
    return propose_from(readings, intent, payloads, action)


def propose_from(
    readings: Sequence[Reading], intent: Intent, payloads: Payloads | None, action: str = ""
) -> list[Write]:
    require_known((*intent.on, *intent.off), readings)
    by_environment = {each.environment: each for each in readings}

    def plan_all(fetched: Mapping[Download, bytes]) -> list[Write]:
        return on_all(
            lambda each: _write(by_environment[each], intent, fetched, action), list(by_environment)
        )

    # Plan before downloading, so that a refusal needs no network.
    writes = plan_all({})
    downloads = list(dict.fromkeys(download for write in writes for download in _downloads(write)))
    if not downloads or payloads is None:
        return writes
    payloads.fetch(downloads)
    return plan_all(payloads.fetched)


def _downloads(write: Write) -> list[Download]:
    changed = {change.path for change in write.request.changes}
    plan = write.plan
    edits = [edit for each in plan.applied for edit in plan.after.subjects.by_key[each].edits] if plan else []
    return [edit.download for edit in edits if edit.download and edit.download.path in changed]


def _write(current: Reading, intent: Intent, fetched: Mapping[Download, bytes], action: str) -> Write:
    if current.ledger.interrupted:
        raise interrupted_error()
    survey = _with_payloads(current.survey, fetched) if fetched else current.survey
    if missing := [patch_id for patch_id in intent.on if patch_id not in survey.ids]:
        raise PatchbayError(
            f"{', '.join(missing)} is only in another node's history.",
            next_step=option_hint("Name the folder that holds the patch", "--patches", "DIR"),
        )
    intent = with_dependencies(
        survey, intent._replace(off=tuple(each for each in intent.off if each in survey.ids))
    )
    plan = make_plan(survey, intent, _stored(current, intent))
    _hold_boundaries(current.environment, plan)
    words = [
        f"{verb} {', '.join(ids)}"
        for verb, ids in (("revert", plan.reverted), ("apply", plan.applied))
        if ids
    ]
    changed = {change.path for change in plan.changes}
    # "No others" is a claim about every patch, which one that goes on meanwhile would make false.
    named = survey.ids if intent.others_off else (*intent.on, *intent.off)
    read_paths = {path for each in named for path in survey.status(each).files} - changed
    request = Request(
        action=action or ("apply" if intent.on else "revert"),
        summary="; ".join(words),
        patches=(*plan.reverted, *plan.applied),
        changes=plan.changes,
        bits=plan.bits,
        planned_after=current.ledger.newest_entry if intent.others_off else None,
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
    patches = [survey.subjects.by_key[each].patch for each in plan.applied]
    caveats = [f"{patch.id}: {caveat}" for patch in patches for caveat in patch.caveats]
    caveats += [
        f"{path} is a program, and is added without the execute bit: chmod +x it, if it is run by name."
        for path, before, after in plan.changes
        if before is None
        and not any(bit.on and bit.path == path for bit in plan.bits)
        and is_program(after)
        and not path.endswith((".py", ".so"))
    ]
    return Write(current.environment, request, (*plan.notes, *caveats), plan)


def _with_payloads(survey: Survey, fetched: Mapping[Download, bytes]) -> Survey:
    by_key = {
        key: subject.with_edits(
            edit.with_payload(fetched[edit.download]) if edit.download and edit.download in fetched else edit
            for edit in subject.edits
        )
        for key, subject in survey.subjects.by_key.items()
    }
    return Survey(survey.subjects._replace(by_key=by_key), survey.snapshot, survey.install)


def _stored(current: Reading, intent: Intent) -> dict[str, bytes]:
    """The earlier bytes that forcing may fall back on, or that an earlier force displaced."""
    survey = current.survey
    digests: set[str] = set()
    for patch_id in (*intent.on, *intent.off):
        for subject in survey.texts(patch_id):
            if intent.force:
                digests.update(survey.snapshot.shipped.get(path, "") for path in subject.paths)
            if subject.record and (intent.force or subject.record.cleared):
                digests.update(subject.record.before.values())
    link, install = current.environment
    return link.call(history.stored, install, sorted(digests - {""})) if digests - {""} else {}


def _hold_boundaries(environment: Environment, plan: Plan) -> None:
    """Refuses a write that breaks the import boundary of any applied patch."""
    changed = {change.path: change.after for change in plan.changes}
    problems = []
    for subject in plan.after.subjects.by_key.values():
        for check in subject.patch.checks:
            touched = {path: data for path, data in changed.items() if path.startswith(check.folder + "/")}
            patch_id = subject.patch.id
            if not (touched or patch_id in plan.applied) or plan.after.on_disk(patch_id) is not subject:
                continue
            if plan.after.status(patch_id).is_on:
                files = environment.link.call(
                    snapshots.snapshot, environment.install, [], [check.folder]
                ).files
                known = [] if patch_id in plan.applied else check.violations(files)
                leaks = check.violations({**files, **touched})
                if len(leaks) > len(known):
                    way = "Move each import into a function, or under TYPE_CHECKING."
                    problems.append(
                        Problem(patch_id, "has an import boundary that would break", tuple(leaks), way)
                    )
    if problems:
        raise RefusedError(problems)
