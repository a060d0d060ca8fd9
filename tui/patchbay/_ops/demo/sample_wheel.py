"""The sample build as it shipped, so that an audit of it can show and restore an unexplained edit."""

from __future__ import annotations

import os
import zipfile

from patchbay._ops.demo.sample_sources import SHIPPED


def write_sample_wheel(folder: str) -> str:
    path = os.path.join(folder, "sample.whl")
    with zipfile.ZipFile(path, "x") as wheel:
        for name, text in SHIPPED.items():
            wheel.writestr(name, text)
    return path
