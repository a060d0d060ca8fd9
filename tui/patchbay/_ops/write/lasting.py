"""Takes each write in a container to the origin of what it changes, and judges how long it will last."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from patchbay._ops.environments import on_all
from patchbay._ops.host_folders import User, other_users, replaced_mounts, with_histories
from patchbay._ops.mounted_caches import caches_at_risk
from patchbay._ops.origins import Inquiry, OriginKind
from patchbay._ops.write import mounted_mods
from patchbay._ops.write.hookless_builds import are_ours, never_ran_unpatched, stray_edits
from patchbay._ops.write.mounts import STEPS, reach_mounts, with_shared_hosts
from patchbay._ops.write.proposal import Write
from patchbay._pipeline.proposing import interrupted_error
from patchbay._pipeline.verdict import MAX_NAMED, Finding, Kind, Weight
from patchbay._target.audit.traces import MOD_PATCHES, Script
from patchbay._target.caches import in_mounts
from patchbay._target.caches.prebuilt import is_kernel_source
from patchbay._target.core.errors import Hint, Message, PatchbayError, option_hint
from patchbay._target.core.install import digest
from patchbay._target.core.requests import Change, HistoryEntry
from patchbay._target.core.text import few_in_a_line
from patchbay._target.packages import snapshots
from patchbay._target.store import history
from patchbay._target.transaction import preflight
from patchbay._transports.targets import listed_containers

MOD_FOLDER = "/opt/patches"
_ALSO_MOUNTED = "That is also mounted by {}."
_MOUNTED_KERNEL = (
    "A new container has no cache hook, and builds this kernel into FlashInfer's plain cache. "
    "Delete that cache if you drop the mount."
)
_OUTLASTS = "This outlasts the container: on the host, it writes {}."


def reach_origins(writes: Sequence[Write], is_trial: bool = False) -> list[Write]:
    """Adds to each write its parts on the host, and the findings on how long it lasts.

    Raises PatchbayError if the next start would undo it. A trial is over before any start.
    """
    by_environment = {write.environment: write for write in writes}
    named = {node.link.name for node in by_environment}
    reached = on_all(lambda node: _reach(by_environment[node], is_trial, named), list(by_environment))
    return with_shared_hosts(reached)


def _reach(write: Write, is_trial: bool, named: set[str]) -> Write:
    engine = write.environment.link.engine
    if engine is None:
        return _with_containers(write, named)
    inquiry = Inquiry(write.environment, engine, [change.path for change in write.request.changes])
    if any(host.call(history.ledger).interrupted for host in with_histories(inquiry)):
        raise interrupted_error()
    mods = {} if is_trial else mounted_mods.read_mods(inquiry)
    if write.is_step_on_hosts:
        kept = {change.path for change in write.request.changes}
    else:
        write, kept = reach_mounts(write._replace(hosts=()), inquiry), set()
        if mods:
            write, kept = mounted_mods.follow(write, inquiry, list(mods.values()))
    link, install = write.environment
    stays_out = bool(write.hosts) and link.call(preflight.leaves_it_to_hosts, install, write.request)
    write = write._replace(is_only_on_hosts=stays_out)
    mounts = {
        change: inquiry.mount_of(inquiry.files[change.path].real)
        for change in write.request.changes
        if change.before != change.after and change.path in inquiry.files
    }
    own = [change for change, mount in mounts.items() if not mount]
    hookless = [change for change, mount in mounts.items() if mount and not mount.has_site_packages(install)]
    caches = None if link.read_only else caches_at_risk(write.environment)
    # A write with nothing to change says that the code is in place, so it wants proof.
    is_outdated = bool(caches and not is_trial and (caches.is_doubted or (not mounts and caches.is_unproven)))
    written, through = _host_paths(write, inquiry)
    # What outdated its caches, such as an edit by hand, has outdated those of the others too.
    edited = [mount.source for mount in inquiry.mounts if is_outdated and mount.outlives_hook(install)]
    others = other_users(write.environment, [*written, *through, *edited])
    outlives_hook = bool(hookless) or stays_out or is_outdated
    unclearable = caches.unclearable() if caches and outlives_hook else []
    write = write._replace(
        outlives_hook=outlives_hook,
        needs_hook=bool(unclearable or (caches and caches.needs_hook) or never_ran_unpatched(write)),
        sharers=_sharers(link.name, others, named),
    )
    if is_trial:
        return write
    edited_by_others = [change.path for change in own if not inquiry.files[change.path].is_only_ours]
    write = write._replace(stray_edits=stray_edits(write, edited_by_others))
    writable = [change for change, mount in mounts.items() if not mount or mount.is_writable]
    at_start = list(_undone_at_start(write, inquiry, writable, mods))
    is_undone = any(finding.kind is Kind.UNDONE_AT_START for finding in at_start)
    unkept = [] if is_undone else [change for change in own if change.path not in kept]
    findings = [*at_start, *_lost_with_container(write, inquiry, unkept), *unclearable]
    if any(write.request.records.values()) and any(is_kernel_source(one.path) for one in hookless):
        way = Hint("An overlay brings the hook", "overlay", write.request.patches, ("--output", "DIR"))
        findings.append(Finding(Kind.STALE_CACHE, None, _MOUNTED_KERNEL, way, Weight.SAID))
    findings += _hidden_by_the_host(write, not mounts, bool(writable))
    findings = [finding._replace(node=write.environment.label) for finding in findings]
    # A write that was reviewed has been here before.
    notes = tuple(dict.fromkeys([*write.notes, *_on_the_host(write, inquiry, through, list(others))]))
    return write._replace(findings=list(dict.fromkeys([*write.findings, *findings])), notes=notes)


def _with_containers(write: Write, named: set[str]) -> Write:
    """For an environment that is in no container: those of its machine that run the files that it changes."""
    changed = [change.path for change in write.request.changes if change.before != change.after]
    paths = [*changed, *write.already_patched[0]]
    listed = listed_containers(write.environment.link) if paths else []
    sources = sorted({source for container in listed for source in container.bound})
    has_hook = write.environment.call(in_mounts.holding_code, paths, sources) if sources else {}
    hookless = {source for source in has_hook if not has_hook[source]}
    targets = [container.target for container in listed if hookless.intersection(container.bound)]
    sharers = {target.rpartition(":")[2]: None if target in named else target for target in targets}
    notes = (*write.notes, _ALSO_MOUNTED.format(", ".join(sharers))) if sharers and changed else write.notes
    request = write.request._replace(is_mounted=any(has_hook.values()))
    strays = stray_edits(write, changed)
    return write._replace(
        request=request, sharers=sharers, notes=tuple(dict.fromkeys(notes)), stray_edits=strays
    )


def _hidden_by_the_host(write: Write, is_idle: bool, is_in_reach_of_start: bool) -> list[Finding]:
    """Behind a replaced mount, "nothing to change" may be untrue, and an unseen start may undo anything."""
    replaced = replaced_mounts(write.environment)
    if write.force or not (is_idle or (replaced.start and is_in_reach_of_start)):
        return [finding._replace(weight=Weight.SAID) for finding in replaced.findings(write.environment)]
    then = "see what is on" if write.request.action in STEPS else "run this again"
    found = replaced.findings(write.environment, then)
    return [finding._replace(weight=Weight.FAILS_WRITE) for finding in found]


def _host_paths(write: Write, inquiry: Inquiry) -> tuple[list[str], list[str]]:
    """The host's files that it changes: those written there, and those written through the container."""
    written = [path for host in write.hosts for path in _paths_of(host)]
    through = [
        source
        for change in write.request.changes
        if change.before != change.after
        and change.path in inquiry.files.keys() - set(write.request.elsewhere)
        if (source := inquiry.on_host(inquiry.files[change.path].real))
    ]
    return written, through


def _paths_of(host: Write) -> list[str]:
    return [f"{host.environment.install.outer_path}/{change.path}" for change in host.request.changes]


def _sharers(target: str, others: dict[str, User], named: set[str]) -> dict[str, str | None]:
    """Those of the other containers that have the files where Python may import them, unlike a backup's."""
    engine = target.rpartition(":")[0]
    return {
        name: None if f"{engine}:{name}" in named else f"{engine}:{name}"
        for name, (_, places) in others.items()
        if any("/vllm/" in f"{place}/" or "-packages/" in place for place in places)
    }


def _on_the_host(write: Write, inquiry: Inquiry, through: list[str], others: list[str]) -> Iterator[Message]:
    for host in write.hosts:
        if [change.path for change in host.request.changes] == [MOD_PATCHES]:
            folder = host.environment.install.outer_path
            if host.request.steps is None:
                yield f"The mod in {folder} follows this write, so it lasts when the container is recreated."
            else:  # It may not hold all that was on then.
                yield f"The mod in {folder} follows this write: it is as it was then."
        else:
            yield _OUTLASTS.format(few_in_a_line(_paths_of(host), MAX_NAMED))
    if through:
        yield _OUTLASTS.format(few_in_a_line(through, MAX_NAMED))
        if not inquiry.mount_of(write.environment.install.site_packages):
            yield "Its history does not, so it can be undone only until the container is recreated."
    if others:
        yield _ALSO_MOUNTED.format(", ".join(others))


def _lost_with_container(write: Write, inquiry: Inquiry, changes: Sequence[Change]) -> Iterator[Finding]:
    ours = [change.path for change in changes if inquiry.files[change.path].is_only_ours]
    shipped = write.environment.call(snapshots.snapshot, ours).shipped if ours else {}
    # A file that only Patchbay changed, and that is the original again, is also that in a new container.
    paths = [change.path for change in changes if shipped.get(change.path) != digest(change.after)]
    if not paths:
        return
    what = "This" if len(paths) == len(write.request.changes) else f"The change to {few_in_a_line(paths, 3)}"
    end = "it stops, as it was run with --rm" if inquiry.container.auto_remove else "it is recreated"
    reason = f"{what} lasts only as long as the container: until {end}."
    applied = write.plan.applied if write.plan else ()
    if applied:
        way = Hint("Keep it", "export", tuple(applied), ("--format", "mod", "--output", "DIR"))
    else:
        way = Hint("Keep it", "export", flags=("--format", "image", "--output", "TAG"))
    yield Finding(Kind.NOT_LASTING, None, reason, way, Weight.SAID)


def _undone_at_start(
    write: Write, inquiry: Inquiry, changes: Sequence[Change], mods: Mapping[str, mounted_mods.MountedMod]
) -> Iterator[Finding]:
    """Finds what someone else's script would undo at the next start. Raises if sure and not forced."""
    following = [f"{folder}/run.sh" for folder in mods]

    def follows(entry: HistoryEntry) -> bool:
        return any(mod.made(entry) for mod in mods.values())

    if write.request.action == "undo" and all(follows(entry) for entry in _undone_mods(write)):
        return  # It puts back what the start left.
    by_script: dict[tuple[Script, bool], list[str]] = {}
    named: dict[Script, list[str]] = {}
    for change in changes:
        trace = inquiry.files[change.path]
        script, unsure = inquiry.script_behind(change.path)
        if script and script.path not in following and inquiry.origin(change.path).kind is OriginKind.START:
            by_script.setdefault((script, unsure), []).append(change.path)
        elif copying := [script for script in trace.copied_by if script.is_run]:
            by_script.setdefault((copying[-1], True), []).append(change.path)
        elif script and script.is_run and script in trace.named_by and not script.is_mod:
            # It left no trace, if the image had its change already, or none that tells, in a mount.
            named.setdefault(script, []).append(change.path)
    is_on_top = bool(by_script or named) and _leaves_their_edits(write, follows)
    if not is_on_top:
        for script, paths in named.items():
            by_script.setdefault((script, True), []).extend(paths)
    for (script, unsure), paths in by_script.items():
        name, files = inquiry.name_of(script), few_in_a_line(paths, MAX_NAMED)
        if is_on_top and not any(inquiry.files[path].copied_by for path in paths):
            reason = f"Each start also changes {files}, by: {name}"
            yield Finding(Kind.NOT_LASTING, None, reason, None, Weight.SAID)
        elif write.force:
            reason = f"The next start will undo this in {files}, by: {name}"
            yield Finding(Kind.UNDONE_AT_START, None, reason, None, Weight.SAID)
        elif unsure:
            reason = f"The next start may undo this. It is unsure whether {files} is changed by: {name}"
            way = Hint("After a restart, check", "audit")
            yield Finding(Kind.UNDONE_AT_START, None, reason, way, Weight.FAILS_WRITE)
        else:
            raise _refusal(write, inquiry, script, paths)


def _undone_mods(write: Write) -> list[HistoryEntry]:
    numbers = [] if write.request.steps is None else [write.request.steps]
    return [entry for entry in write.environment.call(history.numbered_entries, numbers) if entry.is_by_mod]


def _leaves_their_edits(write: Write, counts: Callable[[HistoryEntry], bool]) -> bool:
    """Whether the write only puts patches on, and takes off none but those that Patchbay put on."""
    if write.plan is None:
        return write.request.action == "redo" and any(write.request.records.values())
    return are_ours(write, write.plan.reverted, counts)


def _refusal(write: Write, inquiry: Inquiry, script: Script, paths: list[str]) -> PatchbayError:
    name, request = inquiry.name_of(script), write.request
    mod = Hint("", "export", flags=("--all", "--format", "mod", "--output", "mod"))
    steps: list[Message] = [
        "To move it under Patchbay:",
        Hint("1. Make patches of the changes", "capture", flags=("--all", "--fetch")),
        mod._replace(lead="2. On the container's host, make a mod of them"),
        f"3. Mount it at {MOD_FOLDER}, and run `sh {MOD_FOLDER}/run.sh` in place of those edits.",
        "4. Recreate the container, and run this again.",
        "Or take that edit out of the start, and recreate the container.",
    ]
    if script.is_mod:
        lead = "Name the patches to keep, and export that mod again"
        steps = [
            mod._replace(lead=lead, subjects=("ID",), flags=mod.flags[1:]),
            "Then mount it, and recreate the container. From then on it follows each write.",
        ]
    lead = "Or write it until the next start"
    if request.action in ("restore", "revert"):
        subjects = request.patches if write.plan else tuple(change.path for change in request.changes)
        steps.append(Hint(lead, request.action, subjects, ("--force",)))
    elif request.action in ("apply", "sync", "undo", "redo"):
        steps.append(option_hint(lead, "--force"))
    return PatchbayError(
        "The container's next start would undo that, so nothing was written.",
        [f"{few_in_a_line(paths, MAX_NAMED)} is changed at each start by:", f"  {name}"],
        steps,
    )
