"""Show each patch's state, read from the files: pristine, patched, drifted,
upstream or inapplicable. With several targets, a table of patches by nodes."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation

EXAMPLES = """\
patchbay status
patchbay status hybrid-loader --check
patchbay status --on docker:vllm_node --on ssh:spark2/docker:vllm_node"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "ids", nargs="*", metavar="ID", help="the patches to explain; without any, all are listed"
    )
    parser.add_argument(
        "--check", action="store_true", help="fail on drift, an unreadable patch or an interrupted write"
    )


def run(call: Invocation) -> int:
    call.scope.open()  # Logins go on while the rest is imported.
    from patchbay._cli.status_report import show

    return show(call, call.args.ids, call.args.check)
