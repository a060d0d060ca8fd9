"""What `verify` and `apply --verify` share: their timeout, and how they show results."""

from __future__ import annotations

from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

from .._ops.proof import DEFAULT_SECONDS, Outcome, Proof
from .._ops.status import read
from .._planning.wish import Wish
from .call import Call
from .options import seconds
from .terminal import Terminal
from .writing import fulfil

_STYLES = {Outcome.PASSED: "green", Outcome.FAILED: "red", Outcome.NOT_VERIFIABLE: "yellow"}


def add_timeout(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=DEFAULT_SECONDS,
        metavar="SECONDS",
        help=f"for one patch's imports and probe (default {DEFAULT_SECONDS:g})",
    )


def fulfil_and_verify(call: Call, wish: Wish) -> int:
    """A patch that was applied already is proved too, though there is then nothing to roll back."""
    from .._ops.verify import VerifyingGate, verify

    gate = VerifyingGate(call.terminal, call.args.timeout)
    status = fulfil(call, wish, gate)
    for number, environment in enumerate(call.scope.for_writing()):
        proofs = gate.proofs.get(environment, [])
        if others := set(wish.on) - {proof.id for proof in proofs}:
            reading = read(environment, call.scope.catalog())
            applied = [each.id for each in reading.statuses(others) if each.is_on]
            late = verify(reading, applied, call.terminal, call.args.timeout) if applied else []
            print_proofs(call.terminal, late)
            proofs = [*proofs, *late]
        if call.args.json:
            call.envelope["environments"][number]["verification"] = proofs_json(proofs)
        for proof in proofs:
            if proof.outcome is Outcome.FAILED:
                status = 1
                call.terminal.warn(
                    f"{proof.id} was applied before. Take it off with: patchbay revert {proof.id}"
                )
    return status


def print_proofs(terminal: Terminal, proofs: Sequence[Proof]) -> None:
    for proof in proofs:
        terminal.say((f"{proof.outcome.value:<16}", _STYLES[proof.outcome]), (proof.id, "bold"))
        terminal.paragraph(proof.summary)
        for line in proof.detail.splitlines():
            terminal.say("    ", (line, "dim"))


def proofs_json(proofs: Sequence[Proof]) -> list[dict[str, Any]]:
    return [{**proof._asdict(), "outcome": proof.outcome.value} for proof in proofs]
