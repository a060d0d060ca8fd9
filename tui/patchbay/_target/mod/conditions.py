"""Checks a build against a patch's conditions, as `apply` does."""

from __future__ import annotations

from ..core.digests import digest
from ..core.string_literals import has_strings
from ..core.versions import admits
from .build import Build, FileTable
from .bundle import Needs


def is_upstream(needs: Needs, build: Build, untouched: bool) -> bool:
    """Whether an `[[upstream]]` table says that the build has the change already.

    `untouched` means that none of the patch's edits is found in the files.
    """
    for clue in needs.upstream_if:
        content, shipped = build.beneath_patches(clue.path), build.snapshot.shipped.get(clue.path)
        is_theirs = untouched or shipped == digest(content)
        if (is_theirs and has_strings(clue.path, content, clue.strings)) if clue.strings else shipped:
            return True
    return False


def unmet(needs: Needs, build: Build, files: FileTable) -> list[str]:
    """One message for each of the patch's conditions that the build fails.

    `files` have the mod's earlier patches on.
    """
    install = build.install
    present = [path for path, content in files.items() if content is not None] if needs.free_folders else []
    causes = [
        f"{name} is not installed."
        for name in needs.packages
        if name not in build.snapshot.packages
        and not any(path.startswith(f"{name}/") for path in files if files[path])
    ]
    causes += [
        f"{clue.path} is missing" + "".join(f", or lacks {text!r}" for text in clue.strings) + "."
        for clue in needs.requires
        if not has_strings(clue.path, build.beneath_patches(clue.path), clue.strings)
    ]
    if needs.versions and install.vllm_version and not admits(needs.versions, install.vllm_version):
        causes.append(f"it is for vLLM {needs.versions}, and this is {install.vllm_version}.")
    for folder in needs.free_folders:
        taken = [path for path in present if path.startswith(f"{folder}/")]
        causes += [f"{folder}: the name is taken; it holds {path}." for path in taken[:1]]
    if needs.hooked_modules and not install.reads_pth:
        causes.append(f"its hook cannot fire: Python does not run the .pth files in {install.site_packages}.")
    return causes


def absent_modules(needs: Needs, build: Build, files: FileTable) -> list[str]:
    """One message for each vLLM module that the patch hooks and the build lacks.

    `files` have this patch on too, since it may add the module that it hooks.
    """
    return [
        f"its hook cannot fire: this build has no module {module}."
        for module in needs.hooked_modules
        if module.startswith("vllm.") and module not in build.modules
        if not any(files.get(path) is not None for path in module_paths(module))
    ]


def module_paths(module: str) -> list[str]:
    stem = module.replace(".", "/")
    return [f"{stem}.py", f"{stem}/__init__.py", stem, f"{stem}.abi3.so"]
