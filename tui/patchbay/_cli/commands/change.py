"""The commands that put patches on and take them off."""

from __future__ import annotations

from patchbay._catalog.catalog import Catalog
from patchbay._cli.invocation import Invocation
from patchbay._cli.restarting import run_trial
from patchbay._cli.write_command import payloads_for, run_write, wants_restart, write
from patchbay._ops import profiles
from patchbay._ops.adopt.patch_set import PatchSet, load_set
from patchbay._ops.environments import Environment
from patchbay._ops.history import marks, propose_last_good, propose_step, timeline
from patchbay._ops.option_values import VERIFY_SECONDS
from patchbay._ops.serving import read_caches, set_aside
from patchbay._ops.status import read_all
from patchbay._ops.verdict import judge, on_node
from patchbay._ops.verify.verify import VerifyingGate, VerifyOutcome
from patchbay._ops.write.commit import recover_writes
from patchbay._ops.write.proposal import Write
from patchbay._planning.change.plan import Intent
from patchbay._reports.json_schema import messages_json, text_json
from patchbay._reports.lines import prose
from patchbay._reports.servers import (
    cache_state_json,
    caches_json,
    caches_report,
    set_aside_json,
    set_aside_report,
)
from patchbay._reports.verify import verifications_json, verifications_report
from patchbay._reports.writes import (
    check_json,
    check_report,
    entry_json,
    history_report,
    recovery_report,
    saved_profile_report,
    unmanaged_json,
    unmanaged_lines,
)
from patchbay._target.core.errors import Hint, UsageError
from patchbay._target.core.requests import HistoryEntry


def run_apply(call: Invocation) -> int:
    args = call.args
    if not args.ids and not args.wiped:
        raise UsageError("Name a patch to apply.", next_step=Hint("List them", "status"))
    if args.verify and args.dry_run:
        raise UsageError(
            "--verify runs the patched files, which --dry-run does not write.", next_step="Leave one out."
        )
    intent = Intent(on=tuple(args.ids), force=args.force, put_back=args.wiped)
    return _apply_and_verify(call, intent) if args.verify else run_write(call, intent)


def _apply_and_verify(call: Invocation, intent: Intent) -> int:
    """Applies the patches, verifies them, and returns the exit status.

    A patch that was applied already is checked too, though there is then nothing to roll back.
    """
    gate = VerifyingGate(call.terminal, call.args.timeout or VERIFY_SECONDS)
    status = run_write(call, intent, gate)
    for number, environment in enumerate(call.scope.for_writing()):
        late = gate.check_the_rest(environment, call.scope.catalog(), intent.on)
        call.terminal.show(verifications_report(late))
        verifications = [*gate.verifications.get(environment, []), *late]
        if call.args.json:
            call.envelope["environments"][number]["verification"] = verifications_json(verifications)
        for verification in verifications:
            if verification.outcome is VerifyOutcome.FAILED:
                status = 1
                way = Hint(f"{verification.id} was applied before. Take it off", "revert", (verification.id,))
                call.terminal.complain(prose([way]))
    return status


def run_revert(call: Invocation) -> int:
    args = call.args
    if bool(args.ids) == args.all:
        raise UsageError(
            "Either name the patches to revert or give --all.", next_step=Hint("List them", "status")
        )
    return run_write(call, Intent(off=tuple(args.ids), force=args.force, others_off=args.all))


def run_log(call: Invocation) -> int:
    limit = call.args.limit
    if limit is not None and limit < 1:
        raise UsageError("--limit must be 1 or more.")
    results = call.read_all(lambda node: (timeline(node, limit), marks(node)))
    for environment, (kept_by, tried) in results.items():
        history: list[HistoryEntry] = []
        on_hosts: dict[str, list[HistoryEntry]] = {}
        for entry, where in kept_by.items():
            if where == environment:
                history.append(entry)
            else:
                on_hosts.setdefault(where.install.outer_path, []).append(entry)
        call.report(
            environment,
            history=[entry_json(entry, tried.get(entry.number)) for entry in history],
            host_history={
                folder: [entry_json(entry, None) for entry in theirs] for folder, theirs in on_hosts.items()
            },
        )
        call.heading(environment)
        if history or not on_hosts:
            call.terminal.show(history_report(history, tried))
        for folder, theirs in on_hosts.items():
            call.terminal.show([*prose([f"On the host, in {folder}:"]), *history_report(theirs, {})])
    return 0


def run_undo(call: Invocation) -> int:
    if call.args.last_good and call.args.force:
        raise UsageError("--last-good never overwrites an edit.", next_step="Leave out --force.")
    if call.args.last_good:
        return write(call, propose_last_good)
    return write(call, lambda environments: propose_step(environments, "undo", call.args.force))


def run_redo(call: Invocation) -> int:
    return write(call, lambda environments: propose_step(environments, "redo", call.args.force))


def run_sync(call: Invocation) -> int:
    args = call.args
    writes = args.force or args.dry_run or wants_restart(call)
    if [args.check, args.save, writes].count(True) > 1:
        raise UsageError(
            "--check and --save each stand alone.",
            next_step=Hint("See the options", "sync", flags=("--help",)),
        )
    if args.save:
        return _save_profile(call)
    catalog = call.scope.catalog()
    wanted = load_set(args.profile, catalog)  # A bad file is reported before any target is reached.
    if args.check:
        return _check_sync(call, catalog, wanted)
    payloads = payloads_for(call)

    def plan(nodes: list[Environment]) -> list[Write]:
        nonlocal wanted
        wanted = load_set(args.profile, catalog, [node.install for node in nodes])
        return wanted.propose(nodes, catalog, payloads, args.force)

    try:
        return write(call, plan)
    finally:
        _report_unmanaged(call, [wanted])


def _report_unmanaged(call: Invocation, sets: list[PatchSet]) -> None:
    """Reports the notes and unmanaged effects once for all targets, whose builds may differ."""
    wanted = sets[0]._replace(
        unmanaged=list(dict.fromkeys(effect for patch_set in sets for effect in patch_set.unmanaged)),
        notes=list(dict.fromkeys(note for patch_set in sets for note in patch_set.notes)),
    )
    call.envelope.update(unmanaged_json(wanted))
    call.terminal.show(unmanaged_lines(wanted))


def _save_profile(call: Invocation) -> int:
    catalog, environments = call.scope.catalog(), call.scope.for_writing()
    readings = read_all(environments, catalog)
    ids, notes = saved = profiles.save_applied(call.args.profile, readings)
    call.envelope["notes"] = messages_json(notes)
    for environment in environments:
        call.report(environment, profile=ids)
    call.terminal.show(saved_profile_report(call.args.profile, saved))
    return 0


def _check_sync(call: Invocation, catalog: Catalog, wanted: PatchSet) -> int:
    name = call.args.profile
    readings = call.read_patches(wanted.ids)
    nodes = [(reading, load_set(name, catalog, [reading.environment.install])) for reading in readings]
    findings = judge([patch_set.case(reading) for reading, patch_set in nodes], call.names_nodes)
    for reading, patch_set in nodes:
        differences, found = patch_set.differences(reading), on_node(findings, reading.environment.label)
        report = check_report(patch_set, differences, found, name)
        call.show(reading.environment, report, reading.ledger, **check_json(differences, found))
    _report_unmanaged(call, [patch_set for _, patch_set in nodes] or [wanted])
    return call.check(findings)


def run_restart(call: Invocation) -> int:
    call.args.restart = True
    wants_restart(call)
    environments = call.for_writing()
    for environment in environments:
        call.heading(environment)
    _, status = run_trial(call, environments)
    for environment in environments:
        call.report(environment)
    return status


def run_recover(call: Invocation) -> int:
    environments = call.for_writing()
    for environment, outcome in zip(environments, recover_writes(environments), strict=True):
        call.show(environment, recovery_report(outcome), recovered=text_json(outcome))
    return 0


def run_caches(call: Invocation) -> int:
    roots = call.args.cache_root
    if not call.args.set_aside:
        for environment, caches in call.read_all(lambda node: read_caches(node, roots)).items():
            state, folders = cache_state_json(caches.state), caches_json(caches.roots)
            call.show(environment, caches_report(caches), cache=state, caches=folders)
        return 0
    environments = call.for_writing()
    results = set_aside(environments, roots)
    for environment, moves in zip(environments, results, strict=True):
        call.show(environment, set_aside_report(environment, moves), cache_moves=set_aside_json(moves))
    return 1 if any(root.problem for moves in results for root in moves) else 0
