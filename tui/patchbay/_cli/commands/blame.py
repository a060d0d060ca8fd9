"""Name the patch behind a crash. Give it the server's log, as it is, and it
lists the suspects, the likeliest first, each with the command that takes it
off. It imports nothing and writes nothing. Exit status 1: no patch is involved."""

from __future__ import annotations

import sys
from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._ops.blame.blame import Blame, blame_installed, ranked
from patchbay._ops.blame.evidence import WAYS_TO_GIVE_A_LOG, evidence_from, load_evidence
from patchbay._ops.blame.server_log import ServerLog
from patchbay._ops.environments import Environment
from patchbay._reports.blame import blame_report, suspect_json
from patchbay._reports.json_schema import messages_json
from patchbay._target.core.errors import UsageError

_PATCH_SETS = (".yaml", ".yml", ".toml")
EXAMPLES = """\
patchbay blame server.log
docker logs vllm_node 2>&1 | patchbay blame --on docker:vllm_node
patchbay blame vllm/model_executor/models/llama.py:183
patchbay blame server.log recipes/qwen.yaml --on image:vllm-node"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "log", nargs="?", metavar="LOG | - | PATH:LINE", help="a log, - for stdin, or one line of a file"
    )
    parser.add_argument(
        "recipe",
        nargs="?",
        metavar="RECIPE | PROFILE",
        help="if the container is gone: what was applied to its image, which --on image:NAME names",
    )


def log_from(given: str | None) -> ServerLog:
    if given not in (None, "-"):
        return load_evidence(given or "")
    if sys.stdin is None or (given is None and sys.stdin.isatty()):
        raise UsageError("There is no log to read.", next_step=WAYS_TO_GIVE_A_LOG)
    return evidence_from(sys.stdin.buffer)


def run(call: Invocation) -> int:
    given, recipe = call.args.log, call.args.recipe
    if given and given.lower().endswith(_PATCH_SETS):  # They may come in either order.
        given, recipe = recipe, given
    log, catalog = log_from(given), call.scope.catalog()

    def look(environment: Environment) -> Blame:
        if recipe:
            from patchbay._ops.blame.as_launched import blame_as_launched

            return blame_as_launched(environment, catalog, recipe, log, call.terminal)
        return blame_installed(environment, catalog, log, given or "-", call.terminal)

    results = call.read_all(look)
    for number, (environment, found) in enumerate(results):
        call.report(
            environment,
            blame=[suspect_json(each) for each in found.suspects],
            error=found.error,
            notes=messages_json(found.notes),
        )
        if number:
            call.terminal.say()
        call.heading(environment)
        call.terminal.show(blame_report(found))
    suspects = [suspect for _, suspect in ranked([found for _, found in results])]
    call.envelope["blame"] = [suspect_json(each) for each in {each[:3]: each for each in suspects}.values()]
    return 0 if suspects else 1
