"""What an exported mod runs: find vLLM, fit the patches, and write them as Patchbay itself would."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from contextlib import suppress

from ..core.errors import IncompleteError, PatchbayError, StaleError
from ..core.hints import Message, sentence
from ..core.install import Install, Snapshot, digest
from ..core.requests import Change, Ledger, Request
from ..core.text import printable
from ..discovery import install_finder
from ..packages import snapshots
from ..store import history
from ..transaction import phases
from .bundle import Bundle, BundledPatch, decode
from .fitting import Fitted, fit

MAX_ATTEMPTS = 20
_NAMING_VLLM = ("PATCHBAY_ENV", "VLLM_ROOT", "VLLM_SITE_PACKAGES")
_NAMING_ANY_SITE = ("PYTHON_ROOT", "SITE_PACKAGES")


def main(patches: bytes, argv: list[str]) -> int:
    """The last line of output starts with `changed:`, `unchanged:` or `would change:`."""
    parser = argparse.ArgumentParser("run.sh", description="Apply this mod's patches to the installed vLLM.")
    parser.add_argument("--env", metavar="PATH", help="a venv, interpreter, site-packages or vllm folder")
    parser.add_argument("--dry-run", action="store_true", help="check that they fit; write nothing")
    args = parser.parse_args(argv)
    try:
        bundle, install = decode(patches), _find(args.env)
        _say(f"vLLM {install.vllm_version or 'of unknown version'} in {install.site_packages}")
        for attempts_left in reversed(range(MAX_ATTEMPTS)):
            try:
                _say(_apply(bundle, install, args.dry_run))
                break
            except StaleError:
                if not attempts_left:
                    raise
    except PatchbayError as error:
        print(printable(str(error)), file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("Interrupted. The patches are all there or not at all; run it again.", file=sys.stderr)
        return 130
    return 0


def _say(text: str) -> None:
    print(printable(text), flush=True)


def _find(env: str | None) -> Install:
    for named in filter(None, [env, *map(os.environ.get, _NAMING_VLLM)]):
        return install_finder.at_path(named)
    # The `vllm` on PATH is the one that a launcher starts.
    for hint in filter(None, [*map(os.environ.get, _NAMING_ANY_SITE), shutil.which("vllm")]):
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


def _apply(bundle: Bundle, install: Install, dry_run: bool) -> str:
    recovered = None if dry_run else sentence(phases.recover(install))
    if recovered:
        _say(recovered)
    ledger = history.ledger(install)
    if ledger.interrupted:
        raise IncompleteError("A write was interrupted here.", next_step="Run the mod without --dry-run.")
    steps = [step for cut in bundle.cuts for step in cut]
    paths = {path for step in steps for path in step.paths}
    paths |= {clue.path for step in steps for clue in (*step.requires, *step.upstream_if)}
    snapshot = snapshots.snapshot(install, sorted(paths))
    if snapshot.unreadable:
        causes = [f"{path}: {cause}" for path, cause in snapshot.unreadable.items()]
        raise PatchbayError("Files cannot be read, so nothing was written.", causes, "Run the mod as root.")
    fitted = _first_that_fits(bundle, install, ledger, snapshot)
    for note in fitted.notes:
        _say(note)
    if not fitted.applied:
        return f"changed: {recovered}" if recovered else "unchanged: nothing to do."
    request = _request(fitted, snapshot)
    if dry_run:
        notes: list[Message] = [*phases.check(install, request)]
    else:
        token, notes = phases.prepare(install, request)
        phases.finish(token)
    files = [f"  {change.path}" for change in request.changes]
    return "\n".join(
        [*map(str, notes), *files, f"{'would change' if dry_run else 'changed'}: {request.summary}."]
    )


def _first_that_fits(bundle: Bundle, install: Install, ledger: Ledger, snapshot: Snapshot) -> Fitted:
    def attempt(steps: list[BundledPatch]) -> Fitted:
        fitted = fit(steps, snapshot, install.vllm_version)
        fitted.problems.extend(
            f"{step.id}: it conflicts with {rival}, which is applied."
            for step in fitted.applied
            for rival in step.conflicts
            if rival in ledger.remembered and ledger.remembered[rival].same_install
        )
        return fitted

    attempts = [attempt(list(cut)) for cut in bundle.cuts]
    if all(each.problems for each in attempts) and not ledger.damage:
        covered = _still_there(bundle, install, ledger, snapshot)
        for cut in bundle.cuts if covered else ():
            attempts.append(attempt([step for step in cut if step.id not in covered]))
            attempts[-1].notes.extend(f"{patch_id} is already there." for patch_id in sorted(covered))
    for each in attempts:
        if not each.problems:
            return each
    raise PatchbayError(
        f"This mod, made for vLLM {bundle.vllm_version}, does not fit here, so nothing was written.",
        attempts[0].problems,
        "The files have drifted, or this is another build. Export it again from this one, or drop it.",
    )


def _still_there(bundle: Bundle, install: Install, ledger: Ledger, snapshot: Snapshot) -> set[str]:
    """Our patches that later ones hide: only Patchbay has written their files since, and it kept them on."""
    entries = history.entries(install, None)

    def is_unbroken(path: str, since: int) -> bool:
        now = digest(snapshot.files[path])
        for entry in (entry for entry in entries if entry.number >= since):
            for _, before, after in (file for file in entry.files if file[0] == path):
                if after != now:
                    return False
                now = before
        return True

    return {
        step.id
        for cut in bundle.cuts
        for step in cut
        if (kept := ledger.remembered.get(step.id)) and kept.same_install and kept.record == step.record
        if all(is_unbroken(path, kept.number) for path in step.paths)
    }


def _request(fitted: Fitted, snapshot: Snapshot) -> Request:
    ids = tuple(step.id for step in fitted.applied)
    touches = {(step.id, path.partition("/")[0]) for step in fitted.applied for path in step.paths}
    return Request(
        "apply",
        f"apply {', '.join(ids)}",
        ids,
        tuple(
            Change(path, snapshot.files[path], content)
            for path, content in sorted(fitted.files.items())
            if content != snapshot.files[path]
        ),
        {step.id: step.record for step in fitted.applied},
        who="an exported mod",
        touches=tuple(sorted(touches)),
    )
