"""Detects a runtime hook that can never run. It must not read as patched, even with its files in place."""

from __future__ import annotations

from patchbay._planning.state.bound_patch import BoundPatch
from patchbay._target.core.install import Install, Snapshot


def why_idle(subject: BoundPatch, snapshot: Snapshot, install: Install, is_on: bool) -> str | None:
    """Why one of the patch's hooks cannot fire in this environment."""
    for edit in subject.edits:
        if not edit.hooked_module:
            continue
        from patchbay._edits.kinds.runtime_hook import Starter

        if not isinstance(edit, Starter):
            continue
        if edit.function_problem:
            return f"Its hook cannot fire: {edit.function_problem}"
        if not install.reads_pth:
            return (
                f"Its hook cannot fire: {install.python or 'Python'} does not run the .pth files in "
                f"{install.site_packages}. Start vLLM from an environment that it is installed in, "
                "and patch that one."
            )
        stem = edit.hooked_module.replace(".", "/")
        files = (*snapshot.files, *subject.paths) if edit.module_is_absent else ()
        added = any(
            (path == f"{stem}.py" or path.startswith(f"{stem}/"))
            and (snapshot.files.get(path) is not None or path in subject.paths)
            for path in files
        )
        # A patch that it needs may add the module.
        if edit.module_is_absent and not added and (is_on or not subject.patch.needs):
            return f"Its hook cannot fire: this build has no module {edit.hooked_module}."
    return None
