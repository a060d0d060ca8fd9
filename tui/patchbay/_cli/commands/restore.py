"""Put the original files back, in one step that undo takes back. A file that the
package never had is removed, and so is a start-up hook that no package owns. A
folder means those of its files that no patch explains."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.commands.audit import add_sources, sources_of
from patchbay._cli.invocation import Invocation
from patchbay._cli.options import add_dry_run, add_keep_caches
from patchbay._cli.write_command import write
from patchbay._ops.restore import propose_restore

EXAMPLES = """\
patchbay restore vllm/envs.py --fetch
patchbay restore unknown_hook.pth
patchbay restore vllm --wheel vllm-0.35.0-*.whl --dry-run"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="as audit names it, or absolute")
    add_sources(parser)
    parser.add_argument("--force", action="store_true", help="even if a patch is left half applied")
    add_dry_run(parser)
    add_keep_caches(parser)


def run(call: Invocation) -> int:
    catalog, args = call.scope.catalog(), call.args
    return write(
        call,
        lambda nodes: propose_restore(
            nodes, catalog, args.paths, sources_of(args), call.terminal, args.force
        ),
    )
