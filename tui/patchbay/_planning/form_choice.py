"""Chooses, for each patch that has several forms, the one to use in an environment."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.journal_record import Record, decode, encode, shareable
from patchbay._catalog.patch import Definition, Patch
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import Remembered
from patchbay._target.core.versions import release_numbers

_WORTH = {State.PATCHED: 5, State.PRISTINE: 3, State.UPSTREAM: 3, State.DRIFTED: 1}
_TAMPERED = 4  # Part of this form is on the disk, so no other form may be applied over it.


def survey_fitting_forms(
    catalog: Catalog,
    remembered: Mapping[str, Remembered],
    version: str | None,
    survey_of: Callable[[Catalog], Survey],
) -> Survey:
    """Surveys the catalog with the best form of each patch.

    That is the form that is applied, else one that fits, else the one made for the nearest release.
    """
    options = {
        patch.id: _candidates(patch, remembered.get(patch.id), version)
        for patch in catalog.patches.values()
        if patch.other_forms
    }
    surveys: dict[tuple[int, ...], Survey] = {}

    def survey_with(choice: dict[str, int]) -> Survey:
        key = tuple(choice.values())
        if key not in surveys:
            forms = {patch_id: options[patch_id][number] for patch_id, number in choice.items()}
            surveys[key] = survey_of(catalog._replace(patches={**catalog.patches, **forms}))
        return surveys[key]

    chosen = dict.fromkeys(options, 0)
    # A form may fit only on top of the right form of another patch, so go round until nothing improves.
    for _ in options:
        before = dict(chosen)
        for number in range(1, max(map(len, options.values()))):
            best = survey_with(chosen)
            worth = {
                patch_id: _worth(best, patch_id) for patch_id in options if number < len(options[patch_id])
            }
            trying = [patch_id for patch_id in worth if not _is_settled(best, patch_id)]
            trial = survey_with({**chosen, **dict.fromkeys(trying, number)})
            chosen.update(
                {patch_id: number for patch_id in trying if _worth(trial, patch_id) > worth[patch_id]}
            )
        if chosen == before:
            break
    return survey_with(chosen)


def nearest_first(patch: Patch, version: str | None) -> list[Patch]:
    """The form for this very build, then those for earlier releases, newest first, then for later ones."""
    here = release_numbers(version)
    forms = sorted(patch.forms, key=lambda form: (len(form.form_folder), form.form_folder), reverse=True)
    same = [form for form in forms if version and form.base == version]
    rest = [form for form in forms if not (version and form.base == version)]
    earlier = [form for form in rest if not here or release_numbers(form.base) <= here]
    later = [form for form in rest if here and release_numbers(form.base) > here]
    return [
        *same,
        *sorted(earlier, key=lambda form: release_numbers(form.base), reverse=True),
        *sorted(later, key=lambda form: release_numbers(form.base)),
    ]


def _candidates(patch: Patch, memory: Remembered | None, version: str | None) -> list[Patch]:
    forms = nearest_first(patch, version)
    if memory and memory.same_install:
        with suppress(PatchbayError):  # The survey reports a damaged record.
            applied = decode(patch.id, memory.record).definition
            return sorted(forms, key=lambda form: _text(form.definition) != _text(applied))
    return forms


def _text(definition: Definition) -> tuple[object, dict[str, bytes]]:
    stored = shareable(definition)
    return stored.manifest.get("edit"), stored.files


def _worth(survey: Survey, patch_id: str) -> int:
    verdict = survey.verdict(patch_id)
    if verdict.state is State.DRIFTED and verdict.traces and not survey.status(patch_id).lost:
        return _TAMPERED
    return _WORTH.get(verdict.state, 0)


def _is_settled(survey: Survey, patch_id: str) -> bool:
    """Whether no other form need be tried: this one is applied, or suits files with no unexplained edits."""
    state = survey.verdict(patch_id).state
    untouched = all(stack.reaches_shipped for _, stack in survey.stacks.of(patch_id))
    return state is State.PATCHED or (state in (State.PRISTINE, State.UPSTREAM) and untouched)


# Detects an older version of a mod's patch on the disk. A launcher applied it, so no journal has it.


def survey_with_earlier_texts(
    plain: Survey,
    earlier: Mapping[str, Sequence[Patch]],
    survey_of: Callable[[Mapping[str, Remembered]], Survey],
) -> Survey:
    """Returns a survey in which older versions of patches that are found on the disk count as applied.

    `earlier` has each patch's versions, the newest first. `survey_of` surveys with extra journal entries. A
    version counts only if it is wholly there, and explains something that nothing else does.
    """
    surveys: dict[tuple[tuple[str, int], ...], Survey] = {(): plain}

    def survey_with(choice: dict[str, int]) -> Survey:
        key = tuple(sorted(choice.items()))
        if key not in surveys:
            records = {
                patch_id: Record(earlier[patch_id][age].definition, {}, {}, {}) for patch_id, age in key
            }
            version = plain.install.vllm_version
            surveys[key] = survey_of(
                {
                    patch_id: Remembered(encode(record), 0, version, True)
                    for patch_id, record in records.items()
                }
            )
        return surveys[key]

    def whole(choice: dict[str, int]) -> dict[str, int]:
        survey = survey_with(choice)
        return {
            patch_id: age
            for patch_id, age in choice.items()
            if survey.verdict(survey.texts(patch_id)[0].key).state is State.PATCHED
        }

    def explained(choice: dict[str, int]) -> set[str]:
        """The paths of the files that patches fully explain, and the ids of the patches that are on."""
        survey = survey_with(choice)
        stacks = {path: survey.stacks.at(path) for path in survey.subjects.paths()}
        files = {
            path for path, stack in stacks.items() if stack and stack.reaches_shipped and stack.layers.by_key
        }
        return files | {patch_id for patch_id in survey.ids if survey.status(patch_id).is_on}

    chosen: dict[str, int] = {}
    # Those of one age are tried together, since one may depend on another.
    for age in range(max(map(len, earlier.values()))):
        trying = {
            patch_id: age
            for patch_id, texts in earlier.items()
            if age < len(texts) and patch_id not in chosen
        }
        found = whole({**chosen, **trying})
        for candidate in sorted(trying.keys() & found.keys()):
            without = {other: found[other] for other in found if other != candidate}
            if explained(found) - {candidate} <= explained(without):
                found = without
        if whole(found) == found:
            chosen = found
    return survey_with(chosen)
