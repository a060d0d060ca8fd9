"""What `verify` and `apply --verify` share: their timeout, and how they show results."""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

from patchbay._cli.invocation import Invocation
from patchbay._cli.options import seconds
from patchbay._cli.terminal import Terminal
from patchbay._cli.write_command import run_write
from patchbay._ops.verify.result import DEFAULT_SECONDS, Proof, VerifyOutcome
from patchbay._planning.change.intent import Intent
from patchbay._reports.lines import prose
from patchbay._target.core.hints import Hint

_STYLES = {VerifyOutcome.PASSED: "good", VerifyOutcome.FAILED: "bad", VerifyOutcome.NOT_VERIFIABLE: "warning"}


def add_timeout(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=DEFAULT_SECONDS,
        metavar="SECONDS",
        help=f"for one patch's imports and probe (default {DEFAULT_SECONDS:g})",
    )


def write_and_verify(call: Invocation, intent: Intent) -> int:
    """Applies the patches, verifies them, and returns the exit status.

    A patch that was applied already is checked too, though there is then nothing to roll back.
    """
    from patchbay._ops.verify.verify import VerifyingGate

    gate = VerifyingGate(call.terminal, call.args.timeout)
    status = run_write(call, intent, gate)
    for number, environment in enumerate(call.scope.for_writing()):
        late = gate.check_the_rest(environment, call.scope.catalog(), intent.on)
        print_proofs(call.terminal, late)
        proofs = [*gate.proofs.get(environment, []), *late]
        if call.args.json:
            call.envelope["environments"][number]["verification"] = proofs_json(proofs)
        for proof in proofs:
            if proof.outcome is VerifyOutcome.FAILED:
                status = 1
                call.terminal.complain(
                    prose([Hint(f"{proof.id} was applied before. Take it off", "revert", (proof.id,))])
                )
    return status


def print_proofs(terminal: Terminal, proofs: Sequence[Proof]) -> None:
    for proof in proofs:
        terminal.say((f"{proof.outcome.value:<16}", _STYLES[proof.outcome]), (proof.id, "strong"))
        terminal.paragraph(proof.summary)
        for line in proof.detail.splitlines():
            terminal.say("    ", (line, "faint"))
        if proof.hint:
            terminal.show(prose([proof.hint]))


def proofs_json(proofs: Sequence[Proof]) -> list[dict[str, Any]]:
    return [
        {
            "id": proof.id,
            "outcome": proof.outcome.value,
            "summary": proof.summary,
            "detail": proof.detail,
            "modules": proof.modules,
        }
        for proof in proofs
    ]
