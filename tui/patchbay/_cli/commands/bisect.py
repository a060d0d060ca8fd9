"""Find the applied patch that makes a command fail, in about log2(n) + 2 runs.

The command runs on this machine and starts its own vLLM. Status 0 passes, 125
cannot tell, and any other fails. What it leaves running is stopped after each
run. The files come back byte for byte, and the history gains nothing."""

from __future__ import annotations

import signal
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager

from patchbay._cli.commands.blame import log_from
from patchbay._cli.invocation import Invocation
from patchbay._cli.options import add_keep_caches, seconds
from patchbay._ops.bisect.health_check import HealthCheck
from patchbay._ops.bisect.search import BisectRun, bisect
from patchbay._reports.bisect import run_sentence, verdict_report
from patchbay._reports.lines import Paragraph, prose
from patchbay._target.core.errors import UsageError
from patchbay._target.core.hints import Hint

TAKES_COMMAND = True
EXAMPLES = """\
patchbay bisect -- ./smoke-test.sh
patchbay bisect --log server.log -- ./smoke-test.sh
patchbay bisect --timeout 600 -- python -c 'import vllm.v1.engine.core'
patchbay --on docker:vllm_node bisect -- docker exec vllm_node /check.sh"""


def configure(parser: ArgumentParser) -> None:
    parser.usage = "patchbay bisect [options] -- COMMAND..."
    parser.add_argument("stray", nargs="*", metavar="COMMAND", help="the health check, after --")
    parser.add_argument("--timeout", type=seconds, metavar="SECONDS", help="a longer run counts as a failure")
    parser.add_argument(
        "--log", metavar="LOG", help="the crash log, or - for stdin: its suspect is tried first"
    )
    add_keep_caches(parser)


def run(call: Invocation) -> int:
    if call.args.stray or not call.trailing:
        raise UsageError(
            "Give the command after --.",
            next_step=Hint("For example, test a script", "bisect", flags=("--", "./smoke-test.sh")),
        )
    terminal = call.terminal
    evidence = None if call.args.log is None else log_from(call.args.log)
    check = HealthCheck(call.trailing, call.args.timeout, lambda line: terminal.warn((f"  {line}", "faint")))
    runs: list[dict[str, object]] = []
    result = call.envelope["bisect"] = {"culprit": None, "suspects": [], "runs": runs}

    def report_run(run: BisectRun) -> None:
        runs.append({"applied": run.applied, "status": run.status, "verdict": run.verdict})
        terminal.complain([Paragraph(run_sentence(run)), *prose(run.warnings, "warning", 2)])

    with _hang_ups_as_interrupts():
        environments = call.for_writing()
        try:
            found = bisect(
                environments,
                call.scope.catalog(),
                check,
                terminal,
                report_run,
                evidence,
                call.args.keep_caches,
            )
        except KeyboardInterrupt:
            terminal.warn("Interrupted. The files are as they were at the start.")
            return 128 + signal.SIGINT
    result.update(culprit=found.culprit, suspects=found.suspects, passes_with=found.passes_with)
    for environment in environments:
        call.report(environment)
    terminal.show([*verdict_report(found), Paragraph(Hint("Take it off", "revert", found.revert))])
    return 0 if found.culprit else 1


@contextmanager
def _hang_ups_as_interrupts() -> Iterator[None]:
    """Treats SIGHUP and SIGTERM as Ctrl-C.

    The command is then stopped, and every node has rolled back, before we exit.
    """
    numbers = [each for each in (signal.SIGHUP, signal.SIGTERM) if signal.getsignal(each) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
