"""Takes each diff of a folder from the last release that it fits to a later one, beside three peers.

A peer carries a diff if it reports no conflict and the result compiles.
"""

import argparse
import os
import subprocess
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

from patchbay._catalog.catalog import load
from patchbay._cli.terminal import Terminal
from patchbay._diffs.differ import unified
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.fetch.releases import Release
from patchbay._ops.port.base_search import BaseSearch
from patchbay._ops.port.porter import Porter
from patchbay._ops.status import read
from patchbay._ops.trial import Build, try_apply, with_their_needs
from patchbay._planning.state.status import State
from patchbay._reports.port import hunk_report
from patchbay._target.core.errors import PatchbayError
from tests.support.programs import require
from tests.support.releases import RELEASES, WHEELS, release_wheel

COLUMNS = {
    "diffs": "Diffs",
    "git": "`git merge-file`",
    "patch": "`patch` with fuzz",
    "wiggle": "`wiggle --merge`",
    "unattended": "`port`",
    "accepted": "`port --yes`",
    "same": "Of git's: same bytes",
    "held": "Of git's: held",
    "different": "Of git's: other bytes",
}


def compiles(files):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for path, content in files.items():
                if content is not None and path.endswith(".py"):
                    compile(content, path, "exec")
    except SyntaxError:
        return False
    return True


def merged_by(argv, old, patched, new):
    """A three-way merge of each file, by a program that prints it. None if any has a conflict."""
    result = {}
    with tempfile.TemporaryDirectory() as folder:
        for path in old:
            sides = {"old": old[path], "patched": patched[path], "new": new[path]}
            if None in sides.values():
                if new[path] not in (old[path], patched[path]):
                    return None
                result[path] = patched[path]
                continue
            for name, content in sides.items():
                Path(folder, name).write_bytes(content)
            ran = subprocess.run(argv, cwd=folder, capture_output=True)
            if ran.returncode:
                return None
            result[path] = ran.stdout
    return result if compiles(result) else None


def patched_with_fuzz(old, patched, new):
    with tempfile.TemporaryDirectory() as folder:
        for path, content in new.items():
            if content is not None:
                Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, path).write_bytes(content)
        diff = b"".join(unified(path, old[path], patched[path]) for path in old)
        ran = subprocess.run(["patch", "-p1", "--force"], input=diff, cwd=folder, capture_output=True)
        files = {path: Path(folder, path).read_bytes() for path in old if Path(folder, path).exists()}
    return not ran.returncode and compiles(files)


def compare(catalog, patch_id, earlier, later, options):
    """The columns in which this diff counts."""
    base, target = Build(earlier.environment), Build(later.environment)
    patched = try_apply(base, with_their_needs(earlier.survey, [patch_id])).require_fit().files
    old, new = base.contents(list(patched)), target.contents(list(patched))
    by_git = merged_by(["git", "merge-file", "-p", "patched", "old", "new"], old, patched, new)
    counts = {
        "diffs": True,
        "git": by_git,
        "patch": patched_with_fuzz(old, patched, new),
        "wiggle": merged_by(["wiggle", "--merge", "new", "old", "patched"], old, patched, new),
    }
    porter = Porter(later, catalog, Dialogue())
    with mock.patch.object(BaseSearch, "among_releases", return_value=None):  # It would find the base.
        port = porter.prepare(patch_id, None if options.without_base else base.version)
    asked = port.open_hunks
    port.take_proposals()
    try:
        counts["accepted"] = porter.finish(port, None)
    except PatchbayError:
        counts["accepted"] = None
    counts["unattended"] = counts["accepted"] and not asked
    if by_git:
        same = {**new, **port.result()} == by_git
        counts["held" if not counts["unattended"] else "same" if same else "different"] = True
    counted = [name for name, value in counts.items() if value]
    if options.show:
        print(f"\n## {patch_id}, {base.version} to {target.version}: {', '.join(counted[1:]) or 'none'}")
        for view in asked if counts["accepted"] or by_git else ():
            Terminal().show(hunk_report(port, view))
    return counted


def table(options):
    catalog = load([options.folder])
    readings = [read(Release(version, Dialogue()).environment(), catalog) for version in RELEASES]
    states = {
        patch_id: [reading.survey.status(patch_id).state for reading in readings]
        for patch_id in catalog.patches
    }
    last_fit = {
        patch_id: max(number for number, state in enumerate(its) if state is State.PRISTINE)
        for patch_id, its in states.items()
        if State.PRISTINE in its
    }
    rows = [["Releases later", *COLUMNS.values()], ["--:"] * (len(COLUMNS) + 1)]
    for distance in options.later:
        totals = Counter()
        for patch_id, number in last_fit.items():
            if (
                number + distance < len(readings)
                and states[patch_id][number + distance] is not State.UPSTREAM
            ):
                totals.update(
                    compare(catalog, patch_id, readings[number], readings[number + distance], options)
                )
        rows.append([distance, *(totals[name] for name in COLUMNS)])
    print(f"\n{len(last_fit)} of {len(states)} diffs fit at least one of the {len(RELEASES)} releases.\n")
    print(*(f"| {' | '.join(map(str, row))} |" for row in rows), sep="\n")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.porting", description=__doc__)
    parser.add_argument("folder", help="a folder of .patch or .diff files")
    parser.add_argument("--later", type=int, nargs="+", default=[1, 2, 4], help="how many releases on")
    parser.add_argument("--without-base", action="store_true", help="port from each diff's own context")
    parser.add_argument("--show", action="store_true", help="print each diff's result, and its proposals")
    options = parser.parse_args()
    require("git", "patch", "wiggle")
    for version in RELEASES:
        release_wheel(version)
    cache = WHEELS.parent / "porting"
    os.environ.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(WHEELS), XDG_CACHE_HOME=str(cache))
    with tempfile.TemporaryDirectory() as state:
        os.environ["XDG_STATE_HOME"] = state
        table(options)


if __name__ == "__main__":
    main()
