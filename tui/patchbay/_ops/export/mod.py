"""A folder with `run.sh`, as the Spark launchers take. No name from a patch goes into the script."""

from __future__ import annotations

import posixpath

from patchbay._ops.export.contents import Contents
from patchbay._target.mod.bundle import encode
from patchbay._target.mod.main import main
from patchbay._target.rpc.boot import PACKAGE
from patchbay._target.rpc.wire import module_of
from patchbay._transports import sources
from patchbay._version import __version__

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

_MAIN = f"""\
import os
import sys

from {PACKAGE}.{module_of(main)} import main

sys.exit(main(__loader__.get_data(os.path.join(os.path.dirname(__file__), "patches.json")), sys.argv[1:]))
"""

_README = """\
# vLLM patches

{about}

    ./run.sh [--env PATH] [--dry-run] [--keep-caches]

It needs only Python 3.9 or later, and finds vLLM by itself; `PATCHBAY_ENV` names one among several. Every
hunk fits exactly and every file compiles, or it exits with status 1 and changes nothing. A second run changes
nothing. It sets aside what vLLM compiled from other code, unless you give `--keep-caches`. Patchbay can later
show, undo or revert what it did. The hunks are in `mod/patches.json`.
"""


def render(contents: Contents, base_image: str | None) -> dict[str, bytes]:
    return {
        "README.md": _README.format(about=describe(contents)).encode(),
        "run.sh": _RUN.encode(),
        **{f"mod/{name}": content for name, content in program(contents).items()},
    }


def describe(contents: Contents) -> str:
    """One line that is safe in any comment: ids and versions are cut down to plain characters."""
    versions, ids = (
        ", ".join("".join(c if c.isalnum() or c in "._+-" else "?" for c in name) for name in names)
        for names in (contents.versions or ["unknown"], contents.ids)
    )
    return f"Exported by Patchbay {__version__} for vLLM {versions}: {ids}."


def program(contents: Contents) -> dict[str, bytes]:
    """The files of the mod's Python program, by name. They run as a folder or as a zip."""
    modules = sorted(sources.with_imports([module_of(main)]))
    code = {f"{PACKAGE}/{sources.file_name(module)}": sources.source(module) for module in modules}
    folders = {f"{posixpath.dirname(path)}/__init__.py": b"" for path in (f"{PACKAGE}/", *code)}
    return {"__main__.py": _MAIN.encode(), "patches.json": encode(contents.bundle), **folders, **code}
