"""Exports patches from one environment, which is only read."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._ops.adopt.patch_set import named_patches
from patchbay._ops.destination import confirm_free, publish
from patchbay._ops.dialogue import Dialogue, long_call
from patchbay._ops.environments import Environment
from patchbay._ops.export import formats
from patchbay._ops.export.contents import Contents, gather_contents
from patchbay._ops.origins import engine_of, mounts_of, touched_in
from patchbay._ops.profiles import not_intact
from patchbay._ops.status import Reading, read
from patchbay._ops.verdict import judge
from patchbay._ops.write.proposal import Payloads
from patchbay._pipeline.verdict import Kind, messages_of
from patchbay._target.core.errors import Message, PatchbayError, UsageError, option_hint
from patchbay._target.core.install import STORE_NAME, in_workspace
from patchbay._target.core.text import few_in_a_line, first_few
from patchbay._target.packages import trees
from patchbay._target.packages.bulk_reads import batches
from patchbay._target.packages.trees import Entry
from patchbay._target.system.files import is_within
from patchbay._target.transaction.staged_files import parents
from patchbay._transports.engine import Container, Engine
from patchbay._transports.link import Link
from patchbay._transports.scratch import Image, Scratch, find_image, image_of, variables_of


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


# Makes an image of a container's packages as they are now. The container is only read.
# The files go into a fresh container of its image, and that one is committed. So nothing else can come along.

MAX_NAMED = 5
_TAG = re.compile(r"([\w.-]+(:\d+)?/)?[a-z0-9]+((?:[._/]|__|-+)[a-z0-9]+)*(:\w[\w.-]{0,127})?", re.ASCII)


def export_image(
    environment: Environment, catalog: Catalog, options: ExportOptions, dialogue: Dialogue
) -> Exported:
    if options.ids or options.base_image or options.releases:
        raise UsageError(
            "An image has the container's packages exactly as they are.",
            next_step="Name no patch, base or release. For chosen patches, use the dockerfile format.",
        )
    tag = options.output
    engine = engine_of(environment, "An image is made of a container")
    if not _TAG.fullmatch(tag):
        raise UsageError(f"{tag!r} cannot name an image.", next_step="Use lower case, as in my-vllm:fixed.")
    if find_image(engine, tag):
        raise PatchbayError(f"The image {tag} is there already.", [], option_hint("Name another", "--output"))
    reading = read(environment, catalog)
    applied = [status.id for status in reading.statuses() if status.is_on]
    findings = judge([reading.case()._replace(ids=applied)])
    if unsettled := [finding for finding in findings if finding.kind is Kind.UNSETTLED]:
        raise PatchbayError("No image was made.", messages_of(unsettled))
    container = engine.inspect()
    base = image_of(engine, container)
    copy = _Copy(environment, engine, container, dialogue)
    with Scratch(engine, container, base) as scratch:
        changed = copy.into(scratch.link())
        dialogue.progress("Making the image")
        made = base._replace(name=tag, id=scratch.commit())
    try:
        with Scratch(engine, container, made) as scratch:
            copy.require_alike(scratch.link())
        engine.run("tag", made.id, tag)
    except BaseException:
        with suppress(PatchbayError):
            engine.run("rmi", "--no-prune", made.id)
        raise
    site = environment.install.site_packages
    files = [path.removeprefix(f"{site}/") for path in changed if not is_within(path, f"{site}/{STORE_NAME}")]
    notes = (*messages_of(findings), *_notes(reading, container, base, copy.roots))
    use = f"Name it as the container's image, with your own command and variables: {tag}"
    return Exported(tag, applied, files, notes, use, list(filter(None, [environment.install.vllm_version])))


class _Copy:
    """The packages of the container, on their way into another."""

    def __init__(
        self, environment: Environment, engine: Engine, container: Container, dialogue: Dialogue
    ) -> None:
        self._environment, self._dialogue = environment, dialogue
        link, install = environment
        self._touched = touched = touched_in(engine, container)
        self.roots = link.call(trees.with_programs, list(link.call(trees.code_roots, install)), touched)
        self._wanted = self._listing(link)
        # A link that became a file is then hashed on both sides.
        touched.own_layer.update(path for path, entry in self._wanted.items() if entry.content)

    def _listing(self, link: Link) -> dict[str, Entry]:
        link.open(self._environment.install.python)
        label = "Comparing the packages"
        return long_call(link, self._dialogue, label, trees.listing, self.roots, self._touched)

    def _differences(self, link: Link) -> dict[str, Entry | None]:
        there, wanted = self._listing(link), self._wanted
        return {path: wanted.get(path) for path in {*wanted, *there} if wanted.get(path) != there.get(path)}

    def into(self, link: Link) -> list[str]:
        """Returns the files that it wrote or removed."""
        changes = self._differences(link)
        link.call(trees.lay_out, changes)
        sizes = {path: entry.size for path, entry in changes.items() if entry and entry.size}
        done = 0
        for batch in batches(sizes):
            self._dialogue.progress("Copying files", done, sum(sizes.values()))
            link.call(trees.append_pieces, batch, self._environment.link.call(trees.read_pieces, batch))
            done += sum(piece.size for piece in batch)
        return sorted(path for path, entry in changes.items() if not entry or entry.kind != trees.FOLDER)

    def require_alike(self, link: Link) -> None:
        if paths := sorted(self._differences(self._environment.link)):
            title = "The container's packages changed meanwhile, so no image was made."
            raise PatchbayError(title, first_few(paths, MAX_NAMED), "Try again, or stop it first.")
        if paths := sorted(self._differences(link)):
            raise PatchbayError(
                "The engine did not keep these files as they are, so no image was made.",
                first_few(paths, MAX_NAMED),
                "An image cannot hold a change inside one of its VOLUMEs. Export a mod instead.",
            )


def _notes(reading: Reading, container: Container, base: Image, roots: list[str]) -> Iterator[Message]:
    for status in reading.statuses():
        if status.is_on and (outside := list(filter(in_workspace, status.files))):
            yield f"{status.id} is not whole in it: {few_in_a_line(outside, MAX_NAMED)} is in no package."
    if variables_of(container.inspected["Config"]).get("PYTHONPATH") != base.variables.get("PYTHONPATH"):
        yield "The container sets PYTHONPATH. The image has neither that, nor what only it leads to."
    mounts = [mount for mount in mounts_of(container) if any(is_within(mount.destination, r) for r in roots)]
    if sources := [mount.source for mount in mounts]:
        yield f"It has the mounted files, so run it without {few_in_a_line(sources, MAX_NAMED)}."
