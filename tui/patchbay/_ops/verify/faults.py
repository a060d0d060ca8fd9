"""Tells the faults that a patch causes from those that the environment has without it."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from patchbay._edits.edit import Files
from patchbay._ops.verify.runner import Fault, Replaced, Runner, Trial, module_name
from patchbay._pipeline.reading import EnvironmentLayout
from patchbay._planning.names.modules import imports_of, parse
from patchbay._target.packages import snapshots
from patchbay._target.verify.child_script import PROBE_STEP

_VARIES = re.compile(r"0x[0-9a-f]+|line \d+|patchbay-verify-\w+")


class FaultComparison:
    """Compares the faults seen with a patch against a run without it.

    `unpatched` holds the contents that files would have without the patch, and `patched` those with it.
    """

    def __init__(self, runner: Runner, patch_id: str, unpatched: Files, patched: Files) -> None:
        self._runner = runner
        self._label = f"Trying without {patch_id}"
        self._unpatched, self._patched = unpatched, patched
        self.fails_without = False  # set by `new_among`

    def new_among(self, faults: dict[str, Fault]) -> dict[str, Fault]:
        """Return the faults that the patch causes, by importing the same modules without it."""
        added = {module_name(path) for path, content in self._unpatched.items() if content is None}
        own = [step for step in faults if step not in added and step != PROBE_STEP]
        passed_through = [name for fault in faults.values() for name in fault.through if name not in added]
        names = list(dict.fromkeys([*own, *passed_through]))
        without = {}
        if self._unpatched and names:
            without = self._runner.run(self._label, names, unpatched=self._unpatched).steps
        self.fails_without = any(without.values())

        def is_new(step: str, fault: Fault) -> bool:
            # A new module or a probe cannot run without the patch, so compare the modules that it imports.
            compared = [name for name in (step, *fault.through) if name in names]
            if step in added and not compared:
                return not self._vllm_imports(fault.missing)
            errors = [without.get(name, fault) for name in compared]  # Not reached: it hung there too.
            if not any(errors) or (step in own and errors[0] is None):
                return True
            is_same = any(_normalized(error.error) == _normalized(fault.error) for error in errors if error)
            return not is_same and not self._vllm_imports(fault.missing)

        return {step: fault for step, fault in faults.items() if is_new(step, fault)}

    def hidden_by(self, faults: dict[str, Fault]) -> str | None:
        """Describe a missing package that the patch imports, where `faults` stopped Python before that."""
        seen = {fault.missing for fault in faults.values()}
        added: dict[str, str] = {}
        for path in filter(module_name, self._unpatched):
            new = _packages_imported(self._patched[path]) - _packages_imported(self._unpatched[path])
            added.update(dict.fromkeys(sorted(new - seen - {"vllm"}), path))
        if not added:
            return None
        for name, fault in self._runner.run(self._label, list(added)).steps.items():
            if fault and fault.missing == name and not self._vllm_imports(name):
                return f"It makes {added[name]} import {name}, which is not installed."
        return None

    def _vllm_imports(self, package: str | None) -> bool:
        """Whether vLLM uses this missing package without the patch too, so that the patch is not to blame."""
        if not package or package.partition(".")[0] == "vllm":
            return False
        link, install = self._runner.environment
        top = package.partition(".")[0]
        return any(top in _packages_imported(content) for content in self._unpatched.values()) or any(
            path not in self._unpatched for path in link.call(snapshots.mentioning, install, [top])
        )


def _normalized(error: str) -> str:
    return _VARIES.sub("", error)


def _packages_imported(source: bytes | None) -> set[str]:
    """The packages that a module imports at its top level, and so whenever it runs."""
    tree = parse(source)
    names = []
    for node in tree.body if tree else ():
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.partition(".")[0] for name in names}


def missed_by_hook(runner: Runner, trial: Trial, hooks: Sequence[str]) -> str | None:
    """Names a module that imports a name before a hook replaces it, and so keeps the old value."""
    link, install = runner.environment

    def importers(replaced: Replaced) -> list[str]:
        paths = link.call(snapshots.mentioning, install, [replaced.name])
        return [
            name
            for path, source in EnvironmentLayout(runner.environment).contents(paths).items()
            if (name := module_name(path)) and (tree := parse(source))
            if (replaced.module, replaced.name, False) in (entry.target for entry in imports_of(path, tree))
        ]

    for replaced in trial.replaced:
        if not replaced.holders and replaced.module == replaced.hooked:
            continue
        users, holders = importers(replaced), [*replaced.holders]
        if users and replaced.module != replaced.hooked:  # Any of them may be what sets the hook off.
            label = f"Importing what uses {replaced.name}"
            seen = runner.run(label, [], hooks=hooks, apart=users).replaced
            holders += [holder for other in seen if other[:3] == replaced[:3] for holder in other.holders]
        if missed := [user for user in users if user in holders]:
            return (
                f"{missed[0]} imports {replaced.name} from {replaced.module} before the hook fires, "
                "and keeps the old one. Hook the module that defines it, or replace it there too."
            )
    return None
