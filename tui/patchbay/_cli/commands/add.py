"""Turn a diff or a mod into a patch in your catalog (the first --patches, else
your own). A mod's script runs once, in a sandbox with no network, and what it
changes there becomes the patch. The environment is untouched until `apply`.
Arguments after -- go to the script."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError

from ..._ops.adopting import MOD_SECONDS, add
from ..adopted import report_adopted
from ..call import Call
from ..options import seconds

TAKES_COMMAND = True
EXAMPLES = """\
patchbay add fix.patch --id kv-fix
git diff | patchbay add - --id my-change
patchbay add https://github.com/vllm-project/vllm/pull/123 --id pr-123
patchbay add slow.diff --reverse --id undo-slow
patchbay add mods/gpu-mem --id gpu-mem --yes
patchbay add mod.zip --id my-mod --on image:vllm-node"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="a diff, - for stdin, a URL, a folder or zip with run.sh, or a script",
    )
    parser.add_argument("--id", required=True, help="the new patch's id")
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
        type=_variable,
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


def run(call: Call) -> int:
    args = call.args
    adopted = add(
        call.scope,
        args.source,
        args.id,
        call.terminal,
        reverse=args.reverse,
        exclude=args.exclude,
        title=args.title,
        arguments=call.trailing or (),
        settings=dict(args.set),
        seconds=args.timeout,
    )
    report_adopted(call, adopted)
    return 0


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value
