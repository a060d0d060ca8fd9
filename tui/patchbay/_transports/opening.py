"""Starts our code on a target that has only Python: the command line, and the source that it reads."""

from __future__ import annotations

import functools
import marshal
import os
import re
import zlib

from patchbay import _target
from patchbay._target.system.files import read_regular, walk


def package_sources(package: str) -> dict[str, bytes]:
    """Every Python file of a package such as "_target", by a path such as "_target/core/errors.py"."""
    root = os.path.dirname(_target.__path__[0])
    paths = sorted(entry.path for entry in walk(os.path.join(root, package)))
    return {os.path.relpath(path, root): read_regular(path) for path in paths if path.endswith(".py")}


GREETING = re.compile(rb"\x01patchbay (\d+)\n")
NO_PYTHON = "patchbay: no Python"
INPUT_TAKEN_STATUS = 97
# Our code is sent before Python is known to be there. Should a login read it instead, this comes first:
# to a question it says no, and a shell that runs it ends.
_PREAMBLE = f"no=1; exit {INPUT_TAKEN_STATUS}\n".encode() * 16 + b"\0"

# Both programs are one line without ', \ or !, so that they survive any login shell.
GREET_AND_BOOT = (
    "import sys,os,marshal,zlib;"
    "sys.version_info<(3,9) and os._exit(2);"
    'i=open(os.dup(0),"rb");'
    f"zlib.crc32(i.read({len(_PREAMBLE)}))=={zlib.crc32(_PREAMBLE)} or os._exit({INPUT_TAKEN_STATUS});"
    'print(chr(1)+"patchbay",os.geteuid(),flush=True);'
    "sys.excepthook=lambda *e:(sys.__excepthook__(*e),os._exit(70));"
    "s,m,*t=marshal.load(i);"
    "exec(s);"
    "start(m,i,*t)"
)
# Status 1, 2, 126 or 127 is from a Python that is too old or broken, before it read anything.
_FIND_PYTHON = (
    'boot=$1; shift; for p in python3 python "$@" "$VIRTUAL_ENV/bin/python3" /opt/venv/bin/python '
    "/opt/*/bin/python3 /usr/local/bin/python3 /usr/bin/python3 /venv/bin/python /app/.venv/bin/python "
    '/workspace/.venv/bin/python "$HOME/.venv/bin/python" "$HOME/venv/bin/python" '
    "/usr/local/bin/python3.*[0-9] /usr/bin/python3.*[0-9]; do "
    'command -v "$p" >/dev/null || continue; "$p" -I -S -B -c "$boot"; s=$?; '
    f"case $s in 1|2|126|127) ;; *) exit $s;; esac; done; echo {NO_PYTHON} >&2; "
    # Ending with our code unread makes podman reset the link, and drop what it has yet to pass on.
    "sleep 1 2>/dev/null; exit 1"
)
_PYTHONS_WITHOUT_SHELL = ("python3", "/opt/venv/bin/python", "/opt/env/bin/python", "python")


def start_commands(env: str | None) -> list[list[str]]:
    """Commands that start our code; the later ones are for a container without a shell."""
    near_env = []
    if env and not env.startswith("-"):
        is_python = os.path.basename(env).startswith("python")
        near_env = [env] if is_python else [env.partition("/lib/python")[0] + "/bin/python"]
    return [
        ["sh", "-c", _FIND_PYTHON, "sh", GREET_AND_BOOT, *near_env],
        *(
            [python, "-I", "-S", "-B", "-c", GREET_AND_BOOT]
            for python in (*near_env, *_PYTHONS_WITHOUT_SHELL)
        ),
    ]


def opening(pulse: float, patience: float) -> bytes:
    """What a target's Python reads first: the boot program, all of `_target`, and the server's settings."""
    program, modules = _packed_code()
    return _PREAMBLE + marshal.dumps((program, modules, pulse, patience), 2)


@functools.cache
def _packed_code() -> tuple[bytes, bytes]:
    """The source of the boot program, and the compressed sources of `_target` by their paths inside it."""
    files = {path.removeprefix("_target/"): source for path, source in package_sources("_target").items()}
    return files["rpc/boot.py"], zlib.compress(marshal.dumps(files, 2))
