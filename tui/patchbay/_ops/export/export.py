"""Exports patches from one environment, which is only read."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence

from patchbay._catalog.catalog import Catalog
from patchbay._ops.destination import confirm_free, publish
from patchbay._ops.environments import Environment
from patchbay._ops.export import ansible, diff, dockerfile, mail, mod
from patchbay._ops.export.contents import Contents, gather_contents
from patchbay._ops.status import read
from patchbay._ops.write.proposal import Payloads
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.core.hints import Message
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.transaction.staged_files import parents


class ExportFormat(NamedTuple):
    render: Callable[[Contents, str | None], bytes | dict[str, bytes]]  # one file, or the files of a folder
    use: str  # the next step
    is_text: bool = False  # one file, for the exporting build alone


FORMATS = {
    "mod": ExportFormat(mod.render, "Give it to your launcher as a mod, or run its run.sh where vLLM is: {}"),
    "diff": ExportFormat(diff.render, "Apply it in site-packages with: patch -p1 < {}", is_text=True),
    "mail": ExportFormat(mail.render, "Commit it in a checkout of vLLM with: git am {}", is_text=True),
    "dockerfile": ExportFormat(
        dockerfile.render, "Build it with: docker build --build-arg BASE_IMAGE=IMAGE --tag NAME {}"
    ),
    "ansible": ExportFormat(ansible.render, "List it under a play's roles; it honours --check: {}"),
}


class ExportOptions(NamedTuple):
    ids: Sequence[str]  # none: every applied patch
    format: str
    output: str
    base_image: str | None = None  # for a Dockerfile's FROM
    releases: Sequence[str] = ()  # further releases that it is to fit


class Exported(NamedTuple):
    output: str
    patches: list[str]
    files: list[str]  # that the patches change
    notes: tuple[Message, ...]
    use: str  # the next step
    versions: list[str]  # of vLLM, that it was made for


def export(environment: Environment, catalog: Catalog, order: ExportOptions, payloads: Payloads) -> Exported:
    output = confirm_free(order.output, environment, empty_folder_is_free=True)
    contents, rendered = render(environment, catalog, order, payloads)
    publish(output, rendered)
    paths = [file.change.path for file in contents.files]
    use = FORMATS[order.format].use
    if order.format == "diff" and not set(paths).isdisjoint(each for path in paths for each in parents(path)):
        use = "patch cannot swap a file and a folder, so apply it in site-packages with: git apply {}"
    use = use.format(shlex.quote(output))
    return Exported(output, contents.ids, paths, contents.notes, use, contents.versions)


def render(
    environment: Environment, catalog: Catalog, order: ExportOptions, payloads: Payloads
) -> tuple[Contents, bytes | dict[str, bytes]]:
    if order.format not in FORMATS:
        raise UsageError(f"There is no format called {order.format}.", next_step=f"Use {', '.join(FORMATS)}.")
    if order.base_image is not None and order.format != "dockerfile":
        raise UsageError(
            f"Only a dockerfile has a base image, and the format is {order.format}.",
            next_step="Change one or the other.",
        )
    chosen = FORMATS[order.format]
    if order.releases and chosen.is_text:
        raise UsageError(
            f"A {order.format} is for one build only, so it cannot cover other releases.",
            next_step="Use the mod, dockerfile or ansible format.",
        )
    reading = read(environment, catalog)
    ids = order.ids or [status.id for status in reading.statuses() if status.is_on]
    if not ids:
        raise PatchbayError("No patch is applied here, so there is nothing to export.", next_step="Name one.")
    contents = gather_contents(reading, ids, payloads, payloads.dialogue, order.releases, not chosen.is_text)
    base_image = environment.link.image if order.base_image is None else order.base_image
    return contents, chosen.render(contents, base_image)
