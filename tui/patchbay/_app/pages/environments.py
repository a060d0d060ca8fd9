"""The environments that can be opened. Containers join the list as they answer."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from patchbay._app.input.actions import Action, grouped
from patchbay._app.jobs import in_thread
from patchbay._app.pages.list_page import Detail, ListPage
from patchbay._app.render.patch_details import when
from patchbay._app.render.spans import column, error_lines, harmless, paragraphs, shortened, width_of
from patchbay._app.state.cluster import Cluster, first_view, next_view
from patchbay._ops import target_sets
from patchbay._ops.environments import Environment, Found
from patchbay._reports.lines import Line
from patchbay._reports.servers import describe_servers
from patchbay._reports.times import short_time
from patchbay._reports.undo_redo import describe_entry
from patchbay._reports.wording import describe_install
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.text import count

LABEL_WIDTH = 13


class EnvironmentsPage(ListPage[bool]):
    def __init__(
        self,
        found: Found | None,
        open_on: Callable[[Sequence[Environment]], Awaitable[bool]],
        connect: Callable[[], Awaitable[bool]],
        open_set: Callable[[str], Awaitable[bool]],
        open_demo: Callable[[], Awaitable[bool]],
    ) -> None:
        """With nothing `found`, it searches afresh. Each callback says whether it opened something."""
        super().__init__()
        self._open_on, self._connect, self._open_demo = open_on, connect, open_demo
        self._open_set = open_set
        self._first = found
        self._sets: dict[str, tuple[str, ...]] = {}  # saved targets, by @NAME
        self._environments: dict[str, Environment] = {}  # by label
        self._failures: dict[str, PatchbayError] = {}
        self._searched: list[str] = []
        self._views: dict[str, Cluster] = {}  # each environment's patches and servers, as they are read
        self._marked: list[str] = []
        self._labels: list[str] = []
        self._searching = True

    async def begin(self) -> None:
        session = self.shell.session
        open_now = session.view.environments
        self._marked = [each.label for each in open_now] if len(open_now) > 1 else []
        self._sets, broken_sets = await self.shell.work("Reading", lambda _: _saved_sets())
        self._add(Found([*open_now, *session.connected], [], {}))
        self._add(self._first or await self.shell.work("Looking for vLLM", lambda _: session.named.find()))
        self._add(Found([], [], broken_sets))
        look = partial(self._read_each, list(self._environments.values()))
        self.in_background("containers", look)
        self.in_background("containers", self._look_in_containers)

    async def _look_in_containers(self) -> None:
        found = await in_thread(self.shell.session.named.find_in_containers)
        self._searching = False
        self._add(found)
        await self._read_each(found.environments)

    async def _read_each(self, environments: list[Environment]) -> None:
        scope = self.shell.session.scope

        def read(environment: Environment) -> Cluster:
            return next_view(scope, first_view(scope, [environment]))

        for environment in environments:
            with suppress(PatchbayError):  # Opening it will say what is wrong.
                self._views[environment.label] = await in_thread(partial(read, environment))
                self._add(Found([], [], {}))

    def _add(self, found: Found) -> None:
        selected = self._label if self.rows.cursor else None
        for environment in found.environments:
            self._environments.setdefault(environment.label, environment)
        self._failures.update(found.failures)
        self._searched += [place for place in found.searched if place not in self._searched]
        self._labels = [
            *self._environments,
            *self._sets,
            *(each for each in self._failures if each not in self._environments),
        ]
        self.rows.fill(len(self._labels), self._labels.index(selected) if selected else 0)
        self.rows.set_titles("Environments", "looking in containers…" if self._searching else "")
        self.lists.display = bool(self._labels)
        self.show_detail()
        if not self.shell.job:
            self.offer_keys()

    @property
    def _label(self) -> str:
        return self._labels[self.rows.cursor] if self._labels else ""

    @property
    def _selected(self) -> Environment | None:
        return self._environments.get(self._label)

    def row(self, index: int, width: int) -> Line:
        label = self._labels[index]
        environment = self._environments.get(label)
        if label in self._sets:
            return [(f"  {label}  ", "accent"), (" ".join(self._sets[label]), "faint")]
        if environment is None:
            return [("✗ ", "bad"), (f"{label}  ", ""), (self._failures[label].title, "bad")]
        view = self._views.get(label, Cluster())
        serving = bool(view.nodes and view.nodes[0].serving.servers)
        changed_at = view.readings[0].changed_at() if view.readings else None
        facts = [
            ("  serving" * serving, "good"),
            (f"  {len(view.applied)} on" * bool(view.readings), ""),
            (f", {len(view.drifted)} drifted" * bool(view.drifted), "warning"),
            (f", changed {short_time(changed_at)}" if changed_at else "", ""),
            (f"  {describe_install(environment)[0]}", "faint"),
        ]
        room = max(width - width_of(facts) - 2, 12)
        name = shortened(harmless(label), room, keep_end=environment.link.is_local)
        return [("✓ " if label in self._marked else "  ", "staged"), (column(name, room), ""), *facts]

    def detail(self) -> Detail:
        environment = self._selected
        if environment:
            return Detail("Details", self._about(environment))
        if self._label in self._sets:
            about = [("A saved set of targets. ", ""), ("enter", "key"), (" opens them all, as nodes.", "")]
            return Detail(self._label, [about, *paragraphs(self._sets[self._label], indent="  ")])
        if self._labels:
            label = self._labels[self.rows.cursor]
            return Detail(label, [*error_lines(self._failures[label]), [], *_ways_in()])
        looked = [[], [("Looked in:", "strong")], *paragraphs(self._searched, "faint", "  ")]
        verdict = "No vLLM was found on this machine" + (
            "; looking in containers…" if self._searching else "."
        )
        return Detail("No vLLM", [[(verdict, "warning strong")], [], *_ways_in(), *looked])

    def _about(self, environment: Environment) -> list[Line]:
        link, install = environment
        facts = {
            "Target": "this machine" if link.is_local else link.name,
            "Build": ", ".join(describe_install(environment)),
            "Package": install.package_dir,
            "Python": f"{install.python_version}, {install.python}" if install.python else "none was found",
            "Writable": "yes" if environment.is_writable else "no",
        }
        view = self._views.get(environment.label)
        facts |= _state_of(view) if view else {"Patches": "reading…"}
        servers = view.nodes[0].serving.servers if view else ()
        return [
            *([(f"{name:<{LABEL_WIDTH}}", "faint"), (fact, "")] for name, fact in facts.items()),
            *paragraphs(
                (f"pid {each.process.pid}  {each.process.title}" for each in servers), "", " " * LABEL_WIDTH
            ),
        ]

    def own_actions(self) -> list[Action]:
        none = (
            None if self._selected else "There is no environment here. c connects to one, d tries the sample."
        )
        label = f"open {count(len(self._marked), 'node')}" if len(self._marked) > 1 else "open"
        return [
            *grouped(
                "Environments",
                Action(
                    "enter",
                    "Open the environment, or those marked",
                    self._open,
                    label,
                    None if self._label in self._sets else none,
                ),
                Action(
                    "space",
                    "Mark as one of several nodes",
                    self._mark,
                    "mark node",
                    none,
                    keeps_place=bool(self._environments),
                ),
                Action(
                    "c", "Connect to a container or SSH host", partial(self._try, self._connect), "connect"
                ),
                Action("d", "Demo: try the sample build", partial(self._try, self._open_demo), "demo"),
                Action("R", "Search again", self._search_again),
            ),
            *self.rows.movements(),
            Action("J ctrl+d", "Scroll the details down", partial(self.pane.scroll_lines, 5), group="Move"),
            Action("K ctrl+u", "Scroll the details up", partial(self.pane.scroll_lines, -5), group="Move"),
        ]

    def going_back(self) -> Action:
        nowhere = None if self.shell.session.view.nodes else "No environment is open yet. q quits."
        return super().going_back()._replace(why_not=nowhere)

    def _mark(self) -> None:
        label = self._labels[self.rows.cursor]
        self._marked = [each for each in self._labels if (each in self._marked) != (each == label)]
        self.rows.refresh()

    async def _open(self) -> None:
        if self._label in self._sets:
            await self._try(partial(self._open_set, self._label))
            return
        labels = self._marked or [self._labels[self.rows.cursor]]
        await self._try(partial(self._open_on, [self._environments[label] for label in labels]))

    async def _try(self, opening: Callable[[], Awaitable[bool]]) -> None:
        if await opening():
            self.finish(True)

    async def _search_again(self) -> None:
        self.workers.cancel_group(self, "containers")
        self._first, self._failures, self._views, self._labels, self._searching = None, {}, {}, [], True
        await self.begin()


def _saved_sets() -> tuple[dict[str, tuple[str, ...]], dict[str, PatchbayError]]:
    """Returns the saved sets of targets by @NAME, and the error for each that cannot be read."""
    sets, broken = {}, {}
    for name in target_sets.set_names():
        try:
            sets[f"@{name}"] = target_sets.members(name)
        except PatchbayError as error:
            broken[f"@{name}"] = error
    return sets, broken


def _state_of(view: Cluster) -> dict[str, str]:
    node = view.nodes[0]
    if node.reading is None:
        return {"Patches": node.failure.title if node.failure else ""}
    changed_at = node.reading.changed_at()
    applied_last = view.applied_last()
    last_change = f"{when(changed_at)}, not by Patchbay" if changed_at else "none by a known patch"
    if node.recent and applied_last in (None, *node.applied_by):
        last_change = (
            f"{when(node.recent[0].time)}, {describe_entry(node.recent[0])}, by {node.recent[0].who}"
        )
    return {
        "Applied": ", ".join(view.applied) or "none",
        **({"Drifted": ", ".join(view.drifted)} if view.drifted else {}),
        "Last change": last_change,
        "Server": describe_servers(node.serving.servers, node.serving.files_as_started),
    }


def _ways_in() -> list[Line]:
    return [
        [("  d  ", "key"), ("Try Patchbay on a throw-away sample build", "")],
        [("  c  ", "key"), ("Connect to a container or an SSH host, or name a folder", "")],
        [],
        [("If vLLM is in a container, reach it from the host; it needs nothing there:", "")],
        [("  patchbay --on docker:NAME", "accent")],
        [("Or copy in a fresh clone, which installs itself in a venv of its own:", "")],
        [("  docker cp CLONE NAME:/opt/patchbay", "accent")],
        [("  docker exec -it NAME /opt/patchbay/run", "accent")],
    ]
