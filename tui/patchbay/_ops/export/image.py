"""Makes an image of a container's packages as they are now. The container is only read.

The files go into a fresh container of its image, and that one is committed. So nothing else can come along.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress

from patchbay._catalog.catalog import Catalog
from patchbay._ops.dialogue import Dialogue, long_call
from patchbay._ops.environments import Environment
from patchbay._ops.export.export import Exported, ExportOptions
from patchbay._ops.origins import engine_of, mounts_of, touched_in
from patchbay._ops.status import Reading, read
from patchbay._ops.verdict import judge
from patchbay._pipeline.verdict import Kind, messages_of
from patchbay._target.caches import folders, hook
from patchbay._target.caches.hook_runtime import combined
from patchbay._target.caches.prebuilt import is_kernel_source
from patchbay._target.core.errors import Message, PatchbayError, UsageError, option_hint
from patchbay._target.core.install import STORE_NAME, in_workspace
from patchbay._target.core.text import few_in_a_line, first_few
from patchbay._target.packages import trees
from patchbay._target.packages.bulk_reads import batches
from patchbay._target.packages.trees import Entry
from patchbay._target.system.files import is_within
from patchbay._transports.engine import Container, Engine
from patchbay._transports.link import Link
from patchbay._transports.scratch import Image, Scratch, find_image, image_of, variables_of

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
    statuses = [status for status in reading.statuses() if status.is_on]
    applied = [status.id for status in statuses]
    findings = judge([reading.case()._replace(ids=applied)])
    if unsettled := [finding for finding in findings if finding.kind is Kind.UNSETTLED]:
        raise PatchbayError("No image was made.", messages_of(unsettled))
    container = engine.inspect()
    base = image_of(engine, container)
    copy = _Copy(environment, engine, container, dialogue)
    with Scratch(engine, container, base) as scratch:
        changed = copy.into(scratch.link())
        if changed:
            copy.add_hook(scratch.link(), changed, [path for one in statuses for path in one.files])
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

    def add_hook(self, link: Link, changed: list[str], patched: list[str]) -> None:
        """The image will meet caches that other code has filled, so all that was changed must key its own.

        Other packages count once, as a salt: an installed torch is too large to hash at each start.
        """
        install = self._environment.install._replace(writable=True)
        site = install.site_packages
        # No salt reaches FlashInfer's own cache.
        kernels = filter(is_kernel_source, (path.removeprefix(f"{site}/") for path in changed))
        paths = ["vllm", *patched, *kernels]
        names = {*(path.partition("/")[0] for path in (*paths, *hook.PATHS)), STORE_NAME}
        keyed = [install.package_dir, *(f"{site}/{name}" for name in names)]
        others = (path for path in changed if not any(is_within(path, root) for root in keyed))
        salt = combined({path: entry.content if (entry := self._wanted.get(path)) else "" for path in others})
        link.call(folders.cover_edits, install, paths, salt=salt)

    def require_alike(self, link: Link) -> None:
        if paths := sorted(self._differences(self._environment.link)):
            title = "The container's packages changed meanwhile, so no image was made."
            raise PatchbayError(title, first_few(paths, MAX_NAMED), "Try again, or stop it first.")
        site = self._environment.install.site_packages
        hooks = {f"{site}/{path}" for path in (*hook.PATHS, posixpath.dirname(hook.CUSTOMIZER))}
        if paths := sorted(self._differences(link).keys() - hooks):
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
