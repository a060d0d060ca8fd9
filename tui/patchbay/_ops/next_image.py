"""Judges all that a container runs on another image: its mounts, its start, and every other change.

The container is only read. The work is done in throw-away containers of its image and of the new one.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.patch import Definition, Patch, rebuild
from patchbay._edits.edit import Files
from patchbay._ops.adopt.by_origin import Group, inherited
from patchbay._ops.adopt.script_failures import last_lines
from patchbay._ops.audit import originals
from patchbay._ops.catalog.definitions import definition_from_changes
from patchbay._ops.catalog.writer import first_free
from patchbay._ops.dialogue import CancelledError, Dialogue, long_call
from patchbay._ops.environments import Environment
from patchbay._ops.fetch.cuts import distance, find_cuts
from patchbay._ops.fetch.originals import OriginalSources
from patchbay._ops.matrix import applied_in
from patchbay._ops.origins import Inquiry, OriginKind, engine_of, mounts_of, public_command
from patchbay._ops.profiles import should_be_on
from patchbay._ops.rehearsal import START_SECONDS, Deployment, Rehearsal, does_the_same, has_change
from patchbay._ops.status import Reading, read
from patchbay._ops.trial import Build, case_of
from patchbay._ops.upgrade import Outcome, Row, UpgradeTable
from patchbay._ops.verdict import judge
from patchbay._pipeline.verdict import Finding, Kind
from patchbay._planning.own_changes import hand_edits
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.audit.traces import Touched
from patchbay._target.core.errors import Hint, PatchbayError, option_hint
from patchbay._target.core.install import digest
from patchbay._target.core.requests import Change
from patchbay._target.core.text import few_in_a_line
from patchbay._target.packages import snapshots, trees
from patchbay._target.scripts.start_run import StartRun, plain_places
from patchbay._target.system.files import is_within
from patchbay._transports.link import Link
from patchbay._transports.scratch import find_image, image_of

MAX_NAMED = 3
_FAILS_ON_BOTH = (
    "It fails here on the present image too, as for want of a network, a GPU or a writable mount."
)
_CAPTURE = Hint("To port it, first make a patch of each origin", "capture", flags=("--all", "--fetch"))
_KEEP = _CAPTURE._replace(lead="Keep it")
_EXPORT_AGAIN = Hint(
    "Port its patches, and export it again", "export", flags=("--all", "--format", "mod", "--output", "DIR")
)


class NextImage(NamedTuple):
    image: str
    table: UpgradeTable  # A mount's or a script's row has its path on the host for an id.
    findings: list[Finding]


def judge_image(
    environment: Environment, catalog: Catalog, name: str, dialogue: Dialogue, packages: Sequence[str] = ()
) -> NextImage:
    engine = engine_of(environment, "--image is judged for a container")
    if not (image := find_image(engine, name)):
        way = f"Check the name, or fetch it with: {engine.via.login}{engine.client} pull {name}"
        raise PatchbayError(f"{engine.client} has no image {name}, and Patchbay never pulls one.", [], way)
    container = engine.inspect()
    deployment = Deployment(environment, engine, container, image_of(engine, container))
    with ExitStack() as stack:
        old, new = (Rehearsal(deployment, one, stack) for one in (deployment.image, image))
        version = new.plain.install.vllm_version
        upgrade = _Upgrade(deployment, old, new, catalog, dialogue, packages)
        upgrade.judge_mounts()
        upgrade.judge_start()
        upgrade.judge_what_comes_back()
        upgrade.judge_the_rest()
        upgrade.list_installed_by_hand()
    findings = [finding._replace(node=environment.label) for finding in dict.fromkeys(upgrade.findings)]
    return NextImage(name, UpgradeTable(version, list(upgrade.rows.values())).judged(findings), findings)


class _Upgrade:
    def __init__(
        self,
        deployment: Deployment,
        old: Rehearsal,
        new: Rehearsal,
        catalog: Catalog,
        dialogue: Dialogue,
        packages: Sequence[str],
    ) -> None:
        self._deployment, self._live = deployment, deployment.environment
        self._old, self._new, self._catalog, self._dialogue = old, new, catalog, dialogue
        self._audit, self._groups, unheld = inherited(self._live, catalog, dialogue, packages=packages)
        self.rows: dict[str, Row] = {}  # each is carried, unless a finding is about it
        self.findings = [Finding(Kind.NOT_JUDGED, None, text) for text in unheld]
        self.findings += [
            Finding(Kind.NOT_JUDGED, None, f"Not all could be judged: {caveat}.", Hint("See why", "audit"))
            for caveat in self._audit._replace(files=[]).caveats
        ]
        self._coming_back: dict[str, list[Change]] = {}  # by mount or script: what it does to the new image
        self._started: dict[str, Change] = {}  # what the start does to the old image
        self._is_rehearsed = False

    def _carried(self, name: str, reason: str, way: Hint | None = None) -> None:
        self.rows[name] = Row(name, Outcome.CARRIED, reason, way, is_settled=True)

    # Mounts

    def judge_mounts(self) -> None:
        (link, install), new = self._live, self._new.plain
        roots, new_roots = link.call(trees.code_roots, install), new.call(trees.code_roots)
        mounts = mounts_of(self._deployment.container)
        folders = filter(None, self._deployment.variables.get("PYTHONPATH", "").split(":"))
        for first in link.call(plain_places, [os.path.join(f, "vllm/__init__.py") for f in folders])[:1]:
            if (copy := os.path.dirname(first)) not in roots:
                reason = "PYTHONPATH leads to this vLLM, which would run in place of the new image's."
                self._fail([copy], Kind.HIDES_UPSTREAM, reason, None)
        for mount in reversed(mounts):
            place = mount.destination
            places = [root for root in roots if is_within(root, place)]
            if not places and any(is_within(place, root) for root in roots):
                places = [place]
            if not places:
                continue
            self._carried(mount.source, "It hides no change of the new image.")
            path = trees.logical_path(places[0], roots)
            if path != trees.logical_path(places[0], new_roots) or (not path and places[0] not in new_roots):
                reason = f"It is mounted at {place}, but vLLM is now in {new.install.package_dir}."
                self.findings.append(Finding(Kind.NO_EFFECT, mount.source, reason, _CAPTURE))
                continue
            inner = [other.destination for other in mounts if other.destination.startswith(f"{place}/")]
            reals = self._differing(places, place, inner)
            paths = {path: real for real in reals if (path := trees.logical_path(real, roots))}
            self._judge_mounted(mount.source, {path: mount.on_host(real) for path, real in paths.items()})

    def _differing(self, places: list[str], mount: str, inner: list[str]) -> list[str]:
        """The files under a mount that are not as the new image has them."""

        def files_in(link: Link) -> set[tuple[str, str]]:
            touched = Touched(set(), [mount])
            listing = long_call(link, self._dialogue, "Comparing mounts", trees.listing, places, touched)
            return {(real, entry.content) for real, entry in listing.items() if entry.kind == trees.FILE}

        differing = {real for real, _ in files_in(self._live.link) ^ files_in(self._new.plain.link)}
        return sorted(real for real in differing if not any(is_within(real, place) for place in inner))

    def _in_both_images(self, paths: list[str]) -> tuple[Files, Files]:
        return Build(self._old.plain).contents(paths), Build(self._new.plain).contents(paths)

    def _judge_mounted(self, source: str, on_host: dict[str, str]) -> None:
        paths = list(on_host)
        mounted = self._live.call(snapshots.snapshot, paths)
        old, new = self._in_both_images(paths)
        hiding, own = {}, []
        stale, doubts = self._stale({path: mounted.files.get(path) for path in paths}, old, new)
        for path in paths:
            content = mounted.files.get(path)
            is_unchanged = old[path] == new[path] or digest(new[path]) == mounted.shipped.get(path) != ""
            if not is_unchanged and not has_change(content, Change(path, old[path], new[path])):
                what = "added" if old[path] is None else "removed" if new[path] is None else "changed"
                hiding[path] = f"The new image has {what} {path}, and the mount would undo that."
            elif path in stale:
                hiding[path] = stale[path]
            else:
                own.append(Change(path, new[path], content))
        self._coming_back[source] = own
        verdict = "Its other files hide" if hiding else "It hides"
        self._carried(source, " ".join([f"{verdict} no change of the new image.", *doubts]))
        for path, reason in hiding.items():
            self._fail([on_host[path]], Kind.HIDES_UPSTREAM, reason)

    def _stale(self, copies: Files, old: Files, new: Files) -> tuple[dict[str, str], list[str]]:
        """Why each whole file that was cut from before the present image hides changes. Also any doubts."""
        present = {path: copy for path, copy in copies.items() if copy and old[path]}
        edited = {path: copy for path, copy in present.items() if copy not in (old[path], new[path])}
        cuts = find_cuts(edited, old, self._old.plain.install.vllm_version, self._dialogue)
        shipped = self._live.call(snapshots.snapshot, list(edited)).shipped
        return {
            cut.path: f"It hides upstream's changes on the present image too. {cut.undoes}"
            for cut in cuts.stale
            if cut.base != new[cut.path] and digest(cut.base) != shipped.get(cut.path)
        }, cuts.doubts

    # The start

    def judge_start(self) -> None:
        paths = [file.path for file in self._audit.files]
        inquiry = Inquiry(self._live, self._deployment.engine, paths)
        inline, *others = inquiry.scripts
        names = [inquiry.name_of(script) for script in others if script.is_run]
        has_changed = any(origin.kind is OriginKind.START for origin in inquiry.origins().values())
        if not names and (inquiry.starts_server or has_changed):
            names = list(filter(None, [inquiry.name_of(inline)]))
        if not names:
            return
        where = (
            f"It runs in throw-away containers of {self._old.image.name} and {self._new.image.name}, with no "
            "network, GPU or server, and with every mount read-only."
        )
        if not self._dialogue.confirm("Run the container's start?", [*names, where]):
            self._fail(names, Kind.NOT_JUDGED, "It was not run.", option_hint("Allow that", "--yes"))
            return
        try:
            old_run, started = self._old.start(self._dialogue)
            new_run, made = self._new.start(self._dialogue)
        except CancelledError:
            raise
        except PatchbayError as error:
            self._fail(names, Kind.NOT_JUDGED, f"It could not be run here. {error.one_line()}")
            return
        self._started, self._is_rehearsed = started, True
        for name in names:
            self._carried(name, "It runs, and makes its changes." if self._started else "It runs.")
        inquiry = Inquiry(self._live, inquiry.engine, [*self._started, *made])
        missed = list(self._missed_changes(made, inquiry, names[-1]))
        failed = [step for step in new_run.failed_steps if step not in old_run.failed_steps]
        culprits = [
            name for name in names if any(step.startswith(f"{os.path.basename(name)}:") for step in failed)
        ]
        culprits = culprits or [finding.patch for finding in missed if finding.patch] or names
        mods = {inquiry.name_of(script) for script in others if script.is_mod}
        way = _EXPORT_AGAIN if mods.issuperset(culprits) else _CAPTURE
        if not _is_sound(old_run, inquiry.starts_server):
            self._fail(names, Kind.NOT_JUDGED, f"{_FAILS_ON_BOTH} {self._ending(old_run)}")
        elif not _is_sound(new_run, old_run.is_through):
            self._fail(culprits, Kind.START_FAILS, self._ending(new_run), way)
        elif failed:
            reason = f"It goes on after a failure at {few_in_a_line(failed, MAX_NAMED)}."
            self._fail(culprits, Kind.START_FAILS, reason)
        self.findings += missed

    def _fail(self, names: Iterable[str], kind: Kind, reason: str, way: Hint | None = _CAPTURE) -> None:
        for name in names:
            self._carried(name, "")
            self.findings.append(Finding(kind, name, reason, way))

    def _ending(self, ran: StartRun) -> str:
        if ran.status is None:
            return f"It was stopped after {START_SECONDS} s."
        said = " ".join(map(str.strip, last_lines(ran.output)[-4:]))  # A cause often stands above its advice.
        said = public_command(said, [*self._old.image.variables.items(), *self._deployment.variables.items()])
        return f"It ends with status {ran.status}, before the server{f': {said}' if said else '.'}"

    def _missed_changes(self, made: dict[str, Change], inquiry: Inquiry, otherwise: str) -> Iterator[Finding]:
        """Compares what the start does to the new image with what it does to the old one."""
        shipped = Build(self._new.plain).contents(list(self._started))
        traces = inquiry.files
        copies = {path: now.after for path, now in made.items() if path in traces and traces[path].copied_by}
        stale, _ = self._stale(copies, *self._in_both_images(list(copies)))
        for path in dict.fromkeys([*self._started, *made]):
            script = inquiry.script_behind(path)[0] if path in inquiry.files else None
            name = inquiry.name_of(script) if script else otherwise
            if name not in self.rows:
                self._carried(name, "It runs, and makes its changes.")
            was, now = self._started.get(path), made.get(path)
            if script and script.is_mod:  # Its patches are judged as patches.
                continue
            if now:
                self._coming_back.setdefault(name, []).append(now)
            if was is None:
                continue
            result = now.after if now else shipped[path]
            is_same_copy = now and now.after == was.after and now.before != was.before
            if is_same_copy and not has_change(result, Change(path, was.before, shipped[path])):
                reason = f"The new image has changed {path}, and the script's copy would undo that."
                yield Finding(Kind.HIDES_UPSTREAM, name, reason, _CAPTURE)
            elif path in stale:
                yield Finding(Kind.HIDES_UPSTREAM, name, stale[path], _CAPTURE)
            elif not (now and does_the_same(was, now)) and not has_change(result, was):
                reason = f"It no longer makes {'all of ' if now else ''}its change to {path}."
                yield Finding(Kind.NO_EFFECT, name, reason, _CAPTURE)
            elif not now:
                self._carried(name, f"It runs. The new image has its change to {path} already.")

    # Whatever can be a patch goes to the verdict as one.

    def judge_what_comes_back(self) -> None:
        """Finds whether the code that the mounts and the start leave can run on the new image."""
        names = {f"change-{number}": name for number, name in enumerate(self._coming_back)}
        patches = [_patch(key, changes) for key in names if (changes := self._coming_back[names[key]])]
        if patches:
            reading = read(self._new.plain, Catalog((), {patch.id: patch for patch in patches}, {}, {}))
            self.findings += [
                finding._replace(patch=names[finding.patch], next_step=_CAPTURE)
                for finding in _verdict(reading, [patch.id for patch in patches])
                if finding.patch in names
            ]

    def judge_the_rest(self) -> None:
        """The patches, and the changes from the old image or by hand, on top of the mounts and the start."""
        loose = list(self._loose_patches())
        patches = {patch.id: patch for patch, _ in loose}
        origins = {patch.id: origin for patch, origin in loose}
        ids = [*should_be_on(self._audit.reading.survey), *patches]
        if not ids:
            return
        catalog = self._catalog._replace(patches={**self._catalog.patches, **patches})
        reading = read(self._new.deployed, applied_in([self._live], catalog)[0])
        for key in ids:
            status, about = reading.survey.status(key), origins.get(key, "")
            if status.state is State.UPSTREAM:
                self.rows[key] = Row(key, Outcome.SHIPPED, f"{about}The new image has it.", is_settled=True)
            elif status.is_on:
                self._carried(key, f"{about}It is on there already.")
            else:
                way = _KEEP if key in patches else Hint("Once it is upgraded, do that", "apply", (key,))
                self._carried(key, f"{about}It fits, and has to be put on again.", way)
        for finding in _verdict(reading, ids):
            if finding.patch in origins:
                finding = finding._replace(reason=origins[finding.patch] + finding.reason, next_step=_CAPTURE)
            elif finding.patch and finding.kind is Kind.DRIFTED:
                way = Hint("Carry it", "port", (finding.patch,), scope=("--on", self._new.plain.link.name))
                finding = finding._replace(next_step=way)
            self.findings.append(finding)

    def list_installed_by_hand(self) -> None:
        """Such a package matches its own checksums, so no audit finds it."""
        places = (self._live, self._old.plain, self._new.deployed)
        live, old, new = (environment.call(snapshots.installed_versions) for environment in places)
        for name, version in live.items():
            if name != "vllm" and version not in (old.get(name), new.get(name)):
                reason = f"It was installed in the container, and the new image has {new.get(name, 'none')}."
                self._carried(f"{name}=={version}", f"{reason} Install it again if it is still needed.")

    def _loose_patches(self) -> Iterator[tuple[Patch, str]]:
        """A patch, and a few words on it, for each unexplained change that a new container would not have."""
        groups = [group for group in self._groups if not self._comes_back(group)]
        shipped = self._originals(groups)
        survey = self._audit.reading.including(shipped, shipped.values()).survey
        taken = {*survey.ids, *(group.id for group in self._groups)}
        for group in groups:
            assert group.origin
            unreadable = survey.snapshot.unreadable
            if lacking := [path for path in group.paths if path not in shipped or path in unreadable]:
                reason = (
                    f"{group.origin.sentence} No original of {few_in_a_line(lacking, MAX_NAMED)} was found."
                )
                way = Hint("Make a patch of it", "capture", flags=("--all", "--wheel", "FILE"))
                self._fail([group.id], Kind.NOT_JUDGED, reason, way)
                continue
            edits = [hand_edits(survey, path) for path in group.paths if path not in self._started]
            needs = list(dict.fromkeys(need for edit in edits for need in edit.needs))
            parts = [(group.id, group.origin.sentence, [edit.change for edit in edits], needs)]
            for path in group.paths:
                if path in self._started:
                    for name, about, change in _around_start(self._started[path], shipped[path], survey):
                        key = first_free(name, taken.__contains__)
                        taken.add(key)
                        parts.append((key, about, [change], []))
            for key, about, changes, its_needs in parts:
                if changes := [change for change in changes if change.before != change.after]:
                    paths = few_in_a_line([change.path for change in changes], MAX_NAMED)
                    yield _patch(key, changes, its_needs), f"{about.rstrip('.')}, in {paths}. "

    def _comes_back(self, group: Group) -> bool:
        """Whether it has been judged as a mount, or will be once the start may be run."""
        kind = group.origin and group.origin.kind
        return kind is OriginKind.MOUNT or (kind is OriginKind.START and not self._is_rehearsed)

    def _originals(self, groups: Sequence[Group]) -> dict[str, bytes | None]:
        """Most files stay as they are from one image to the next, and then need no download."""
        files = [file for group in groups for file in group.files]
        new = Build(self._new.plain).contents([file.path for file in files])
        found = {
            file.path: new[file.path] for file in files if digest(new[file.path]) == file.shipped_sha256 != ""
        }
        rest = [file for file in files if file.path not in found]
        return {**found, **originals(self._audit, rest, OriginalSources(fetch=True), self._dialogue).contents}


def _around_start(start: Change, shipped: bytes | None, survey: Survey) -> Iterator[tuple[str, str, Change]]:
    """The changes under and on top of the one that the start makes to a file, with a name and an origin."""
    path, baked, started = start
    if shipped != baked:
        yield "image", "From the image.", Change(path, shipped, baked)
    live = survey.snapshot.files[path]
    if stack := survey.stacks.at(path):  # It may take the start's change for a patch.
        live = min(live, stack.base[path], key=lambda text: distance(text, started))
    if set((live or b"").splitlines()) != set((started or b"").splitlines()):
        yield "by-hand", "From the container itself.", Change(path, started, live)


def _is_sound(ran: StartRun, has_server: bool) -> bool:
    return ran.is_through or (ran.status == 0 and not has_server)


def _patch(patch_id: str, changes: Sequence[Change], needs: Sequence[str] = ()) -> Patch:
    start = Definition(patch_id, {"title": patch_id, "needs": list(needs)}, {})
    before = {change.path: change.before for change in changes}
    after = {change.path: change.after for change in changes}
    return rebuild(definition_from_changes(start, before, after, {}))


def _verdict(reading: Reading, ids: list[str]) -> list[Finding]:
    build = Build(reading.environment, reading.survey)
    return judge([case_of(build, reading.survey, ids, None)], as_nodes=False)
