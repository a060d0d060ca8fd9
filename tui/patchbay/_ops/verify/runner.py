"""Imports modules and runs a probe in a child of an environment's Python, and reads its reports."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

from patchbay._edits.edit import Files
from patchbay._ops.dialogue import Dialogue, long_call
from patchbay._ops.environments import Environment
from patchbay._pipeline.reading import EnvironmentLayout
from patchbay._planning.names.modules import imports_of, parse
from patchbay._target.verify import child_process, child_script
from patchbay._target.verify.child_script import PROBE, PROBE_STARTS, PROBE_STEP


class Fault(NamedTuple):
    error: str
    trace: str = ""
    through: Sequence[str] = ()  # the modules that were being imported, the outermost first
    status: int | None = None  # the probe's own exit status
    missing: str | None = None  # the module that was not found
    lacks_system: bool = False  # it needs /proc, /sys or /dev, and this place has none


class Replaced(NamedTuple):
    """A name that a hook gave another value."""

    hooked: str  # the module that the hook waited for
    module: str
    name: str
    holders: Sequence[str]  # the modules that have the old value still, under any name


class Trial(NamedTuple):
    steps: dict[str, Fault | None]  # by module, or PROBE_STEP; those that were not reached are left out
    hook_failures: list[str]
    wrong_copy: str | None  # why this Python would not load the environment's files
    probe_output: str = ""
    replaced: Sequence[Replaced] = ()


class Runner(NamedTuple):
    environment: Environment
    dialogue: Dialogue
    seconds: float
    start: Sequence[str] = ()  # what the server imports first

    def run(
        self,
        label: str,
        modules: Sequence[str],
        probe: bytes | None = None,
        hooks: Sequence[str] = (),
        packages: Sequence[str] = (),
        unpatched: Files | None = None,
        apart: Sequence[str] = (),
    ) -> Trial:
        """Imports the modules and runs the probe in a child of the environment's Python.

        The child sees `unpatched` in place of the files on disk. It first checks that `packages` load from
        this environment. The server's `start` comes before the modules, and each of `apart` after them, in a
        process of its own.
        """
        optional = [name for name in self.start if name not in modules]
        modules = list(dict.fromkeys([*self.start, *modules]))
        unpatched = unpatched or {}
        copies = {path: f"unpatched-{n}" for n, path in enumerate(unpatched) if unpatched[path] is not None}
        job = {
            "modules": modules,
            "optional": optional,
            "apart": list(apart),
            "probe": probe is not None,
            "hooks": list(hooks),
            "packages": list(packages),
            "unpatched": {path: copies.get(path) for path in unpatched},
            "unpatched_modules": {name: path for path in unpatched if (name := module_name(path))},
        }
        with open(child_script.__file__, "rb") as script:
            files = {"trial.py": script.read(), "job.json": json.dumps(job).encode(), PROBE: probe or b""}
        files.update({copy: unpatched[path] or b"" for path, copy in copies.items()})
        link, install = self.environment
        shown = label if link.is_local else f"{link.name}: {label}"
        paths, flags = [*unpatched, *packages], ["-S"] if unpatched else []
        result = long_call(
            link, self.dialogue, shown, child_process.run, install, files, paths, flags, self.seconds
        )
        if result is None:
            return Trial({}, [], "This environment has no Python of its own; choose the venv that uses it")
        trial = _read(result)
        unreached = [name for name in modules if name not in trial.steps]
        has_failed = any(fault for step, fault in trial.steps.items() if step not in optional)
        probe_was_due = probe is not None and PROBE_STEP not in trial.steps and not has_failed
        if trial.wrong_copy or not (unreached or probe_was_due):
            return trial
        # The child ended in the middle of a step.
        if not unreached:
            trial.steps[PROBE_STEP] = Fault(result.ending) if result.ending else None
            return trial
        trial.steps[unreached[0]] = Fault(result.ending or "Python exited", _tail(result.output))
        if unreached[1:] and not result.timed_out:
            trial.steps.update(self._replace(start=()).run(label, unreached[1:], unpatched=unpatched).steps)
        return trial


_SERVER = "vllm.entrypoints.cli.main"


def server_start(environment: Environment) -> list[str]:
    """What `vllm serve` imports first. Whether a circle of imports fails depends on where it is entered."""
    path = _SERVER.replace(".", "/") + ".py"
    tree = parse(EnvironmentLayout(environment).contents([path]).get(path))
    if tree is None:
        return []
    imports = sorted(imports_of(path, tree), key=lambda entry: entry.line)
    commands = [entry.module for entry in imports if entry.module.startswith("vllm.entrypoints.")]
    return list(dict.fromkeys([_SERVER, *commands]))


def module_name(path: str) -> str | None:
    """The dotted module name of a file. None if it cannot be imported, or would run as a program."""
    parts = path.removesuffix(".py").removesuffix("/__init__").split("/")
    importable = path.endswith(".py") and all(part.isidentifier() for part in parts)
    return ".".join(parts) if importable and parts[-1] != "__main__" else None


def _read(result: child_process.ScriptResult) -> Trial:
    steps: dict[str, Fault | None] = {}
    hook_failures, replaced, wrong_copy = [], [], None
    for facts in map(json.loads, result.reports):
        if step := facts.pop("step"):
            steps[step] = Fault(**facts) if facts else None
        elif "wrong_copy" in facts:
            wrong_copy = facts["wrong_copy"]
        elif "replaced" in facts:
            replaced.append(Replaced(*facts["replaced"]))
        else:
            hook_failures.append(facts["hook_failure"])
    probed = PROBE_STEP in steps or PROBE_STARTS in result.output
    output = _tail(result.output.rpartition(PROBE_STARTS)[2]) if probed else ""
    return Trial(steps, hook_failures, wrong_copy, output, replaced)


def _tail(output: str) -> str:
    return "\n".join(output.strip().splitlines()[-12:])
