"""How our code gets to a target that has only Python: the command that starts it, and its modules."""

from __future__ import annotations

import functools
import marshal
import os
import re
import sys
from collections.abc import Iterable

from patchbay._target.rpc import boot, server, wire
from patchbay._transports import sources

GREETING = re.compile(rb"\x01patchbay (\S+) (\d+)\n")
OUR_BYTECODE = f"{sys.implementation.cache_tag}-{sys.version_info.releaselevel}"
NO_PYTHON = "patchbay: no Python"

# Both programs are one line without ', \ or !, so that they survive any login shell.
_GREET_AND_BOOT = (
    "import sys,os,marshal;"
    "sys.version_info<(3,9) and os._exit(2);"
    'print(chr(1)+"patchbay",sys.implementation.cache_tag+"-"+sys.version_info[3],os.geteuid(),flush=True);'
    'i=open(os.dup(0),"rb");'
    "i.peek(1) or os._exit(0);"
    "sys.excepthook=lambda *e:(sys.__excepthook__(*e),os._exit(70));"
    "m,*t=marshal.load(i);"
    f'exec(marshal.loads(m["{wire.module_of(boot.start)}"]));'
    "start(m,i,*t)"
)
# Status 1, 2, 126 or 127 is from a Python that is too old or broken, before it read anything.
_FIND_PYTHON = (
    'boot=$1; shift; for p in python3 python "$@" "$VIRTUAL_ENV/bin/python3" /opt/venv/bin/python '
    "/opt/*/bin/python3 /usr/local/bin/python3 /usr/bin/python3 /venv/bin/python /app/.venv/bin/python "
    '/workspace/.venv/bin/python "$HOME/.venv/bin/python" "$HOME/venv/bin/python" '
    "/usr/local/bin/python3.*[0-9] /usr/bin/python3.*[0-9]; do "
    'command -v "$p" >/dev/null || continue; "$p" -I -S -B -c "$boot"; s=$?; '
    f"case $s in 1|2|126|127) ;; *) exit $s;; esac; done; echo {NO_PYTHON} >&2; exit 1"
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

    def __init__(self, bytecode: str) -> None:
        self._compiled = bytecode == OUR_BYTECODE  # which spares the target most of its work
        self._sent: set[str] = set()

    def opening(self, pulse: float, patience: float) -> bytes:
        modules = self.missing([wire.module_of(boot.start), wire.module_of(server.serve)])
        return marshal.dumps((modules, wire.name_of(server.serve), pulse, patience), 2)

    def missing(self, modules: Iterable[str]) -> dict[str, bytes]:
        """Those of `modules`, and of what they may import, that have yet to be sent."""
        unsent = sorted(sources.with_imports(modules) - self._sent)
        self._sent.update(unsent)
        return {module: _packed(module, self._compiled) for module in unsent}


@functools.cache
def _packed(module: str, compiled: bool) -> bytes:
    if compiled:
        return marshal.dumps(sources.loader(module).get_code(module))
    return marshal.dumps(sources.source(module), 2)
