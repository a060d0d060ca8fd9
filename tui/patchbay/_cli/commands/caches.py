"""Show whether vLLM's compile cache may hold old code, or set it aside. Every
write does this by itself; use it after a change that Patchbay did not make."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._ops.caches import set_aside
from patchbay._ops.serving import scan
from patchbay._reports.cache_moves import moves_json, moves_report
from patchbay._reports.servers import caches_json, caches_report

EXAMPLES = """\
patchbay caches
patchbay caches --set-aside --on docker:vllm_node
patchbay caches --set-aside --cache-root /data/vllm-cache"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set-aside", action="store_true", help="move all that may hold old code out of vLLM's way"
    )
    parser.add_argument(
        "--cache-root",
        action="append",
        default=[],
        metavar="DIR",
        help="a server's VLLM_CACHE_ROOT that was not found; --set-aside remembers it",
    )


def run(call: Invocation) -> int:
    roots = call.args.cache_root

    if not call.args.set_aside:
        for environment, found in call.read_all(lambda each: scan(each, roots)):
            call.report(environment, caches=caches_json(found.caches))
            call.heading(environment)
            call.terminal.show(caches_report(found.caches))
        return 0
    environments = call.for_writing()
    results = set_aside(environments, roots)
    for environment, moves in zip(environments, results, strict=True):
        call.report(environment, cache_moves=moves_json(moves))
        call.heading(environment)
        call.terminal.show(moves_report(environment, moves) or [[("Nothing to set aside.", "")]])
    return 1 if any(each.problem or each.unfinished for moves in results for each in moves) else 0
