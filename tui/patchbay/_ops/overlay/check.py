"""Checks an overlay, and the install beneath it, against the receipt. Every byte is read."""

from __future__ import annotations

import os
from collections.abc import Iterator

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, Scope, on_all
from patchbay._ops.overlay import receipt as receipts
from patchbay._ops.overlay.receipt import Receipt
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import option_hint
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.packages import bulk_reads, resolver
from patchbay._target.packages.snapshots import walk
from patchbay._target.system.safe_reads import cause_of, open_regular

BATCH_FILES = 200


class Checked(NamedTuple):
    receipt: Receipt
    altered: list[str]  # what is wrong with the folder, a sentence each
    beneath: list[tuple[Environment, list[str]]]  # and what has changed in each install

    @property
    def holds(self) -> bool:
        return not self.altered and not any(changes for _, changes in self.beneath)


def check(folder: str, scope: Scope, dialogue: Dialogue) -> Checked:
    """Compares the overlay's files, and the install beneath it, with the receipt.

    It uses the environments that `scope` names, or else the one that the overlay was built on.
    """
    receipt = receipts.read(folder)
    altered = list(_alterations(folder, receipt, dialogue))
    environments = scope.for_writing() if scope.env or scope.on else [_built_on(receipt, scope, altered)]
    changes = on_all(lambda each: list(_changes_beneath(each, receipt, dialogue)), environments)
    return Checked(receipt, altered, list(zip(environments, changes, strict=True)))


def _built_on(receipt: Receipt, scope: Scope, altered: list[str]) -> Environment:
    try:
        link = scope.link(receipt.target)
        installs, _ = link.discover(receipt.site_packages)
        if not installs:
            raise PatchbayError("There is no vLLM there.")
    except PatchbayError as error:
        raise PatchbayError(
            f"Cannot read the install beneath the overlay: {receipt.target} {receipt.site_packages}",
            [error.title, *error.details, *(f"In the overlay, {each}" for each in altered)],
            option_hint("Name the install to check it against", "--env", "PATH"),
        ) from error
    return Environment(link, installs[0])


def _alterations(folder: str, receipt: Receipt, dialogue: Dialogue) -> Iterator[str]:
    unreadable: dict[str, str] = {}
    paths = sorted({path.removeprefix("./") for path in walk(folder, ".", unreadable)} - {receipts.NAME})
    found = {}
    for number, path in enumerate(paths):
        dialogue.progress("Checking the overlay", number, len(paths) if receipt.full else None)
        try:
            with open(open_regular(os.path.join(folder, path))[0], "rb") as file:
                found[path] = bulk_reads.digest_of(file)
        except OSError as error:
            unreadable[path] = cause_of(error)
    yield from (f"{path} cannot be read: {cause}." for path, cause in unreadable.items())
    for path, how in _differences(receipt.output_sha256, found):
        if path not in unreadable:
            yield f"{path} {how}."


def _changes_beneath(environment: Environment, receipt: Receipt, dialogue: Dialogue) -> Iterator[str]:
    link, install = environment
    if install.vllm_version != receipt.vllm_version:
        yield f"vLLM was {receipt.vllm_version}, and is now {install.vllm_version}."
        return
    for name, build in receipt.builds.items():
        if link.call(resolver.identity, install, name) != build:
            yield f"{name} was replaced by another build."
    paths = [file.path for file in link.call(bulk_reads.listing, install, list(receipt.covers))]
    found: dict[str, str] = {}
    for start in range(0, len(paths), BATCH_FILES):
        dialogue.progress("Checking the install", start, len(paths) if receipt.full else None)
        found |= link.call(bulk_reads.digests, install, paths[start : start + BATCH_FILES])
    for path, how in _differences(receipt.input_sha256, found):
        ours = path in found and found[path] == receipt.output_sha256.get(path)
        yield f"{path} {how}{', and equals the overlay: it is mounted or applied there' if ours else ''}."


def _differences(expected: dict[str, str], found: dict[str, str]) -> Iterator[tuple[str, str]]:
    for path in sorted(expected.keys() | found.keys()):
        if expected.get(path) != found.get(path):
            yield path, "is missing" if path not in found else "has changed" if path in expected else "is new"
