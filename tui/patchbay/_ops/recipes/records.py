"""What a catalog remembers of each adopted mod, in `.adopted/ID.json`: its source, settings and runs.

It is not in `patch.toml`, since a mod that changes no file has no patch, and since settings must not be
copied into journals and exports.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.forms import first_form
from patchbay._catalog.patch import Patch
from patchbay._catalog.storage import cannot_write
from patchbay._ops.adopt.outcomes import Outcome
from patchbay._ops.port.recorded_bases import form_digest
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.scripts.side_effects import SideEffect
from patchbay._target.system.durable_writes import replace_file
from patchbay._target.system.safe_reads import bytes_or_empty, names_or_empty

FOLDER = ".adopted"
FORMAT = 1


class RunRecord(NamedTuple):
    job: list[str]  # the sources of the `add` that ran it: a recipe, several mods in order, or itself
    context: list[str]  # stands for the earlier mods and the recipe's variables that it ran with
    version: str  # of vLLM
    outcome: Outcome
    patch_digest: str  # of the patch that was proven to give its bytes; empty if it gave none
    edits_packages: bool
    left_out: list[SideEffect]
    in_image: list[str]  # patches that were already on in the image
    wrote: dict[str, str]  # each file that it changed, with the digest that it left
    replaces: list[str]  # earlier patches of the job, whose work it takes back or includes

    @property
    def changes_files(self) -> bool:
        return self.outcome.has_patch or bool(self.replaces)


class ModRecord(NamedTuple):
    id: str
    source: str
    digest: str
    arguments: list[str] | None  # None: they held a secret
    variables: dict[str, str | None]  # None for a secret
    seconds: float
    runs: list[RunRecord]  # the latest last

    def is_version_of(self, name: str) -> bool:
        """Whether this record's id is NAME, or a numbered one such as NAME+2.

        A mod gets several ids when it gives different results in different recipes.
        """
        return self.id == name or self.id.startswith(f"{name}+")


def patch_digest(patch: Patch) -> str:
    """A digest of the edits in the patch's first form. A new title or a ported form leaves it the same."""
    return form_digest(first_form(patch))


def load_records(catalog: Catalog) -> dict[str, ModRecord]:
    """Reads the records of adopted mods, by patch id.

    Runs whose patch has left the catalog are dropped. So is a damaged record: its mod reads as new.
    """
    records: dict[str, ModRecord] = {}
    for folder in catalog.folders:
        for name in names_or_empty(os.path.join(folder, FOLDER)):
            patch_id = name.removesuffix(".json")
            if patch_id == name or patch_id in records:
                continue
            with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
                record = _decode(patch_id, json.loads(bytes_or_empty(os.path.join(folder, FOLDER, name))))
                has_patch = patch_id in catalog.patches and catalog.patches[patch_id].mod is not None
                if runs := [run for run in record.runs if has_patch or not run.outcome.has_patch]:
                    records[patch_id] = record._replace(runs=runs)
    return records


def save_record(folder: str, record: ModRecord) -> None:
    path = os.path.join(folder, FOLDER, f"{record.id}.json")
    try:
        replace_file(path, json.dumps(_encode(record), indent=2).encode() + b"\n")
    except OSError as error:
        raise cannot_write(path, error) from None


def forget_record(folder: str, patch_id: str) -> None:
    with suppress(OSError):
        os.remove(os.path.join(folder, FOLDER, f"{patch_id}.json"))


def _encode(record: ModRecord) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "source": record.source,
        "digest": record.digest,
        "arguments": record.arguments,
        "variables": record.variables,
        "seconds": record.seconds,
        "runs": [
            {
                "job": run.job,
                "context": run.context,
                "version": run.version,
                "outcome": run.outcome.value,
                "patch_digest": run.patch_digest,
                "edits_packages": run.edits_packages,
                "left_out": [
                    {"kind": kind, "names": names, "more": more} for kind, names, more in run.left_out
                ],
                "in_image": run.in_image,
                "wrote": run.wrote,
                "replaces": run.replaces,
            }
            for run in record.runs
        ],
    }


def _decode(patch_id: str, document: dict[str, Any]) -> ModRecord:
    if document["format"] != FORMAT:
        raise ValueError(patch_id)
    runs = [
        RunRecord(
            _texts(run["job"]),
            _texts(run["context"]),
            str(run["version"]),
            Outcome(run["outcome"]),
            str(run["patch_digest"]),
            bool(run["edits_packages"]),
            [
                SideEffect(str(each["kind"]), _texts(each["names"]), int(each["more"]))
                for each in run["left_out"]
            ],
            _texts(run["in_image"]),
            {path: str(left) for path, left in run["wrote"].items()},
            _texts(run.get("replaces", [])),
        )
        for run in document["runs"]
    ]
    return ModRecord(
        patch_id,
        str(document["source"]),
        str(document["digest"]),
        None if document["arguments"] is None else _texts(document["arguments"]),
        {name: None if value is None else str(value) for name, value in document["variables"].items()},
        float(document["seconds"]),
        runs,
    )


def _texts(values: Iterable[object]) -> list[str]:
    return list(map(str, values))
