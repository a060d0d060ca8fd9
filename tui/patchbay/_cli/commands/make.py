"""The commands that make patches, and those that make a mod or an overlay from them."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from patchbay._cli.invocation import Invocation
from patchbay._cli.write_command import report_done
from patchbay._ops.adopt.add import add
from patchbay._ops.adopt.attempts import Attempt, FileFate
from patchbay._ops.adopt.by_origin import capture_all
from patchbay._ops.adopt.capture import capture_command, capture_edits, capture_into
from patchbay._ops.adopt.convert import AddOptions, only_environment
from patchbay._ops.adopt.edit import PatchEdit
from patchbay._ops.adopt.new_patch import Adopted, scaffold
from patchbay._ops.adopt.records import Outcome
from patchbay._ops.adopt.script_failures import last_lines
from patchbay._ops.editor import run_editor
from patchbay._ops.environments import Environment
from patchbay._ops.export.export import FORMATS, ExportOptions, export, render
from patchbay._ops.export.image import export_image
from patchbay._ops.fetch.originals import OriginalSources
from patchbay._ops.overlay import build, check
from patchbay._ops.remove import remove_patches
from patchbay._ops.write.proposal import Payloads
from patchbay._planning.state.status import PatchStatus
from patchbay._reports.authoring import (
    adopted_json,
    adopted_report,
    apply_hint,
    attempt_json,
    attempts_report,
    captured_json,
    captured_report,
    edited_report,
    files_json,
    removed_report,
    state_json,
    state_report,
)
from patchbay._reports.json_schema import text_json
from patchbay._reports.lines import prose
from patchbay._reports.outputs import (
    export_json,
    export_report,
    overlay_check_failure,
    overlay_check_report,
    overlay_json,
    overlay_report,
)
from patchbay._target.core.errors import Hint, UsageError
from patchbay._target.system import signals


def run_add(call: Invocation) -> int:
    args = call.args
    options = AddOptions.given({**vars(args), "trailing": call.trailing or ()})
    added, files = add(call.scope, args.sources, options, call.terminal)
    call.envelope.update(files=files_json(files), next_step=text_json([apply_hint(added, call.scope)]))
    if isinstance(added, Adopted):
        _report_adopted(call, added, files)
        return 0
    _report_attempts(call, added, files)
    return 1 if any(attempt.outcome is Outcome.REFUSED for attempt in added) else 0


def _report_adopted(
    call: Invocation, adopted: Adopted, files: Sequence[FileFate] = (), has_shown_output: bool = False
) -> None:
    terminal = call.terminal
    call.envelope["patch"] = adopted_json(adopted)
    for line in () if has_shown_output else last_lines(adopted.output):
        terminal.warn((f"| {line}", "faint"))
    if adopted.done:
        report_done(call, adopted.done)
    else:
        for environment, status in adopted.states:
            call.report(environment, patches=[state_json(status)])
            call.heading(environment)
            terminal.show(state_report(status))
    terminal.show(adopted_report(adopted, call.scope, files))


def _report_attempts(call: Invocation, attempts: list[Attempt], files: Sequence[FileFate]) -> None:
    terminal = call.terminal
    call.envelope["sources"] = list(map(attempt_json, attempts))
    adopted = [attempt.result for attempt in attempts if isinstance(attempt.result, Adopted)]
    states: dict[Environment, list[PatchStatus]] = {}
    for environment, status in (state for patch in adopted for state in patch.states):
        states.setdefault(environment, []).append(status)
    for environment, statuses in states.items():
        call.report(environment, patches=list(map(state_json, statuses)))
        call.heading(environment)
    terminal.show(attempts_report(attempts, call.scope, files))


def run_new(call: Invocation) -> int:
    folder = scaffold(call.scope.own_catalog, call.args.id)
    call.envelope["patch"] = {"id": call.args.id, "source": folder}
    call.terminal.say(f"Edit {folder}/patch.toml")
    call.terminal.paragraph(Hint("Then see what it does", "diff", (call.args.id,)))
    return 0


def run_capture(call: Invocation) -> int:
    args, scope = call.args, call.scope
    sources = OriginalSources(tuple(args.wheel), args.fetch)
    start = getattr(args, "from")
    if args.public and call.trailing is None:
        raise UsageError("--public is for a command after --.", next_step="Leave it out.")
    if args.all:
        return _capture_all(call, sources, start)
    if args.into is not None:
        if call.trailing is not None or args.title or start:
            way = "Run any command yourself first. The title is in the patch's patch.toml."
            raise UsageError("--into takes no command, --title or --from.", next_step=way)
        environment = only_environment(scope)
        adopted = capture_into(
            scope,
            environment,
            args.into,
            call.terminal,
            paths=args.paths,
            packages=args.package,
            sources=sources,
        )
    elif call.trailing is None:
        adopted = capture_edits(
            scope,
            only_environment(scope),
            args.id,
            call.terminal,
            title=args.title,
            start=start,
            paths=args.paths,
            packages=args.package,
            sources=sources,
        )
    elif not call.trailing:
        raise UsageError(
            "No command follows --.",
            next_step=Hint("Capture a script", "capture", flags=("--id", "ID", "--", "bash", "run.sh")),
        )
    elif args.paths or args.package or args.wheel or args.fetch:
        raise UsageError("With a command, all that it changes is captured; leave out the paths and wheels.")
    else:
        call.for_writing()
        call.terminal.warn(("Saving the packages' files first, to be able to roll back.", "faint"))
        environment = only_environment(scope)
        adopted = capture_command(
            scope,
            environment,
            args.id,
            call.trailing,
            call.terminal,
            title=args.title,
            attached=True,
            public=args.public,
            start=start,
        )
        _report_adopted(call, adopted, has_shown_output=environment.link.is_local)
        return 0
    _report_adopted(call, adopted)
    return 0


def _capture_all(call: Invocation, sources: OriginalSources, start: str | None) -> int:
    args, scope = call.args, call.scope
    if call.trailing is not None or args.title:
        raise UsageError("--all takes no command or --title.", next_step="For one patch, give --id instead.")
    environment = only_environment(scope)
    captured = capture_all(
        scope,
        environment,
        call.terminal,
        paths=args.paths,
        packages=args.package,
        sources=sources,
        start=start,
    )
    call.report(environment, captured=captured_json(captured), faults=captured.faults)
    call.heading(environment)
    call.terminal.show(captured_report(captured, scope))
    return 0 if captured.is_complete else 1


def run_edit(call: Invocation) -> int:
    args = call.args
    edit = PatchEdit(call.scope, call.scope.for_writing(), args.id, args.paths)
    run_editor(edit.copies(args.start_over))
    signals.guard()
    call.writes = True
    edited = edit.finish(call.terminal, args.keep_caches)
    call.envelope["patch"] = {"id": args.id, "source": edited.folder, "saved": edited.folder is not None}
    call.terminal.show(edited_report(args.id, edited))
    for done in edited.done:
        report_done(call, done)
    return 0


def run_remove(call: Invocation) -> int:
    removed = remove_patches(call.scope, call.args.ids)
    call.envelope["removed"] = [
        {"id": patch.id, "source": patch.source, "kept_at": patch.kept_at} for patch in removed
    ]
    for patch in removed:
        call.terminal.show(removed_report(patch))
    return 0


def run_export(call: Invocation) -> int:
    args, terminal = call.args, call.terminal
    is_image = args.format == "image"
    if bool(args.ids) == args.all and not is_image:
        raise UsageError("Name the patches to export, or give --all.", next_step=Hint("List them", "status"))
    if args.output == "-" and (is_image or not FORMATS[args.format].is_text or args.json):
        raise UsageError(
            "Only a diff or a mail, without --json, can go to stdout.", next_step="Give --output a path."
        )
    if len(call.scope.on) > 1:
        raise UsageError("An export is made against one environment.", next_step="Give --on once.")
    (environment,) = call.scope.for_writing()
    order = ExportOptions(args.ids, args.format, args.output, args.base, args.release, args.force)
    payloads = Payloads(terminal, args.file)
    if args.output == "-":
        contents, content = render(environment, call.scope.catalog(), order, payloads)
        assert isinstance(content, bytes)
        terminal.complain(prose(contents.notes))
        _print_diff(call, content)
        return 0
    if is_image:
        signals.guard()
        done = export_image(environment, call.scope.catalog(), order, terminal)
    else:
        done = export(environment, call.scope.catalog(), order, payloads)
    call.report(environment, export=export_json(done, args.format))
    call.heading(environment)
    terminal.show(export_report(done))
    return 0


def _print_diff(call: Invocation, content: bytes) -> None:
    if sys.stdout.isatty() or not hasattr(sys.stdout, "buffer"):
        call.terminal.say(content.decode(errors="backslashreplace").removesuffix("\n"))
    else:
        sys.stdout.buffer.write(content)


def run_overlay(call: Invocation) -> int:
    args = call.args
    if args.check is None:
        return _build_overlay(call)
    if args.ids or args.output is not None or args.full or args.file:
        way = Hint("Check one", "overlay", flags=("--check", "DIR"))
        raise UsageError("--check takes only the overlay's folder.", next_step=way)
    return _check_overlay(call)


def _build_overlay(call: Invocation) -> int:
    args, terminal = call.args, call.terminal
    if not args.ids or args.output is None:
        way = Hint("Build one", "overlay", ("ID",), flags=("--output", "DIR"))
        raise UsageError("Name the patches and a new folder.", next_step=way)
    if len(call.scope.on) > 1:
        lead = "Give --on once. Then check each of the others"
        way = Hint(lead, "overlay", flags=("--check", "DIR"), scope=("--on", "TARGET"))
        raise UsageError("An overlay is built on one environment.", next_step=way)
    (environment,) = call.scope.for_writing()
    signals.guard()
    overlay = build(
        environment, call.scope.catalog(), args.ids, args.output, terminal, args.full, args.file, args.force
    )
    call.report(environment, overlay=overlay_json(overlay))
    call.heading(environment)
    terminal.show(overlay_report(overlay, args.full))
    return 0


def _check_overlay(call: Invocation) -> int:
    folder = call.args.check
    checked = check(folder, call.scope, call.terminal)
    call.envelope["overlay"] = {"folder": folder, "holds": checked.holds, "altered": checked.altered}
    for environment, changes in checked.beneath:
        call.report(environment, overlay={"changed": changes})
    call.terminal.show(overlay_check_report(folder, checked))
    if checked.holds:
        return 0
    call.terminal.warn(overlay_check_failure(checked))
    return 1
