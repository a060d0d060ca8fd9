"""Words that the app and the command line share."""

from __future__ import annotations

from patchbay._ops.environments import Environment
from patchbay._planning.state.status import PatchStatus
from patchbay._target.core.hints import Hint, Message


def describe_install(environment: Environment) -> list[str]:
    install = environment.install
    return [
        f"vLLM {install.vllm_version or 'of unknown version'}",
        f"py{install.python_version}" if install.python and install.python_version else "no interpreter",
        *(["editable"] if install.editable else []),
        *([] if environment.is_writable else ["read-only"]),
    ]


def remarks(status: PatchStatus) -> list[Message]:
    """All that there is to say of a patch beside its state."""
    said: list[Message] = [each for each in (status.reason, status.hint) if each]
    if status.covered_by:
        said.append(f"Covered by {', '.join(status.covered_by)}, which has to come off first.")
    if lost := status.lost:
        said.append(f"Was applied on vLLM {lost.applied_on}; a reinstall or upgrade wiped it.")
        if lost.left_behind:
            said.append(f"Left behind: {', '.join(lost.left_behind)}")
        forget = "clear up" if lost.left_behind else "forget it"
        if lost.fits:
            said.append(Hint("Put it back", "apply", flags=("--wiped",)))
        said.append(Hint(f"Or {forget}" if lost.fits else forget.capitalize(), "revert", (status.id,)))
    said += [f"Hides the patch of the same id at {source}" for source in status.shadows]
    return [*said, *status.notes]
