"""Whether new sources compile under the Python that will run them."""

from __future__ import annotations

import marshal
import os
import sys
import warnings
from collections.abc import Callable
from functools import partial

from ..core.errors import PatchbayError
from ..core.install import Install
from ..system.threads import run_together, usable_cores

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

SourceFiles = list[tuple[str, bytes]]
Failures = list[tuple[str, int, str]]  # path, line or 0, cause


def compile_problems(install: Install, files: dict[str, bytes]) -> list[str]:
    """One `file:line: cause` for each Python source among `files` that does not compile."""
    failures = _compile(usable_python(install) or sys.executable, files)
    return sorted(
        f"{path}:{line}: {cause}" if line > 0 else f"{path}: {cause}" for path, line, cause in failures
    )


def compile_errors(install: Install, files: dict[str, bytes]) -> dict[str, str]:
    """The error of each Python source among `files` that does not compile, by path, for a report.

    Our own Python is used if it has the same version as the install's, or if that one fails to run.
    """
    alike = install.python_version == "{}.{}".format(*sys.version_info)
    try:
        failures = _compile(sys.executable if alike else usable_python(install) or sys.executable, files)
    except PatchbayError:
        failures = _compile_here([item for item in files.items() if item[0].endswith(".py")])
    return {path: f"line {line}: {cause}" if line > 0 else cause for path, line, cause in failures}


def _compile(python: str, files: dict[str, bytes]) -> Failures:
    sources = [(path, content) for path, content in files.items() if path.endswith(".py")]
    if not sources:
        return []
    shares = _share_out(sources)
    jobs: list[Callable[[], Failures]] = [partial(_compile_in_child, python, share) for share in shares]
    # compile() holds the GIL, so beside children it would starve the threads that feed them.
    if len(shares) == 1 and os.path.realpath(python) == os.path.realpath(sys.executable):
        jobs[0] = partial(_compile_here, shares[0])
    return [each for failures in run_together(jobs, threads=len(jobs)) for each in failures]


def usable_python(install: Install) -> str | None:
    return install.python if install.python and os.access(install.python, os.X_OK) else None


def _share_out(sources: SourceFiles) -> list[SourceFiles]:
    worthwhile = sum(len(source) for _, source in sources) // _BYTES_WORTH_A_PROCESS
    count = max(1, min(usable_cores(), MAX_WORKERS, worthwhile, len(sources)))
    by_size = sorted(sources, key=lambda item: -len(item[1]))
    return [by_size[start::count] for start in range(count)]


def _compile_here(sources: SourceFiles) -> Failures:
    problems = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for path, source in sources:
            try:
                compile(source, path, "exec", dont_inherit=True, optimize=0)
            except SyntaxError as error:
                problems.append((path, error.lineno or 0, error.msg))
            except (ValueError, RecursionError, MemoryError, OverflowError) as error:
                problems.append((path, 0, repr(error)))
    return problems


def _compile_in_child(python: str, sources: SourceFiles) -> Failures:
    import ast

    from ..system import subprocesses

    try:
        argv = [python, "-I", "-S", "-B", "-W", "ignore", "-c", _CHILD]
        child = subprocesses.run(argv, MAX_SECONDS, feed=marshal.dumps(sources, 2))
        lines = child.stdout.decode(errors="replace").splitlines()
        if child.status == 0 and lines[-1:] == ["compiled"]:
            return [ast.literal_eval(line) for line in lines if line.startswith(("('", '("'))]
        cause = child.stderr.decode(errors="replace").strip()[-500:] or f"exit status {child.status}"
        cause = f"no answer in {MAX_SECONDS} s" if child.status is None else cause
    except OSError as error:
        cause = str(error.strerror)
    raise PatchbayError(
        "The environment's Python could not check the new code, so nothing was written.",
        [f"{python}: {cause}"],
        "Repair that interpreter, or work on the container or host where it runs.",
    )
