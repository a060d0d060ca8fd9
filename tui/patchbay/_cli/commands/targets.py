"""Name a set of targets once, then use it in any command as --on @NAME. With no
targets, show the set; with no name, show them all."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._ops import target_sets
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.core.hints import Hint, option_hint

EXAMPLES = """\
patchbay targets sparks docker:vllm_node ssh:spark2/docker:vllm_node
patchbay status --on @sparks
patchbay targets
patchbay targets sparks --remove"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="the set's name")
    parser.add_argument("members", nargs="*", metavar="TARGET", help="what --on takes, another @NAME too")
    parser.add_argument("--remove", action="store_true", help="forget the set; its nodes are not touched")


def run(call: Invocation) -> int:
    args, terminal = call.args, call.terminal
    members = [*args.members, *args.on]
    shown: dict[str, tuple[str, ...]] = {}
    call.envelope["sets"] = shown
    if args.remove:
        if args.name is None or members:
            way = Hint("Forget a whole set", "targets", ("NAME",), ("--remove",))
            raise UsageError("--remove takes a set's name, and no target.", next_step=way)
        target_sets.delete(args.name)
        terminal.say(f"Removed @{target_sets.plain_name(args.name)}.")
        return 0
    if args.name is None:
        for name in target_sets.set_names():
            try:
                shown[name] = target_sets.members(name)
            except PatchbayError as error:
                call.report_failure(f"@{name}", error)
        if not target_sets.set_names():
            terminal.paragraph(Hint("There is no set yet. Make one", "targets", ("NAME", "TARGET...")), 0)
    else:
        name = target_sets.plain_name(args.name)
        replaced = name in target_sets.set_names()
        shown[name] = target_sets.save(name, members) if members else target_sets.members(name)
        if members:
            lead = f"{'Replaced' if replaced else 'Saved'}. Use it"
            terminal.paragraph(option_hint(lead, "--on", value=f"@{name}"), 0)
    for name, specs in shown.items():
        terminal.say((f"@{name}", "strong"))
        for spec in specs:
            terminal.say(f"  {spec}")
    return 0
