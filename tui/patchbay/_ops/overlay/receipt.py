"""`receipt.json`: what an overlay was made from, and what it holds."""

from __future__ import annotations

import json
import os
from typing import Any

from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.paths import path_problem
from patchbay._target.system.safe_reads import MAX_METADATA_BYTES, cause_of, read_regular

NAME = "receipt.json"
SCHEMA = 1
# In the order of Receipt's fields. They are spelled out, since they are a stored format.
_KEYS = (
    *("patches", "full", "target", "site_packages", "vllm_version"),
    *("builds", "covers", "input_sha256", "output_sha256"),
)


class Receipt(NamedTuple):
    patches: list[str]
    full: bool
    target: str
    site_packages: str
    vllm_version: str | None
    builds: dict[str, str]  # by package, a digest that tells one build of it from another
    covers: dict[str, str]  # each file or folder of the install that the overlay hides, and its real path
    input_sha256: dict[str, str]  # every file that the install had there
    output_sha256: dict[str, str]  # every file of the overlay

    def document(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **dict(zip(_KEYS, self, strict=True))}


def read(folder: str) -> Receipt:
    path = os.path.join(folder, NAME)
    try:
        document = json.loads(read_regular(path, MAX_METADATA_BYTES))
    except OSError as error:
        way = Hint("Name an overlay's folder, or make one", "overlay", ("ID",), flags=("--output", "DIR"))
        raise PatchbayError(f"Cannot read {path}: {cause_of(error)}.", next_step=way) from error
    except (ValueError, RecursionError) as error:
        raise _damaged(path, "it is not JSON") from error
    if not isinstance(document, dict) or not isinstance(document.get("schema"), int):
        raise _damaged(path, "it has no schema")
    if document["schema"] > SCHEMA:
        raise PatchbayError(f"{path} is from a newer Patchbay.", next_step="Upgrade Patchbay to check it.")
    for key in _KEYS:
        if not _is_sound(key, document.get(key)):
            raise _damaged(path, f"{key} is missing or malformed")
    return Receipt(*(document[key] for key in _KEYS))


def _is_sound(key: str, value: object) -> bool:
    if key == "full":
        return isinstance(value, bool)
    if key == "patches":
        return isinstance(value, list) and all(map(_is_text, value))
    if key in ("target", "site_packages", "vllm_version"):
        return _is_text(value) or (key == "vllm_version" and value is None)
    return isinstance(value, dict) and all(
        not path_problem(p) and _is_text(text) for p, text in value.items()
    )


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value.isprintable()


def _damaged(path: str, cause: str) -> PatchbayError:
    return PatchbayError(f"{path} is damaged: {cause}.", next_step="Build the overlay again.")
