"""Whether new sources compile under the Python that will run them, and find what they import from it."""

from __future__ import annotations

import ast
import marshal
import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from ..core.errors import PatchbayError
from ..core.install import Install
from ..core.python_source import parse_expression
from ..system import subprocesses
from ..system.tasks import usable_cores

MAX_SECONDS = 120
MAX_WORKERS = 4
_BYTES_WORTH_A_PROCESS = 200_000

_CHILD = """
import marshal, sys
for path, source in marshal.loads(sys.stdin.buffer.read()):
    try:
        compile(source, path, "exec", dont_inherit=True)
    except Exception as error:
        print(ascii((path, getattr(error, "lineno", 0) or 0, getattr(error, "msg", "") or repr(error))))
print("compiled")
"""

# It sees only the standard library. Where a whole package is missing, site-packages may have it.
_IMPORTING_CHILD = """
import sys
for dotted in sys.argv[1:]:
    module, name = dotted.split(":")
    try:
        found = __import__(module, fromlist=[name or "__name__"])
        if name and not hasattr(found, name) and f"{module}.{name}" not in sys.modules:
            __import__(f"{module}.{name}")
    except Exception as error:
        lacking = isinstance(error, ImportError) and error.name or ""
        if "." in lacking and f"{module}.{name}.".startswith(lacking + "."):
            print(dotted)
"""
_RUN_WHEN_IMPORTED = {"antigravity", "this", "idlelib", "test", "__main__"}

SourceFiles = list[tuple[str, bytes]]


class Failure(NamedTuple):
    path: str
    line: int  # 0: not known
    cause: str

    @property
    def sentence(self) -> str:
        return f"{self.path}:{self.line}: {self.cause}" if self.line > 0 else f"{self.path}: {self.cause}"


def failures(install: Install, files: dict[str, bytes]) -> list[Failure]:
    """The Python sources among `files` that do not compile."""
    return sorted(_compile(usable_python(install) or sys.executable, files))


def compile_problems(install: Install, files: dict[str, bytes]) -> list[str]:
    return [failure.sentence for failure in failures(install, files)]


def compile_errors(install: Install, files: dict[str, bytes]) -> dict[str, str]:
    """Each failure's error by its path, for a report, which a broken interpreter must not stop."""
    try:
        found = failures(install, files)
    except PatchbayError:
        found = _compile(sys.executable, files)
    return {path: f"line {line}: {cause}" if line > 0 else cause for path, line, cause in found}


def lacking_in_library(install: Install, imports: list[str]) -> list[str]:
    """Those of `imports`, each "module:name" or "module:", that its standard library is sure to lack."""
    asked = [one for one in imports if _RUN_WHEN_IMPORTED.isdisjoint(one.replace(":", ".").split("."))]
    python = usable_python(install)
    if not asked or not python:
        return []
    try:
        argv = [python, "-I", "-S", "-B", "-W", "ignore", "-c", _IMPORTING_CHILD, *asked]
        return subprocesses.run(argv, MAX_SECONDS).stdout.decode(errors="replace").split()
    except OSError:
        return []  # The compile check reports a broken interpreter.


def _compile(python: str, files: dict[str, bytes]) -> list[Failure]:
    sources = [(path, content) for path, content in files.items() if path.endswith(".py")]
    if not sources:
        return []
    shares = _share_out(sources)
    # compile() holds the GIL, so beside children it would starve the threads that feed them.
    if len(shares) == 1 and os.path.realpath(python) == os.path.realpath(sys.executable):
        return _compile_here(sources)
    with ThreadPoolExecutor(len(shares)) as pool:
        results = pool.map(partial(_compile_in_child, python), shares)
        return [failure for found in results for failure in found]


def usable_python(install: Install) -> str | None:
    return install.python if install.python and os.access(install.python, os.X_OK) else None


def _share_out(sources: SourceFiles) -> list[SourceFiles]:
    worthwhile = sum(len(source) for _, source in sources) // _BYTES_WORTH_A_PROCESS
    count = max(1, min(usable_cores(), MAX_WORKERS, worthwhile, len(sources)))
    by_size = sorted(sources, key=lambda item: -len(item[1]))
    return [by_size[start::count] for start in range(count)]


def _compile_here(sources: SourceFiles) -> list[Failure]:
    found = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for path, source in sources:
            try:
                compile(source, path, "exec", dont_inherit=True, optimize=0)
            except SyntaxError as error:
                found.append(Failure(path, error.lineno or 0, error.msg))
            except (ValueError, RecursionError, MemoryError, OverflowError) as error:
                found.append(Failure(path, 0, repr(error)))
    return found


def _compile_in_child(python: str, sources: SourceFiles) -> list[Failure]:
    try:
        argv = [python, "-I", "-S", "-B", "-W", "ignore", "-c", _CHILD]
        child = subprocesses.run(argv, MAX_SECONDS, feed=marshal.dumps(sources, 2))
        lines = child.stdout.decode(errors="replace").splitlines()
        if child.status == 0 and lines[-1:] == ["compiled"]:
            reports = (line for line in lines if line.startswith(("('", '("')))
            return [Failure(*ast.literal_eval(parse_expression(line))) for line in reports]
        cause = child.stderr.decode(errors="replace").strip()[-500:] or f"exit status {child.status}"
        cause = f"no answer in {MAX_SECONDS} s" if child.status is None else cause
    except OSError as error:
        cause = str(error.strerror)
    raise PatchbayError(
        "The environment's Python could not check the new code, so nothing was written.",
        [f"{python}: {cause}"],
        "Repair that interpreter, or work on the container or host where it runs.",
    )
