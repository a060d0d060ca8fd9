"""The commands that find what is wrong with an install, and `restore`, which mends it."""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader

from patchbay._cli.invocation import Invocation
from patchbay._cli.restarting import server_check
from patchbay._cli.write_command import wants_restart, write
from patchbay._ops.bisect import BisectRun, Check, HealthCheck, bisect
from patchbay._ops.blame.blame import Blame, blame_as_launched, blame_installed, blame_own, ranked
from patchbay._ops.blame.server_log import WAYS_TO_GIVE_A_LOG, ServerLog, evidence_from, load_evidence
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, attempt_each
from patchbay._ops.fetch.originals import OriginalSources
from patchbay._ops.restart.trial import can_bring_back, with_restart
from patchbay._ops.restore import propose_restore
from patchbay._ops.verify.verify import verdict_on, verify
from patchbay._reports.blame import blame_json, blame_report, suspect_json
from patchbay._reports.lines import Paragraph, prose
from patchbay._reports.verdict import findings_report
from patchbay._reports.verify import (
    NOTHING_TO_VERIFY,
    run_json,
    run_sentence,
    verdict_report,
    verifications_json,
    verifications_report,
)
from patchbay._target.core.errors import Hint, UsageError
from patchbay._target.system import signals

_PATCH_SETS = (".yaml", ".yml", ".toml")


def _log_from(given: str | None) -> ServerLog | None:
    """None if no log is named and nothing is piped in."""
    if given not in (None, "-"):
        return load_evidence(given or "")
    if sys.stdin is None or (given is None and sys.stdin.isatty()):
        return None
    stream = sys.stdin.buffer
    if given is None and isinstance(stream, BufferedReader) and not stream.peek(1):
        return None
    return evidence_from(stream)


def run_blame(call: Invocation) -> int:
    given, recipe = call.args.log, call.args.recipe
    if given and given.lower().endswith(_PATCH_SETS):  # They may come in either order.
        given, recipe = recipe, given
    log, catalog = _log_from(given), call.scope.catalog()

    def look(environment: Environment) -> Blame:
        if log is None:
            return blame_own(environment, catalog, call.terminal)
        if recipe:
            return blame_as_launched(environment, catalog, recipe, log, call.terminal)
        return blame_installed(environment, catalog, log, given or "-", call.terminal)

    if log is None and recipe:
        raise UsageError("A recipe needs the log of its server.", next_step=WAYS_TO_GIVE_A_LOG)
    results = call.read_all(look)
    if log is None and not any(found.source for found in results.values()):
        stderr = "vLLM also logs to stderr, so add 2>&1 to a command that shows the log."
        raise UsageError(
            "No log was given, and none of a server was found.", [], [WAYS_TO_GIVE_A_LOG, stderr]
        )
    if any(found.suspects for found in results.values()) and can_bring_back(list(results)):
        results = {environment: with_restart(found) for environment, found in results.items()}
    for number, (environment, found) in enumerate(results.items()):
        if number:
            call.terminal.say()
        call.show(environment, blame_report(found), **blame_json(found))
    suspects = [suspect for _, suspect in ranked(list(results.values()))]
    distinct = {suspect[:3]: suspect for suspect in suspects}  # Several nodes may name the same line.
    call.envelope["blame"] = list(map(suspect_json, distinct.values()))
    return 0 if suspects else 1


def run_restore(call: Invocation) -> int:
    catalog, args = call.scope.catalog(), call.args
    sources = OriginalSources(tuple(args.wheel), args.fetch)
    return write(
        call, lambda nodes: propose_restore(nodes, catalog, args.paths, sources, call.terminal, args.force)
    )


def run_verify(call: Invocation) -> int:
    args, terminal = call.args, call.terminal
    readings = call.read_patches(args.ids)
    attempts = attempt_each(lambda reading: verify(reading, args.ids, terminal, args.timeout), readings)
    results = call.succeeded([reading.environment for reading in readings], attempts)
    first_on: dict[tuple[str, str], str] = {}  # Nodes often fail alike, and a traceback is shown once.
    for environment, verifications in results.items():
        shown = []
        for verification in verifications:
            first = first_on.setdefault((verification.id, verification.detail), environment.label)
            is_repeat = verification.detail and first != environment.label
            shown.append(verification._replace(detail=f"As on {first}.") if is_repeat else verification)
        report = verifications_report(shown) or prose([NOTHING_TO_VERIFY])
        call.show(environment, report, verification=verifications_json(verifications))
    own, further = verdict_on(readings, results, args.ids, args.strict, call.names_nodes)
    terminal.show(findings_report(further, len(readings)))
    return call.check([*own, *further])


def run_bisect(call: Invocation) -> int:
    restarts = wants_restart(call)
    if call.args.stray or bool(call.trailing) == restarts:
        raise UsageError(
            "Give the command after --, or else --restart.",
            next_step=Hint("For example, test a script", "bisect", flags=("--", "./smoke-test.sh")),
        )
    terminal = call.terminal
    evidence = None if call.args.log is None else _log_from(call.args.log)
    runs: list[dict[str, object]] = []
    result = call.envelope["bisect"] = {"culprit": None, "suspects": [], "runs": runs}

    def report_run(run: BisectRun) -> None:
        runs.append(run_json(run))
        terminal.warn(run_sentence(run))

    environments, catalog = call.for_writing(), call.scope.catalog()
    try:
        with server_check(call, environments) if restarts else _command_check(call) as (check, dialogue):
            found = bisect(
                environments, catalog, check, dialogue, report_run, evidence, call.args.keep_caches
            )
    except KeyboardInterrupt:
        terminal.warn("Interrupted. The files are as they were at the start.")
        return 128 + signal.SIGINT
    result.update(culprit=found.culprit, suspects=found.suspects, passes_with=found.passes_with)
    for environment in environments:
        call.report(environment)
    way = Hint("Take it off", "revert", found.revert, ("--restart",) if restarts else ())
    terminal.show([*verdict_report(found, "the server" if restarts else "the command"), Paragraph(way)])
    return 0 if found.culprit else 1


@contextmanager
def _command_check(call: Invocation) -> Iterator[tuple[Check, Dialogue]]:
    """The operator's command, with SIGHUP and SIGTERM treated as Ctrl-C.

    The command is then stopped, and every node has rolled back, before we exit.
    """
    numbers = [
        number for number in (signal.SIGHUP, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN
    ]
    with signals.handling(dict.fromkeys(numbers, signal.default_int_handler)):
        check = HealthCheck(
            call.trailing or [], call.args.timeout, lambda line: call.terminal.warn((f"  {line}", "faint"))
        )
        yield check, call.terminal
