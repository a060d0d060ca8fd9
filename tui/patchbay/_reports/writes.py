"""What is left to say and to do once a write has been made."""

from __future__ import annotations

from patchbay._ops.serving import Serving
from patchbay._ops.write.commit import Done
from patchbay._reports.cache_moves import late_entries_hint, moves_report
from patchbay._reports.lines import Report, prose
from patchbay._reports.servers import restart_report
from patchbay._target.core.hints import Hint


def after_write_report(done: Done) -> Report:
    """The caches, the restart, and how to make the change outlive its container."""
    environment, plan = done.write.environment, done.write.plan
    serving = Serving(done.servers, done.files_as_started)
    report = [*moves_report(environment, done.caches), *restart_report(environment, serving)]
    report += prose([late_entries_hint(serving, done.caches)], "faint")
    if plan and plan.applied and done.entry and environment.link.is_ephemeral():
        lead = "This change lasts only as long as the container. Keep it"
        ids = tuple(each for each in done.entry.patches if each in plan.applied)
        report += prose([Hint(lead, "export", ids, ("--format", "mod", "--output", "DIR"))], "warning")
    return report
