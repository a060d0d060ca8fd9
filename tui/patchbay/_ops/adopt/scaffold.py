"""A new patch that already works, to be edited into a real one."""

from __future__ import annotations

from patchbay._catalog.storage import save

_MANIFEST = '''\
title = "Say in one line what this does"
about = """
Why it exists, and when to drop it."""
probe = "probe.py"
# versions = ">=0.20"
# needs = ["another-patch"]
# conflicts = ["a-rival-patch"]

# A harmless edit, to replace with your own. Paths start with a package's name.
[[edit]]
kind = "append"
file = "vllm/__init__.py"
code = 'SCAFFOLDED_PATCH = "{id}"'

# [[edit]]
# kind = "replace"              # old occurs exactly once
# file = "vllm/envs.py"
# old = "..."
# new = "..."

# [[edit]]
# kind = "diff"
# from = "fix.diff"             # beside this file

# [[edit]]
# kind = "add-file"
# file = "vllm/helper.py"
# from = "helper.py"

# Further kinds: add-tree, add-import, set-argument, add-entries, add-definition,
# rewrite-statements and runtime-hook. See "Writing a patch" in the manual.
'''

_PROBE = '''\
"""`patchbay verify` runs this with the environment's Python. It should fail without the patch."""

import vllm

assert getattr(vllm, "SCAFFOLDED_PATCH", None) == "{id}", "the patch is not in effect"
'''


def scaffold(catalog_folder: str, patch_id: str) -> str:
    """Writes a small working patch with a probe into the catalog, and returns its folder."""
    files = {"patch.toml": _MANIFEST, "probe.py": _PROBE}
    return save(
        catalog_folder, patch_id, {name: text.format(id=patch_id).encode() for name, text in files.items()}
    )
