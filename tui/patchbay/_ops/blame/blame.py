"""Ranks the patches and edits that may have caused a crash. It reads files, and never imports vLLM."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._ops.adopt.patch_set import load_set
from patchbay._ops.api_keys import ApiKeys, keys_of
from patchbay._ops.blame.server_log import Frame, ServerLog, is_secondary
from patchbay._ops.blame.suspects import (
    BlamedFile,
    Closeness,
    Lead,
    files_of_module,
    module_files_in,
    names_in,
)
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.origins import Origin, origins_of
from patchbay._ops.serving import own_log
from patchbay._ops.status import Reading, read
from patchbay._ops.write.proposal import propose_from
from patchbay._pipeline.reading import EnvironmentLayout
from patchbay._pipeline.verdict import INTERRUPTED
from patchbay._planning.change.plan import Intent
from patchbay._planning.own_changes import owners_of
from patchbay._planning.state.survey import Survey
from patchbay._target.caches import hook
from patchbay._target.core.errors import Hint, Message
from patchbay._target.core.install import NOT_SHIPPED, digest, path_problem
from patchbay._target.core.text import count
from patchbay._target.packages.bulk_reads import edited_sources
from patchbay._target.packages.distributions import OWN_PREFIX

MAX_EDITED_FILES = 200

_Leads = Iterator[tuple[Lead, str | None]]  # each with the error that it would explain


class Suspect(NamedTuple):
    id: str | None  # None for an unexplained edit
    path: str
    line: int | None
    why: str
    text: str  # that line, or the line that was removed there
    closeness: Closeness
    hint: Message  # how to revert it
    origin: Origin | None = None  # of its file, in a container

    @property
    def name(self) -> str:
        return self.id or f"an unexplained edit in {self.path}"

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path


class Blame(NamedTuple):
    suspects: list[Suspect]
    error: str | None  # the one most likely to be the cause
    notes: list[Message]
    frame_count: int  # distinct frames in the log
    placed_count: int  # those that are in a file of this environment
    source: str | None = None  # where the log was found, if it is the target's own


def blame(
    reading: Reading, log: ServerLog, dialogue: Dialogue | None = None, keys: ApiKeys | None = None
) -> Blame:
    found = _Analysis(reading, log, dialogue or Dialogue()).result()
    return found._replace(error=found.error and (keys or keys_of(reading.environment)).hide(found.error))


def blame_installed(
    environment: Environment, catalog: Catalog, log: ServerLog, log_name: str, dialogue: Dialogue
) -> Blame:
    """Runs `blame` on the environment's files as they are.

    `log_name` is the log's path, or - if it has none.
    """
    found = _with_origins(environment, blame(read(environment, catalog), log, dialogue))
    if environment.link.is_image and not found.suspects:
        way = Hint("An image lacks the launcher's mods. Include them", "blame", (log_name, "RECIPE.yaml"))
        return found._replace(notes=[*found.notes, way])
    return found


def blame_own(environment: Environment, catalog: Catalog, dialogue: Dialogue) -> Blame:
    """Runs `blame` on the target's own log. If it has none, the result has no `source`."""
    if not (log := own_log(environment)):
        return Blame([], None, ["No log of a server was found here."], 0, 0)
    found = blame(read(environment, catalog), ServerLog(log.content), dialogue)
    return _with_origins(environment, found)._replace(source=log.source)


def _with_origins(environment: Environment, found: Blame) -> Blame:
    origins = origins_of(environment, {suspect.path for suspect in found.suspects})
    suspects = [suspect._replace(origin=origins.get(suspect.path)) for suspect in found.suspects]
    return found._replace(suspects=suspects)


def ranked(by_node: Sequence[Blame]) -> list[tuple[int, Suspect]]:
    """The suspects of all the nodes, the likeliest first, each with the index of its node."""
    found = [(node, suspect) for node, result in enumerate(by_node) for suspect in result.suspects]
    return sorted(found, key=lambda pair: pair[1].closeness)


def with_dependents(survey: Survey, patch_id: str) -> tuple[str, ...]:
    """A patch, followed by the applied patches that depend on it and must be reverted with it."""
    found = [patch_id]
    for other in survey.in_order(other for other in survey.ids if survey.status(other).is_on):
        if other != patch_id and survey.status(other).is_on and set(survey.rests_on(other)) & set(found):
            found.append(other)
    return tuple(found)


class _Analysis:
    def __init__(self, reading: Reading, log: ServerLog, dialogue: Dialogue) -> None:
        self._log = log
        self._errors = sorted(log.errors, key=is_secondary)
        modules = [path for error in self._errors for path in module_files_in(error)]
        elsewhere = self._changed_elsewhere(reading)
        logged = [frame.path for frame in log.frames]
        self._reading, self._paths = _locate(reading, logged, [*modules, *elsewhere])
        self._survey = self._reading.survey
        self._frames = [frame for frame in log.frames if frame.path in self._paths]
        self._named = [path for path in dict.fromkeys(modules) if path in self._survey.snapshot.files]
        self._in_log = {*self._paths.values(), *self._named}
        candidates = dict.fromkeys([*self._paths.values(), *self._named, *elsewhere])
        # Every compilation passes through the cache hook, which proves nothing.
        self._edited = [path for path in candidates if path != hook.RUNTIME and self._is_edited(path)]
        self._originals, self._fetchable = self._find_originals(dialogue)
        self._files: dict[str, BlamedFile] = {}
        self._from_other_code: list[Frame] = []

    def result(self) -> Blame:
        leads = [*self._from_frames(), *self._from_errors(), *self._from_hooks()]
        leads.sort(key=lambda pair: (pair[0].closeness, pair[0].order))
        best: dict[str, Lead] = {}
        for lead, _ in leads:
            best.setdefault(lead.patch or f"/{lead.path}", lead)
        suspects = [
            Suspect(lead.patch, lead.path, lead.line, lead.why, lead.text, lead.closeness, self._hint(lead))
            for lead in best.values()
        ]
        cause = next((error for lead, error in leads[:1] if lead.closeness <= Closeness.NAME), None)
        error = cause if cause and not is_secondary(cause) else next(iter(self._errors), cause)
        return Blame(suspects, error, self._notes(), len(self._log.frames), len(self._frames))

    def _changed_elsewhere(self, reading: Reading) -> list[str]:
        """The install's edited source files, if an error names something that any file could have defined.

        A name can have been removed from a file that has no frame in the log.
        """
        if all(name.is_local for error in self._errors for name in names_in(error)):
            return []
        link, install = reading.environment
        return link.call(edited_sources, install)[:MAX_EDITED_FILES]

    def _is_edited(self, path: str) -> bool:
        """Whether something other than a known patch changed the file, as far as its checksum tells."""
        stack, snapshot = self._survey.stacks.at(path), self._survey.snapshot
        unpatched = stack.base[path] if stack else snapshot.files[path]
        return snapshot.shipped.get(path) not in (None, digest(unpatched))

    def _is_patched(self, path: str) -> bool:
        stack = self._survey.stacks.at(path)
        return bool(stack and stack.present)

    def _find_originals(self, dialogue: Dialogue) -> tuple[dict[str, bytes], set[str]]:
        """The edited files' originals that are to be had with no network, and those that --fetch may find."""
        shipped = self._survey.snapshot.shipped
        wanted = {path: shipped[path] for path in self._edited if shipped[path] != NOT_SHIPPED}
        if not wanted:
            return {}, set()
        from patchbay._ops.fetch.originals import OriginalSources, find_originals

        search = find_originals(self._reading.environment, self._survey, wanted, OriginalSources(), dialogue)
        return search.found, set(filter(search.is_worth_fetching, search.missing))

    def _file(self, path: str) -> BlamedFile:
        if path not in self._files:
            snapshot, original = self._survey.snapshot, self._originals.get(path)
            lacks_original = path in self._edited and original is None and bool(snapshot.shipped[path])
            owners = owners_of(self._survey, path, original)
            self._files[path] = BlamedFile(path, snapshot.files[path], owners, lacks_original)
        return self._files[path]

    def _from_frames(self) -> _Leads:
        for frame in self._frames:
            path = self._paths[frame.path]
            is_changed = path in self._edited or self._is_patched(path)
            # Every import of a hooked module passes through the hook's loader, which proves nothing.
            if not is_changed or (path.startswith(OWN_PREFIX) and path.endswith("/__init__.py")):
                continue
            file, around = self._file(path), self._log.around(frame)
            line = file.line_of(frame, around.source)
            if line != frame.line:
                self._from_other_code.append(frame)
            yield from ((lead, around.error) for lead in file.leads_from_frame(frame, around, line))

    def _from_errors(self) -> _Leads:
        for number, error in enumerate(self._errors):
            order = (0, number, 1)  # just after the frames that are as far from their own error
            leads: list[Lead] = []
            for path in module_files_in(error):
                if path in self._edited or (path in self._named and self._is_patched(path)):
                    leads += self._file(path).leads_from_module(order)
            for name in names_in(error):
                for path in self._changed_files_with(name.word.encode()):
                    if path in self._in_log or not name.is_local:
                        leads += self._file(path).leads_from_name(name, (*order, path not in self._in_log))
            yield from ((lead, error) for lead in leads)

    def _changed_files_with(self, word: bytes) -> Iterator[str]:
        yield from self._edited
        for path in self._survey.subjects.paths():
            stack = self._survey.stacks.at(path) if path in self._survey.snapshot.files else None
            if stack and stack.present and path not in self._edited:
                versions = (stack.base[path] or b"", stack.top[path] or b"")
                if len(stack.present) > 1 or any(word in version for version in versions):
                    yield path

    def _from_hooks(self) -> _Leads:
        """Leads for applied patches that hook a module in the log. A hook changes no line of its module."""
        survey, why = self._survey, "Its hook changes this module as it is imported."
        for subject in survey.subjects.by_key.values():
            for module in {edit.hooked_module for edit in subject.edits if edit.hooked_module}:
                for path in self._in_log.intersection(files_of_module(module)):
                    if survey.snapshot.files[path] is not None and survey.status(subject.patch.id).is_on:
                        yield Lead(Closeness.FILE, (1,), subject.patch.id, path, None, why, ""), None

    def _hint(self, lead: Lead) -> Hint:
        if lead.patch is None:
            was_shipped = self._survey.snapshot.shipped.get(lead.path)
            flags = ("--fetch",) if lead.path in self._fetchable else ()
            return Hint(
                "Put the original back" if was_shipped else "Remove the file", "restore", (lead.path,), flags
            )
        ids = with_dependents(self._survey, lead.patch)
        above = f" (and {count(len(ids) - 1, 'patch', 'patches')} on top of it)" if ids[1:] else ""
        return Hint(f"Take it off{above}", "revert", ids)

    def _notes(self) -> list[Message]:
        notes: list[Message] = [INTERRUPTED] if self._reading.ledger.interrupted else []
        if frame := self._first_mismatch():
            notes.append(
                f"Line {frame.line} of {self._paths[frame.path]} is different here, or missing: the server "
                "ran other code than is installed here now."
            )
        snapshot = self._survey.snapshot
        unchecked = {path.partition("/")[0] for path in self._paths.values() if path not in snapshot.shipped}
        if names := ", ".join(sorted(unchecked)):
            notes.append(f"There are no checksums for {names}, so manual edits there cannot be seen.")
        return notes

    def _first_mismatch(self) -> Frame | None:
        """The first frame whose logged code is not at that line today.

        Where no changed file is in the log, the patch may have been reverted since, so all frames are tried.
        """
        if self._files:
            return next(iter(self._from_other_code), None)
        for frame in self._frames[:200]:
            if self._file(self._paths[frame.path]).line_of(frame, self._log.source_of(frame)) != frame.line:
                return frame
        return None


def _locate(reading: Reading, logged: Iterable[str], also: Iterable[str]) -> tuple[Reading, dict[str, str]]:
    """Finds the logged paths among the environment's files.

    Returns a reading that includes those files and `also`, and the logical path of each one that was found.
    """
    packages = {"vllm", *(path.partition("/")[0] for path in reading.survey.snapshot.files)}
    guesses = {path: _guesses(path, packages) for path in logged}
    reading = reading.including([*also, *(guess for candidates in guesses.values() for guess in candidates)])
    files = reading.survey.snapshot.files
    found = {
        path: next((guess for guess in candidates if files.get(guess) is not None), "")
        for path, candidates in guesses.items()
    }
    if len(found) == 1 and not any(found.values()) and not path_problem(tail := next(iter(found))):
        # A lone PATH:LINE may give only the end of the path, as vLLM's own log lines do.
        matches = EnvironmentLayout(reading.environment).ending_with(tail)
        if len(matches) == 1:
            return reading.including(matches), {tail: matches[0]}
    return reading, {path: logical for path, logical in found.items() if logical}


def _guesses(logged: str, packages: set[str]) -> list[str]:
    """The logical paths that a logged path may stand for, the likeliest first."""
    path = posixpath.normpath(logged)
    *outside, inside = re.split(r"(?:site|dist)-packages/", path)
    parts = inside.split("/")
    guesses = [inside] if outside else []
    guesses += ["/".join(parts[start:]) for start, part in enumerate(parts) if part in packages]
    if not outside and not path.startswith(("/", "<")):
        guesses += [path, f"vllm/{path}"]
    return [guess for guess in dict.fromkeys(guesses) if not path_problem(guess) and guess[0] != "."]


# `blame` for a container that is gone: its image, with a recipe or a profile applied in memory.


def blame_as_launched(
    environment: Environment, catalog: Catalog, path: str, log: ServerLog, dialogue: Dialogue
) -> Blame:
    """Run `blame` on the files as they would be with the recipe or profile at `path` applied."""
    wanted = load_set(path, catalog, [environment.install])
    wanted.require_ready()
    reading = read(environment, catalog)
    (write,) = propose_from([reading], Intent(on=wanted.ids), None)
    assert write.plan
    survey, applied = write.plan.after, write.plan.applied
    found = blame(reading._replace(survey=survey), log, dialogue)

    def with_advice(suspect: Suspect) -> Suspect:
        if suspect.id in applied:
            ids = ", ".join(with_dependents(survey, suspect.id))
            return suspect._replace(hint=f"Take {ids} out of {path}, and launch it again.")
        if environment.link.is_image:
            return suspect._replace(hint=f"This is in the image itself, not in {path}. Use another image.")
        return suspect

    unmanaged = [f"Not looked at: {effect.id}: {effect.sentence}" for effect in wanted.unmanaged]
    return found._replace(suspects=list(map(with_advice, found.suspects)), notes=[*found.notes, *unmanaged])
