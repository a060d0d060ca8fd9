"""Plans what an operator asked for, for review, without writing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._edits.edit import Download
from patchbay._ops.dialogue import CancelledError, Dialogue, Impatient
from patchbay._ops.environments import Environment, on_all
from patchbay._ops.port.bases import with_bases_read
from patchbay._ops.status import Reading, read_all, require_known
from patchbay._ops.verdict import judge, on_node
from patchbay._pipeline.proposing import downloads_in, plan_write
from patchbay._pipeline.verdict import Case, Finding, Kind, Weight, admit
from patchbay._planning.change.plan import Intent, Plan
from patchbay._target.core.errors import Message, PatchbayError, UsageError, option_hint
from patchbay._target.core.requests import Request
from patchbay._target.core.text import is_withheld, public_url

BASE_SECONDS = 3  # A server may be down, and a write can do without a patch's base.


class Write(NamedTuple):
    """One environment's part of a transaction."""

    environment: Environment
    request: Request
    notes: tuple[Message, ...] = ()
    plan: Plan | None = None  # None for a write that no intent led to, such as an undo
    case: Case | None = None  # what it would leave, to be judged
    force: bool = False
    findings: Sequence[Finding] = ()  # once it has been judged
    intent: Intent | None = None
    hosts: tuple[Write, ...] = ()  # of a container: its parts in the folders that it mounts files from
    is_only_on_hosts: bool = False  # the container cannot keep a history, and needs no file of its own
    outlives_hook: bool = False  # a new container gets its code from a mount, but not the cache hook
    needs_hook: bool = False  # clearing its caches is not enough, so it must never use a plain one again
    stray_edits: Sequence[str] = ()  # of a container: files whose edits were compiled with no hook
    # The other containers that run that code, by name. Each has its target, unless the write names it too.
    sharers: Mapping[str, str | None] = {}

    @property
    def is_empty(self) -> bool:
        return not self.hosts and not self.is_made_here

    @property
    def already_patched(self) -> tuple[list[str], list[str]]:
        return self.plan.already_patched(self.case.wanted) if self.plan and self.case else ([], [])

    @property
    def is_step_on_hosts(self) -> bool:
        """Whether it undoes or redoes a write that only the history on a container's host has."""
        return self.request.action in ("undo", "redo") and self.request.steps is None

    @property
    def is_made_here(self) -> bool:
        request = self.request
        has_work = bool(request.changes or request.records) or request.steps is not None
        return has_work and not self.is_only_on_hosts


def judged(writes: Sequence[Write]) -> list[Write]:
    """Adds the verdict's findings to each write. Raises RefusedError if one of them refuses it."""
    findings = judge([write.case for write in writes if write.case])

    def admitted(write: Write) -> Write:
        if write.case is None:
            return write
        own = on_node(findings, write.environment.label)
        return write._replace(findings=admit(own, write.case.wanted, write.force))

    return on_all(admitted, writes)


class DownloadError(PatchbayError):
    """A file that a patch downloads could not be fetched. A local copy would do."""


class Payloads:
    """The downloads of one request, each fetched once for all nodes."""

    def __init__(self, dialogue: Dialogue, local_files: Sequence[str] = ()) -> None:
        self.dialogue = dialogue
        self._local_files = list(local_files)
        self.fetched: dict[Download, bytes] = {}

    def fetch(self, downloads: list[Download]) -> None:
        from patchbay._ops.fetch.downloads import obtain

        for download in downloads:
            if download not in self.fetched:
                local_file = self._local(download, len(downloads))
                if local_file is None and is_withheld(download.url):
                    title = f"This copy of the patch lacks the query of {public_url(download.url)}."
                    raise DownloadError(title, next_step="Write the whole URL into its patch.toml.")
                try:
                    content = obtain(download, self.dialogue, local_file)
                except (CancelledError, UsageError):
                    raise
                except PatchbayError as error:
                    raise DownloadError(error.title, error.details, error.steps) from error
                self.fetched[download] = content

    def _local(self, download: Download, count: int) -> str | None:
        name = download.path.rpartition("/")[2]
        named = [file for file in self._local_files if count == 1 or file.rpartition("/")[2] == name]
        if len(named) > 1:
            raise UsageError(
                f"Several files could stand in for {name}.", named, option_hint("Name only one", "--file")
            )
        return named[0] if named else None


def propose(
    environments: Sequence[Environment],
    catalog: Catalog,
    intent: Intent,
    payloads: Payloads | None,
    action: str = "",
) -> list[Write]:
    """Reads each environment, and plans its write for `intent`.

    With no `payloads`, downloads are left as placeholders: such a write may be shown, but never committed.
    """
    readings = read_all(environments, catalog)
    return propose_from(readings, intent, payloads, action)


def propose_from(
    readings: Sequence[Reading], intent: Intent, payloads: Payloads | None, action: str = ""
) -> list[Write]:
    require_known((*intent.on, *intent.off), readings)
    dialogue = Impatient(payloads.dialogue if payloads else Dialogue(), BASE_SECONDS)
    by_environment = {one.environment: with_bases_read(one, intent.on, dialogue) for one in readings}

    def plan_all(fetched: Mapping[Download, bytes]) -> list[Write]:
        def plan(environment: Environment) -> Write:
            reading, notes = by_environment[environment]
            proposal = plan_write(environment, reading.ledger, reading.survey, intent, fetched, action)
            broken: dict[str, Finding] = {}
            # Leaving one off can take a name away from another.
            while more := _wiped_and_broken(proposal.case, intent):
                broken |= more
                rest = intent._replace(held_back=tuple(broken))
                proposal = plan_write(environment, reading.ledger, reading.survey, rest, fetched, action)
                if set(more) & set(proposal.case.wanted):
                    break
            if broken:
                ids = [patch_id for patch_id in proposal.case.ids if patch_id not in broken]
                proposal = proposal._replace(case=proposal.case._replace(ids=ids, known=[*broken.values()]))
            case = proposal.case._replace(node=environment.label, catalog=reading.catalog)
            write = Write(environment, *proposal._replace(case=case))
            return write._replace(intent=intent, notes=(*write.notes, *notes))

        return on_all(plan, list(by_environment))

    # Plan before downloading, so that a refusal needs no network.
    writes = plan_all({})
    plans = [write.plan for write in writes if write.plan]
    downloads = list(dict.fromkeys(download for plan in plans for download in downloads_in(plan)))
    if not downloads or payloads is None:
        return writes
    payloads.fetch(downloads)
    return plan_all(payloads.fetched)


def _wiped_and_broken(case: Case, intent: Intent) -> dict[str, Finding]:
    """The wiped patches that cannot run here and were not named. The rest go back without them."""
    if not intent.put_back or intent.force or intent.others_off:
        return {}
    unnamed = set(case.wanted) - set(case.survey.in_order(intent.on))
    return {
        finding.patch: finding._replace(
            reason=f"{finding.reason} It was left off.", weight=Weight.FAILS_WRITE
        )
        for finding in judge([case])
        if finding.kind is Kind.CANNOT_RUN and finding.weight is Weight.REFUSES_WRITE
        if finding.patch and finding.patch in unnamed
    }
