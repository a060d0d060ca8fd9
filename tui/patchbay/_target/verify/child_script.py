"""The child of `verify`: imports modules, runs a probe, and reports each step as a line of JSON.

It is sent to the target as text and runs under the environment's Python, 3.9 or later, so it stands alone.
"""

from __future__ import annotations

import builtins
import importlib
import importlib.util
import io
import json
import os
import sys
import traceback
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType
from typing import Any

FOLDER = os.path.dirname(os.path.abspath(__file__))
PROBE = "probe.py"
PROBE_STEP = "the probe"  # which no module can be called
PROBE_STARTS = "\n--- probe.py\n"


class UnpatchedView:
    """Makes this process open and import files as they were before a patch, without changing them on disk."""

    def __init__(self, copies: dict[str, str | None], modules: dict[str, str]) -> None:
        self._copies = copies  # by real path; None for a file that was not there
        self._modules = modules  # real paths by name
        self._open = builtins.open

    def install(self) -> None:
        import site

        builtins.open = io.open = self.open
        sys.meta_path.insert(0, self)
        add_package = site.addpackage

        def add_unless_new(sitedir: Any, name: Any, known_paths: set[str] | None) -> set[str] | None:
            is_new = self._copies.get(os.path.realpath(os.path.join(sitedir, name)), "") is None
            return known_paths if is_new else add_package(sitedir, name, known_paths)

        site.addpackage = add_unless_new
        site.main()  # Python was started with -S, to leave time for the above.

    def open(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if isinstance(file, (str, os.PathLike)) and not set(mode) & set("wax+"):
            file = self._copies.get(os.path.realpath(file), file) or os.path.join(FOLDER, "no-such-file")
        return self._open(file, mode, *args, **kwargs)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        if self._copies[self._modules[name]] is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        loader = _UncachedLoader(name, self._modules[name])
        return importlib.util.spec_from_file_location(name, loader.path, loader=loader)


class _UncachedLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        with open(self.path, "rb") as file:
            return compile(file.read(), self.path, "exec", dont_inherit=True)


def report(step: str, **facts: object) -> None:
    with open(os.path.join(FOLDER, "reports"), "a") as file:
        file.write(json.dumps({"step": step, **facts}) + "\n")


def failure(error: BaseException) -> dict[str, object]:
    frames = [
        (frame, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("importlib", "runpy")
        and frame.f_globals is not globals()
    ]
    lines = traceback.StackSummary.extract(iter(frames[-4:])).format()
    message = traceback.format_exception_only(type(error), error)
    importing = [frame.f_globals.get("__name__") for frame, _ in frames if frame.f_code.co_name == "<module>"]
    return {
        "error": f"{type(error).__name__}: {error}"[:2000],
        "trace": "".join(lines + message).replace(FOLDER + os.sep, "")[-8000:],
        "through": [name for name in importing if name not in (None, "__main__")],
        "missing": error.name if isinstance(error, ModuleNotFoundError) else None,
        "lacks_system": lacks_system(error),
    }


def lacks_system(error: BaseException) -> bool:
    """Whether it asked for one of the kernel's files where there are none, as beside a restart loop."""
    path = str(error.filename) if isinstance(error, FileNotFoundError) else ""
    return path.startswith(("/proc/", "/sys/", "/dev/")) and not os.path.exists("/proc/self/status")


def try_import(name: str) -> dict[str, object]:
    try:
        importlib.import_module(name)
    except BaseException as error:  # a module may call sys.exit()
        return failure(error)
    return {}


def try_probe() -> dict[str, object]:
    import runpy

    sys.argv = [os.path.join(FOLDER, PROBE)]
    os.write(1, PROBE_STARTS.encode())
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as ending:
        if isinstance(ending.code, int) and ending.code:
            return {"error": f"it exited with status {int(ending.code)}", "status": ending.code}
        if ending.code not in (None, 0):
            return {"error": str(ending.code)[:2000]}
    except BaseException as error:
        return failure(error)
    return {}


def watch_hook(package: str) -> None:
    """Reports each name that the hook replaces in a module, and who had taken the old value and keeps it."""
    runtime: Any = importlib.import_module(package)
    fire = runtime.fire

    def watched(patch_id: str, function: str, hooked: str, module: object = None) -> None:
        tops = ("vllm", hooked.partition(".")[0])
        spaces = {
            name: vars(loaded)
            for name, loaded in list(sys.modules.items())
            if name.partition(".")[0] in tops and hasattr(loaded, "__dict__")
        }
        before = {name: dict(space) for name, space in spaces.items()}
        fire(patch_id, function, hooked, module)
        for home, space in spaces.items():
            for name, old in before[home].items():
                if space.get(name, old) is not old:
                    holders = [
                        holder
                        for holder in spaces
                        if any(
                            value is old is spaces[holder].get(key) for key, value in before[holder].items()
                        )
                    ]
                    report("", replaced=[hooked, home, name, holders])

    runtime.fire = watched


def import_apart(name: str) -> None:
    """Imports a module in a copy of this process, as a server would that loads no other model."""
    child = os.fork()
    if not child:
        try_import(name)
        os._exit(0)
    os.waitpid(child, 0)


def wrong_copy_of(name: str, place: str) -> str | None:
    """Why importing `name` would not load the files at `place`, as when PYTHONPATH holds another copy."""
    spec = importlib.util.find_spec(name)
    found = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
    if os.path.realpath(place) in map(os.path.realpath, found):
        return None
    return f"{sys.executable} finds {name} {'at ' + found[0] if found else 'nowhere'}, not at {place}"


def read_json(name: str) -> Any:
    with open(os.path.join(FOLDER, name)) as file:
        return json.load(file)


def main() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(FOLDER)]
    job = read_json("job.json")
    places = {path: os.path.realpath(place) for path, place in read_json("places.json").items()}
    if job["unpatched"]:
        copies = {
            places[path]: copy and os.path.join(FOLDER, copy) for path, copy in job["unpatched"].items()
        }
        UnpatchedView(
            copies, {name: places[path] for name, path in job["unpatched_modules"].items()}
        ).install()
    for package in job["packages"]:
        if wrong_copy := wrong_copy_of(package.removesuffix(".py"), places[package]):
            report("", wrong_copy=wrong_copy)
            return
    for hook in job["hooks"]:
        with suppress(ImportError):
            watch_hook(hook)
    all_imported = True
    for name in job["modules"]:
        facts = try_import(name)
        report(name, **facts)
        all_imported = all_imported and (not facts or name in job["optional"])
    for name in job["apart"]:
        import_apart(name)
    if all_imported and job["probe"]:
        report(PROBE_STEP, **try_probe())
    for hook in job["hooks"]:
        failures = getattr(sys.modules.get(hook), "failures", [])
        fired = f"{hook}.hook" in sys.modules  # The patch's own code is loaded only at that moment.
        for cause in failures or (["Its hook did not run."] if all_imported and not fired else []):
            report("", hook_failure=cause)


if __name__ == "__main__":
    main()
    os._exit(0)  # Threads and exit handlers of what was imported could hold the process for ever.
