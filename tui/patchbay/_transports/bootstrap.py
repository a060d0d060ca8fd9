"""How our code gets to a target that has only Python: the command that starts it, and its modules."""

from __future__ import annotations

import functools
import marshal
import os
import re
import zlib
from collections.abc import Iterable

from patchbay._target.rpc import boot, server, wire
from patchbay._transports import sources

GREETING = re.compile(rb"\x01patchbay (\d+)\n")
NO_PYTHON = "patchbay: no Python"
INPUT_TAKEN_STATUS = 97
# Our code is sent before Python is known to be there. Should a login read it instead, this comes first:
# to a question it says no, and a shell that runs it ends.
_PREAMBLE = f"no=1; exit {INPUT_TAKEN_STATUS}\n".encode() * 16 + b"\0"

# Both programs are one line without ', \ or !, so that they survive any login shell.
_GREET_AND_BOOT = (
    "import sys,os,marshal,zlib;"
    "sys.version_info<(3,9) and os._exit(2);"
    # Over SSH, our code comes a round trip after Python starts, so what it needs is imported meanwhile.
    "import __future__,binascii,fcntl,fnmatch,hashlib,importlib.machinery,json,pwd,signal,threading,typing;"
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
        ["sh", "-c", _FIND_PYTHON, "sh", _GREET_AND_BOOT, *near_env],
        *(
            [python, "-I", "-S", "-B", "-c", _GREET_AND_BOOT]
            for python in (*near_env, *_PYTHONS_WITHOUT_SHELL)
        ),
    ]


class Shipment:
    """The modules that one connection has been sent."""

    def __init__(self) -> None:
        self._sent: set[str] = set()

    def opening(self, pulse: float, patience: float) -> bytes:
        program, modules = (
            sources.source(wire.module_of(boot.start)),
            self.missing([wire.module_of(server.serve)]),
        )
        return _PREAMBLE + marshal.dumps((program, modules, wire.name_of(server.serve), pulse, patience), 2)

    def missing(self, modules: Iterable[str]) -> dict[str, bytes]:
        """Packs those of `modules`, and of what they may import, that have yet to be sent.

        They then count as sent.
        """
        unsent = sorted(sources.with_imports(modules) - self._sent)
        self._sent.update(unsent)
        return {module: _packed(module) for module in unsent}


@functools.cache
def _packed(module: str) -> bytes:
    """A module's bytecode and source, compressed.

    Both go, since asking which Python the target has would cost a round trip.
    """
    forms = (marshal.dumps(sources.loader(module).get_code(module)), sources.source(module))
    return marshal.dumps((boot.BYTECODE, *(zlib.compress(form, 1) for form in forms)), 2)
