"""Runs one command line: parses it, runs the command, prints any error, and returns the exit status."""

from __future__ import annotations

import os
import sys
from importlib import import_module

from patchbay._cli.arguments import Parsed, candidates, parse
from patchbay._cli.invocation import Invocation, print_json
from patchbay._cli.terminal import Terminal, emit, lost_output
from patchbay._ops.environments import Scope
from patchbay._reports.json_schema import SCHEMA, error_json
from patchbay._reports.lines import error_report, prose
from patchbay._target.core.errors import Hint, Message, PatchbayError, UsageError, from_os_error

INTERRUPTED_STATUS = 130


def run(argv: list[str] | None) -> int:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed by the shell
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115 - for the life of the process
    status = _run(sys.argv[1:] if argv is None else argv)
    emit(sys.stdout, "", flush=True)
    return status


def _run(argv: list[str]) -> int:
    if argv[:1] == ["__complete"]:
        print("\n".join(candidates(argv[1:])))
        return 0
    try:
        parsed = parse(argv)
    except SystemExit:  # --help and --version
        return 0
    except UsageError as error:
        Terminal().complain(error_report(error))
        if "--json" in argv:
            print_json({"schema": SCHEMA, "environments": [], "error": error_json(error)}, Scope())
        return error.exit_status
    return _call(parsed)


def _call(parsed: Parsed) -> int:
    call = Invocation(parsed.args, parsed.trailing)
    try:
        if parsed.command is None:
            status = _open_app(call)
        else:
            module = import_module(f"patchbay._cli.commands.{parsed.command.module or parsed.command.group}")
            status = getattr(module, f"run_{parsed.command.name}")(call)
        status = max(status, call.failure_status)
    except (PatchbayError, OSError) as raised:
        error = raised if isinstance(raised, PatchbayError) else from_os_error(raised)
        call.terminal.complain(error_report(error))
        call.envelope["error"] = error_json(error)
        status = error.exit_status
    except KeyboardInterrupt:
        call.terminal.complain(prose(_after_an_interrupt(parsed, call)))
        status = INTERRUPTED_STATUS
    finally:
        call.scope.close()
    call.end()
    if lost_output:
        call.terminal.warn(f"The output could not be written: {lost_output.pop().strerror}.")
        return status if call.writes else max(status, 1)  # 1 would say that nothing changed.
    return status


def _after_an_interrupt(parsed: Parsed, call: Invocation) -> list[Message]:
    """Speaks only of what this command may have changed."""
    said: list[Message] = ["Interrupted."]
    if call.writes:
        said = [Hint("Interrupted. A write is all there or not at all; see which", "log")]
    if parsed.command and parsed.command.changes_catalog:
        said.append("Each patch in your catalog changed whole or not at all. To be sure, repeat the command.")
    return said


def _open_app(call: Invocation) -> int:
    demo = call.args.demo
    if demo is not None and (call.scope.env or call.scope.on):
        raise UsageError("--demo makes its own environment.", next_step="Leave out --env and --on.")
    if call.args.json or not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        return _print_status(call, demo)
    from patchbay._app.launch import launch

    return launch(call.scope, read_only=call.args.read_only, demo=demo, unicode=call.terminal.unicode)


def _print_status(call: Invocation, demo: str | None) -> int:
    from patchbay._cli.commands.look import show_status

    if demo is None:
        return show_status(call)
    from patchbay._ops.demo.sample import demo_scope

    with demo_scope(demo, call.scope.patches, call.terminal) as scope:
        call.scope = scope
        for warning in scope.warnings:
            call.terminal.warn((warning, "warning"))
        return show_status(call)
