"""Tells the import errors that a patch brings from those that the environment has anyway."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection

from patchbay._edits.edit import Files
from patchbay._ops.status import EnvironmentLayout
from patchbay._ops.verify.runner import Fault, Runner, module_name
from patchbay._planning.names.check import new_name_problems
from patchbay._planning.names.modules import parse
from patchbay._target.packages import snapshots
from patchbay._target.verify.child_script import PROBE_STEP

_VARIES = re.compile(r"0x[0-9a-f]+|line \d+|patchbay-verify-\w+")


class FaultComparison:
    """Compares the faults seen with a patch against a run without it.

    `earlier` holds the files that differ without the patch, as they are then; `now` has them with it.
    """

    def __init__(self, runner: Runner, patch_id: str, earlier: Files, now: Files) -> None:
        self._runner = runner
        self._label = f"Trying without {patch_id}"
        self._earlier = earlier
        self._changes = [(path, before, now[path]) for path, before in earlier.items()]
        self.fails_without = False  # set by `new_among`

    def new_among(self, faults: dict[str, Fault]) -> dict[str, Fault]:
        added = {module_name(path) for path, content in self._earlier.items() if content is None}
        own = [step for step in faults if step not in added and step != PROBE_STEP]
        passed_through = [name for fault in faults.values() for name in fault.through if name not in added]
        names = list(dict.fromkeys([*own, *passed_through]))
        if self._earlier and names:
            without = self._runner.run(self._label, names, earlier=self._earlier).steps
        else:
            without = {}
        self.fails_without = any(without.values())

        def is_new(step: str, fault: Fault) -> bool:
            # A new module or a probe has no past of its own, so it is judged by what it was importing.
            witnesses = [name for name in (step, *fault.through) if name in names]
            if step in added and not witnesses:
                return not self._vllm_imports(fault.missing)
            errors = [without.get(name, fault) for name in witnesses]  # Not reached: it hung there too.
            if not any(errors) or (step in own and errors[0] is None):
                return True
            is_same = any(_plain(each.error) == _plain(fault.error) for each in errors if each)
            return not is_same and not self._vllm_imports(fault.missing)

        return {step: fault for step, fault in faults.items() if is_new(step, fault)}

    def broken_import(self, imported: Collection[str]) -> str | None:
        """An import from vLLM that must fail with the patch, in a module other than those `imported`."""
        link, install = environment = self._runner.environment
        problems = new_name_problems(
            self._changes,
            EnvironmentLayout(environment),
            lambda words: link.call(snapshots.mentioning, install, words),
        )
        broken = (each for each in problems if each.kind == "import" and not each.for_typing)
        return next((f"{each}." for each in broken if module_name(each.path) not in imported), None)

    def hidden_by(self, faults: dict[str, Fault]) -> str | None:
        """A message if the patch imports a missing package, which `faults` hid by stopping Python earlier."""
        seen = {fault.missing for fault in faults.values()}
        added = {
            name: path
            for path, before, after in self._changes
            if module_name(path)
            for name in sorted(_packages_imported(after) - _packages_imported(before) - seen - {"vllm"})
        }
        for name, fault in self._runner.run(self._label, list(added)).steps.items() if added else ():
            if fault and fault.missing == name and not self._vllm_imports(name):
                return f"It makes {added[name]} import {name}, which is not installed."
        return None

    def _vllm_imports(self, package: str | None) -> bool:
        """Whether vLLM uses this missing package without the patch too, so that the patch is not to blame."""
        if not package or package.partition(".")[0] == "vllm":
            return False
        link, install = self._runner.environment
        top = package.partition(".")[0]
        return any(top in _packages_imported(content) for content in self._earlier.values()) or any(
            path not in self._earlier for path in link.call(snapshots.mentioning, install, [top])
        )


def _plain(error: str) -> str:
    return _VARIES.sub("", error)


def _packages_imported(source: bytes | None) -> set[str]:
    """The packages that a module imports at its top level, and so whenever it runs."""
    tree = parse(source)
    names = []
    for node in tree.body if tree else ():
        if isinstance(node, ast.Import):
            names += [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.partition(".")[0] for name in names}
