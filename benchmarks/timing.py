"""Measures two things in turn, so that both meet the same machine."""

import os
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

PATCHBAY = os.path.join(os.path.dirname(sys.executable), "patchbay")


class Row(NamedTuple):
    work: str
    baseline: str
    ours: float
    theirs: float
    goal: float  # the most that ours over theirs may be
    unit: str = "ms"

    @property
    def holds(self):
        return self.ours <= self.goal * self.theirs

    def __str__(self):
        ours, theirs = (f"{value:,.{value < 20:d}f} {self.unit}" for value in (self.ours, self.theirs))
        ratio = f"{self.ours / self.theirs:.2f}×" if self.theirs else ""
        verdict = "holds" if self.holds else "**missed**"
        return (
            f"| {self.work} | {ours} | {self.baseline} | {theirs} | {ratio} | ≤ {self.goal:g}× | {verdict} |"
        )


def commands(*argvs, cwd=None):
    """A measurement that runs these commands one after another, and gives the milliseconds."""

    def measure():
        start = time.perf_counter()
        for argv in argvs:
            subprocess.run(argv, cwd=cwd, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
        return (time.perf_counter() - start) * 1000

    return measure


def medians(ours, theirs, runs):
    """After one warm-up of each."""
    pairs = [(ours(), theirs()) for _ in range(runs + 1)][1:]
    return [statistics.median(side) for side in zip(*pairs, strict=True)]
