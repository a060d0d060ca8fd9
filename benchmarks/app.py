"""The app on an 80x24 pseudo-terminal."""

import os
import statistics
import sys
from pathlib import Path

from .terminal import Screen
from .timing import PATCHBAY, Row, medians
from .workloads import write_diffs, write_new_files

PRESSES = 20
STATES = ("pristine", "hybrid-loader")


def first_frame(release, scratch, options):
    """From the start of the process: until the states are drawn, and until the first patch's diff is."""
    every_core = os.sched_getaffinity(0)

    def timing(argv, texts, cores):
        def measure():
            os.sched_setaffinity(0, cores)  # The child inherits it.
            try:
                with Screen(*argv) as screen:
                    os.sched_setaffinity(0, every_core)
                    return screen.until(*texts)
            finally:
                os.sched_setaffinity(0, every_core)

        return measure

    ours = (PATCHBAY, "--env", release.root)
    bare = (sys.executable, Path(__file__).with_name("bare_app.py"))
    for work, texts, cores, goal in (
        ("the app's states", STATES, every_core, 1.75),
        ("the app's states, on one core", STATES, {max(every_core)}, 1.75),
        ("the app's first diff", (*STATES, "@@"), every_core, 3),
    ):
        pair = medians(timing(ours, texts, cores), timing(bare, ["patch-3"], cores), 15)
        yield Row(work, "Textual with one table", *pair, goal)


def key_press(release, scratch, options):
    """Moves between two patches, and waits each time for the other one's diff."""
    large, small = scratch / "large", scratch / "small"
    write_diffs(release, large, 494)
    write_new_files(large, {"first": 10_000, "second": 30})
    write_new_files(small, {"first": 30, "second": 30})
    megabytes, idle_bytes = [], []

    def measurement(catalog):
        def measure():
            with Screen(PATCHBAY, "--env", release.root, "--patches", catalog) as screen:
                screen.until("first_1 ")
                screen.settle(1)
                waits = []
                for key, shown in (("j", "second_1 "), ("k", "first_1 ")) * PRESSES:
                    screen.press(key)
                    waits.append(screen.until(shown))
                    screen.settle(0.05)
                screen.settle(1)
                idle_bytes.append(screen.settle(3))
                megabytes.append(screen.megabytes())
            return statistics.median(waits[1::2])

        return measure

    work = "key to paint, 500 patches, 10,000-line diff"
    yield Row(work, "6 patches, 30-line diff", *medians(measurement(large), measurement(small), 3), 1.5)
    yield Row("the app's memory then", "the limit", max(megabytes), 150, 1, "MB")
    yield Row("sent to the terminal in 3 idle seconds", "nothing", max(idle_bytes), 0, 1, "B")
