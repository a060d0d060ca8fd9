"""Open copies of a patch's files, with the patch on, in $EDITOR. What you save
becomes the patch; a new id makes a new patch. If the patch is on, the change
is applied too, as one write that undo takes back."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation
from patchbay._cli.options import add_keep_caches
from patchbay._cli.write_command import report_done
from patchbay._ops.editor import run_editor
from patchbay._ops.revise.edit import PatchEdit
from patchbay._reports.own_patches import edited_report
from patchbay._target.system import signals

EXAMPLES = """\
patchbay edit longer-timeout vllm/envs.py
patchbay edit my-fix
patchbay edit my-fix --on docker:vllm_node"""


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("id", metavar="ID", help="the patch to change, or a new id")
    add("paths", nargs="*", metavar="PATH", help="the files to open; by default, all that the patch changes")
    add("--start-over", action="store_true", help="throw away the copies that a failed edit left")
    add_keep_caches(parser)


def run(call: Invocation) -> int:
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
