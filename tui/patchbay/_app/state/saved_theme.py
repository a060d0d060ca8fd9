"""The colour theme that was chosen last, kept between runs."""

from __future__ import annotations

import os

from patchbay._ops.user_folders import state_dir
from patchbay._target.system.durable_writes import replace_file
from patchbay._target.system.safe_reads import text_or_empty


def saved_theme() -> str:
    return text_or_empty(os.path.join(state_dir(), "theme")).strip()


def save_theme(name: str) -> None:
    replace_file(os.path.join(state_dir(), "theme"), f"{name}\n".encode())
