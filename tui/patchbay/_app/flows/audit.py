"""Opens the audit, and acts on its rows: restore, capture, and getting the original files."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from patchbay._app.dialogs.form import ONE_PATH, FormDialog, FormField, as_path
from patchbay._app.dialogs.question import Choice, complain
from patchbay._app.flows.commit import review
from patchbay._app.flows.forcing import wants_force
from patchbay._app.input.actions import Action
from patchbay._app.pages.audit import AuditPage
from patchbay._app.shell import Shell
from patchbay._ops.audit.shipped_bytes import OriginalSources, originals, require_wheels
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.restore import propose_restore
from patchbay._reports.lines import Line
from patchbay._target.core.errors import PatchbayError


async def show(shell: Shell, path: str = "", message: Sequence[Line] = ()) -> None:
    await shell.ask(AuditPage(_actions, OriginalSources(shell.session.wheels), path, message))


def _actions(page: AuditPage) -> list[Action]:
    row, sources, locked = page.selected, page.sources, page.shell.session.why_not_write
    no_edit = None if row.unexplained else row.beyond_reach or "Nothing in this row is unexplained."
    edited = any(file.change != "added" for file in page.found.unexplained)
    return [
        Action(
            "x",
            "Restore the original, or remove what was added, after a review",
            partial(_restore, page),
            "restore",
            locked or (None if row.file else no_edit),
            keeps_place=not locked and bool(page.found.files or page.found.faults),
        ),
        Action(
            "c",
            "Capture this as a patch",
            partial(_capture, page),
            "capture",
            no_edit,
            keeps_place=bool(page.found.faults),
        ),
        Action(
            "f",
            "Download the original files",
            partial(_fetch, page),
            "fetch" if edited and not sources.fetch and not sources.wheels else "",
            None if edited else "No original is needed: no file has an unexplained edit.",
        ),
        Action("W", "Take the original files from a local .whl", partial(_use_wheel, page)),
        Action("p", "Audit more packages", partial(_add_packages, page)),
    ]


async def _capture(page: AuditPage) -> None:
    from patchbay._app.flows.add_capture import capture

    if await capture(page.shell, page.selected.unexplained, page.sources):
        page.finish()


async def _restore(page: AuditPage) -> None:
    shell, row, sources = page.shell, page.selected, page.sources
    session, paths = shell.session, [row.file.path] if row.file else list(row.unexplained)
    files = [file for file in row.files if file.path in paths]
    found = await shell.work("Looking for the original", partial(originals, page.found, files, sources))
    if found.lacking:
        fetch, wheel = Choice("f", "download the original"), Choice("W", "use a local .whl")
        causes = [*(f"{path}: {why}" for path, why in found.lacking.items()), *found.failures]
        error = PatchbayError("Nothing was restored, as the original isn't available.", causes)
        if answer := await complain(shell, error, [fetch, wheel] if found.fetchable else [wheel]):
            await (_fetch if answer == fetch else _use_wheel)(page)
        if page.sources != sources:
            await _restore(page)
        return
    flags = [*(["--fetch"] if sources.fetch else []), *(f"--wheel={each}" for each in sources.wheels)]
    here = [session.environment]

    async def restore(force: bool) -> bool:
        return await review(
            shell,
            "Restore",
            lambda dialogue: propose_restore(here, session.scope.catalog(), paths, sources, dialogue, force),
            lambda _: session.command("restore", *paths, *flags, *["--force"] * force, environments=here),
        )

    try:
        is_written = await restore(force=False)
    except PatchbayError as error:
        is_written = await wants_force(shell, error, "restore") and await restore(force=True)
    if is_written:
        await page.keeping_message(page.run_audit)


async def _fetch(page: AuditPage) -> None:
    await _take_from(page, page.sources._replace(fetch=True))


async def _use_wheel(page: AuditPage) -> None:
    async def take(values: dict[str, str]) -> None:
        await _take_from(page, page.sources._replace(wheels=(*page.sources.wheels, as_path(values["wheel"]))))

    about = "A wheel of this build, on this machine. A file from it is used only if its checksum is right."
    wheel = FormField("wheel", "Wheel", hint="e.g. ./vllm.whl", paths=ONE_PATH)
    await page.shell.ask(FormDialog("Use a local wheel", about, [wheel], take))


async def _take_from(page: AuditPage, sources: OriginalSources) -> None:
    found = page.found

    def obtain(dialogue: Dialogue) -> None:
        require_wheels(sources)
        originals(found, found.unexplained, sources, dialogue)

    await page.shell.work("Getting the original files", obtain)
    page.shell.session.wheels = tuple(sources.wheels)
    page.use_sources(sources)


async def _add_packages(page: AuditPage) -> None:
    about = "vLLM, and every package that a patch touches, is always audited."
    field = FormField(
        "packages", "Packages", " ".join(page.packages), "e.g. flashinfer transformers", optional=True
    )
    await page.shell.ask(
        FormDialog("Audit more", about, [field], lambda given: page.run_audit(given["packages"].split()))
    )
