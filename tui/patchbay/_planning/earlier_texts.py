"""Detects an older version of a mod's patch on the disk. A launcher applied it, so no journal has it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from patchbay._catalog.journal_record import Record, encode
from patchbay._catalog.patch import Patch
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.requests import Remembered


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
            records = {each: Record(earlier[each][age].definition, {}, {}, {}) for each, age in key}
            version = plain.install.vllm_version
            surveys[key] = survey_of(
                {each: Remembered(encode(record), 0, version, True) for each, record in records.items()}
            )
        return surveys[key]

    def whole(choice: dict[str, int]) -> dict[str, int]:
        survey = survey_with(choice)
        return {
            each: age
            for each, age in choice.items()
            if survey.verdict(survey.texts(each)[0].key).state is State.PATCHED
        }

    def explained(choice: dict[str, int]) -> set[str]:
        """The paths of the files that patches fully explain, and the ids of the patches that are on."""
        survey = survey_with(choice)
        stacks = {path: survey.stacks.at(path) for path in survey.subjects.paths()}
        files = {
            path for path, stack in stacks.items() if stack and stack.reaches_shipped and stack.layers.by_key
        }
        return files | {each for each in survey.ids if survey.status(each).is_on}

    chosen: dict[str, int] = {}
    # Those of one age are tried together, since one may lie on another.
    for age in range(max(map(len, earlier.values()))):
        trying = {each: age for each, texts in earlier.items() if age < len(texts) and each not in chosen}
        found = whole({**chosen, **trying})
        for each in sorted(trying.keys() & found.keys()):
            without = {other: found[other] for other in found if other != each}
            if explained(found) - {each} <= explained(without):
                found = without
        if whole(found) == found:
            chosen = found
    return survey_with(chosen)
