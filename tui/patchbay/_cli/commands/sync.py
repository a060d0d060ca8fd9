"""Make the applied set equal to a profile, on every target, in one transaction:
its patches and their needs go on, and all others come off.

A profile is a TOML file: patches = ["hybrid-loader", "draft-page"]"""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._cli.options import add_dry_run, add_force, add_local_files
from patchbay._cli.write_command import write
from patchbay._ops import profiles
from patchbay._ops.environments import on_all
from patchbay._ops.status import INTERRUPTED, Reading, read, require_known
from patchbay._ops.write.proposal import Payloads
from patchbay._reports.lines import state_span
from patchbay._target.core.errors import UsageError
from patchbay._target.core.hints import Hint
from patchbay._target.core.text import count

EXAMPLES = """\
patchbay sync production.toml --save
patchbay --on ssh:a/docker:vllm_node --on docker:vllm_node sync prod.toml
patchbay sync production.toml --check && vllm serve ..."""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("profile", metavar="FILE", help="the profile")
    parser.add_argument("--check", action="store_true", help="write nothing; fail on any difference")
    parser.add_argument("--save", action="store_true", help="write what is applied now to FILE")
    add_force(parser)
    add_local_files(parser)
    add_dry_run(parser)


def run(call: Invocation) -> int:
    args = call.args
    if args.check + args.save + (args.force or args.dry_run) > 1:
        raise UsageError(
            "--check and --save each stand alone.",
            next_step=Hint("See the options", "sync", flags=("--help",)),
        )
    if args.save:
        return _save(call)
    ids, catalog = profiles.load(args.profile), call.scope.catalog()
    if args.check:
        readings = [reading for _, reading in call.read_all(lambda each: read(each, catalog))]
        if readings:
            require_known(ids, readings)
        matches = [_check(call, reading, ids) for reading in readings]
        return 0 if all(matches) else 1
    payloads = None if args.dry_run and not args.file else Payloads(call.terminal, args.file)
    return write(call, lambda nodes: profiles.propose_sync(nodes, catalog, ids, payloads, args.force))


def _save(call: Invocation) -> int:
    catalog, environments = call.scope.catalog(), call.scope.for_writing()
    ids = profiles.applied(on_all(lambda each: read(each, catalog), environments))
    profiles.save(call.args.profile, ids)
    for environment in environments:
        call.report(environment, profile=ids)
    call.terminal.say(f"Saved {count(len(ids), 'patch', 'patches')} to {call.args.profile}.")
    return 0


def _check(call: Invocation, reading: Reading, ids: tuple[str, ...]) -> bool:
    terminal, ledger = call.terminal, reading.ledger
    differences = profiles.differences(reading, ids)
    in_sync = not (differences or ledger.interrupted or ledger.busy)
    rows = [
        {"id": status.id, "state": status.state.value, "wanted": wanted, "reason": status.explanation}
        for status, wanted in differences
    ]
    call.report(reading.environment, ledger, in_sync=in_sync, differences=rows)
    call.heading(reading.environment)
    if differences:
        terminal.table(
            [["", state_span(each.status.state), each.status.id, each.describe()] for each in differences]
        )
        terminal.paragraph(Hint("Differs from the profile. Make it match", "sync", (call.args.profile,)), 0)
    if ledger.interrupted or ledger.busy:
        terminal.paragraph(
            INTERRUPTED if ledger.interrupted else "A write is under way; check again after it.", 0
        )
    if in_sync:
        terminal.say(("Matches the profile.", "good"))
    return in_sync
