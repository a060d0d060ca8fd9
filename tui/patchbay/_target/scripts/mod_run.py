"""The input for one run of a mod, and the variables and folders that mods expect."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ..core.errors import PatchbayError
from ..core.install import BESIDE, MODS_FOLDER, Install, is_program, path_problem
from ..core.requests import Change
from ..system.files import bytes_or_empty, create_file, is_within
from . import python_watch, sed_watch

# Where the images that mods are written for keep vLLM.
USUAL_SITES = (
    "/usr/local/lib/python3.12/dist-packages",
    "/opt/venv/lib/python3.12/site-packages",
    "/opt/env/lib/python3.12/site-packages",
)
OUR_FOLDER = "/run/patchbay"  # holds our tools and logs in a throw-away system
_WATCH_FILE = f"{OUR_FOLDER}/watch"
FAILED_STEPS = f"{OUR_FOLDER}/failed"
_TOOLS = f"{OUR_FOLDER}/tools"
_MORE_TOOLS = f"{_TOOLS}/more"  # only for a second run, whose bytes are not kept
EXCUSED = ": excused"  # A script's second run has this command wherever it would ignore a failure.
# Every bash of the run reads this first. It logs the commands at which `set -e` would have stopped.
_STEP_WATCH = b"""\
[ -z "${PATCHBAY_BASH_ENV:-}" ] || . "$PATCHBAY_BASH_ENV"
_patchbay_log() { printf "%s\\0" "${0##*/}:$1 $BASH_SUBSHELL $2" >> "$PATCHBAY_STEPS"; }
_patchbay_step() {
    case $BASH_COMMAND in
        *": excused") _patchbay_log "$1" "$_patchbay_last";;
        *) _patchbay_last=$BASH_COMMAND;;
    esac
}
set -E
trap '_patchbay_log "$LINENO" "$BASH_COMMAND" "$_"' ERR
[ -z "${PATCHBAY_EXCUSES:-}" ] || { set -T; trap '_patchbay_step "$LINENO" "$_"' DEBUG; }
"""
_SED = b"""\
#!/bin/sh
PATH="${PATH%%"${0%/*}":*}${PATH#*"${0%/*}":}"
case " $*" in *" -"*i*) python3 -IS "${0%/*}/sed_watch.py" "$@" </dev/null >/dev/null 2>&1;; esac
exec sed "$@"
"""
_PERL = b"""\
#!/bin/sh
PATH="${PATH%%"${0%/*}":*}${PATH#*"${0%/*}":}"
texts() { for word do [ ! -f "$word" ] || cat -- "$word"; done; echo .; }
before=. edit= last=
for word do
    case $last in -*[eE]) edit=$word;; *) case $word in -i*|-[0-9lnpw]*i*) before=$(texts "$@");; esac;; esac
    last=$word
done
perl "$@" || exit
[ "$before" = "$(texts "$@")" ] && sign=- || sign=+
[ "$before" = . ] || printf '%s\\0' "$sign$edit" >> "$PATCHBAY_STEPS.perl"
"""
# Commands that ask something, tidy up or pass a status on. Their failure leaves no work undone.
_NO_STEP = re.compile(
    r"\w+=\"?(?:\$\(|`)|\[|\(\(|.*--(?:dry-run|check|status|version)\b|(?:sudo )?(?:test|let|read|return|exit"
    r"|diff|[ef]?grep|cmp|which|command|type|ls|rm|rmdir|p?kill|pgrep|head|tail|wc|shift|unset|nvidia-smi"
    r"|find(?!.* (?:sed|patch) ))\b|(?:echo|printf)\b(?!.*> *[\"$]|.*> */(?!dev/))"
    r"|.*\bpip3? (?:show|list|uninstall)\b"
)
# A subshell is mostly a $(question), so there only these count.
_EDITS = re.compile(r"(?:sudo )?(?:cp|mv|patch|git\b.* apply|(?:sed|perl)\b.* -\w*i\w*)\b")


class ModRun(NamedTuple):
    name: str
    argv: list[str]
    files: dict[str, bytes]
    variables: dict[str, str]
    seconds: float
    base: list[Change]  # written first, as earlier mods would have; not counted as this mod's work
    at: str | None = None  # a second place for its files, where its script expects them
    # By full path, what the earlier mods of a sequence left outside the packages. None outside a sequence.
    leftovers: dict[str, bytes] | None = None

    @property
    def arguments(self) -> list[str]:
        """What follows the script's own name in `argv`."""
        scripts = [index for index, word in enumerate(self.argv) if word.removeprefix("./") in self.files]
        return self.argv[scripts[0] + 1 :] if scripts else self.argv[1:]

    @property
    def folder(self) -> str:
        return f"{MODS_FOLDER}/{self.name}"

    @property
    def homes(self) -> list[str]:
        return [self.folder, self.at.rstrip("/")] if self.at else [self.folder]

    @property
    def placed(self) -> dict[str, bytes]:
        """Every file that is put outside the packages for this run, by full path."""
        files = self.files.items()
        own = {os.path.normpath(f"{home}/{name}"): text for home in self.homes for name, text in files}
        return {**(self.leftovers or {}), **own}

    def require_safe_names(self) -> None:
        own = [name.removeprefix(BESIDE) for name in self.files]
        for name in (self.name, *own, *(path[1:] for path in self.placed)):
            if problem := path_problem(name):
                raise PatchbayError(f"The mod's file {name!r} {problem}, so the mod was not run.")

    def unpack(self, root: str) -> None:
        """Writes the `placed` files into the throw-away system at `root`.

        Zips and Windows lose execute bits, so whatever looks like a program gets one.
        """
        for path, content in {**self.placed, **_watch_files()}.items():
            if not is_within(os.path.realpath(os.path.dirname(root + path)), root or "/"):
                raise PatchbayError(f"{path} is behind a link that leaves the sandbox, so nothing was run.")
            with suppress(FileNotFoundError):
                os.unlink(root + path)
            runs = is_program(content) or os.path.splitext(path)[1] in ("", ".sh")
            create_file(root + path, content, 0o755 if runs else 0o644)
            os.utime(root + path, (0, time.time()))  # so that `unread` can tell

    def unread(self, root: str) -> list[str]:
        """Those of its files that the run never opened. Empty if the file system does not note reads."""

        def is_unread(path: str) -> bool:
            return os.path.lexists(path) and os.lstat(path).st_atime == 0

        unread = [
            name for name in self.files if all(is_unread(f"{root}{home}/{name}") for home in self.homes)
        ]
        return unread if len(unread) < len(self.files) else []


def _watch_files() -> dict[str, bytes]:
    files = {_WATCH_FILE: _STEP_WATCH, f"{_TOOLS}/sed": _SED, f"{_MORE_TOOLS}/perl": _PERL}
    for name, module in ((f"{_TOOLS}/sed_watch", sed_watch), (f"{_MORE_TOOLS}/sitecustomize", python_watch)):
        loader: Any = module.__loader__  # The source may be in a folder, in a zip or in memory.
        files[f"{name}.py"] = loader.get_source(module.__name__).encode()
    return files


def watching_steps(inherited: Mapping[str, str], root: str = "") -> dict[str, str]:
    """The variables that make bash and sed log what fails. `root` holds the log, outside a sandbox."""
    if root:
        for path, content in _watch_files().items():
            create_file(root + path, content, 0o755)
    watching = {
        "BASH_ENV": root + _WATCH_FILE,
        "PATCHBAY_BASH_ENV": inherited.get("BASH_ENV", ""),
        "PATCHBAY_STEPS": root + FAILED_STEPS,
        "PATH": f"{root}{_TOOLS}:{inherited.get('PATH', os.defpath)}",
    }
    if "PATCHBAY_EXCUSES" in inherited:
        watching["PATH"] = f"{_MORE_TOOLS}:{watching['PATH']}"
        watching["PYTHONPATH"] = f"{_MORE_TOOLS}:{inherited.get('PYTHONPATH', '')}".rstrip(":")
    return watching


def _log(path: str) -> list[str]:
    return list(dict.fromkeys(os.fsdecode(bytes_or_empty(path)).split("\0")[:-1]))


def failed_steps(root: str) -> list[str]:
    """Where a command failed and the script went on regardless, as `run.sh:12`."""
    failed = []
    for entry in _log(root + FAILED_STEPS):
        if found := re.match(r"(?s)(.*?:\d+) (\d+) (.*)", entry):
            place, depth, command = found.groups()
            if not _NO_STEP.match(command) and (depth == "0" or _EDITS.match(command)):
                failed.append(place)
    return list(dict.fromkeys(failed))


def idle_edits(root: str, changes: Iterable[Change]) -> list[tuple[str, str]]:
    """The tool and text of each edit that changed none of the files that it was ever given."""

    def idle(tool: str) -> list[str]:
        log = _log(f"{root}{FAILED_STEPS}.{tool}")
        return [entry[1:] for entry in log if f"+{entry[1:]}" not in log]

    def only_tidies(edit: str) -> bool:
        """Whether it converts line ends, or deletes what an earlier run would have added."""
        deletion = re.fullmatch(r"/\^?(.+?)\$?/(?:,.*)?\s*d", edit)
        text = os.fsencode(deletion[1].replace("\\", "")) if deletion else b""
        is_added = any(text in (after or b"") and text not in (before or b"") for _, before, after in changes)
        return is_added or bool(re.match(r"s.\\r\$?\W\W", edit))

    in_place = [
        (f"{tool} -i", edit) for tool in ("sed", "perl") for edit in idle(tool) if not only_tidies(edit)
    ]
    return [*in_place, *(("replacing", edit) for edit in idle("python"))]


def variables(install: Install, site: str) -> dict[str, str]:
    """The variables that mods use to find vLLM, when its site-packages is mounted at `site`."""
    package = install.package_dir if site == install.site_packages else f"{site}/vllm"
    return {
        "VLLM_ROOT": package,
        **dict.fromkeys(("PYTHON_ROOT", "VLLM_SITE_PACKAGES", "SITE_PACKAGES"), os.path.dirname(package)),
        "PYTHONDONTWRITEBYTECODE": "1",
        **({} if install.python else {"PYTHONPATH": site}),
    }


def is_temporary(path: str) -> bool:
    return path.startswith(("/tmp/", "/var/tmp/"))


def python_of(install: Install) -> str:
    return install.python or os.path.realpath(sys.executable)


def python_shim(install: Install) -> bytes:
    """A shell script that runs the install's Python.

    A link would not do: Python finds its venv by the path that it was started with.
    """
    quoted = python_of(install).replace("'", "'\\''")
    return os.fsencode(f"#!/bin/sh\nexec '{quoted}' \"$@\"\n")
