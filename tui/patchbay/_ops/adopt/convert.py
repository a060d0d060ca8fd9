"""Puts a diff or a finished patch into the catalog. No environment is written to."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from email import message_from_bytes
from typing import Any, NamedTuple

from patchbay._catalog.catalog import Catalog, subject_of, toml_decoded
from patchbay._catalog.forms import MANIFEST, first_form
from patchbay._catalog.patch import Definition, Patch
from patchbay._edits.edit import Files
from patchbay._edits.kinds.diff import UnresolvedDiff
from patchbay._ops.adopt.new_patch import Adopted, NewPatch
from patchbay._ops.adopt.sources import Content, Diff, Mod, Packaged, WholeFiles
from patchbay._ops.catalog.comments import updated_toml
from patchbay._ops.catalog.transaction import was_removed
from patchbay._ops.environments import Environment, Scope, on_all
from patchbay._ops.option_values import MOD_SECONDS
from patchbay._ops.port.bases import record_bases
from patchbay._ops.status import Reading, read, read_all
from patchbay._ops.trial import undeclared_needs
from patchbay._ops.write.advice import compile_problems, forecast
from patchbay._ops.write.proposal import propose_from
from patchbay._pipeline.reading import EnvironmentLayout
from patchbay._planning.change.plan import Intent
from patchbay._planning.state.status import PatchStatus, State
from patchbay._target.core.errors import Message, PatchbayError, UsageError
from patchbay._target.core.install import WORKSPACE, in_workspace
from patchbay._target.core.requests import Change
from patchbay._target.core.text import printable
from patchbay._target.packages.resolver import workspace_of

_START = rb"(?m)^(?=From 0{40} Mon Sep 17 00:00:00 2001\r?$)"
_ID = rb"(?m)^X-Patchbay-Id: (\S+)"
# Lines that `git am` would take for the start of the diff, of a header, or of the next mail.
_MISREAD = r"(?=---|diff -|Index: |From[ :]|Subject:|Date:|\[PATCH)"


def as_message(about: str) -> str:
    return re.sub(f"(?mi)^{_MISREAD}", " ", about)


def about_in(mail: bytes) -> str:
    """The patch's `about` text from one exported mail, with the escaping of `as_message` undone."""
    body = message_from_bytes(mail).get_payload(decode=True)
    message = re.split(rb"(?m)^---\r?$", body if isinstance(body, bytes) else b"", maxsplit=1)[0]
    return re.sub(f"(?mi)^ {_MISREAD}", "", message.decode(errors="replace").replace("\r\n", "\n")).strip()


def exported_mails(mailbox: bytes) -> list[tuple[str, bytes]]:
    """Each patch's id and mail. Empty for any other text: a pull request's commits make one patch."""
    above, *mails = re.split(_START, mailbox)
    found = []
    for mail in mails:
        named = re.search(_ID, re.split(rb"\n\r?\n", mail, maxsplit=1)[0])
        if not named:
            return []
        found.append((named[1].decode(errors="replace"), mail))
    return [] if above.strip() else found


class AddOptions(NamedTuple):
    id: str | None = None
    title: str | None = None
    replace: bool = False
    reverse: bool = False
    exclude: Sequence[str] = ()
    strip: int | None = None  # the -pN that a series gives a diff
    arguments: Sequence[str] = ()  # This and the next three are for a script.
    variables: Sequence[tuple[str, str]] = ()
    public: Sequence[str] = ()  # the variables whose values its patch may hold, or ARGUMENTS
    seconds: float = MOD_SECONDS
    at: str | None = None  # where a script expects its folder, or the path that a whole file replaces
    start: str | None = None  # the release that whole files were cut from
    in_order: bool = False  # each source on top of those before it
    unmanaged: Sequence[str] = ()  # mods of a recipe that are not to be run
    changed: bool = False  # adopt again every mod whose source has changed

    @classmethod
    def given(cls, values: Mapping[str, Any]) -> AddOptions:
        """From the values of `add`'s options, by their names on the command line."""
        fields = {"trailing": "arguments", "set": "variables", "timeout": "seconds", "from": "start"}
        renamed = {fields.get(key, key): value for key, value in values.items()}
        return cls(**{field: renamed[field] for field in cls._fields if field in renamed})


def require_suited(found: Content, options: AddOptions) -> None:
    kinds = {Diff: "a diff", Mod: "a script", Packaged: "a finished patch", WholeFiles: "a copy of a file"}
    kind = kinds[type(found)]
    if isinstance(found, Diff | Packaged) and (options.at or options.start):
        raise UsageError(
            f"{found.origin} is {kind}, and --at and --from are for scripts and whole files.",
            next_step="Add it without them.",
        )
    if not isinstance(found, Mod) and (options.arguments or options.variables):
        raise UsageError(
            f"{found.origin} is {kind}, and only a script takes arguments or variables.",
            next_step="Add it by itself.",
        )
    if not isinstance(found, Diff) and (options.reverse or options.exclude):
        raise UsageError(
            f"{found.origin} is {kind}, and only a diff can be reversed or have files left out.",
            next_step="Add it by itself.",
        )


def only_environment(scope: Scope) -> Environment:
    environments = scope.for_writing()
    if len(environments) > 1:
        raise UsageError(
            "A patch is made from one environment.",
            next_step="Make it on one target, and then apply it on all.",
        )
    return environments[0]


def require_compiles(environment: Environment, changes: Sequence[Change]) -> None:
    if problems := compile_problems(environment, changes):
        raise PatchbayError(
            "What the script wrote does not compile, so it was not kept.", problems, "Correct the script."
        )


def require_same_bytes(
    environment: Environment, catalog: Catalog, patch_id: str, changes: Sequence[Change]
) -> Reading:
    """Refuses unless the result compiles, and applying the patch would give exactly these bytes."""
    require_compiles(environment, changes)
    reading = read(environment, catalog)
    (write,) = propose_from([reading], Intent(on=(patch_id,)), None)
    planned, written = ({change[:3] for change in group} for group in (write.request.changes, changes))
    if differing := sorted({path for path, _, _ in planned ^ written}):
        raise other_bytes([*differing[:10], *write.notes])
    return reading


def other_bytes(details: Sequence[Message]) -> PatchbayError:
    title = "A patch would not give exactly what the script wrote, so it was not kept."
    return PatchbayError(title, details, "If the files changed meanwhile, try again.")


class _NoEnvironment:
    def existing(self, paths: list[str]) -> set[str]:
        return set()

    def ending_with(self, tail: str) -> list[str]:
        return []

    def contents(self, paths: list[str]) -> Files:
        return dict.fromkeys(paths)


def adopt_diff(
    new: NewPatch,
    diff: Diff,
    environments: Sequence[Environment],
    options: AddOptions,
    below: Sequence[str] = (),
) -> Adopted:
    """Save a diff as a patch. Its `needs` are the patches in `below` that it requires."""
    keys: dict[str, Any] = {}
    if options.reverse:
        keys["reverse"] = True
    if options.exclude:
        keys["exclude"] = list(map(printable, options.exclude))
    if options.strip is not None:
        keys["strip"] = options.strip
    edit = UnresolvedDiff(diff.text, diff.origin, **keys)
    bound = on_all(lambda node: edit.bind(EnvironmentLayout(node)), environments)
    notes = [note for binding in bound or [edit.bind(_NoEnvironment())] for note in binding.notes]
    name = diff.origin if "://" in diff.origin else os.path.basename(diff.origin)
    subject = subject_of(diff.text).strip() or name
    title = options.title or (f"Undo: {subject}" if options.reverse else subject)
    exported = about_in(diff.text) if diff.id else ""
    about = exported or f"{'The reverse of' if options.reverse else 'From'} {name}."

    def defined(needs: Sequence[str] = (), base: str | None = None) -> Definition:
        return new.for_diff(diff.text, keys, title, about, base, needs)

    needs: list[str] = []
    if below and environments:
        needs = undeclared_needs(read(environments[0], new.catalog_with(defined())), new.id, [below])
    states = states_of(new.id, new.catalog_with(defined(needs)), environments)
    fitted = [
        node.install.vllm_version
        for node, status in states
        if status.state in (State.PRISTINE, State.PATCHED)
    ]
    return store(new, defined(needs, fitted[0] if fitted else None), environments, notes)


def adopt_packaged(
    new: NewPatch, packaged: Packaged, environments: Sequence[Environment], title: str | None
) -> Adopted:
    """Stores a finished patch with its needs, probe and ported forms. `title` replaces its own, if given."""
    files = packaged.files
    if new.is_free and not title and was_removed(packaged.origin):
        return store_patch(new, new.for_folder(files), environments, [], lambda: new.restore(packaged.origin))
    if title:
        manifest = {**first_form(new.for_folder(files)).definition.manifest, "title": title}
        text = updated_toml(toml_decoded(files[MANIFEST], packaged.origin), manifest)
        files = {**files, MANIFEST: text.encode(errors="replace")}
    return store_patch(new, new.for_folder(files), environments, [], lambda: new.save_folder(files))


def states_of(
    patch_id: str, catalog: Catalog, environments: Sequence[Environment]
) -> list[tuple[Environment, PatchStatus]]:
    return [(one.environment, one.survey.status(patch_id)) for one in read_all(environments, catalog)]


def store(
    new: NewPatch,
    definition: Definition,
    environments: Sequence[Environment],
    notes: Sequence[Message],
    record: bytes | None = None,
) -> Adopted:
    """Saves a new patch, in one write with its adoption `record`, and reads its state in each environment."""
    patch = new.catalog_with(definition).patches[new.id]
    if needs := ", ".join(patch.needs):
        notes = [f"It builds on {needs}, and has that in its `needs`.", *notes]
    return store_patch(new, patch, environments, notes, lambda: new.save(definition, record))


def store_patch(
    new: NewPatch,
    patch: Patch,
    environments: Sequence[Environment],
    notes: Sequence[Message],
    save: Callable[[], None],
) -> Adopted:
    catalog = new.catalog_holding(patch)
    readings = {reading.environment: reading for reading in read_all(environments, catalog)}
    forecasts = on_all(lambda node: forecast(readings[node], new.id), environments)
    states = [(node, reading.survey.status(new.id)) for node, reading in readings.items()]
    save()
    for reading in readings.values():
        record_bases(reading.survey, [new.id])
    if any(in_workspace(path) for _, status in states for path in status.files):
        folders = {node.call(workspace_of) for node in environments}
        notes = [*notes, f"{WORKSPACE} is the folder {' or '.join(sorted(folders))}"]
    warnings = [message for expected in forecasts for message in (*expected.obstacles, *expected.twins)]
    notes = list(dict.fromkeys([*warnings, *notes, *new.notes]))
    blocked = any(expected.obstacles for expected in forecasts)
    return Adopted(
        new.id,
        new.folder,
        states,
        notes,
        [],
        partly=patch.partly,
        blocked=blocked,
        is_new=True,
        entry_notes=new.notes,
    )
