"""What an exported mod runs: find vLLM, fit the patches, and write them as Patchbay itself would."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from contextlib import suppress

from ..caches import invalidation, prebuilt
from ..caches.wording import describe_moves
from ..core.digests import digest
from ..core.errors import IncompleteError, PatchbayError, StaleError
from ..core.hints import Message, sentence
from ..core.install import Install
from ..core.requests import Change, ExecuteBit, Ledger, Request
from ..core.text import printable
from ..discovery import install_finder
from ..packages import snapshots
from ..store import history
from ..transaction import phases
from .boundaries import broken_boundaries
from .build import Build, record_fields
from .bundle import Bundle, decode
from .conditions import module_paths
from .fitting import Fitted, fit

MAX_ATTEMPTS = 20
_NAMING_VLLM = ("PATCHBAY_ENV", "VLLM_ROOT", "VLLM_SITE_PACKAGES")
_NAMING_ANY_SITE = ("PYTHON_ROOT", "SITE_PACKAGES")


def main(patches: bytes, argv: list[str]) -> int:
    """Runs the mod, and returns its exit status.

    On success, the last line of output starts with `changed:`, `unchanged:` or `would change:`.
    """
    parser = argparse.ArgumentParser("run.sh", description="Apply this mod's patches to the installed vLLM.")
    parser.add_argument("--env", metavar="PATH", help="a venv, interpreter, site-packages or vllm folder")
    parser.add_argument("--dry-run", action="store_true", help="check that they fit; write nothing")
    parser.add_argument("--keep-caches", action="store_true", help="leave vLLM's compile cache as it is")
    args = parser.parse_args(argv)
    try:
        bundle, install = decode(patches), _find(args.env)
        _say(f"vLLM {install.vllm_version or 'of unknown version'} in {install.site_packages}")
        for attempts_left in reversed(range(MAX_ATTEMPTS)):
            try:
                _say(_apply(bundle, install, args.dry_run, args.keep_caches))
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


def _apply(bundle: Bundle, install: Install, dry_run: bool, keep_caches: bool) -> str:
    recovered = None if dry_run else sentence(phases.recover(install))
    if recovered:
        moves = invalidation.after_write(install, [], keep=keep_caches)
        _say("\n".join([recovered, *describe_moves(moves)]))
    ledger = history.ledger(install)
    if ledger.interrupted:
        raise IncompleteError("A write was interrupted here.", next_step="Run the mod without --dry-run.")
    build = _read(bundle, install, ledger)
    fitted = fit(bundle, build)
    if problems := fitted.problems or broken_boundaries(fitted, build):
        made_for = f", made for vLLM {', '.join(bundle.versions)}," if bundle.versions else ""
        raise PatchbayError(
            f"This mod{made_for} does not fit here, so nothing was written.",
            problems,
            "The files were edited, or this is another build. "
            "Export it again from this one (or with --release VERSION), or drop it.",
        )
    for note in fitted.notes:
        _say(note)
    if not fitted.applied and fitted.programs == set(build.snapshot.executable):
        return f"changed: {recovered}" if recovered else "unchanged: nothing to do."
    request = _request(fitted, build)
    paths = [change.path for change in request.changes]
    notes = [*phases.check(install, request)] if dry_run else _write(install, request, keep_caches)
    lines = [*map(str, notes), *prebuilt.warnings(install, paths), *(f"  {path}" for path in paths)]
    return "\n".join([*lines, f"{'would change' if dry_run else 'changed'}: {request.summary}."])


def _write(install: Install, request: Request, keep_caches: bool) -> list[Message]:
    paths = [change.path for change in request.changes]
    is_code = invalidation.changes_code(paths)
    if is_code and not keep_caches:
        invalidation.before_write(install, paths)
    token, notes = phases.prepare(install, request)
    phases.swap(token)
    moves = invalidation.after_write(install, paths, create=True, keep=keep_caches) if is_code else []
    phases.finish(token)
    return [*notes, *describe_moves(moves)]


def _read(bundle: Bundle, install: Install, ledger: Ledger) -> Build:
    forms = [form for patch in bundle.patches for form in patch.forms]
    paths = {path for form in forms for path in form.paths}
    paths |= {path for form in forms if form.planned for path, _, _ in form.planned.files}
    paths |= {clue.path for form in forms for clue in (*form.needs.requires, *form.needs.upstream_if)}
    paths |= {path for rival in bundle.rivals for form in rival.forms for path in form.paths}
    kept = [ledger.remembered[patch.id] for patch in bundle.patches if patch.id in ledger.remembered]
    paths |= {path for each in kept for path in record_fields(each.record).get("before", ())}
    folders = sorted({folder for form in forms for folder in form.needs.free_folders})
    snapshot = snapshots.snapshot(install, sorted(paths), folders)
    if snapshot.unreadable:
        causes = [f"{path}: {cause}" for path, cause in snapshot.unreadable.items()]
        raise PatchbayError("Files cannot be read, so nothing was written.", causes, "Run the mod as root.")
    hooked = {module for form in forms for module in form.needs.hooked_modules}
    modules = frozenset(module for module in hooked if snapshots.existing(install, module_paths(module)))
    edited = [
        name for path, name in snapshot.shipped.items() if name and name != digest(snapshot.files[path])
    ]
    for each in ledger.remembered.values():
        placements = record_fields(each.record).get("placements", {})
        edited += [placements[path]["ground"] for path in placements.keys() & snapshot.files.keys()]
    entries = history.entries(install, None) if ledger.remembered and not ledger.damage else []
    return Build(
        install, snapshot, ledger.remembered, entries, history.stored(install, sorted(set(edited))), modules
    )


def _request(fitted: Fitted, build: Build) -> Request:
    ids, before = tuple(fitted.applied), build.snapshot.files
    touches = {(name, path.partition("/")[0]) for name, form in fitted.applied.items() for path in form.paths}
    named = {path for form in fitted.applied.values() for path, _ in form.bits}
    named |= fitted.programs.symmetric_difference(build.snapshot.executable)
    named = {path for path in named if fitted.files[path] is not None}
    bits = [ExecuteBit(path, path in fitted.programs) for path in sorted(named)]
    return Request(
        "apply",
        f"apply {', '.join(ids)}" if ids else "set execute bits",
        ids,
        tuple(
            Change(path, before[path], content)
            for path, content in sorted(fitted.files.items())
            if content != before[path] or path in named
        ),
        {name: form.record for name, form in fitted.applied.items()},
        who="an exported mod",
        touches=tuple(sorted(touches)),
        bits=tuple(bits),
    )
