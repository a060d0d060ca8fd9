"""Finds the original of a changed file. Any bytes that hash to the install's checksum will do."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from weakref import WeakKeyDictionary

from patchbay._ops.audit.audit import Audit, AuditedFile
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.fetch.published_originals import OriginalLookup, PublishedOriginals, Wanted
from patchbay._planning.comparison import Comparison
from patchbay._target.core.digests import digest
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.packages import copies, snapshots
from patchbay._transports import targets
from patchbay._transports.link import Link

_EMPTY_FILE = digest(b"")


class OriginalSources(NamedTuple):
    """Where to look, beyond the places that are always tried."""

    wheels: tuple[str, ...] = ()  # on the operator's machine
    fetch: bool = False  # whether to use the network
    peers: tuple[Environment, ...] = ()  # the other nodes or environments that are open


class Originals(NamedTuple):
    contents: dict[str, bytes | None]  # None: the file did not ship
    lacking: dict[str, str]  # by path: why there is no original
    fetchable: tuple[str, ...] = ()  # those of them that --fetch may find
    failures: tuple[str, ...] = ()  # places that could not be searched, if anything is lacking

    def advice(self, verb: str, subjects: tuple[str, ...] = (), flags: tuple[str, ...] = ()) -> list[Hint]:
        """Hints to repeat this command with --fetch or --wheel, if originals are lacking.

        `subjects` are the command's paths.
        """
        ways = _advice(self.fetchable, Hint("", verb, subjects, flags)) if self.lacking else []
        if 0 < len(self.fetchable) < len(self.lacking):  # With the others in it, it would fail again.
            possible = tuple(sorted({*self.contents, *self.fetchable}))
            ways[0] = ways[0]._replace(lead="Leave out what cannot be downloaded", subjects=possible)
        return ways


class Changes(NamedTuple):
    comparisons: list[Comparison]
    lacking: dict[str, str]
    fetchable: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()

    @property
    def hopeless(self) -> set[str]:
        """The files that can be neither captured nor restored, since no original can be had."""
        return self.lacking.keys() - set(self.fetchable)

    def advice(self, verb: str, subjects: tuple[str, ...] = (), flags: tuple[str, ...] = ()) -> list[Hint]:
        return _advice(self.fetchable, Hint("", verb, subjects, flags)) if self.lacking else []


def originals(
    audit: Audit, files: Sequence[AuditedFile], sources: OriginalSources, dialogue: Dialogue
) -> Originals:
    """Finds the original contents of these files, and says why any is missing.

    It tries the cheapest places first, and stops once it has them all. A place that fails stops no other.
    """
    environment = audit.reading.environment
    contents: dict[str, bytes | None] = {file.path: None for file in files if file.change == "added"}
    wanted = {f.path: f.shipped_sha256 for f in files if f.path not in contents and f.shipped_sha256}
    published = PublishedOriginals(environment.install.vllm_version, dialogue)
    failures: list[str] = []

    def search(
        places: Iterator[OriginalLookup], applies: Callable[[str], bool] = lambda path: True
    ) -> list[bytes]:
        taken = []
        while (asked := {p: wanted[p] for p in wanted if applies(p)}) and (place := next(places, None)):
            name, look = place
            try:
                offered = look(asked)
            except CancelledError:
                raise
            except PatchbayError as error:
                failures.append(f"Could not look in {name}. {error.one_line()}")
                continue
            for path, content in offered.items():
                if digest(content) == wanted.get(path):
                    contents[path] = content
                    taken.append(content)
                    del wanted[path]
        return taken

    search(_places_nearby(audit, sources, published, dialogue))
    if sources.fetch:
        failed_nearby = len(failures)
        for content in search(published.places(), published.may_have):
            published.keep(content)
        for path in wanted if len(failures) == failed_nearby else ():
            if published.may_have(path):
                published.note_unpublished(wanted[path])
    # With these, every later reading of the states is exact too.
    for path in audit.reading.survey.stacks.lacking_originals():
        if (original := contents.get(path)) is not None:
            published.keep(original)
    lacking = {f.path: _why_lacking(f, sources, published) for f in files if f.path not in contents}
    fetchable = [] if sources.fetch else [p for p in wanted if published.worth_fetching(p, wanted[p])]
    return Originals(contents, lacking, tuple(fetchable), tuple(failures) if lacking else ())


def unexplained_changes(
    audit: Audit, files: Sequence[AuditedFile], sources: OriginalSources, dialogue: Dialogue
) -> Changes:
    """Compares each file with its original, leaving out the edits of known patches."""
    link, install = audit.reading.environment
    found = originals(audit, files, sources, dialogue)
    now = link.call(snapshots.snapshot, install, list(found.contents))
    # Only with the originals can a patch that the release already had be told from one that was applied.
    stacks = audit.reading.including((), found.contents.values()).survey.stacks
    comparisons = []
    for path in sorted(now.files):
        stack, original = stacks.at(path), found.contents[path]
        unpatched = stack.base[path] if stack and stack.top[path] == now.files[path] else now.files[path]
        comparisons.append(
            Comparison(path, original, now.files[path] if unpatched == original else unpatched)
        )
    return Changes(comparisons, {**found.lacking, **now.unreadable}, found.fetchable, found.failures)


def require_wheels(sources: OriginalSources) -> None:
    """Refuses a --wheel that is not a wheel, before any work is done."""
    for wheel in sources.wheels:
        _in_wheel(wheel, Dialogue(), {})


def _places_nearby(
    audit: Audit, sources: OriginalSources, published: PublishedOriginals, dialogue: Dialogue
) -> Iterator[OriginalLookup]:
    """Every place that needs no download, cheapest first."""
    environment = audit.reading.environment
    link, install = environment
    yield "what is known already", partial(_already_known, audit)
    yield environment.label, partial(_in_install, environment)
    for wheel in sources.wheels:
        yield wheel, partial(_in_wheel, wheel, dialogue)
    yield "Patchbay's cache", published.fetched_before
    dialogue.progress("Looking for the original files")
    machines = [link] if link.is_local else [link, targets.connect(targets.LOCAL)]
    for machine in machines:
        yield f"uv's cache on {machine.name}", partial(_in_uv_cache, machine)
    for peer in sources.peers:
        if peer != environment:
            yield peer.label, partial(_in_install, peer)
    for machine in machines:
        besides = install.site_packages if machine is link else None
        look = partial(_in_other_installs, machine, besides)
        yield f"the other environments on {machine.name}", partial(_once, link, machine.name, look)
    if link.container:
        dialogue.progress("Looking for the original files in the container's image")
        yield "the container's image", partial(_once, link, "image", partial(_in_image, environment))


def _already_known(audit: Audit, wanted: Wanted) -> dict[str, bytes]:
    """The originals that need no search: empty files, and patched files with their patches taken off."""
    found = {path: b"" for path, sha256 in wanted.items() if sha256 == _EMPTY_FILE}
    for path in wanted.keys() - found.keys():
        stack = audit.reading.survey.stacks.at(path)
        if stack and (base := stack.base[path]) is not None:
            found[path] = base
    return found


def _in_install(environment: Environment, wanted: Wanted) -> dict[str, bytes]:
    return environment.link.call(copies.in_install, environment.install, wanted)


def _in_uv_cache(machine: Link, wanted: Wanted) -> dict[str, bytes]:
    return machine.call(copies.in_uv_cache, wanted)


def _in_other_installs(machine: Link, besides: str | None, wanted: Wanted) -> dict[str, bytes]:
    return machine.call(copies.in_other_installs, wanted, besides)


def _in_wheel(wheel: str, dialogue: Dialogue, wanted: Wanted) -> dict[str, bytes]:
    from patchbay._ops.fetch.zips import wheel_files  # Most audits open no wheel.

    held = wheel_files(wheel, list(wanted), dialogue)
    return {path: content for path, content in held.items() if content is not None}


def _in_image(environment: Environment, wanted: Wanted) -> dict[str, bytes]:
    link, install = environment
    if link.image_target is None:
        return {}
    with contextlib.closing(targets.connect(link.image_target)) as image:
        image.open(install.python or install.site_packages)
        return image.call(copies.in_install, install, wanted)


# By link, then by place and digest. The app asks again whenever its cursor moves.
_answers: WeakKeyDictionary[Link, dict[tuple[str, str], bytes | None]] = WeakKeyDictionary()


def _once(
    link: Link, place: str, look: Callable[[Wanted], dict[str, bytes]], wanted: Wanted
) -> dict[str, bytes]:
    """Calls `look` only for the digests that this slow place was not asked about yet, and caches them."""
    known = _answers.setdefault(link, {})
    if new := {path: sha256 for path, sha256 in wanted.items() if (place, sha256) not in known}:
        found = look(new)
        known.update({(place, sha256): found.get(path) for path, sha256 in new.items()})
    return {path: content for path in wanted if (content := known[place, wanted[path]]) is not None}


def _why_lacking(file: AuditedFile, sources: OriginalSources, published: PublishedOriginals) -> str:
    if not file.shipped_sha256:
        return "no checksum from install time says what the original was"
    if sources.fetch and published.may_have(file.path):
        return "no release or commit that could be searched has the original"
    if sources.fetch and not file.path.startswith("vllm/"):
        return "the original file isn't available, and only vLLM's own can be downloaded"
    if sources.wheels:
        return "the wheel does not hold the original; it is of a different build"
    return "the original file isn't available"


def _advice(fetchable: tuple[str, ...], command: Hint) -> list[Hint]:
    fetch = command._replace(lead="Download the original", flags=(*command.flags, "--fetch"))
    lead = "Or use" if fetchable else "Use"
    wheel = command._replace(
        lead=f"{lead} a local .whl of this build", flags=(*command.flags, "--wheel", "FILE")
    )
    return [fetch, wheel] if fetchable else [wheel]
