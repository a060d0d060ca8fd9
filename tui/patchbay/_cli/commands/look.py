"""The commands that only look: status, diff and envs. Also targets and completion.

`status` has to start quickly, so nothing here may import LibCST, Textual or requests.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence

from patchbay._cli.invocation import Invocation
from patchbay._cli.terminal import width_of
from patchbay._ops import target_sets
from patchbay._ops.environments import attempt_each, combined, nothing_found, on_all
from patchbay._ops.origins import patch_origins
from patchbay._ops.serving import read_with_serving
from patchbay._ops.status import disagreements, require_known
from patchbay._ops.verdict import judge
from patchbay._pipeline.verdict import Depth, Kind, messages_of
from patchbay._planning.comparison import of_patch
from patchbay._reports.json_schema import messages_json, origin_json, status_json
from patchbay._reports.lines import error_report, prose
from patchbay._reports.servers import cache_state_json, describe_servers, serving_json
from patchbay._reports.status import diffs_json, environment_warnings, nodes_table, patch_list, patch_report
from patchbay._reports.verdict import beyond_states, findings_report
from patchbay._target.core.errors import Hint, UsageError, option_hint
from patchbay._transports.containers import Listed
from patchbay._transports.engine import DownError

# Each asks `patchbay __complete WORD...` for the last word, and falls back on file names.
_SCRIPTS = {
    "bash": """\
_patchbay() {
    local IFS=$'\\n'
    COMPREPLY=($(patchbay __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F _patchbay patchbay""",
    "zsh": """\
_patchbay() {
    local -a found=(${(f)"$(patchbay __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    if (( $#found )); then compadd -a found; else _files; fi
}
compdef _patchbay patchbay""",
    "fish": """\
function __patchbay_complete
    set -l word (commandline -ct)
    set -l before (commandline -opc)
    set -l found (patchbay __complete $before[2..] "$word" 2>/dev/null)
    if test (count $found) -gt 0; printf '%s\\n' $found; else; __fish_complete_path "$word"; end
end
complete -c patchbay -f -a '(__patchbay_complete)'""",
}


def run_status(call: Invocation) -> int:
    return show_status(call, call.args.ids, call.args.check)


def show_status(call: Invocation, ids: Sequence[str] = (), check: bool = False) -> int:
    catalog, terminal = call.scope.catalog(), call.terminal
    results = call.read_all(lambda environment: read_with_serving(environment, catalog)).values()
    readings = [reading for reading, _ in results]
    if not readings:
        return 1
    require_known(ids, readings)
    as_nodes = call.names_nodes and len(readings) > 1
    in_full = bool(ids or call.args.json)
    origins = on_all(lambda reading: patch_origins(reading, ids, in_full), readings)
    for number, (reading, serving) in enumerate(results, 1):
        environment, ledger, statuses = reading.environment, reading.ledger, reading.statuses(ids)
        own_origins = origins[number - 1]
        patches = [
            {**status_json(status), "origins": list(map(origin_json, own_origins.get(status.id, ())))}
            for status in statuses
        ]
        cache = cache_state_json(serving.cache)
        call.report(environment, ledger, patches=patches, cache=cache, **serving_json(serving))
        if number > 1 and not as_nodes:
            terminal.say()
        facts = [describe_servers(serving)] if serving.servers else []
        if ledger.interrupted:
            facts.append("interrupted")
        call.heading(environment, *facts, node=number if as_nodes else None)
        terminal.show(environment_warnings(environment, ledger, serving))
        if environment.link.container_state in ("exited", "restarting"):
            terminal.show(prose([Hint("If its server crashed, find the cause", "blame")], indent=2))
        if not as_nodes:
            terminal.show(patch_list(statuses, bool(ids), width_of(sys.stdout), own_origins))
    if as_nodes:
        call.envelope["disagreements"] = sorted(
            patch_id for patch_id in disagreements(readings) if not ids or patch_id in ids
        )
        terminal.show([[], *nodes_table(readings, ids, origins)])
    depth = Depth.FULL if check else Depth.QUICK
    findings = judge([reading.case(ids, depth) for reading in readings], as_nodes)
    # Each environment's heading has told of an unfinished write.
    further = [finding for finding in beyond_states(findings) if finding.kind is not Kind.UNSETTLED]
    call.envelope["notes"] = messages_json(messages_of(further))
    terminal.show(findings_report(further, len(readings)))
    return call.check(findings, is_gate=check)


def run_diff(call: Invocation) -> int:
    context = call.args.context
    if context < 0:
        raise UsageError("--context cannot be negative.")
    for reading in call.read_patches(call.args.ids):
        patches, report = [], []
        for status in reading.statuses(call.args.ids):
            comparisons = of_patch(reading.survey, status.id)
            patches.append({**status_json(status), "diffs": diffs_json(comparisons, context)})
            report += patch_report(reading.survey, status, comparisons, context)
        call.show(reading.environment, report, reading.ledger, patches=patches)
    return 0


def run_envs(call: Invocation) -> int:
    catalog, terminal = call.scope.catalog(), call.terminal
    found = call.scope.find()
    in_containers = call.scope.find_in_containers()
    environments = found.environments + in_containers.environments
    for error in in_containers.failures.values():
        if isinstance(error, DownError):
            terminal.complain(error_report(error))
    unopened = in_containers.unopened
    call.envelope["containers"] = [{"target": one.target, "container_state": one.state} for one in unopened]
    if not environments and not unopened:
        if found.failures:
            raise combined(found.failures)
        terminal.complain(error_report(nothing_found(found)))
    else:
        for target, error in found.failures.items():
            call.report_failure(target, error)

    _show_unopened(call, [container for container in unopened if container.has_crashed])
    results = attempt_each(lambda environment: read_with_serving(environment, catalog), environments)
    for environment, (reading, serving) in call.succeeded(environments, results).items():
        call.report(environment, reading.ledger, **serving_json(serving))
        facts = ["writable"] if environment.is_writable else []
        call.heading(environment, *facts, describe_servers(serving))
        terminal.say("  ", (environment.install.package_dir, "faint"))
        for process, is_older in serving.servers:
            remark = "  restart needed" if is_older and not serving.files_as_started else ""
            terminal.say(f"  pid {process.pid}  {process.title}", (remark, "warning"))
        terminal.show(environment_warnings(environment, reading.ledger, serving))
    _show_unopened(call, [container for container in unopened if not container.has_crashed])
    return 0


def _show_unopened(call: Invocation, containers: Sequence[Listed]) -> None:
    for container in containers:
        call.terminal.say((container.target, "strong"), call.terminal.joined("", container.summary))
        call.terminal.show(prose([Hint("Open it", "status", scope=("--on", container.target))], "faint", 2))


def run_targets(call: Invocation) -> int:
    args, terminal = call.args, call.terminal
    members = [*args.members, *args.on]
    shown: dict[str, tuple[str, ...]] = {}
    call.envelope["sets"] = shown
    if args.remove:
        if args.name is None or members:
            way = Hint("Forget a whole set", "targets", ("NAME",), ("--remove",))
            raise UsageError("--remove takes a set's name, and no target.", next_step=way)
        target_sets.delete(args.name)
        terminal.say(f"Removed @{target_sets.plain_name(args.name)}.")
        return 0
    if args.name is None:
        usable, broken = target_sets.all_sets()
        shown.update(usable)
        for name, error in broken.items():
            call.report_failure(f"@{name}", error)
        if not usable and not broken:
            terminal.paragraph(Hint("There is no set yet. Make one", "targets", ("NAME", "TARGET...")))
    else:
        name = target_sets.plain_name(args.name)
        replaced = name in target_sets.set_names()
        shown[name] = target_sets.save(name, members) if members else target_sets.members(name)
        if members:
            lead = f"{'Replaced' if replaced else 'Saved'}. Use it"
            terminal.paragraph(option_hint(lead, "--on", value=f"@{name}"))
    for name, specs in shown.items():
        terminal.say((f"@{name}", "strong"))
        for spec in specs:
            terminal.say(f"  {spec}")
    return 0


def run_completion(call: Invocation) -> int:
    call.envelope["script"] = _SCRIPTS[call.args.shell]
    call.terminal.say(_SCRIPTS[call.args.shell])
    return 0
