"""Turn diffs, mods and recipes into patches in your catalog (the first --patches,
else your own). A mod's script runs in a sandbox with no network, and what it
changes there becomes the patch. The environment is untouched until `apply` or
`sync`. Arguments after -- go to the script."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.adoption_report import report_adopted, report_attempts
from patchbay._cli.invocation import Invocation
from patchbay._cli.options import seconds, variable
from patchbay._ops.adopt.add import add
from patchbay._ops.adopt.convert import MOD_SECONDS, AddOptions
from patchbay._ops.adopt.new_patch import Adopted
from patchbay._ops.adopt.outcomes import Outcome

TAKES_COMMAND = True
EXAMPLES = """\
patchbay add fix.patch --id kv-fix
git diff | patchbay add - --id my-change
patchbay add https://github.com/vllm-project/vllm/pull/123
patchbay add slow.diff --reverse --id undo-slow
patchbay add mods --on image:vllm-node --yes
patchbay add recipes/qwen.yaml --on docker:vllm_node
patchbay add --changed --on image:vllm-node"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="*",
        metavar="SOURCE",
        help="a diff, - for stdin, a URL, a recipe, a script, a mod's or patch's folder or zip, or a folder",
    )
    parser.add_argument("--in-order", action="store_true", help="adopt each source on top of those before it")
    parser.add_argument(
        "--changed", action="store_true", help="adopt again each mod whose files have changed"
    )
    parser.add_argument(
        "--unmanaged",
        action="append",
        default=[],
        metavar="MOD",
        help="do not run this mod of a recipe; repeatable",
    )
    parser.add_argument("--id", help="the new patch's id; by default its source's name")
    parser.add_argument("--replace", action="store_true", help="replace your patch of that id")
    parser.add_argument("--title", help="a line to show beside the id")
    parser.add_argument("--reverse", "-R", action="store_true", help="the patch takes the diff out")
    parser.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="GLOB",
        help="leave these files out of a diff; repeatable",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=variable,
        metavar="NAME=VALUE",
        help="a variable for the script, which inherits none; repeatable",
    )
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=MOD_SECONDS,
        metavar="SECONDS",
        help=f"how long the script may run (default {MOD_SECONDS:g})",
    )


def run(call: Invocation) -> int:
    args = call.args
    options = AddOptions(
        id=args.id,
        title=args.title,
        replace=args.replace,
        reverse=args.reverse,
        exclude=args.exclude,
        arguments=call.trailing or (),
        variables=args.set,
        seconds=args.timeout,
        in_order=args.in_order,
        unmanaged=args.unmanaged,
        changed=args.changed,
    )
    added = add(call.scope, args.sources, options, call.terminal)
    if isinstance(added, Adopted):
        report_adopted(call, added)
        return 0
    report_attempts(call, added)
    return 1 if any(attempt.outcome is Outcome.REFUSED for attempt in added) else 0
