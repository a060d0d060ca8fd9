"""The entry point of an exported mod: finds vLLM, and applies the patches in place of an earlier export's."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from patchbay._catalog.catalog import Catalog
from patchbay._mod.bundle import Bundle, BundledPatch, Hunks, decode, downloads_of, with_checksums
from patchbay._pipeline.proposing import Proposal, downloads_in, plan_write
from patchbay._pipeline.reading import Surveyor
from patchbay._pipeline.verdict import Past, admit, judge_build
from patchbay._planning.change.plan import Intent, RefusedError
from patchbay._planning.state.bound_patch import BoundPatches, bottom_first
from patchbay._planning.state.survey import Survey
from patchbay._target.caches import folders, hookless
from patchbay._target.core.errors import (
    IncompleteError,
    Message,
    PatchbayError,
    StaleError,
    from_os_error,
    sentence,
)
from patchbay._target.core.install import Install, digest
from patchbay._target.core.requests import MOD_SIGNATURE, ExportedMod, Remembered
from patchbay._target.core.text import printable
from patchbay._target.core.versions import release_numbers
from patchbay._target.discovery import install_finder, vllm_processes
from patchbay._target.store import history
from patchbay._target.transaction import phases

Result = TypeVar("Result")

MAX_ATTEMPTS = 20

_VLLM_VARIABLES = ("PATCHBAY_ENV", "VLLM_ROOT", "VLLM_SITE_PACKAGES")
_SITE_VARIABLES = ("PYTHON_ROOT", "SITE_PACKAGES")  # These may name a folder that has no vLLM.


def main(read_patches: Callable[[], bytes], program: str, argv: list[str]) -> int:
    """Run the mod at the path `program`, and return its exit status.

    On success, the last line of output starts with `changed:`, `unchanged:` or `would change:`.
    """
    parser = argparse.ArgumentParser("run.sh", description="Apply this mod's patches to the installed vLLM.")
    parser.add_argument("--env", metavar="PATH", help="a venv, interpreter, site-packages or vllm folder")
    parser.add_argument("--dry-run", action="store_true", help="check that they fit; write nothing")
    parser.add_argument("--force", action="store_true", help="apply a patch even if it cannot run")
    parser.add_argument("--keep-caches", action="store_true", help="leave vLLM's compile cache as it is")
    parser.add_argument("--this-python", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args(argv)
    try:
        install = _find_install(args.env)
        if not args.this_python:
            _switch_python(install, program, argv)
        _say([f"vLLM {install.vllm_version or 'of unknown version'} in {install.site_packages}"])
        for attempts_left in reversed(range(MAX_ATTEMPTS)):
            try:
                _apply(read_patches, install, args)
                break
            except StaleError:
                if not attempts_left:
                    raise
    except (PatchbayError, OSError) as error:
        failure = from_os_error(error) if isinstance(error, OSError) else error
        print(printable(str(failure)), file=sys.stderr)
        return failure.exit_status
    except KeyboardInterrupt:
        print("Interrupted. The patches are all there or not at all; run it again.", file=sys.stderr)
        return 130
    return 0


def _say(messages: Iterable[Message]) -> None:
    for message in messages:
        print(printable(str(message)), flush=True)


def _find_install(env: str | None) -> Install:
    for named in filter(None, [env, *map(os.environ.get, _VLLM_VARIABLES)]):
        return install_finder.at_path(named)
    # The `vllm` on PATH is the one that a launcher starts.
    for hint in filter(None, [*map(os.environ.get, _SITE_VARIABLES), shutil.which("vllm")]):
        with suppress(PatchbayError):
            return install_finder.at_path(hint)
    installs, searched = install_finder.discover()
    if len(installs) == 1:
        return installs[0]
    way = "Name the environment in the variable PATCHBAY_ENV, or with --env."
    if not installs:
        raise PatchbayError("No vLLM was found, so nothing was written. Looked in:", searched, way)
    title = f"There are {len(installs)} vLLM environments, so nothing was written."
    raise PatchbayError(title, [install.site_packages for install in installs], way)


def _switch_python(install: Install, program: str, argv: list[str]) -> None:
    """Start again under vLLM's own Python if that is newer, since ours may not parse its source."""
    if install.python and release_numbers(install.python_version) > sys.version_info[:2]:
        with suppress(OSError):
            os.execv(install.python, [install.python, "-I", "-S", "-B", program, "--this-python", *argv])


def _apply(read_patches: Callable[[], bytes], install: Install, args: argparse.Namespace) -> None:
    recovered = None if args.dry_run else sentence(phases.recover(install))
    if recovered:
        _say([recovered])
    patches = read_patches()
    bundle = decode(patches)
    run = ExportedMod(bundle.name, tuple(bundled.patch.id for bundled in bundle.patches))
    proposal, succession = _plan(bundle, run, install)
    note_run = partial(history.note_run, install, succession.run, succession.earlier)
    if read_patches() != patches:  # A write from outside, to a container in a restart loop, got in between.
        raise StaleError("The mod changed while it ran, so nothing was written.", next_step="Run it again.")
    past = Past(proposal.case.past.survey, bundle.versions, bundle.faults, bundle.shipped)
    case = proposal.case._replace(past=past)
    findings = admit(judge_build(case), case.wanted, args.force)
    request = proposal.request
    if not args.force and hookless.changes_a_kernel(request):
        safe_since = hookless.kernels_safe_since(install)
        if any(server.started < safe_since for server in vllm_processes.serving(install)):
            raise hookless.live_kernel_error("Run the mod before the server, or with --force.")
    notes = [*proposal.notes, *(line for found in findings for line in found.messages)]
    if not args.dry_run and not args.keep_caches:
        notes += folders.cover_edits(install, *proposal.plan.already_patched(case.wanted))
        # The scripts or mounts that it replaced may have filled the plain folder.
        if bundle.off or not run.patches:
            folders.leave_plain(install)
    if not request.changes and not request.records:
        if not args.dry_run:
            note_run()
        _say([*notes, "changed: settled an interrupted write." if recovered else "unchanged: nothing to do."])
        return
    request = request._replace(who=MOD_SIGNATURE, mod=run, keep_caches=args.keep_caches)
    if args.dry_run:
        notes += phases.check(install, request)
    else:
        prepared = phases.prepare(install, request)
        notes += prepared.notes
        phases.finish(prepared.token)
        note_run()
    paths = [change.path for change in request.changes]
    _say([*notes, *(f"  {path}" for path in paths)])
    _say([f"{'would change' if args.dry_run else 'changed'}: {request.summary}."])


class _ThisProcess:
    def call(self, function: Callable[..., Result], *args: Any, **kwargs: Any) -> Result:
        return function(*args, **kwargs)


class _ModSurveyor(Surveyor):
    def __init__(self, install: Install, bundle: Bundle) -> None:
        super().__init__((_ThisProcess(), install))
        known = {guard: new for bundled in bundle.patches for guard, new in bundled.hunks.items()}
        self._hunks = Hunks(known)

    def bind(self, catalog: Catalog, remembered: Mapping[str, Remembered]) -> BoundPatches:
        patches = super().bind(catalog, remembered)
        by_key = {key: self._hunks.attach(patch) for key, patch in patches.by_key.items()}
        return patches._replace(by_key=by_key)


def _plan(bundle: Bundle, run: ExportedMod, install: Install) -> tuple[Proposal, _Succession]:
    surveyor = _ModSurveyor(install, bundle)
    if surveyor.ledger.interrupted:
        raise IncompleteError("A write was interrupted here.", next_step="Run the mod without --dry-run.")
    survey = surveyor.survey(bundle.catalog())
    if any(_has_newer_download(bundled, survey) for bundled in bundle.patches):
        # With a checksum, the patch differs from the applied version, and so replaces it.
        patches = [with_checksums(old) if _has_newer_download(old, survey) else old for old in bundle.patches]
        bundle = bundle._replace(patches=patches)
        survey = surveyor.survey(bundle.catalog())
    succession = _succession(run, survey, surveyor.ledger.remembered)
    dropped, left = succession.dropped, succession.left
    payloads = {download: data for bundled in bundle.patches for download, data in bundled.payloads.items()}
    export_again = "export it again from this build (or with --release VERSION)"
    try:
        unwanted = [patch_id for patch_id in bundle.off if survey.status(patch_id).is_on]
        intent = Intent(on=run.patches, off=tuple(dict.fromkeys([*dropped, *unwanted])))
        proposal = plan_write((surveyor.link, install), surveyor.ledger, survey, intent, payloads)
    except RefusedError as refusal:
        made_for = f", made for vLLM {', '.join(bundle.versions)}," if bundle.versions else ""
        refusal.steps.append(f"If this mod{made_for} is on another build, {export_again}, or drop it.")
        raise
    if lacking := [download.path for download in downloads_in(proposal.plan) if download not in payloads]:
        title = "This build needs downloads that the mod does not hold, so nothing was written."
        raise PatchbayError(title, lacking, f"To embed them, {export_again}.")
    notes = [f"{patch_id} was in an earlier export, but is not in this one." for patch_id in dropped]
    notes += [f"{patch_id} is not in this mod, and stays applied." for patch_id in left]
    return proposal._replace(notes=(*notes, *proposal.notes)), succession


def _has_newer_download(bundled: BundledPatch, survey: Survey) -> bool:
    """Whether the patch was applied with other bytes from one of its URLs than the mod now holds."""
    record = survey.texts(bundled.patch.id)[0].record
    downloads = downloads_of(survey.subjects.by_key[bundled.patch.id].patch)
    embedded = {digest(bundled.payloads[download]) for download in downloads if download in bundled.payloads}
    return record is not None and not embedded.issubset(record.memos.values())


class _Succession(NamedTuple):
    earlier: list[ExportedMod]  # the exports that this one replaces
    dropped: list[str]  # their patches to revert: this one lacks them, and nothing else uses them
    left: list[str]  # patches that stay, though they came with a mod that has its name or one of its patches
    run: ExportedMod  # this one, with its twins


def _succession(run: ExportedMod, survey: Survey, remembered: Mapping[str, Remembered]) -> _Succession:
    """Find the earlier exports: the mods of this name that share a patch with it, even a renamed one.

    Neither sign is enough alone, since two mods often share a patch, or a folder's name such as `mod`.
    """
    ours = set(run.patches)
    others = [
        key for key in survey.ids if key not in ours and (key in remembered or survey.status(key).is_on)
    ]
    last_runs = history.last_runs(survey.install)
    held = [(patch_id, mod) for mod in last_runs for patch_id in mod.patches if patch_id in others]
    # Only the history knows of a run that was killed as it ended, or that `undo` brought back.
    held += [
        (patch_id, entry.mod or ExportedMod("", entry.patches))  # Formats 1 and 2 had no name.
        for entry in (history.entries(survey.install, None) if others else ())
        if entry.is_by_mod
        for patch_id in others
        if patch_id in remembered and remembered[patch_id].number == entry.number
    ]

    def shares_a_patch(mod: ExportedMod) -> bool:
        # A renamed patch collides with its earlier self, or has lines on before it was ever applied.
        return not ours.isdisjoint(mod.patches) or any(
            survey.echoes(new, mod.patches) or set(survey.status(new).collides_with) & set(mod.patches)
            for new in ours - remembered.keys()
        )

    mods = {*last_runs, *(mod for _, mod in held)}
    earlier = [mod for mod in mods if mod.name == run.name and shares_a_patch(mod)]
    unrelated = (mod for mod in last_runs if mod not in earlier)
    theirs = {patch_id for mod in unrelated for patch_id in (*mod.patches, *mod.twins)}
    unwanted = {patch_id for patch_id, mod in held if mod in earlier} - theirs
    # A twin that its own mod has dropped stays only while this mod makes all of its change.
    orphans = {patch_id for patch_id, mod in held if mod.name} - theirs
    unwanted |= {
        twin for mod in earlier for twin in mod.twins if twin in orphans and not survey.echoes(twin, ours)
    }
    twins = _twins(survey, run.patches, remembered.keys() - ours - unwanted)
    staying = [patch_id for patch_id in others if patch_id not in unwanted and survey.status(patch_id).is_on]
    in_use = bottom_first(staying, lambda upper: () if upper in ours else survey.rests_on(upper))
    related = {patch_id for patch_id, mod in held if mod.name == run.name or ours & set(mod.patches)}
    return _Succession(
        earlier,
        [patch_id for patch_id in others if patch_id in unwanted and patch_id not in in_use],
        [patch_id for patch_id in in_use if patch_id in related and survey.status(patch_id).is_on],
        run._replace(twins=twins),
    )


def _twins(survey: Survey, ids: Iterable[str], others: set[str]) -> tuple[str, ...]:
    """Those of the `others` that make the change of one of these patches, alone or together."""
    found = {
        other
        for patch_id in ids
        if others and survey.echoes(patch_id, others)
        for other in others
        if survey.echoes(patch_id, [other]) or not survey.echoes(patch_id, others - {other})
    }
    return tuple(sorted(found))
