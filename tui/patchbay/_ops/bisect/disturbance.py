"""Notices when something else changes an environment while the command runs."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._ops.environments import Environment, on_all
from patchbay._ops.status import Reading
from patchbay._ops.write.proposal import Write
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint
from patchbay._target.packages import resolver, snapshots

_RULE = "It must not patch or reinstall vLLM, replace its container, or stop Patchbay's link."


class Disturbance:
    """Watches the files of every applied patch, and the builds of their packages."""

    def __init__(self, readings: Sequence[Reading]) -> None:
        self._files = {
            each.environment: {
                path: each.survey.snapshot.files[path]
                for status in each.statuses()
                if status.is_on
                for path in each.survey.on_disk(status.id).paths
            }
            for each in readings
        }
        self._builds = dict(zip(self._files, on_all(self._builds_of, list(self._files)), strict=True))

    def refuse_other_builds(self) -> None:
        def compare(environment: Environment) -> None:
            now = self._builds_of(environment)
            if replaced := [name for name, was in self._builds[environment].items() if now[name] != was]:
                raise PatchbayError(
                    f"{', '.join(replaced)} was replaced by another build while the command ran, "
                    "so the bisect stopped.",
                    ["The new build's files were left as they are."],
                    [_RULE, Hint("See which patches fit now", "status")],
                )

        on_all(compare, list(self._files))

    def refuse_any(self, trial: Sequence[Write]) -> None:
        self.refuse_other_builds()
        changes = {write.environment: write.request.changes for write in trial}

        def compare(environment: Environment) -> None:
            link, install = environment
            changed = {change.path: change.after for change in changes.get(environment, ())}
            expected = {**self._files[environment], **changed}
            files = link.call(snapshots.snapshot, install, list(expected)).files
            if moved := [path for path, content in expected.items() if files.get(path) != content]:
                raise PatchbayError(
                    "Files changed while the command ran, so its result means nothing.", moved, _RULE
                )

        on_all(compare, list(self._files))

    def _builds_of(self, environment: Environment) -> dict[str, str]:
        link, install = environment
        packages = sorted({"vllm", *(path.partition("/")[0] for path in self._files[environment])})
        return {name: link.call(resolver.identity, install, name) for name in packages}
