"""What a bisection found."""

from __future__ import annotations

from patchbay._ops.bisect.search import Bisection, BisectRun
from patchbay._reports.lines import Paragraph, Report, prose
from patchbay._target.core.text import count


def run_sentence(run: BisectRun) -> str:
    last = f", up to {run.applied[-1]}" if run.applied else ""
    return f"With {count(len(run.applied), 'patch', 'patches')} on{last}, it {run.verdict}."


def verdict_report(found: Bisection) -> Report:
    verdict = (
        f"{found.culprit} makes the command fail."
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
    report += prose(dict.fromkeys(each for run in found.runs for each in run.warnings), "warning")
    if failed := [run for run in found.runs if run.verdict != "passes" and run.output]:
        report += [[], Paragraph("The last failure ended with:", "strong")]
        report += [Paragraph(line, "faint", 2) for line in failed[-1].output]
    return report
