"""Calls one patch's function with a module, right after that module is imported.

Patchbay copies this file into an environment, where a .pth file starts it. It needs nothing but the
standard library. Set PATCHBAY_HOOKS=off to start Python without it.
"""

# Every start of that Python pays for this file, so it imports only what `site` has loaded already.
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

failures: "list[str]" = []  # for `patchbay verify`


class Hook:
    """A meta-path finder. It leaves the finding to the others, and wraps the loader that they choose."""

    def __init__(self, patch_id: str, module_name: str, function_name: str) -> None:
        self.patch_id = patch_id
        self.module_name = module_name
        self.function_name = function_name
        self.searching = False  # another hook on the same module asks us in turn

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != self.module_name or self.searching:
            return None
        self.searching = True
        try:
            specs = (
                each.find_spec(name, path, target) for each in sys.meta_path if hasattr(each, "find_spec")
            )
            spec: Any = next(filter(None, specs), None)
        finally:
            self.searching = False
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = Loader(spec.loader, self)
        return spec

    def fire(self, module: object) -> None:
        try:
            code = __import__(__name__ + ".hook", fromlist=[self.function_name])
            getattr(code, self.function_name)(module)
        except Exception as error:
            import logging

            failures.append(f"Its hook on {self.module_name} failed: {type(error).__name__}: {error}")
            logging.getLogger("patchbay").exception("patchbay: %s: %s", self.patch_id, failures[-1])


class Loader:
    def __init__(self, loader: "Any", hook: Hook) -> None:
        self._loader = loader
        self._hook = hook

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        # A module may put another object in its place, and that is what its importers get.
        self._hook.fire(sys.modules.get(self._hook.module_name, module))


def install(patch_id: str, module_name: str, function_name: str) -> None:
    if os.environ.get("PATCHBAY_HOOKS", "").lower() in ("off", "0"):
        return
    # `site` reads the .pth files of a venv twice.
    if any(isinstance(finder, Hook) for finder in sys.meta_path):
        return
    hook = Hook(patch_id, module_name, function_name)
    sys.meta_path.insert(0, hook)
    if module_name in sys.modules:
        hook.fire(sys.modules[module_name])
