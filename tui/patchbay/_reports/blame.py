"""What `blame` found."""

from __future__ import annotations

from patchbay._ops.blame.blame import Blame, Suspect
from patchbay._ops.blame.suspects import Closeness
from patchbay._reports.json_schema import Json, messages_json, origin_json
from patchbay._reports.lines import Paragraph, Report, prose
from patchbay._target.core.errors import Hint

MAX_SHOWN = 5
MAX_TEXT = 300

_MATCHES = {
    Closeness.LINE: "line",
    Closeness.FUNCTION: "function",
    Closeness.NAME: "name",
    Closeness.UNSURE: "file",
    Closeness.FILE: "file",
}


def blame_report(found: Blame) -> Report:
    report = prose([found.source and f"From {found.source}:"], "faint")
    report += prose([found.error and found.error[:MAX_TEXT]], "bad") + prose(found.notes, "warning")
    if not found.suspects:
        return [*report, *_nobody(found)]
    for number, suspect in enumerate(found.suspects[:MAX_SHOWN], 1):
        name = (suspect.id or "an unexplained edit", "warning strong" if number == 1 else "strong")
        report += [[], [(f"{number}. ", "faint"), name], [("   ", ""), (suspect.place, "accent")]]
        report += [[("     ", ""), (suspect.text[:MAX_TEXT], "")]] if suspect.text else []
        report += prose([suspect.why, suspect.origin and suspect.origin.sentence, suspect.hint], indent=3)
    if rest := found.suspects[MAX_SHOWN:]:
        report += [
            [],
            Paragraph(f"Less likely: {', '.join(suspect.id or suspect.path for suspect in rest)}.", "faint"),
        ]
    if found.suspects[0].closeness is Closeness.FILE and not found.notes:
        report += [[], Paragraph("No change is in the code that was running, so the cause may be elsewhere.")]
    return report


def _nobody(found: Blame) -> Report:
    headline = "No patch is involved, as far as this shows."
    if found.placed_count:
        reason = "No patch changed the files that it points to, and no edit was found in them."
    elif found.frame_count:
        headline = "No patch can be named from this."
        reason = "It names no file that is installed here. Give the whole path, or choose its vLLM."
    else:
        reason = "It holds no traceback."
    return [
        Paragraph(headline, "strong"),
        Paragraph(reason, indent=2),
        Paragraph(Hint("Look for edits in other files", "audit")),
        Paragraph(Hint("Or try the patches against a test of yours", "bisect", flags=("--", "./test.sh"))),
    ]


def blame_json(found: Blame) -> Json:
    return {
        "blame": list(map(suspect_json, found.suspects)),
        "error": found.error,
        "log": found.source,
        "notes": messages_json(found.notes),
    }


def suspect_json(suspect: Suspect) -> Json:
    return {
        "id": suspect.id,
        "path": suspect.path,
        "line": suspect.line,
        "why": suspect.why,
        "match": _MATCHES[suspect.closeness],
        "text": suspect.text,
        "origin": origin_json(suspect.origin),
    }
