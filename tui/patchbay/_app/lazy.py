"""The flows, each imported when it is first used, so that none delays the first frame."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from patchbay._app.flows import add_capture as add_capture
    from patchbay._app.flows import apply_revert as apply_revert
    from patchbay._app.flows import audit as audit
    from patchbay._app.flows import blame as blame
    from patchbay._app.flows import clipboard as clipboard
    from patchbay._app.flows import commit as commit
    from patchbay._app.flows import environments as environments
    from patchbay._app.flows import export_overlay as export_overlay
    from patchbay._app.flows import history as history
    from patchbay._app.flows import own_patches as own_patches
    from patchbay._app.flows import profiles as profiles
    from patchbay._app.flows import servers as servers
    from patchbay._app.flows import staging as staging
    from patchbay._app.flows import verify_bisect_matrix as verify_bisect_matrix
else:

    def __getattr__(name):
        if name.startswith("_"):
            raise AttributeError(name)
        return import_module(f"{__package__}.flows.{name}")
