"""List the vLLM environments on this machine and in its running containers,
and the processes that serve from each."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._ops.environments import Environment, combined, nothing_found
from patchbay._ops.parallel import attempt_each
from patchbay._ops.serving import Serving, judge, scan
from patchbay._ops.status import INTERRUPTED, read
from patchbay._reports.lines import error_report, prose
from patchbay._reports.servers import describe_servers, restart_report, serving_json, stale_cache_warnings
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import Ledger

EXAMPLES = """\
patchbay envs
patchbay envs --on ssh:spark2 --json"""


def configure(parser: ArgumentParser) -> None:
    """It has no options of its own."""


def run(call: Invocation) -> int:
    catalog, terminal = call.scope.catalog(), call.terminal
    found = call.scope.find()
    environments = found.environments + call.scope.find_in_containers().environments
    if not environments:
        if found.failures:
            raise combined(found.failures)
        terminal.complain(error_report(nothing_found(found)))
    else:
        for target, error in found.failures.items():
            call.report_failure(target, error)

    def look(environment: Environment) -> tuple[Ledger, Serving]:
        reading = read(environment, catalog)
        return reading.ledger, judge(environment, reading.changed_at(), scan(environment))

    for environment, result in zip(environments, attempt_each(look, environments), strict=True):
        if isinstance(result, PatchbayError):
            call.report_failure(environment.label, result)
            continue
        ledger, serving = result
        call.report(environment, ledger, **serving_json(serving))
        writable = environment.is_writable
        servers = describe_servers(serving.servers, serving.files_as_started)
        call.heading(environment, *(["writable"] if writable else []), servers)
        terminal.say("  ", (environment.install.package_dir, "faint"))
        for process, is_older in serving.servers:
            remark = "  restart needed" if is_older and not serving.files_as_started else ""
            terminal.say(f"  pid {process.pid}  {process.title}", (remark, "warning"))
        warnings = [*stale_cache_warnings(serving.caches), INTERRUPTED if ledger.interrupted else None]
        terminal.show([*restart_report(environment, serving, 2), *prose(warnings, "warning", 2)])
    return 0
