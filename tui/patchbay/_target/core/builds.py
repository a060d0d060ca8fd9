"""What a version number says about where a build came from."""

from __future__ import annotations

import re

from .install import Install


def commit_of(version: str | None) -> str | None:
    """The commit that a source build names, as 0.22.1rc1.dev124+gace95c9cf.d20260603 does."""
    found = re.search(r"[+.]g([0-9a-f]{7,40})(\.|$)", version or "")
    return found[1] if found else None


def is_source_build(install: Install) -> bool:
    """Whether it was built from a checkout, so that no package index could give it back."""
    version = install.vllm_version or ""
    return install.editable or "dev" in version or commit_of(version) is not None
