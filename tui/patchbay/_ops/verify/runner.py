"""One run of the child that `verify` starts: which modules import, and what the probe says."""

from __future__ import annotations

import json
from collections.abc import Sequence

from patchbay._edits.edit import Files
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.long_calls import long_call
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.verify import child_process, child_script
from patchbay._target.verify.child_script import PROBE, PROBE_STARTS, PROBE_STEP


class Fault(NamedTuple):
    error: str
    trace: str = ""
    through: Sequence[str] = ()  # the modules that were being imported, the outermost first
    status: int | None = None  # the probe's own exit status
    missing: str | None = None  # the module that was not found


class Trial(NamedTuple):
    steps: dict[str, Fault | None]  # by module, or PROBE_STEP; those that were not reached are left out
    hook_failures: list[str]
    stray: str | None  # why this Python would not load the environment's files
    probe_output: str


class Runner(NamedTuple):
    environment: Environment
    dialogue: Dialogue
    seconds: float

    def run(
        self,
        label: str,
        modules: Sequence[str],
        probe: bytes | None = None,
        hooks: Sequence[str] = (),
        tops: Sequence[str] = (),
        earlier: Files | None = None,
    ) -> Trial:
        """Imports the modules and runs the probe in a child of the environment's Python.

        The child sees `earlier` in place of the disk's files. It checks that the packages in `tops` load from
        this environment.
        """
        earlier = earlier or {}
        copies = {
            path: f"earlier-{n}" if earlier[path] is not None else None for n, path in enumerate(earlier)
        }
        job = {
            "modules": list(modules),
            "probe": probe is not None,
            "hooks": list(hooks),
            "tops": list(tops),
            "earlier": copies,
            "earlier_modules": {name: path for path in earlier if (name := module_name(path))},
        }
        with open(child_script.__file__, "rb") as script:
            files = {"trial.py": script.read(), "job.json": json.dumps(job).encode(), PROBE: probe or b""}
        files.update({copy: earlier[path] or b"" for path, copy in copies.items() if copy})
        link, install = self.environment
        result = long_call(
            link,
            self.dialogue,
            label if link.is_local else f"{link.name}: {label}",
            child_process.run,
            install,
            files,
            [*earlier, *tops],
            ["-S"] if earlier else [],
            self.seconds,
        )
        if result is None:
            return Trial(
                {}, [], "This environment has no Python of its own; choose the venv that uses it", ""
            )
        trial = _read(result)
        unreached = [name for name in modules if name not in trial.steps]
        probe_was_due = probe is not None and PROBE_STEP not in trial.steps and not any(trial.steps.values())
        if trial.stray or not (unreached or probe_was_due):
            return trial
        # The child ended in the middle of a step.
        if not unreached:
            trial.steps[PROBE_STEP] = Fault(result.ending) if result.ending else None
            return trial
        trial.steps[unreached[0]] = Fault(result.ending or "Python exited", _tail(result.output))
        if unreached[1:] and not result.timed_out:
            trial.steps.update(self.run(label, unreached[1:], earlier=earlier).steps)
        return trial


def module_name(path: str) -> str | None:
    """The dotted module name of a file. None if it cannot be imported, or would run as a program."""
    parts = path.removesuffix(".py").removesuffix("/__init__").split("/")
    importable = path.endswith(".py") and all(part.isidentifier() for part in parts)
    return ".".join(parts) if importable and parts[-1] != "__main__" else None


def _read(result: child_process.ScriptResult) -> Trial:
    steps: dict[str, Fault | None] = {}
    hook_failures, stray = [], None
    for facts in map(json.loads, result.reports):
        if step := facts.pop("step"):
            steps[step] = Fault(**facts) if facts else None
        elif "stray" in facts:
            stray = facts["stray"]
        else:
            hook_failures.append(facts["hook_failure"])
    probed = PROBE_STEP in steps or PROBE_STARTS in result.output
    return Trial(
        steps, hook_failures, stray, _tail(result.output.rpartition(PROBE_STARTS)[2]) if probed else ""
    )


def _tail(output: str) -> str:
    return "\n".join(output.strip().splitlines()[-12:])
