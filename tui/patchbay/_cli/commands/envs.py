"""List the vLLM environments on this machine and in its running containers,
and the processes that serve from each."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._ops.environments import Environment, combined, nothing_found
from patchbay._ops.parallel import attempt_each
from patchbay._ops.status import INTERRUPTED, Server, read, servers
from patchbay._reports.json_schema import servers_json
from patchbay._reports.lines import error_report
from patchbay._reports.wording import describe_servers, restart_advice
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

    def look(environment: Environment) -> tuple[Ledger, list[Server]]:
        reading = read(environment, catalog)
        return reading.ledger, servers(environment, reading.changed_at())

    for environment, result in zip(environments, attempt_each(look, environments), strict=True):
        if isinstance(result, PatchbayError):
            call.report_failure(environment.label, result)
            continue
        ledger, serving = result
        call.report(environment, ledger, processes=servers_json(serving))
        writable = environment.install.writable and not environment.link.read_only
        call.heading(environment, *(["writable"] if writable else []), describe_servers(serving))
        terminal.say("  ", (environment.install.package_dir, "faint"))
        for process, stale in serving:
            terminal.say(
                f"  pid {process.pid}  {process.title}", ("  restart needed" if stale else "", "warning")
            )
        for warning in (restart_advice(environment, serving), INTERRUPTED if ledger.interrupted else None):
            terminal.paragraph(warning or "", style="warning")
    return 0
