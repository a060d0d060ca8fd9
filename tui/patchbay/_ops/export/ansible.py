"""An Ansible role that runs the mod's program. No name from a patch goes where Ansible would template it."""

from __future__ import annotations

from patchbay._ops.destination import zipped
from patchbay._ops.export import mod
from patchbay._ops.export.contents import Contents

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

_README = """\
# vLLM patches

{about}

    - hosts: sparks
      become: true
      roles: [this-folder]

On each host all the patches are applied or none; drift fails the task. It reports `changed` only when it
wrote, or in check mode would write. Restart vLLM when `patchbay_result is changed`.
The variables are in `defaults/main.yml`. `files/patches.pyz` is a zip; its `patches.json` holds the hunks.
"""


def render(contents: Contents, base_image: str | None) -> dict[str, bytes]:
    about = mod.describe(contents)
    return {
        "README.md": _README.format(about=about).encode(),
        "defaults/main.yml": _DEFAULTS.encode(),
        "tasks/main.yml": _TASKS.format(about=about).encode(),
        "files/patches.pyz": zipped(mod.program(contents)),
    }
