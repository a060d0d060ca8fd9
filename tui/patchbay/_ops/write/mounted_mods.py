"""Keeps an exported mod, which a container mounts and runs at its start, in step with each write."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._catalog import journal_record
from patchbay._catalog.catalog import Catalog
from patchbay._catalog.patch import rebuild
from patchbay._mod.bundle import Bundle, BundledPatch, decode, downloads_of, encode, ids_in
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.export.contents import gather_contents, shared
from patchbay._ops.host_folders import host_folder, mounted_mods
from patchbay._ops.origins import Inquiry
from patchbay._ops.status import Reading, read
from patchbay._ops.write.mounts import host_write, same_step
from patchbay._ops.write.proposal import Payloads, Write
from patchbay._planning.change.plan import Intent
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.audit.traces import MOD_PATCHES, on_host
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import Change, HistoryEntry
from patchbay._target.packages import snapshots
from patchbay._target.store import history


class MountedMod:
    def __init__(self, host: Environment, content: bytes) -> None:
        self.host, self.content = host, content
        self.bundle = decode(content)

    @property
    def ids(self) -> list[str]:
        return ids_in(self.bundle.patches)

    def made(self, entry: HistoryEntry) -> bool:
        """Whether this write was its run. A name such as `mod` is too common to tell alone."""
        if entry.mod is None or entry.mod.name != self.bundle.name:
            return False
        return {*self.ids, *self.bundle.off}.issuperset(entry.mod.patches)


def read_mods(inquiry: Inquiry) -> dict[str, MountedMod]:
    """The mods that can follow a write, by their folders in the container.

    One of an earlier format, or one that the host does not show, is a start script like any other.
    """
    link, mods = inquiry.environment.link.engine_host, {}
    for folder in mounted_mods(inquiry):
        source = inquiry.on_host(folder)
        assert link and source
        try:
            host = host_folder(inquiry, link.call(on_host, [source])[source].real)
            content = link.call(snapshots.snapshot, host.install, [MOD_PATCHES]).files.get(MOD_PATCHES)
            mods[folder] = MountedMod(host, content or b"")
        except PatchbayError:
            continue
    return mods


def follow(write: Write, inquiry: Inquiry, mods: Sequence[MountedMod]) -> tuple[Write, set[str]]:
    """Adds each mod's new patches.json to the write. Also returns the files that the mods will then keep."""
    request = write.request
    changes = {change.path: change.after for change in request.changes if change.before != change.after}
    reading = read(write.environment, _catalog(write, mods))
    before = reading.survey
    files = {**before.snapshot.files, **changes}
    after = Survey(before.subjects, before.snapshot._replace(files=files), before.install)
    held = [patch_id for mod in mods for patch_id in mod.ids]
    intent = write.intent or Intent()
    touched = [patch_id for patch_id in held if not changes.keys().isdisjoint(before.status(patch_id).files)]
    named = (*request.patches, *request.records, *intent.on, *intent.off, *touched)
    ids = [
        patch_id
        for patch_id in dict.fromkeys([*named, *(held if intent.others_off else ())])
        if patch_id in before.subjects.by_key
    ]
    planned = write.plan.after if write.plan else after
    states = {key: (planned if key in planned.ids else after).status(key).state for key in ids}
    leaving = [patch_id for patch_id in ids if states[patch_id] not in (State.PATCHED, State.UPSTREAM)]
    arriving = [
        patch_id
        for patch_id in ids
        if states[patch_id] is State.PATCHED and (patch_id not in held or request.records.get(patch_id))
        if patch_id in held or _needs_a_mod(write, inquiry, after.status(patch_id).files)
    ]
    # One that came with the image is there again in each new container, so the mod has to take it off.
    taken_off = [
        patch_id
        for patch_id in leaving
        if before.status(patch_id).is_on and not set(before.status(patch_id).files) <= set(request.elsewhere)
    ]
    hosts = []
    for mod in mods:
        content = _stepped(write, mod)
        if content is None:
            is_last = mod is mods[-1]
            ours = [key for key in arriving if key in mod.ids or (is_last and key not in held)]
            off = [key for key in taken_off if key in mod.ids or (is_last and key not in held)]
            bundle = _without(mod.bundle, leaving, off, reading)
            bundle = bundle._replace(off=[key for key in bundle.off if states.get(key) is not State.PATCHED])
            bundle = _with(bundle, ours, reading, changes) if ours else bundle
            content = encode(bundle)
        if content != mod.content:
            hosts.append((mod, Change(MOD_PATCHES, mod.content, content)))
    if hosts and not request.summary:  # The files were as they should be, and only the mod was not.
        steps = (("revert", [key for key in leaving if key in held]), ("apply", arriving))
        summary = "; ".join(f"{verb} {', '.join(keys)}" for verb, keys in steps if keys)
        write = write._replace(request=request._replace(summary=summary or request.action))
    parts = [host_write(write, mod.host, (change,)) for mod, change in hosts]
    kept = {path for patch_id in (*arriving, *leaving) for path in before.status(patch_id).files}
    return write._replace(hosts=(*write.hosts, *parts)), kept


def _catalog(write: Write, mods: Sequence[MountedMod]) -> Catalog:
    """The operator's catalog if the write has one, with the patches that only the mods or the write have."""
    patches = {key: patch for mod in mods for key, patch in mod.bundle.catalog().patches.items()}
    for patch_id, record in write.request.records.items():
        if record:
            patches[patch_id] = rebuild(journal_record.decode(patch_id, record).definition)
    own = write.case.catalog if write.case else None
    return own._replace(patches={**patches, **own.patches}) if own else Catalog((), patches, {}, {})


def _needs_a_mod(write: Write, inquiry: Inquiry, paths: Sequence[str]) -> bool:
    """Not if mounts hold all of a patch, nor if a script makes it, which would then do so twice."""
    files = Inquiry(write.environment, inquiry.engine, paths) if set(paths) - set(inquiry.files) else inquiry
    paths = [path for path in paths if path in files.files]
    if all(files.mount_of(files.files[path].real) for path in paths):
        return False
    is_written = any(change.before != change.after for change in write.request.changes)
    scripts = [files.script_behind(path)[0] for path in paths if not is_written]
    return not any(script and not script.is_mod for script in scripts)


def _stepped(write: Write, mod: MountedMod) -> bytes | None:
    """For an undo or a redo that the mod followed: its patches.json from the history, to the byte."""
    if not same_step(write, mod.host):
        return None
    try:
        return mod.host.call(history.step_request, write.request.action).changes[0].after
    except PatchbayError:  # It has been exported again since.
        return None


def _without(bundle: Bundle, leaving: Sequence[str], off: Sequence[str], reading: Reading) -> Bundle:
    known = {bundled.patch.id: bundled for bundled in (*bundle.rivals, *bundle.patches)}
    patches = [bundled for bundled in bundle.patches if bundled.patch.id not in leaving]
    subjects = reading.survey.subjects
    for patch_id in subjects.with_needs(off):
        if patch_id not in known and patch_id in subjects.by_key:
            known[patch_id] = BundledPatch(*shared(subjects.by_key[patch_id].patch), {}, {})
    rivals = [bundled for key, bundled in known.items() if key not in ids_in(patches)]
    return bundle._replace(patches=patches, rivals=rivals, off=list(dict.fromkeys([*bundle.off, *off])))


def _with(bundle: Bundle, ids: Sequence[str], reading: Reading, written: dict[str, bytes | None]) -> Bundle:
    payloads = Payloads(Dialogue())
    for patch_id in ids:
        for download in downloads_of(reading.survey.subjects.by_key[patch_id].patch):
            if (content := written.get(download.path)) is not None:
                payloads.fetched[download] = content
    new = gather_contents(bundle.name, reading, ids, payloads, every_form=False).bundle
    patches = {bundled.patch.id: bundled for bundled in bundle.patches}
    patches |= {
        bundled.patch.id: bundled
        for bundled in new.patches
        if bundled.patch.id in ids or bundled.patch.id not in patches
    }
    rivals = {bundled.patch.id: bundled for bundled in (*bundle.rivals, *new.rivals)}
    return bundle._replace(
        patches=list(patches.values()),
        rivals=[bundled for key, bundled in rivals.items() if key not in patches],
        off=[key for key in bundle.off if key not in patches],
        versions=list(dict.fromkeys([*bundle.versions, *new.versions])),
        faults=list(dict.fromkeys([*bundle.faults, *new.faults])),
        shipped=[
            *(key for key in bundle.shipped if key not in ids),
            *(key for key in new.shipped if key in ids),
        ],
    )
