"""Turns edited copies of whole files into their author's own few lines, carried to the installed build."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.forms import whole_folder
from patchbay._catalog.patch import Definition, Patch
from patchbay._ops.adopt.convert import store_patch
from patchbay._ops.adopt.new_patch import Adopted, NewPatch
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.fetch.cuts import Cut, Cuts, find_cuts
from patchbay._ops.fetch.originals import OriginalSearch, OriginalSources
from patchbay._ops.port.bases import Base, record_base
from patchbay._ops.port.merger import Merger
from patchbay._ops.profiles import with_needs
from patchbay._ops.status import Reading, read
from patchbay._ops.trial import Build, try_apply
from patchbay._target.core.errors import Hint, Message, PatchbayError, option_hint
from patchbay._target.core.install import NOT_SHIPPED
from patchbay._target.core.requests import Change
from patchbay._target.core.text import count, few_in_a_line, first_few

MAX_NOTED_FILES = 10
OWN_LINES = "-own"  # ends the id of the small patch, where another has the very bytes


class UneditedError(PatchbayError):
    """Each copy is as some release has it."""


class Traced(NamedTuple):
    """Copies of files, each with the build that it was cut from."""

    reading: Reading
    build: Build  # the installed one, with the originals of those files
    cuts: Cuts


def trace(
    environment: Environment,
    catalog: Catalog,
    copies: Mapping[str, bytes],
    dialogue: Dialogue,
    start: str | None = None,
) -> Traced:
    """Finds where each copy was cut from. The copy itself may be what is on the disk, as with a mount."""
    reading = read(environment, catalog).including(copies)
    build, shipped = Build(environment, reading.survey), reading.survey.snapshot.shipped
    present = build.contents(list(copies))
    search = OriginalSearch(
        environment, {path: shipped[path] for path in copies if shipped.get(path)}, dialogue
    )
    search.offer({path: content for path, content in present.items() if content is not None})
    search.look_everywhere(OriginalSources(fetch=True))
    installed = {
        path: None if shipped.get(path) == NOT_SHIPPED else search.found.get(path, content)
        for path, content in present.items()
        if path not in search.missing or content != copies[path]
    }
    cuts = find_cuts(copies, installed, environment.install.vllm_version, dialogue, start)
    return Traced(reading, build.with_files(installed), cuts)


def require_known_bases(traced: Traced) -> None:
    """Refuses copies whose author's lines cannot be told from upstream's work that they would undo."""
    guessed = [cut.path for cut in traced.cuts.by_path.values() if cut.is_guess]
    if not guessed:
        return
    steps: list[Message] = [
        option_hint("Try again once the index answers, or name the release", "--from", "VERSION")
    ]
    if version := traced.build.version:
        steps.append(option_hint("To take the very bytes, with no index, repeat", "--from", value=version))
    title = f"The release that {few_in_a_line(guessed, 3)} came from is not known, so nothing was added."
    raise PatchbayError(title, traced.cuts.doubts, steps)


def adopt_whole_files(
    new: NewPatch,
    copies: Mapping[str, bytes],
    environments: Sequence[Environment],
    dialogue: Dialogue,
    title: str | None = None,
    start: str | None = None,
    traced: Traced | None = None,
) -> Adopted:
    """Saves what an author changed in whole files as a patch, with a form for the first environment's build.

    `copies` are keyed by the paths that they replace or add, and `start` is the release that --from names.
    """
    traced = traced or trace(environments[0], new.catalog, copies, dialogue, start)
    cuts = traced.cuts.by_path
    if lost := [path for path in copies if path not in cuts]:
        raise PatchbayError(
            f"No original of {lost[0]} was found, so what was changed in it is not known.",
            traced.cuts.doubts,
            option_hint("Name the release that it was cut from", "--from", "VERSION"),
        )
    require_known_bases(traced)
    changes = [
        Change(path, cuts[path].base, copy) for path, copy in copies.items() if cuts[path].base != copy
    ]
    if not changes:
        version = environments[0].install.vllm_version
        others = [cut for cut in cuts.values() if not cut.is_installed]
        raise UneditedError(
            "Nothing was edited, so there is no patch to make.",
            first_few(
                [f"{cut.path} is as vLLM {cut.version} has it." for cut in cuts.values()], MAX_NOTED_FILES
            ),
            option_hint("To put that in as it is, repeat", "--from", value=version) if others else None,
        )
    subject = os.path.basename(changes[0].path) if len(changes) == 1 else count(len(changes), "file")
    about = "What was changed in whole copies of these files."
    definition = new.for_changes(changes, title or f"Edits to {subject}", about)
    return store_carried(new, definition, changes, traced, environments, dialogue)


def store_carried(
    new: NewPatch,
    definition: Definition,
    changes: Sequence[Change],
    traced: Traced,
    environments: Sequence[Environment],
    dialogue: Dialogue,
    record: bytes | None = None,
) -> Adopted:
    """Saves a patch whose `changes` start from the traced bases, and ports it if that needs no answer."""
    cuts = list(traced.cuts.by_path.values())
    moved = [cut.version for cut in cuts if not cut.is_installed]
    version = Counter(moved).most_common(1)[0][0] if moved else traced.build.version
    if version:
        definition.manifest["base"] = version
    catalog = new.catalog_with(definition)
    first = catalog.patches[new.id]
    base = Base(version, {change.path: change.before for change in changes})
    record_base(first, base)
    patch = _ported(first, catalog, traced, dialogue) if moved else first
    notes: list[Message] = [
        _note(cut) for cut in cuts if cut.base is not None and (cut.own_lines or not cut.is_installed)
    ]
    if added := [cut.path for cut in cuts if cut.base is None]:
        notes.append(f"New: {few_in_a_line(added, MAX_NOTED_FILES)}.")
    notes += traced.cuts.doubts
    if moved:
        as_it_is = option_hint(
            "For the very bytes instead, add it again", "--from", value=traced.build.version
        )
        notes.append(as_it_is)
    if patch is None and try_apply(traced.build, [first]).fits:  # Otherwise its state says so.
        notes.append(Hint("Carrying it to this build takes your answers. Give them", "port", (new.id,)))
    files = whole_folder((patch or first)._replace(source=None))
    adopted = store_patch(new, patch or first, environments, notes, lambda: new.save_folder(files, record))
    if patch is None:  # It may seem to fit here, and `port` must still start from where it was cut.
        record_base(first, base)
    blocked = adopted.blocked or patch is None
    return adopted._replace(blocked=blocked, is_ported=patch is not None, is_carried=bool(moved))


def _ported(first: Patch, catalog: Catalog, traced: Traced, dialogue: Dialogue) -> Patch | None:
    """The patch with a form that fits the installed build. None if `port` has questions."""
    patches = {patch_id: catalog.patches[patch_id] for patch_id in with_needs([first.id], catalog)}
    own = Catalog((), patches, {}, {})
    reading = traced.reading._replace(survey=traced.build.survey(own))
    try:
        port = Merger(first.id, [first.id], reading, traced.build, reading, dialogue).merge(None)
        form = None if port.open_hunks else port.new_form(own) or first
    except CancelledError:
        raise
    except PatchbayError:
        return None
    if form is None:
        return None
    trial = try_apply(traced.build, {**patches, first.id: form}.values())
    return form if trial.fits or first.id not in {problem.patch for problem in trial.problems} else None


def _note(cut: Cut) -> str:
    if not cut.path.startswith("vllm/"):
        return f"{cut.path}: only vLLM's releases are searched, so the patch gives the very bytes."
    if cut.backport_of:
        differs = f"{count(cut.own_lines, 'line')} by which that differs from {cut.version}"
        return f"{cut.path}: as vLLM {cut.backport_of} has it; the patch holds the {differs}."
    held = f"the patch holds {count(cut.own_lines, 'changed line')}"
    if cut.near:
        held += ", of which some may be upstream's"
    if cut.is_newer:
        held += f", and not the {count(cut.other_lines, 'line')} by which that is newer than this build"
    return f"{cut.path}: {cut.origin}; {held if cut.own_lines else 'it has no edit, and is left out'}."
