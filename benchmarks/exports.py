"""Exporting ten times the patches costs at most twelve times the CPU."""

import itertools
import resource
import subprocess

from .timing import PATCHBAY, Row, medians
from .workloads import write_diffs

RUNS = 3


def _cpu_milliseconds():
    return 1000 * sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def exports(release, folder, options):
    outputs = (folder / f"mod-{number}" for number in itertools.count())

    def exporting(count):
        catalog = folder / f"catalog-{count}"
        ids = write_diffs(release, catalog, count)
        command = [PATCHBAY, "--env", release.root, "--patches", catalog, "export", *ids, "--format", "mod"]

        def measure():
            start = _cpu_milliseconds()
            subprocess.run([*command, "--output", next(outputs)], stdout=subprocess.DEVNULL, check=True)
            return _cpu_milliseconds() - start

        return measure

    costs = medians(exporting(1000), exporting(100), RUNS)
    yield Row("`export` of 1,000 patches as a mod, CPU", "of 100", *costs, goal=12)
