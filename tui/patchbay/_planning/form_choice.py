"""Chooses, for each patch that has several forms, the one to use in an environment."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.journal_record import decode
from patchbay._catalog.patch import Definition, Patch
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import Remembered

_WORTH = {State.PATCHED: 5, State.PRISTINE: 3, State.UPSTREAM: 3, State.DRIFTED: 1}
_TAMPERED = 4  # Part of this form is on the disk, so no other form may go on top of it.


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
            worth = {each: _worth(best, each) for each in options if number < len(options[each])}
            trying = [each for each in worth if not _is_settled(best, each)]
            trial = survey_with({**chosen, **dict.fromkeys(trying, number)})
            chosen.update({each: number for each in trying if _worth(trial, each) > worth[each]})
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


def release_numbers(version: str | None) -> tuple[int, ...]:
    """(0, 22, 1) for `0.22.1rc1.dev124`. Enough to order builds, without the cost of importing packaging."""
    found = re.match(r"\d{1,9}(\.\d{1,9})*", version or "")
    return tuple(map(int, found[0].split("."))) if found else ()


def _candidates(patch: Patch, memory: Remembered | None, version: str | None) -> list[Patch]:
    forms = nearest_first(patch, version)
    if memory and memory.same_install:
        with suppress(PatchbayError):  # The survey reports a damaged record.
            applied = decode(patch.id, memory.record).definition
            return sorted(forms, key=lambda form: _text(form.definition) != _text(applied))
    return forms


def _text(definition: Definition) -> tuple[object, dict[str, bytes]]:
    return definition.manifest.get("edit"), definition.files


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
