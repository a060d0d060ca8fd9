"""Exports patches from one environment, which is only read."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Sequence
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._ops.adopt.patch_set import named_patches
from patchbay._ops.destination import confirm_free, publish
from patchbay._ops.environments import Environment
from patchbay._ops.export import formats
from patchbay._ops.export.contents import Contents, gather_contents
from patchbay._ops.profiles import not_intact
from patchbay._ops.status import read
from patchbay._ops.write.proposal import Payloads
from patchbay._target.core.errors import Message, PatchbayError, UsageError
from patchbay._target.transaction.staged_files import parents


class ExportFormat(NamedTuple):
    render: Callable[[Contents], bytes | dict[str, bytes]]  # one file, or the files of a folder
    use: str  # the next step
    is_text: bool = False  # one file, for the exporting build alone


FORMATS = {
    "mod": ExportFormat(
        formats.render_mod, "Give it to your launcher as a mod, or run its run.sh where vLLM is: {}"
    ),
    "diff": ExportFormat(formats.render_diff, "Apply it in site-packages with: patch -p1 < {}", is_text=True),
    "mail": ExportFormat(
        formats.render_mail, "Commit it in a checkout of vLLM with: git am {}", is_text=True
    ),
    "dockerfile": ExportFormat(
        formats.render_dockerfile, "Build it with: docker build --build-arg BASE_IMAGE=IMAGE --tag NAME {}"
    ),
    "ansible": ExportFormat(formats.render_ansible, "List it under a play's roles; it honours --check: {}"),
}

_NO_CACHE_HOOK = "This carries no cache hook: after applying it, clear vLLM's compile cache there."


class ExportOptions(NamedTuple):
    ids: Sequence[str]  # none: every applied patch
    format: str
    output: str
    base_image: str | None = None  # for a Dockerfile's FROM
    releases: Sequence[str] = ()  # further releases that it is to fit
    force: bool = False  # even a patch that cannot run


class Exported(NamedTuple):
    output: str
    patches: list[str]
    files: list[str]  # that the patches change
    notes: tuple[Message, ...]
    use: str  # the next step
    versions: list[str]  # of vLLM, that it was made for


def export(
    environment: Environment, catalog: Catalog, options: ExportOptions, payloads: Payloads
) -> Exported:
    output = confirm_free(options.output, environment, empty_folder_is_free=True)
    contents, rendered = render(environment, catalog, options, payloads)
    publish(output, rendered)
    paths = [file.change.path for file in contents.files]
    use = FORMATS[options.format].use
    folders = {folder for path in paths for folder in parents(path)}
    if options.format == "diff" and not folders.isdisjoint(paths):
        use = "patch cannot swap a file and a folder, so in site-packages run: GIT_DIR=/dev/null git apply {}"
    use = use.format(shlex.quote(output))
    return Exported(output, contents.ids, paths, contents.notes, use, contents.versions)


def render(
    environment: Environment, catalog: Catalog, options: ExportOptions, payloads: Payloads
) -> tuple[Contents, bytes | dict[str, bytes]]:
    if options.format not in FORMATS:
        raise UsageError(
            f"There is no format called {options.format}.", next_step=f"Use {', '.join(FORMATS)}."
        )
    if options.base_image is not None and options.format != "dockerfile":
        raise UsageError(
            f"Only a dockerfile has a base image, and the format is {options.format}.",
            next_step="Change one or the other.",
        )
    chosen = FORMATS[options.format]
    if options.releases and chosen.is_text:
        raise UsageError(
            f"A {options.format} is for one build only, so it cannot cover other releases.",
            next_step="Use the mod, dockerfile or ansible format.",
        )
    reading = read(environment, catalog)
    named = named_patches(options.ids, catalog, [environment.install])
    is_ordered = not set(options.ids) <= set(named)  # by a profile or a recipe
    ids = named or [status.id for status in reading.statuses() if status.is_on]
    left_out = [] if named else not_intact(reading, ids)
    if not ids:
        raise PatchbayError("No patch is applied here, so there is nothing to export.", left_out, "Name one.")
    name = os.path.basename(os.path.abspath(options.output)).removesuffix(".zip")
    contents = gather_contents(
        name, reading, ids, payloads, options.releases, not chosen.is_text, options.force, is_ordered
    )
    caveats = [_NO_CACHE_HOOK] if chosen.is_text else []
    base_image = environment.link.image if options.base_image is None else options.base_image
    contents = contents._replace(notes=(*left_out, *contents.notes, *caveats), base_image=base_image)
    return contents, chosen.render(contents)
