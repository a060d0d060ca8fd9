"""A folder with `run.sh`, as the Spark launchers take. No name from a patch goes into the script."""

from __future__ import annotations

import ast
from importlib import resources
from typing import TYPE_CHECKING

from ... import _writer
from ..._version import __version__
from ..._writer.mod_bundle import encode
from .lowering import Lowered

if TYPE_CHECKING:
    from .operation import Order

USE = "Give it to your launcher as a mod, or run its run.sh where vLLM is: {output}"

_RUN = """\
#!/bin/sh
# Applies the patches in mod/patches.json to the installed vLLM: all of them or none. Safe to run twice.
case $0 in */*) here=${0%/*} ;; *) here=. ;; esac
case $here in /*) ;; *) here=./$here ;; esac
for python in python3 python "$VIRTUAL_ENV/bin/python" /opt/*/bin/python /opt/*/bin/python3 \\
    /venv/bin/python /app/.venv/bin/python /workspace/.venv/bin/python /usr/local/bin/python3 \\
    /usr/bin/python3 /usr/local/bin/python3.*[0-9] /usr/bin/python3.*[0-9]; do
    if "$python" -I -S -B -c 'import sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null; then
        exec "$python" -I -S -B "$here/mod" "$@"
    fi
done
echo "This mod needs Python 3.9 or later, and found none. Put one on PATH." >&2
exit 1
"""

_MAIN = """\
import os
import sys

from patchbay_writer.mod_main import main

sys.exit(main(__loader__.get_data(os.path.join(os.path.dirname(__file__), "patches.json")), sys.argv[1:]))
"""

_README = """\
# vLLM patches

{about}

    ./run.sh [--env PATH] [--dry-run]

It needs only Python 3.9 or later, and finds vLLM by itself; `PATCHBAY_ENV` names one among several. Every
hunk fits exactly and every file compiles, or it exits with status 1 and changes nothing. A second run changes
nothing. Patchbay can later show, undo or revert what it did. The hunks are in `mod/patches.json`.
"""


def render(lowered: Lowered, order: Order) -> dict[str, bytes]:
    return {
        "README.md": _README.format(about=describe(lowered)).encode(),
        "run.sh": _RUN.encode(),
        **{f"mod/{name}": content for name, content in program(lowered).items()},
    }


def describe(lowered: Lowered) -> str:
    """One line that is safe in any comment: ids and versions are cut down to plain characters."""
    names = [*lowered.ids, lowered.bundle.vllm_version or "unknown"]
    *ids, version = ("".join(c if c.isalnum() or c in "._+-" else "?" for c in name) for name in names)
    return f"Exported by Patchbay {__version__} from vLLM {version}: {', '.join(ids)}."


def program(lowered: Lowered) -> dict[str, bytes]:
    """What Python runs, as a folder or a zip."""
    sources = {f"patchbay_writer/{name}.py": source for name, source in _writer_sources().items()}
    return {"__main__.py": _MAIN.encode(), "patches.json": encode(lowered.bundle), **sources}


def _writer_sources() -> dict[str, bytes]:
    sources: dict[str, bytes] = {}
    waiting = ["__init__", "mod_main"]
    while waiting:
        name = waiting.pop()
        if name not in sources:
            sources[name] = resources.files(_writer).joinpath(f"{name}.py").read_bytes()
            for node in ast.walk(ast.parse(sources[name])):
                if isinstance(node, ast.ImportFrom) and node.level:
                    waiting += [node.module] if node.module else [alias.name for alias in node.names]
    return sources
