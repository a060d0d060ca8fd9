"""Make the applied set equal to a profile or a recipe, on every target, in one
transaction: its patches and their needs go on, and all others come off.

A profile is a TOML file: patches = ["hybrid-loader", "draft-page"]
A recipe is a launcher's .yaml file; adopt its mods first with `add`."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._cli.options import add_dry_run, add_force, add_keep_caches, add_local_files
from patchbay._cli.write_command import write
from patchbay._ops import profiles
from patchbay._ops.environments import Environment, on_all
from patchbay._ops.recipes.patch_set import PatchSet, load_set
from patchbay._ops.status import INTERRUPTED, Reading, read, require_known
from patchbay._ops.write.proposal import Payloads, Write
from patchbay._reports.json_schema import messages_json, reason_json
from patchbay._reports.lines import prose, state_span
from patchbay._reports.sync import match_sentence, unmanaged_lines
from patchbay._target.core.errors import UsageError
from patchbay._target.core.hints import Hint
from patchbay._target.core.text import count

EXAMPLES = """\
patchbay sync production.toml --save
patchbay --on ssh:a/docker:vllm_node --on docker:vllm_node sync prod.toml
patchbay sync recipes/qwen.yaml --on docker:vllm_node
patchbay sync production.toml --check && vllm serve ..."""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("profile", metavar="FILE", help="the profile or recipe")
    parser.add_argument("--check", action="store_true", help="write nothing; fail on any difference")
    parser.add_argument("--save", action="store_true", help="write what is applied now to FILE")
    add_force(parser)
    add_local_files(parser)
    add_keep_caches(parser)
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
    catalog = call.scope.catalog()
    wanted = load_set(args.profile, catalog)  # A bad file is reported before any target is reached.
    if args.check:
        readings = [reading for _, reading in call.read_all(lambda each: read(each, catalog))]
        if readings:
            require_known(wanted.ids, readings)
        sets = [load_set(args.profile, catalog, [each.environment.install]) for each in readings]
        matches = [_check(call, reading, each) for reading, each in zip(readings, sets, strict=True)]
        _report_unmanaged(call, sets or [wanted])
        return 0 if all(matches) else 1
    payloads = None if args.dry_run and not args.file else Payloads(call.terminal, args.file)

    def plan(nodes: list[Environment]) -> list[Write]:
        nonlocal wanted
        wanted = load_set(args.profile, catalog, [node.install for node in nodes])
        return wanted.propose(nodes, catalog, payloads, args.force)

    try:
        return write(call, plan)
    finally:
        _report_unmanaged(call, [wanted])


def _report_unmanaged(call: Invocation, sets: list[PatchSet]) -> None:
    """Reports the notes and unmanaged effects once for all targets, whose builds may differ."""
    wanted = sets[0]._replace(
        unmanaged=list(dict.fromkeys(effect for each in sets for effect in each.unmanaged)),
        notes=list(dict.fromkeys(note for each in sets for note in each.notes)),
    )
    call.envelope["unmanaged"] = [{"id": each.id, "effect": each.sentence} for each in wanted.unmanaged]
    call.envelope["notes"] = messages_json(wanted.notes)
    call.terminal.show(unmanaged_lines(wanted))


def _save(call: Invocation) -> int:
    catalog, environments = call.scope.catalog(), call.scope.for_writing()
    ids = profiles.applied(on_all(lambda each: read(each, catalog), environments))
    profiles.save(call.args.profile, ids)
    for environment in environments:
        call.report(environment, profile=ids)
    call.terminal.say(f"Saved {count(len(ids), 'patch', 'patches')} to {call.args.profile}.")
    return 0


def _check(call: Invocation, reading: Reading, wanted: PatchSet) -> bool:
    terminal, ledger = call.terminal, reading.ledger
    differences, problems, in_sync = wanted.check(reading)
    rows = [
        {"id": status.id, "state": status.state.value, "wanted": is_wanted, "reason": reason_json(status)}
        for status, is_wanted in differences
    ]
    call.report(
        reading.environment,
        ledger,
        in_sync=in_sync,
        differences=rows,
        problems=messages_json(problems),
    )
    call.heading(reading.environment)
    terminal.show(prose(problems))
    if differences:
        terminal.table(
            [
                ["", state_span(each.status.state), each.status.id, each.describe(wanted.kind)]
                for each in differences
            ]
        )
        terminal.paragraph(
            Hint(f"Differs from the {wanted.kind}. Make it match", "sync", (call.args.profile,)), 0
        )
    if ledger.interrupted or ledger.busy:
        terminal.paragraph(
            INTERRUPTED if ledger.interrupted else "A write is under way; check again after it.", 0
        )
    if in_sync:
        terminal.paragraph(
            match_sentence(wanted), 0, "warning" if wanted.unmanaged or wanted.guessed else "good"
        )
    return in_sync
