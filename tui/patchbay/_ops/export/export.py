"""Exports patches from one environment, which is only read."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._ops.environments import Environment
from patchbay._ops.export.exact_hunks import ExactPatches, as_exact_hunks
from patchbay._ops.export.output import confirm_free, publish
from patchbay._ops.status import read
from patchbay._ops.write.proposal import Payloads
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.core.hints import Message

FORMATS = ("mod", "diff", "dockerfile", "ansible")


class ExportOptions(NamedTuple):
    ids: Sequence[str]  # none: every applied patch
    format: str
    output: str
    base_image: str | None = None  # for a Dockerfile's FROM


class Exported(NamedTuple):
    output: str
    patches: list[str]
    files: list[str]  # that the patches change
    notes: tuple[Message, ...]
    use: str  # the next step


def export(environment: Environment, catalog: Catalog, order: ExportOptions, payloads: Payloads) -> Exported:
    output = os.path.abspath(order.output)
    confirm_free(order.output, environment)
    lowered, content = render(environment, catalog, order, payloads)
    publish(output, content)
    use = import_module(f".{order.format}", __package__).USE.format(output=shlex.quote(output))
    return Exported(output, lowered.ids, [change.path for change in lowered.changes], lowered.notes, use)


def render(
    environment: Environment, catalog: Catalog, order: ExportOptions, payloads: Payloads
) -> tuple[ExactPatches, bytes | dict[str, bytes]]:
    """One file, or a folder's files by name."""
    if order.format not in FORMATS:
        raise UsageError(f"There is no format called {order.format}.", next_step=f"Use {', '.join(FORMATS)}.")
    reading = read(environment, catalog)
    ids = order.ids or [status.id for status in reading.statuses() if status.is_on]
    if not ids:
        raise PatchbayError("No patch is applied here, so there is nothing to export.", next_step="Name one.")
    lowered = as_exact_hunks(reading, ids, payloads)
    if order.base_image is None and environment.link.name.startswith("image:"):
        order = order._replace(base_image=environment.link.name.removeprefix("image:"))
    return lowered, import_module(f".{order.format}", __package__).render(lowered, order)
