"""What running the patches showed: the results of `verify`, and of `bisect`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from patchbay._ops.verify.verify import Verification, VerifyOutcome
from patchbay._reports.json_schema import Json
from patchbay._reports.lines import Paragraph, Report, prose
from patchbay._target.core.text import count

if TYPE_CHECKING:
    from patchbay._ops.bisect import Bisection, BisectRun

NOTHING_TO_VERIFY = "No patch is applied here, so there is nothing to verify."

# In the order of gravity.
ROLES = {VerifyOutcome.FAILED: "bad", VerifyOutcome.NOT_VERIFIABLE: "warning", VerifyOutcome.PASSED: "good"}


def verification_details(verification: Verification, indent: int = 0) -> Report:
    """Why a patch has its outcome, the end of its traceback, and any next step."""
    trace = [[(" " * (indent + 2), ""), (line, "faint")] for line in verification.detail.splitlines()]
    return [Paragraph(verification.summary, indent=indent), *trace, *prose([verification.hint])]


def verifications_report(verifications: Sequence[Verification]) -> Report:
    report: Report = []
    for verification in verifications:
        report.append(
            [(f"{verification.outcome.value:<16}", ROLES[verification.outcome]), (verification.id, "strong")]
        )
        report += verification_details(verification, indent=2)
    return report


def verifications_json(verifications: Sequence[Verification]) -> list[Json]:
    return [
        {
            "id": verification.id,
            "outcome": verification.outcome.value,
            "summary": verification.summary,
            "detail": verification.detail,
            "modules": verification.modules,
        }
        for verification in verifications
    ]


def run_sentence(run: BisectRun) -> str:
    last = f", up to {run.applied[-1]}" if run.applied else ""
    return f"With {count(len(run.applied), 'patch', 'patches')} on{last}, it {run.verdict}."


def verdict_report(found: Bisection, subject: str = "the command") -> Report:
    verdict = (
        f"{found.culprit} makes {subject} fail."
        if found.culprit
        else f"One of {', '.join(found.suspects)} makes it fail; they could not be told apart."
    )
    files = f"{count(len(found.runs), 'run')}. The files are as they were at the start."
    return [Paragraph(verdict, "warning strong"), Paragraph(files, indent=2)]


def runs_report(found: Bisection) -> Report:
    """Lists a bisection's runs, for a front end that did not show them as they ended."""
    report: Report = [
        Paragraph(run_sentence(run), "good" if run.verdict == "passes" else "bad", 2) for run in found.runs
    ]
    if failed := [run for run in found.runs if run.verdict != "passes" and run.output]:
        report += [[], Paragraph("The last failure ended with:", "strong")]
        report += [Paragraph(line, "faint", 2) for line in failed[-1].output]
    return report


def run_json(run: BisectRun) -> Json:
    return {"applied": run.applied, "status": run.status, "verdict": run.verdict}
