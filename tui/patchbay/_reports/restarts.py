"""How a restart went, and what became of the write that it tried."""

from __future__ import annotations

from patchbay._ops.blame.blame import Blame
from patchbay._ops.restart.cluster import Attempt, Failure
from patchbay._ops.restart.trial import Trial, with_restart
from patchbay._reports.blame import MAX_TEXT, suspect_json
from patchbay._reports.json_schema import Json, messages_json
from patchbay._reports.lines import Paragraph, Report, clock, prose
from patchbay._target.servers.asking import PROMPT

_SHOWN_LINES = 6


def trial_report(trial: Trial) -> Report:
    attempt = trial.attempt
    if attempt and not attempt.failure:
        served = Paragraph(f"The server answers, after {clock(attempt.seconds)}.", "good")
        return [served, *_answers(trial.before, attempt.answer), *prose(trial.notes, "warning")]
    if attempt and attempt.failure:
        report = _failure_report(attempt.failure, trial.blame, len(trial.written) > 1)
    else:
        report = prose(["The restart was cancelled."], "warning")
    return [*report, *_ending(trial), *prose(trial.notes, "warning")]


def _answers(before: str | None, after: str | None) -> Report:
    answers = {"before": before, "after": after}
    rows: Report = [
        [(f"  {name:<8}", "faint"), (repr(text), "")] for name, text in answers.items() if text is not None
    ]
    return [[("  prompt  ", "faint"), (repr(PROMPT), "")], *rows] if rows else []


def _failure_report(failure: Failure, found: Blame | None, names_node: bool = False) -> Report:
    where = f"{failure.node.label}: " if failure.node and names_node else ""
    report: Report = [Paragraph(f"{where}{failure.reason}", "bad strong")]
    error = found.error if found else None
    if failure.step == "test" or not error:
        report += [[("  ", ""), (line, "faint")] for line in failure.output[-_SHOWN_LINES:]]
    report += prose([error and error[:MAX_TEXT]], "bad", 2)
    if found and found.suspects:
        suspect = found.suspects[0]
        name = suspect.id or "an unexplained edit"
        report.append(
            [("  Suspect: ", ""), (name, "warning strong"), (", at ", ""), (suspect.place, "accent")]
        )
        report += [[("    ", ""), (suspect.text[:MAX_TEXT], "")]] if suspect.text else []
    return report


def _ending(trial: Trial) -> Report:
    summary = next((done.write.request.summary for done in trial.written if done.entry), "")
    if trial.outcome in ("kept", "failed"):
        kept = f"The server was down before '{summary}' too, so that stays." if summary else None
        if trial.attempt is None:
            return prose(["The server may still be starting."])
        suspects = with_restart(trial.blame).suspects[:1] if trial.blame else []
        return prose([kept, *(suspect.hint for suspect in suspects), trial.way_back])
    if trial.outcome == "stuck":
        state = "answers" if trial.is_up else "does not answer"
        return prose([f"'{summary}' was not taken back, and the server {state}."], "bad")
    report = prose([f"Taken back: {summary}."], "strong")
    second = trial.second
    if second is None:
        return [*report, Paragraph("The server is starting with the old code.", "warning")]
    if second.failure:
        down = Paragraph("The old code does not come up either, so the server is down.", "bad strong")
        return [*report, down, *_failure_report(second.failure, None), *prose([trial.way_back])]
    if not trial.was_restarted:
        return [*report, Paragraph("The server was never stopped, and still answers.", "good")]
    again = Paragraph(f"The server answers with the old code, after {clock(second.seconds)}.", "good")
    return [*report, again, *_answers(trial.before, second.answer)]


def trial_json(trial: Trial) -> Json:
    return {
        "outcome": trial.outcome,
        "cancelled": trial.attempt is None,
        "answering": trial.is_up,
        "answer_before": trial.before,
        "starts": [_attempt_json(attempt) for attempt in (trial.attempt, trial.second) if attempt],
        "error": trial.blame.error if trial.blame else None,
        "blame": list(map(suspect_json, trial.blame.suspects)) if trial.blame else [],
        "notes": messages_json(trial.notes),
    }


def _attempt_json(attempt: Attempt) -> Json:
    failure = attempt.failure
    return {
        "answer": attempt.answer,
        "seconds": round(attempt.seconds, 1),
        "failed": failure and failure.step,
        "reason": failure and failure.reason,
        "target": failure.node.link.name if failure and failure.node else None,
    }
