"""Put patches on, with the patches that they need, in one transaction: every
file compiles and is written, or nothing changes. A repeat changes nothing."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._cli.options import add_dry_run, add_force, add_keep_caches, add_local_files
from patchbay._cli.verify_report import add_timeout, write_and_verify
from patchbay._cli.write_command import run_write
from patchbay._planning.change.intent import Intent
from patchbay._target.core.errors import UsageError
from patchbay._target.core.hints import Hint

EXAMPLES = """\
patchbay apply hybrid-loader --dry-run
patchbay apply hybrid-loader kv-scale-remap --verify
patchbay apply sarvam-models --file ./sarvam.py
patchbay apply --wiped"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="the patches to put on")
    parser.add_argument("--wiped", action="store_true", help="put back what a reinstall wiped, where it fits")
    add_force(parser)
    parser.add_argument(
        "--verify", action="store_true", help="import what it touches and run its probe; roll back on failure"
    )
    add_timeout(parser)
    add_local_files(parser)
    add_keep_caches(parser)
    add_dry_run(parser)


def run(call: Invocation) -> int:
    args = call.args
    if not args.ids and not args.wiped:
        raise UsageError("Name a patch to apply.", next_step=Hint("List them", "status"))
    if args.verify and args.dry_run:
        raise UsageError(
            "--verify runs the patched files, which --dry-run does not write.", next_step="Leave one out."
        )
    intent = Intent(on=tuple(args.ids), force=args.force, put_back=args.wiped)
    return write_and_verify(call, intent) if args.verify else run_write(call, intent)
