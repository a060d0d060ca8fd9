"""What a write did, an undo or a redo included, and what is left to do."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from patchbay._ops.adopt.patch_set import PatchSet
from patchbay._ops.profiles import ProfileDifference, Saved
from patchbay._ops.serving import Serving
from patchbay._ops.status import Reading
from patchbay._ops.write.commit import Done
from patchbay._ops.write.proposal import Write
from patchbay._pipeline.verdict import Finding, Kind, fails_gate, messages_of
from patchbay._planning.comparison import Comparison
from patchbay._planning.state.status import PatchStatus, State
from patchbay._reports.json_schema import Json, messages_json, reason_json
from patchbay._reports.lines import Paragraph, Report, prose, state_span, table, under_names
from patchbay._reports.servers import restart_report, serving_json
from patchbay._reports.status import diff_report, diffs_json
from patchbay._reports.verdict import beyond_states, findings_report
from patchbay._target.core.errors import Hint, Message
from patchbay._target.core.requests import HistoryEntry, Request
from patchbay._target.core.text import count
from patchbay._target.store.history import FAILED, SERVED, Mark

_EARLIER = "on in an earlier version"
_WORDS = {State.PATCHED: "back on", State.PRISTINE: "off"}


class WriteReport(NamedTuple):
    outcome: str  # one sentence; empty if nothing was written
    way_back: Hint | None
    rest: Report  # notes, and what is left to do


def write_report(
    results: Sequence[Done], readings: Sequence[Reading], names: Mapping[str, str]
) -> WriteReport:
    """What one write did on its nodes.

    `readings` were taken after it. `names` has the nodes' names by label, if they are to be told apart.
    """
    written = [done for done in results if done.entry]
    rest = prose(dict.fromkeys(note for done in results for note in done.notes))
    rest += findings_report((found for done in results for found in done.write.findings), len(results))
    rest += [line for done in results if not done.entry for line in after_write_report(done)]
    if not written:
        return WriteReport("", None, rest)
    by_label = {reading.environment.label: reading for reading in readings}
    effects, aftermath = [], {}
    for done in written:
        request, label = done.write.request, done.write.environment.label
        statuses = by_label[label].statuses(request.patches) if label in by_label else []
        effects.append(effect_of(request, statuses))
        aftermath[label] = after_write_report(done)
    effect = "; ".join(dict.fromkeys(effects))
    where = f" on {', '.join(names[label] for label in aftermath)}" if names else ""
    request = written[0].write.request
    if request.steps is None:
        outcome = f"Done: {effect}{where}."
    else:
        outcome = f"{'Undone' if request.action == 'undo' else 'Redone'}{where}: {effect}."
    way_back = Hint("Take it back", "redo" if request.action == "undo" else "undo")
    return WriteReport(outcome, way_back, rest + under_names(aftermath, names))


def changed_files(request: Request) -> Report:
    report: Report = []
    for path, before, after in request.changes:
        change = "modified"
        if before is None:
            change = "added"
        elif after is None:
            change = "removed"
        report.append([(f"  {change:<9}{path}", "")])
    return report


def after_write_report(done: Done) -> Report:
    """The restart that the write needs, unless that is what may undo it."""
    if any(finding.kind is Kind.UNDONE_AT_START for finding in done.write.findings):
        return []
    return restart_report(done.write.environment, Serving(done.servers, done.files_as_started))


def describe_entry(entry: HistoryEntry) -> str:
    """A history entry's summary.

    An undo or a redo adds the number of the entry that it acted on, as in "undo revert rope-fix (#3)".
    """
    return entry.summary if entry.steps is None else f"{entry.summary} (#{entry.steps})"


def effect_of(request: Request, statuses: Iterable[PatchStatus]) -> str:
    """What a write did. For an undo or a redo: how its patches stand, by `statuses` read afterwards."""
    if request.steps is None:
        return request.summary
    files = [change for change in request.changes if change.before != change.after]
    if not files:
        return "no file had to change"
    states = {
        status.id: _EARLIER if status.outdated else _WORDS.get(status.state, status.state.value)
        for status in statuses
    }
    by_state: dict[str, list[str]] = {}
    for patch_id in request.patches:
        if patch_id in states:
            by_state.setdefault(states[patch_id], []).append(patch_id)
    said = [f"{', '.join(ids)} {'are' if ids[1:] else 'is'} {state}" for state, ids in by_state.items()]
    return "; ".join(said) or f"{count(len(files), 'file')} changed back"


def dry_run_report(write: Write, comparisons: Sequence[Comparison]) -> Report:
    files = count(len(comparisons), "file")
    would = f"Would {write.request.summary}: {files}. This was a dry run, so nothing was written."
    verdict = "Nothing to change." if write.is_empty else would
    return [
        *diff_report(comparisons),
        *prose(write.notes, indent=2),
        *findings_report(write.findings, indent=2),
        [(verdict, "")],
    ]


def recovery_report(notes: Iterable[Message]) -> Report:
    return prose(dict.fromkeys(notes), "good") or [Paragraph("No write was interrupted; nothing to do.")]


def history_report(entries: Sequence[HistoryEntry], marks: Mapping[int, Mark]) -> Report:
    rows = [
        [
            (f"#{entry.number}", "strong"),
            (time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry.time)), ""),
            (entry.who, ""),
            (f"{describe_entry(entry)} ({count(len(entry.files), 'file')})", ""),
        ]
        for entry in entries
    ]
    report: Report = []
    for entry, row in zip(entries, table(rows), strict=True):
        report += [row, *mark_report(marks.get(entry.number))]
    return report or [Paragraph("Patchbay has written nothing here.")]


def mark_report(mark: Mark | None) -> Report:
    """How the state after a write fared on the server."""
    if mark is None:
        return []
    role = {SERVED: "good", FAILED: "bad"}.get(mark.verdict, "warning")
    return [Paragraph(f"{mark.verdict}: {mark.reason}" if mark.reason else mark.verdict, role, 4)]


def write_json(done: Done) -> Json:
    return {
        "transaction": _transaction_json(done.write, done.notes, done.entry.number if done.entry else None),
        **serving_json(Serving(done.servers, done.files_as_started)),
    }


def dry_run_json(write: Write, comparisons: Sequence[Comparison]) -> Json:
    transaction = {**_transaction_json(write, write.notes, None), "dry_run": True}
    return {"transaction": transaction, "diffs": diffs_json(comparisons)}


def _transaction_json(write: Write, notes: tuple[Message, ...], number: int | None) -> Json:
    return {
        "number": number,
        "action": write.request.action,
        "changed": not write.is_empty,
        "dry_run": False,
        "summary": write.request.summary,
        "patches": list(write.request.patches),
        "files": [change.path for change in write.request.changes],
        "notes": messages_json([*notes, *messages_of(write.findings)]),
    }


def entry_json(entry: HistoryEntry, mark: Mark | None) -> Json:
    return {
        "number": entry.number,
        "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(entry.time)),
        "who": entry.who,
        "action": entry.action,
        "summary": entry.summary,
        "patches": entry.patches,
        "files": [path for path, _, _ in entry.files],
        "vllm_version": entry.vllm_version,
        "trial": mark and {"verdict": mark.verdict, "reason": mark.reason or None},
    }


# What `sync` says of a profile or a recipe.


def saved_profile_report(path: str, saved: Saved) -> Report:
    ids, notes = saved
    outcome = f"Saved {count(len(ids), 'patch', 'patches')} to {path}."
    return [[(outcome, "good")], *prose(notes, "warning")]


def unmanaged_lines(wanted: PatchSet) -> Report:
    """The set's notes, and the effects that Patchbay does not manage. Shown on every sync and check."""
    report = prose(wanted.notes)
    if wanted.unmanaged:
        report.append(Paragraph("Unmanaged, so neither done nor checked by Patchbay:", "warning"))
        report += prose((f"{effect.id}: {effect.sentence}" for effect in wanted.unmanaged), "warning", 2)
    return report


def match_sentence(wanted: PatchSet) -> str:
    matches = f"Matches the {wanted.kind}"
    if not wanted.unmanaged:
        return f"{matches}."
    ids = ", ".join(dict.fromkeys(effect.id for effect in wanted.unmanaged))
    return f"{matches}, except for {count(len(wanted.unmanaged), 'unmanaged effect')} of {ids}."


def check_report(
    wanted: PatchSet, differences: Sequence[ProfileDifference], findings: Sequence[Finding], name: str
) -> Report:
    """How one environment stands against the set, which the operator calls `name`."""
    report: Report = []
    if differences:
        rows = [
            [("", ""), state_span(row.status.state), (row.status.id, ""), (row.describe(wanted.kind), "")]
            for row in differences
        ]
        remedy = Hint(f"Differs from the {wanted.kind}. Make it match", "sync", (name,))
        report += [*table(rows), Paragraph(remedy)]
    report += findings_report(beyond_states(findings))
    if not fails_gate(findings):
        role = "warning" if wanted.unmanaged else "good"
        report.append(Paragraph(match_sentence(wanted), role))
    return report


def check_json(differences: Sequence[ProfileDifference], findings: Sequence[Finding]) -> Json:
    problems = [finding for finding in beyond_states(findings) if fails_gate([finding])]
    return {
        "in_sync": not fails_gate(findings),
        "differences": [
            {"id": status.id, "state": status.state.value, "wanted": is_wanted, "reason": reason_json(status)}
            for status, is_wanted in differences
        ],
        "problems": messages_json(messages_of(problems)),
    }


def unmanaged_json(wanted: PatchSet) -> Json:
    return {
        "unmanaged": [{"id": effect.id, "effect": effect.sentence} for effect in wanted.unmanaged],
        "notes": messages_json(wanted.notes),
    }
