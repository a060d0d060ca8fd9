"""What a catalog remembers of each adopted mod, in `.adopted/ID.json`: its source, settings and runs.

It is not in `patch.toml`, since a mod that changes no file has no patch. The file holds a fingerprint in
place of each value, and paths that are relative to the catalog, so it can be shared and cloned.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any, NamedTuple

from patchbay._catalog.catalog import RECORDS, Catalog
from patchbay._catalog.forms import first_form, form_digest
from patchbay._catalog.journal_record import shareable_patch
from patchbay._catalog.patch import Patch
from patchbay._ops.adopt.sources import read_mod
from patchbay._target.core.codec import decode, encode, stored
from patchbay._target.core.errors import Hint, Message, PatchbayError
from patchbay._target.core.text import fingerprint
from patchbay._target.scripts.side_effects import SideEffect
from patchbay._target.system.files import bytes_or_empty, names_or_empty


class Outcome(Enum):
    ADOPTED = "adopted"
    PARTLY_ADOPTED = "partly adopted"
    UPSTREAM = "upstream"  # the mod found its change already there
    UNMANAGED = "unmanaged"  # all that it does is outside what a patch can hold
    NO_CHANGE = "no change"  # it did nothing, and did not say why
    REFUSED = "refused"

    @property
    def has_patch(self) -> bool:
        return self in (Outcome.ADOPTED, Outcome.PARTLY_ADOPTED)


FORMAT = 2


@stored("job context version outcome patch_digest edits_packages left_out in_image wrote replaces hands_on")
class RunRecord(NamedTuple):
    job: list[str]  # the sources of the `add` that ran it: a recipe, several mods in order, or itself
    context: list[str]  # the earlier mods' digests, then NAME=FINGERPRINT for each recipe variable it reads
    version: str  # of vLLM
    outcome: Outcome
    patch_digest: str  # of the patch that was proven to give its bytes; empty if it gave none
    edits_packages: bool
    left_out: list[SideEffect]
    in_image: list[str]  # patches that were already on in the image
    wrote: dict[str, str]  # each file that it changed, with the digest that it left
    replaces: Sequence[str] = ()  # earlier patches of the job, that it reverts or includes
    # Whether it left files outside the packages for later mods. None: it ran without the earlier ones' files.
    hands_on: bool | None = None

    @property
    def earlier_mods(self) -> list[str]:
        """The digests in `context`, which also has the ids of packaged patches."""
        return [entry for entry in self.context if re.fullmatch("[0-9a-f]{64}", entry)]

    @property
    def changes_files(self) -> bool:
        return self.outcome.has_patch or bool(self.replaces or self.hands_on)


@stored("id source digest arguments variables seconds runs salt at from public")
class ModRecord(NamedTuple):
    """One adopted mod.

    A record without a salt holds values in place of their fingerprints. That is so in format 1, which also
    has None, or a bare name in a run's `context`, for a value that it did not keep.
    """

    id: str
    source: str
    digest: str
    arguments: list[str] | None  # fingerprints
    variables: dict[str, str | None]  # fingerprints of what --set gave
    seconds: float
    runs: list[RunRecord]  # the latest last
    salt: str = ""
    at: str | None = None  # what --at and --from gave
    start: str | None = None
    public: Sequence[str] = ()  # the names that --public gave

    def fingerprint(self, value: str) -> str:
        return fingerprint(value, self.salt) if self.salt else value

    def had_variable(self, name: str, value: str) -> bool:
        return name in self.variables and self.variables[name] == self.fingerprint(value)

    def had_arguments(self, arguments: Sequence[str]) -> bool:
        return self.arguments == list(map(self.fingerprint, arguments))

    def context(self, earlier: Sequence[str], variables: dict[str, str]) -> list[str]:
        """A run's `context`, as this record spells it."""
        return [*earlier, *(f"{name}={self.fingerprint(value)}" for name, value in sorted(variables.items()))]

    def runs_with(self, earlier: Sequence[str], variables: dict[str, str]) -> list[RunRecord]:
        """The runs that came after these mods and had these recipe variables."""
        wanted = self.context(earlier, variables)
        return [
            run
            for run in self.runs
            if len(run.context) == len(wanted)
            and all(
                had in (entry, entry.partition("=")[0])
                for had, entry in zip(run.context, wanted, strict=True)
            )
        ]

    def salted(self) -> ModRecord:
        """This record with a fingerprint in place of every value."""
        if self.salt:
            return self
        salt = os.urandom(16).hex()

        def entry(text: str) -> str:
            name, equals, value = text.partition("=")
            return f"{name}={fingerprint(value, salt)}" if equals else text

        return self._replace(
            salt=salt,
            arguments=self.arguments and [fingerprint(value, salt) for value in self.arguments],
            variables={
                name: None if value is None else fingerprint(value, salt)
                for name, value in self.variables.items()
            },
            runs=[run._replace(context=list(map(entry, run.context))) for run in self.runs],
        )

    def is_from(self, source: str) -> bool:
        return same_sources([self.source], [source])

    def is_version_of(self, name: str) -> bool:
        """Whether this record's id is NAME, or a numbered one such as NAME+2.

        A mod gets several ids when it gives different results in different recipes.
        """
        return self.id == name or self.id.startswith(f"{name}+")


def patch_digest(patch: Patch) -> str:
    """A digest of the edits in the patch's first form. A new title or a ported form leaves it the same."""
    return form_digest(first_form(shareable_patch(patch)))


def load_records(catalog: Catalog) -> dict[str, ModRecord]:
    """Reads the records of adopted mods, by patch id.

    Runs whose patch has left the catalog are dropped. So is a damaged record: its mod reads as new.
    """
    records: dict[str, ModRecord] = {}
    for folder, patch_id in _record_files(catalog):
        if patch_id not in records and (record := _read_record(folder, patch_id)):
            has_patch = patch_id in catalog.patches and catalog.patches[patch_id].mod is not None
            if runs := [run for run in record.runs if has_patch or not run.outcome.has_patch]:
                records[patch_id] = record._replace(runs=runs)
    return records


def damaged_records(catalog: Catalog) -> dict[str, PatchbayError]:
    """An error for each record that cannot be read, as after a merge conflict, by patch id."""
    return {
        patch_id: PatchbayError(
            f"{_path(folder, patch_id)} cannot be read, so a change to its mod is not noticed.",
            next_step="Restore that file, or delete it and add the mod again.",
        )
        for folder, patch_id in _record_files(catalog)
        if _read_record(folder, patch_id) is None
    }


def record_bytes(folder: str, record: ModRecord) -> bytes:
    """The content of the record's file in the catalog `folder`."""
    document = encode(_with_sources(record.salted(), lambda source: stored_source(source, folder)))
    del document["id"]  # It is the file's name.
    return json.dumps({"format": FORMAT, **document}, indent=2).encode() + b"\n"


def stored_source(source: str, folder: str) -> str:
    """A source as the catalog `folder` stores it: relative, unless the two share no parent but the root."""
    if not os.path.isabs(source):
        return source
    catalog = os.path.realpath(folder)
    resolved = os.path.join(os.path.realpath(os.path.dirname(source)), os.path.basename(source))
    nearest = max(source, resolved, key=lambda path: len(os.path.commonpath([path, catalog])))
    if os.path.commonpath([nearest, catalog]) == "/":
        return source
    relative = os.path.relpath(nearest, catalog)
    return relative if relative.startswith("../") else f"./{relative}"


def mod_source(patch: Patch) -> str | None:
    """Where the mod is that a patch was adopted from."""
    return _full_source(patch.mod, os.path.dirname(patch.source)) if patch.mod and patch.source else patch.mod


def same_sources(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two lists name the same sources. A path may be spelled through a link in one of them."""
    return list(map(_identity, first)) == list(map(_identity, second))


def _identity(source: str) -> tuple[str, str]:
    folder, name = os.path.split(source)
    return os.path.realpath(folder) if os.path.isabs(folder) else folder, name


def _full_source(source: str, folder: str) -> str:
    is_relative = source.startswith(("./", "../"))
    return os.path.normpath(os.path.join(os.path.realpath(folder), source)) if is_relative else source


def _with_sources(record: ModRecord, convert: Callable[[str], str]) -> ModRecord:
    runs = [run._replace(job=list(map(convert, run.job))) for run in record.runs]
    return record._replace(source=convert(record.source), runs=runs)


def _record_files(catalog: Catalog) -> list[tuple[str, str]]:
    """The catalog folder and patch id of each record."""
    return [
        (folder, name.removesuffix(".json"))
        for folder in catalog.folders
        for name in names_or_empty(os.path.join(folder, RECORDS))
        if name.endswith(".json") and not name.startswith(".")
    ]


def _path(folder: str, patch_id: str) -> str:
    return os.path.join(folder, RECORDS, f"{patch_id}.json")


def _read_record(folder: str, patch_id: str) -> ModRecord | None:
    try:
        document = decode(dict[str, Any], json.loads(bytes_or_empty(_path(folder, patch_id))))
        record = decode(ModRecord, {**document, "id": patch_id})
    except (ValueError, RecursionError):
        return None
    if document.get("format") not in (1, FORMAT):
        return None
    return _with_sources(record, lambda source: _full_source(source, folder))


# Notices mods whose files have changed since they were adopted.


def changed_records(catalog: Catalog) -> list[ModRecord]:
    """The records of the mods whose files have changed since they were adopted.

    A source that is gone, or is an address, does not count as changed.
    """
    changed = []
    for record in load_records(catalog).values():
        if os.path.isabs(record.source) and (os.path.isfile(record.source) or os.path.isdir(record.source)):
            try:
                if read_mod(record.source).digest != record.digest:
                    changed.append(record)
            except PatchbayError:
                continue
    return changed


def changed_notes(catalog: Catalog) -> list[Message]:
    damaged = [error.one_line() for error in damaged_records(catalog).values()]
    return [*damaged, *notes_for(record.id for record in changed_records(catalog))]


def notes_for(ids: Iterable[str]) -> list[Message]:
    if not (named := ", ".join(dict.fromkeys(ids))):
        return []
    return [
        f"These mods have changed since they were adopted: {named}.",
        Hint("Adopt them again", "add", flags=("--changed",)),
    ]
