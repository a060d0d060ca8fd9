"""Remembers the files that a patch fitted, and the function that each of its hunks is in."""

from __future__ import annotations

import json
import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.forms import form_digest
from patchbay._catalog.patch import Patch
from patchbay._edits.edit import Files, Functions
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.port.fitting import BY_TEXT
from patchbay._ops.status import Reading, read
from patchbay._ops.user_folders import BaseIndex, base_files, bases_dir, read_record, record_functions
from patchbay._planning.state.bound_patch import BoundPatch
from patchbay._planning.state.placing import PlacedPart, place
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.codec import encode
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import digest
from patchbay._target.system.files import replace_file


class Base(NamedTuple):
    """It is kept on this machine, since a nightly build is on no index, and its container may be gone."""

    version: str | None
    files: Files  # with every patch off


def record_bases(survey: Survey, ids: Iterable[str]) -> None:
    """Saves the unpatched files of each of these patches that fits or is on.

    It never fails: `port` has other ways to find a base.
    """
    for patch_id in ids:
        subject = survey.subjects.by_key.get(patch_id)
        if subject and survey.verdict(patch_id).state in (State.PRISTINE, State.PATCHED):
            files = {path: stack.base[path] for path in subject.paths if (stack := survey.stacks.at(path))}
            record_base(subject.patch, Base(survey.install.vllm_version, files))
            record_functions(patch_id, known_functions(survey, patch_id))


def known_functions(survey: Survey, patch_id: str) -> Functions:
    """The function of each of a patch's hunks: as known already, or as this build shows if it fits."""
    subject, found = survey.subjects.by_key[patch_id], dict[str, str]()
    if subject.journaled and subject.record and subject.record.functions:
        found.update(subject.record.functions)
    elif survey.verdict(patch_id).state in (State.PRISTINE, State.PATCHED):
        for part, stack in survey.stacks.of(patch_id):
            below = survey.beneath(patch_id, stack)
            if part.key in below.by_key:
                below = below.only(below.down_from([part.key]) - {part.key})
            if part.by_text and isinstance(placed := place(below, part), PlacedPart):
                found.update(placed.functions)
    return {**found, **subject.patch.functions}


def knowing_bases(
    catalog: Catalog, ids: Sequence[str], dialogue: Dialogue, at_hand: Collection[str | None] = ()
) -> Catalog:
    """Learns where hunks belong from the release that a patch names as its `base`, if nothing else tells.

    That is recorded, so it is fetched only once. Versions `at_hand` are not fetched.
    """
    by_base: dict[str, list[str]] = {}
    for patch in (catalog.patches[patch_id] for patch_id in ids if patch_id in catalog.patches):
        by_text = any(edit["kind"] in BY_TEXT for edit in patch.definition.manifest["edit"])
        if patch.base and patch.base not in at_hand and by_text and not patch.functions:
            by_base.setdefault(patch.base.partition("+")[0], []).append(patch.id)
    known = {}
    for version, group in by_base.items():
        try:
            survey = read(release_environment(version, dialogue), catalog).survey
        except CancelledError:
            raise
        except PatchbayError:
            continue  # A nightly is on no index.
        for patch_id in group:
            known[patch_id] = catalog.patches[patch_id].knowing(known_functions(survey, patch_id))
            record_functions(patch_id, known[patch_id].functions)
    return catalog._replace(patches={**catalog.patches, **known})


def release_environment(version: str, dialogue: Dialogue, whole_wheel: bool = False) -> Environment:
    from patchbay._ops.fetch.releases import Release

    return Release(version, dialogue, whole_wheel).environment()


def with_bases_read(reading: Reading, ids: Sequence[str], dialogue: Dialogue) -> tuple[Reading, list[str]]:
    """The reading for a write, after `knowing_bases` for the patches that would enter a function on trust.

    With it comes a note for each base that could not be read.
    """
    survey = reading.survey
    by_key, files = survey.subjects.by_key, survey.snapshot.files

    def is_on_trust(subject: BoundPatch) -> bool:
        is_nightly = ".dev" in (subject.patch.base or "")  # which is on no index
        if subject.record or is_nightly or not subject.is_from_another_build(survey.install.vllm_version):
            return False
        return any(
            any(edit.functions(files).values()) for edit in subject.edits if {*edit.paths} <= files.keys()
        )

    needed = [by_key[key] for key in survey.subjects.with_needs(ids) if key in by_key]
    on_trust = [subject.patch.id for subject in needed if is_on_trust(subject)]
    if not on_trust:
        return reading, []
    catalog = Catalog((), {key: one.patch for key, one in by_key.items() if key == one.patch.id}, {}, {})
    patches = knowing_bases(catalog, on_trust, dialogue).patches
    known = {key: by_key[key].knowing(patches[key].functions) for key in on_trust}
    subjects = survey.subjects._replace(by_key={**by_key, **known})
    notes = [
        f"{key} is placed by its context alone, since its base, vLLM {patch.base}, could not be read."
        for key in on_trust
        if (patch := patches[key]).base and not patch.functions
    ]
    return reading._replace(survey=Survey(subjects, survey.snapshot, survey.install)), notes


def record_base(form: Patch, base: Base) -> None:
    index = BaseIndex(base.version, {path: digest(content) for path, content in base.files.items()})
    with suppress(OSError):
        for content in base.files.values():
            if content is not None:
                base_files().put(content)
        if read_record(BaseIndex, place := _index_path(form)) != index:
            replace_file(place, json.dumps(encode(index)).encode())


def recorded_base(form: Patch) -> Base | None:
    """The base that was saved for this form. None if there is none, or it is damaged."""
    if (index := read_record(BaseIndex, _index_path(form))) is None:
        return None
    files = {path: base_files().get(name) for path, name in index.digests.items()}
    is_whole = all(digest(files[path]) == name for path, name in index.digests.items())
    return Base(index.version, files) if is_whole else None


def _index_path(form: Patch) -> str:
    return os.path.join(bases_dir(), form_digest(form) + ".json")
