"""A build context that bakes the patches into an image."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from patchbay._ops.export import mod
from patchbay._ops.export.exact_hunks import ExactPatches
from patchbay._target.core.errors import UsageError
from patchbay._target.core.install import digest

if TYPE_CHECKING:
    from patchbay._ops.export.export import ExportOptions

USE = "Build it with: docker build --build-arg BASE_IMAGE=IMAGE --tag NAME {output}"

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


def render(lowered: ExactPatches, order: ExportOptions) -> dict[str, bytes]:
    image = order.base_image
    if image is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:/@-]*", image):
        raise UsageError(
            f"{image!r} is not the name of an image.", next_step="Give one such as vllm-node:latest."
        )
    files = mod.render(lowered, order)
    dockerfile = _DOCKERFILE.format(
        about=mod.describe(lowered),
        default=f"={image}" if image else "",
        folder=f"/usr/local/share/patchbay/{digest(files['mod/patches.json'])[:12]}",
    )
    return {"Dockerfile": dockerfile.encode(), **{f"patches/{name}": data for name, data in files.items()}}
