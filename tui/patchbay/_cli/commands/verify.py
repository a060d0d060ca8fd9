"""Check patches by running them: in a child process under the environment's
Python, import each module that a patch touches and run its probe. With no ID,
every applied patch. Each one passes, fails, or is not verifiable, as when its
module does not import here without the patch either. Writes nothing."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._cli.verify_report import add_timeout, print_proofs, proofs_json
from patchbay._ops.parallel import attempt_each
from patchbay._ops.status import read, require_known
from patchbay._ops.verify.result import VerifyOutcome
from patchbay._ops.verify.verify import verify
from patchbay._target.core.errors import PatchbayError

EXAMPLES = """\
patchbay verify
patchbay verify hybrid-loader --on docker:vllm_node
patchbay verify --strict --json"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="the patches to check")
    parser.add_argument("--strict", action="store_true", help="also fail on a patch that is not verifiable")
    add_timeout(parser)


def run(call: Invocation) -> int:
    args, catalog = call.args, call.scope.catalog()
    readings = dict(call.read_all(lambda environment: read(environment, catalog)))
    require_known(args.ids, list(readings.values()))
    results = attempt_each(
        lambda reading: verify(reading, args.ids, call.terminal, args.timeout), list(readings.values())
    )
    failing = {VerifyOutcome.FAILED, VerifyOutcome.NOT_VERIFIABLE} if args.strict else {VerifyOutcome.FAILED}
    status = 0
    first_on: dict[tuple[str, str], str] = {}
    for environment, proofs in zip(readings, results, strict=True):
        if isinstance(proofs, PatchbayError):
            call.report_failure(environment.label, proofs)
            continue
        call.report(environment, readings[environment].ledger, verification=proofs_json(proofs))
        call.heading(environment)
        for proof in proofs:
            first = first_on.setdefault((proof.id, proof.detail), environment.label)
            is_repeat = proof.detail and first != environment.label
            print_proofs(call.terminal, [proof._replace(detail=f"As on {first}.") if is_repeat else proof])
        if not proofs:
            call.terminal.say("No patch is applied here, so there is nothing to verify.")
        if any(proof.outcome in failing for proof in proofs):
            status = 1
    return status
