"""Judges each diff of a folder on every release that it fits, and prints why it is said not to run.

Each diff is given no base, so nothing is excused. Read each finding to tell whether it is a false alarm.
"""

import argparse
import os
import tempfile
from collections import Counter

from patchbay._catalog.catalog import load
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.fetch.releases import Release
from patchbay._ops.status import read
from patchbay._ops.trial import Build, case_of
from patchbay._ops.verdict import judge
from patchbay._pipeline.verdict import Kind, Weight
from tests.support.releases import RELEASES, WHEELS, release_wheel


def judge_release(catalog, version):
    """Yields each diff that fits, and its findings. They go on together, and those that collide in turn."""
    reading = read(Release(version, Dialogue()).environment(), catalog)
    build, waiting = Build(reading.environment, reading.survey), list(catalog.patches)
    while (case := case_of(build, reading.survey, waiting, version)).applied:
        findings = [finding for finding in judge([case]) if finding.kind is Kind.CANNOT_RUN]
        for patch_id in case.applied:
            yield patch_id, [finding for finding in findings if finding.patch == patch_id]
            waiting.remove(patch_id)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.false_alarms", description=__doc__)
    parser.add_argument("folder", help="a folder of .patch or .diff files")
    options = parser.parse_args()
    for version in RELEASES:
        release_wheel(version)
    os.environ.update(
        PIP_NO_INDEX="1", PIP_FIND_LINKS=str(WHEELS), XDG_CACHE_HOME=str(WHEELS.parent / "porting")
    )
    with tempfile.TemporaryDirectory() as state:
        os.environ["XDG_STATE_HOME"] = state
        catalog = load([options.folder])
        fits, alarms = Counter(), Counter()
        for version in RELEASES:
            for patch_id, findings in judge_release(catalog, version):
                fits[patch_id] += 1
                alarms.update([patch_id] if findings else [])
                for finding in findings:
                    effect = "refused" if finding.weight is Weight.REFUSES_WRITE else "fails the gates"
                    print(f"{patch_id} on {version}, {effect}: {finding.reason}", flush=True)
    print(f"\n{len(fits)} of {len(catalog.patches)} diffs fit a release, {fits.total()} times in all.")
    print(f"{len(alarms)} of them have a finding, {alarms.total()} times in all.")


if __name__ == "__main__":
    main()
