"""Ten times as many patches, each on top of the last in one file, against the CPU that they cost."""

import difflib
import resource
import shutil
import subprocess

from tests.support.venvs import Venv

from .timing import PATCHBAY, Row, medians

SHALLOW, DEEP = 20, 200
RUNS = 3


def deep_stack(release, folder, options):
    stacks = [_Stack(folder / f"depth-{depth}", depth) for depth in (DEEP, SHALLOW)]
    runs = [[stack.cycle() for stack in stacks] for _ in range(RUNS + 1)]
    for work in runs[0][0]:
        deep, shallow = (iter([run[side][work] for run in runs]).__next__ for side in (0, 1))
        yield Row(f"{work}, {DEEP} deep", f"{SHALLOW} deep", *medians(deep, shallow, RUNS), 12, "ms CPU")


class _Stack:
    """Each patch has the last one in its context, and names no `needs`. The file grows with the depth."""

    def __init__(self, folder, depth):
        self._venv, self._catalog = Venv(folder / "venv"), folder / "patches"
        self._catalog.mkdir()
        self._ids = [f"p{number:03}" for number in range(depth)]
        lines = [f"v{number} = {number}\n" for number in range(depth * 10)]
        self._venv.ship({"vllm/a.py": "".join(lines)})
        for number, patch_id in enumerate(self._ids):
            before = list(lines)
            lines[5 + 2 * number] = f"changed_{number} = True\n"
            diff = difflib.unified_diff(before, lines, "a/vllm/a.py", "b/vllm/a.py")
            (self._catalog / f"{patch_id}.patch").write_text("".join(diff))

    def cycle(self):
        costs = {"`apply`": self._cpu("apply", *self._ids), "`status`": self._cpu("status", "--check")}
        costs["`revert --all`"] = self._cpu("revert", "--all")
        self._cpu("undo")
        shutil.rmtree(self._venv.site / ".patchbay")
        costs["`status` with no journal"] = self._cpu("status", "--check")
        self._cpu("revert", "--all")
        return costs

    def _cpu(self, *words):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [PATCHBAY, "--env", self._venv.root, "--patches", self._catalog, *words]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)
        return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) * 1000
