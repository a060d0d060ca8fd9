"""A build context that bakes the patches into an image."""

from __future__ import annotations

import re

from patchbay._ops.export import mod
from patchbay._ops.export.contents import Contents
from patchbay._target.core.digests import digest
from patchbay._target.core.errors import UsageError

_DOCKERFILE = """\
# {about}
# docker build --build-arg BASE_IMAGE=IMAGE --tag NAME .
ARG BASE_IMAGE{default}
FROM ${{BASE_IMAGE}}
# Name one vLLM among several with --build-arg PATCHBAY_ENV=PATH.
ARG PATCHBAY_ENV=""
# If the base image's USER may not write to vLLM, add `USER root` here and its own USER at the end.
COPY patches {folder}
RUN ["/bin/sh", "{folder}/run.sh", "--keep-caches"]
"""


def render(contents: Contents, image: str | None) -> dict[str, bytes]:
    if image is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._:/@-]*", image):
        raise UsageError(
            f"{image!r} is not the name of an image.", next_step="Give one such as vllm-node:latest."
        )
    files = mod.render(contents, image)
    dockerfile = _DOCKERFILE.format(
        about=mod.describe(contents),
        default=f"={image}" if image else "",
        folder=f"/usr/local/share/patchbay/{digest(files['mod/patches.json'])[:12]}",
    )
    return {"Dockerfile": dockerfile.encode(), **{f"patches/{name}": data for name, data in files.items()}}
