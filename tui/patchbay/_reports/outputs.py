"""What an export or an overlay made, and how to use it."""

from __future__ import annotations

from patchbay._ops.export.export import Exported
from patchbay._ops.overlay import Checked, Overlay
from patchbay._reports.json_schema import Json, messages_json
from patchbay._reports.lines import Paragraph, Report, prose
from patchbay._target.core.errors import option_hint
from patchbay._target.core.text import count

MAX_FINDINGS = 20


def export_report(done: Exported) -> Report:
    made = f"{', '.join(done.patches) or done.output} ({count(len(done.files), 'file')})."
    if len(done.versions) > 1:
        made += f" Made for vLLM {', '.join(done.versions)}."
    return [*prose(done.notes, indent=2), [("Exported: ", "good"), (made, "")], [(done.use, "")]]


def overlay_report(overlay: Overlay, full: bool) -> Report:
    made = f"{overlay.folder} ({count(len(overlay.files), 'patched file')})."
    report: Report = [*prose(overlay.notes, indent=2), [("Built: ", "good"), (made, "")]]
    if overlay.use:
        report.append(Paragraph("Start vLLM with:" if full else "Add to docker run or podman run:"))
    return [*report, *([(f"  {line}", "")] for line in overlay.use.splitlines())]


def overlay_check_report(folder: str, checked: Checked) -> Report:
    report: Report = [[(folder, "strong"), (f" holds {', '.join(checked.receipt.patches)}", "")]]
    report += _findings(checked.altered, "The overlay is as it was built.")
    for environment, changes in checked.beneath:
        report.append([(environment.label, "strong")])
        report += _findings(changes, "The install is what the overlay was built on.")
    return report


def overlay_check_failure(checked: Checked) -> str:
    cause = "the overlay was altered" if checked.altered else "the install beneath the overlay has changed"
    return f"Check failed: {cause}. Build it again."


def _findings(findings: list[str], otherwise: str) -> Report:
    more = len(findings) - MAX_FINDINGS
    rest = option_hint(f"And {more:,} more. List them all", "--json") if more > 0 else None
    return prose([*findings[:MAX_FINDINGS], rest], "warning", 2) or [Paragraph(otherwise, "good", 2)]


def export_json(done: Exported, format_name: str) -> Json:
    return {
        "format": format_name,
        "output": done.output,
        "patches": done.patches,
        "files": done.files,
        "versions": done.versions,
        "notes": messages_json(done.notes),
    }


def overlay_json(overlay: Overlay) -> Json:
    return {
        "output": overlay.folder,
        "files": overlay.files,
        "mounts": overlay.mounts,
        "notes": messages_json(overlay.notes),
        "receipt": overlay.receipt.document(),
    }
