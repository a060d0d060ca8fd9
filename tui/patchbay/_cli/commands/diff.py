"""Show what applying a patch would change, what an applied one has changed,
or for a drifted one, what was expected against what is there."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.diff_report import comparisons_json, print_comparisons
from patchbay._cli.invocation import Invocation
from patchbay._ops.status import read, require_known
from patchbay._planning.comparison import of_patch
from patchbay._planning.state.verdicts import tally
from patchbay._reports.json_schema import status_json
from patchbay._reports.lines import prose, state_span
from patchbay._reports.wording import remarks
from patchbay._target.core.errors import UsageError

EXAMPLES = """\
patchbay diff hybrid-loader
patchbay diff hybrid-loader --context 10"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID", help="the patches to show")
    parser.add_argument("--context", "-U", type=int, default=3, metavar="N", help="lines around each change")


def run(call: Invocation) -> int:
    catalog, terminal, context = call.scope.catalog(), call.terminal, call.args.context
    if context < 0:
        raise UsageError("--context cannot be negative.")
    readings = [reading for _, reading in call.read_all(lambda environment: read(environment, catalog))]
    require_known(call.args.ids, readings)
    for reading in readings:
        call.heading(reading.environment)
        patches = []
        for status in reading.statuses(call.args.ids):
            comparisons = of_patch(reading.survey, status.id)
            patches.append({**status_json(status), "diffs": comparisons_json(comparisons, context)})
            terminal.say(state_span(status.state), " ", (status.id, "strong"), f"  {status.title}".rstrip())
            explained = any(comparison.drift for comparison in comparisons)
            if status.hint and status.hint.verb == "diff":
                status = status._replace(hint=None)
            if explained:  # Each difference is printed with its own reason.
                subject = reading.survey.subjects.by_key[status.id]
                findings = reading.survey.verdict(status.id).findings
                status = status._replace(reason=tally(subject, findings) if status.needs_port else None)
            terminal.show(prose(remarks(status), indent=2))
            print_comparisons(terminal, comparisons, context)
        call.report(reading.environment, reading.ledger, patches=patches)
    return 0
