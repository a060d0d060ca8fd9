"""The formats of an export: a mod, a Dockerfile, an Ansible role, a diff and a mailbox."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable
from contextlib import suppress
from email.header import Header
from email.utils import formataddr

from patchbay._catalog.journal_record import shareable_patch
from patchbay._diffs.differ import unified
from patchbay._mod.bundle import encode
from patchbay._ops.adopt.convert import as_message
from patchbay._ops.destination import zipped
from patchbay._ops.export.contents import ChangedFile, Commit, Contents
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.core.install import digest, in_workspace
from patchbay._target.system import subprocesses
from patchbay._transports.opening import package_sources
from patchbay._version import __version__

# A folder with `run.sh`, as the Spark launchers take. No name from a patch goes into the script.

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

from patchbay._mod.main import main

program = os.path.dirname(__file__)
sys.exit(main(lambda: __loader__.get_data(os.path.join(program, "patches.json")), program, sys.argv[1:]))
"""

# What a mod carries: import-linter holds it to the standard library, and ruff to Python 3.9.
_PACKAGES = ("_mod", "_pipeline", "_planning", "_catalog", "_edits", "_diffs", "_target")
_LEFT_OUT = (
    "_planning/names/attributes.py",
    "_planning/names/merge_faults.py",
    "_edits/python/libcst_rewrites.py",
)

_MOD_README = """\
# vLLM patches

{about}

    ./run.sh [--env PATH] [--dry-run] [--keep-caches]

It needs only Python 3.9 or later, and finds vLLM by itself; `PATCHBAY_ENV` names one among several. It does
what `patchbay apply` does: every patch fits and every file compiles, or it exits with status 1 and changes
nothing. A second run changes nothing, and a newer export replaces this one. It adds Patchbay's cache hook,
unless you give `--keep-caches`. Patchbay can later show, undo or revert what it did.
The patches are in `mod/patches.json`.
"""


def render_mod(contents: Contents) -> dict[str, bytes]:
    return {
        "README.md": _MOD_README.format(about=describe(contents)).encode(),
        "run.sh": _RUN.encode(),
        **{f"mod/{name}": content for name, content in program(contents).items()},
    }


def describe(contents: Contents) -> str:
    """Describe the export in one line. Unusual characters are replaced, so it is safe in any comment."""
    versions, ids = (
        ", ".join("".join(c if c.isalnum() or c in "._+-" else "?" for c in name) for name in names)
        for names in (contents.versions or ["unknown"], contents.ids)
    )
    return f"Exported by Patchbay {__version__} for vLLM {versions}: {ids}."


def program(contents: Contents) -> dict[str, bytes]:
    """The files of the mod's Python program, by name. They run as a folder or as a zip."""
    code = {
        f"patchbay/{path}": source
        for package in _PACKAGES
        for path, source in package_sources(package).items()
        if not path.startswith(_LEFT_OUT)
    }
    entry = {"__main__.py": _MAIN.encode(), "patches.json": encode(contents.bundle)}
    return {**entry, "patchbay/__init__.py": b"", **code}


# A build context that bakes the patches into an image.

_DOCKERFILE = """\
# {about}
# docker build --build-arg BASE_IMAGE=IMAGE --tag NAME .
ARG BASE_IMAGE{default}
FROM ${{BASE_IMAGE}}
# Name one vLLM among several with --build-arg PATCHBAY_ENV=PATH.
ARG PATCHBAY_ENV=""
# If the base image's USER may not write to vLLM, add `USER root` here and its own USER at the end.
COPY patches {folder}
RUN ["/bin/sh", "{folder}/run.sh"]
"""


def render_dockerfile(contents: Contents) -> dict[str, bytes]:
    image = contents.base_image
    if image is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:/@-]*", image):
        raise UsageError(
            f"{image!r} is not the name of an image.", next_step="Give one such as vllm-node:latest."
        )
    files = render_mod(contents)
    dockerfile = _DOCKERFILE.format(
        about=describe(contents),
        default=f"={image}" if image else "",
        folder=f"/usr/local/share/patchbay/{digest(files['mod/patches.json'])[:12]}",
    )
    return {"Dockerfile": dockerfile.encode(), **{f"patches/{name}": data for name, data in files.items()}}


# An Ansible role that runs the mod's program. No name from a patch goes where Ansible would template it.

_DEFAULTS = """\
---
# A venv, interpreter, site-packages or vllm folder on the host. Empty: the role finds vLLM by itself.
patchbay_env: ""
# Any Python 3.9 or later on the host.
patchbay_python: python3
"""

_TASKS = """\
---
# {about}
# `ansible_check_mode` knows only of --check. A task that cannot run in check mode is skipped however that
# mode was asked for: on the command line, or by the play, a block or the role.
- name: Find out whether this is check mode
  ansible.builtin.raw: "true"
  register: patchbay_probe
  changed_when: false

- name: Apply the vLLM patches
  ansible.builtin.script:
    cmd: "patches.pyz{{{{ ' --dry-run' if patchbay_probe is skipped else '' }}}}"
    executable: "{{{{ patchbay_python | quote }}}} -I -S -B"
  environment:
    PATCHBAY_ENV: "{{{{ patchbay_env }}}}"
  # In check mode it still runs, and writes nothing.
  check_mode: false
  register: patchbay_result
  changed_when: patchbay_result.stdout_lines | select('match', '(changed|would change):') | list | length > 0
"""

_ROLE_README = """\
# vLLM patches

{about}

    - hosts: sparks
      become: true
      roles: [this-folder]

On each host all the patches are applied or none; drift fails the task. It reports `changed` only when it
wrote, or in check mode would write. Restart vLLM when `patchbay_result is changed`.
The variables are in `defaults/main.yml`. `files/patches.pyz` is a zip; its `patches.json` holds the hunks.
"""


def render_ansible(contents: Contents) -> dict[str, bytes]:
    about = describe(contents)
    return {
        "README.md": _ROLE_README.format(about=about).encode(),
        "defaults/main.yml": _DEFAULTS.encode(),
        "tasks/main.yml": _TASKS.format(about=about).encode(),
        "files/patches.pyz": zipped(program(contents)),
    }


# One diff that `git apply` and `patch -p1` accept in site-packages.


def render_diff(contents: Contents) -> bytes:
    if outside := [file.change.path for file in contents.files if in_workspace(file.change.path)]:
        title = "A diff cannot hold files in the server's working folder, so nothing was exported."
        raise PatchbayError(title, outside, "Use the mod format.")
    return f"{describe(contents)}\n\n".encode() + git_diff(contents.files)


def git_diff(files: Iterable[ChangedFile]) -> bytes:
    """One git-style diff of these files.

    Removals come first, since a file may make way for a folder of its name.
    """
    ordered = sorted(files, key=lambda file: file.change.after is not None)
    return b"".join(unified(*change, exact=True, executable=executable) for change, executable in ordered)


# A mailbox with one commit for each patch, as `git am` takes it in a checkout of vLLM.

_START = f"From {'0' * 40} Mon Sep 17 00:00:00 2001"  # git's fixed date, by which tools know its mails
_GIT_SECONDS = 5


def render_mail(contents: Contents) -> bytes:
    paths = [file.change.path for commit in contents.commits for file in commit.files]
    if outside := sorted({path for path in paths if not path.startswith("vllm/")}):
        title = "These files are no part of a vLLM checkout, so nothing was exported."
        raise PatchbayError(title, outside, "Leave their patches out, or use the diff or mod format.")
    author, total = _author(), len(contents.commits)
    return b"".join(
        _mail(commit, author, f"[PATCH {number}/{total}]" if total > 1 else "[PATCH]")
        for number, commit in enumerate(contents.commits, 1)
    )


def _mail(commit: Commit, author: str, label: str) -> bytes:
    patch = shareable_patch(commit.patch)
    title = patch.title or patch.id
    subject = title if title.isascii() else Header(title, "utf-8").encode()
    message = as_message(patch.about) + "\n" if patch.about else ""
    body = f"{message}---\n".encode() + git_diff(commit.files)
    # git am drops carriage returns from a plain mail.
    is_plain = b"\r" not in body and b"\0" not in body
    headers = [
        _START,
        f"From: {author}",
        f"Subject: {label} {subject}",
        f"X-Patchbay-Id: {patch.id}",
        "MIME-Version: 1.0",
        "Content-Type: text/plain; charset=UTF-8",
        f"Content-Transfer-Encoding: {'8bit' if is_plain else 'base64'}",
    ]
    return "\n".join([*headers, "", ""]).encode() + (body if is_plain else base64.encodebytes(body)) + b"\n"


def _author() -> str:
    """Return the operator's git identity, or a placeholder."""
    with suppress(OSError, UnicodeError):
        status, output, _ = subprocesses.run(["git", "var", "GIT_AUTHOR_IDENT"], _GIT_SECONDS)
        if status == 0 and (known := re.match(r"(.+) <(.+)>", output.decode())):
            return formataddr((known[1], known[2]))
    return "Patchbay <patchbay@localhost>"
