"""`patchbay` with no command: the app, or with no terminal, `status`."""

from __future__ import annotations

import sys

from patchbay._cli.invocation import Invocation
from patchbay._target.core.errors import UsageError


def open_app(call: Invocation) -> int:
    demo = call.args.demo
    if demo is not None and (call.scope.env or call.scope.on):
        raise UsageError("--demo makes its own environment.", next_step="Leave out --env and --on.")
    if call.args.json or not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        return _print_status(call, demo)
    from patchbay._app.launch import launch

    return launch(call.scope, read_only=call.args.read_only, demo=demo, unicode=call.terminal.unicode)


def _print_status(call: Invocation, demo: str | None) -> int:
    from patchbay._cli.status_report import show
    from patchbay._ops.demo.scope import demo_scope

    if demo is None:
        return max(show(call), call.failure_status)
    with demo_scope(demo, call.scope.patches, call.terminal) as call.scope:
        return show(call)
