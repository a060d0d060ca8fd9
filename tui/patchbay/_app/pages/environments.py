"""Choosing the environments to work on. Containers join the list as they answer."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from patchbay._app.cluster import Cluster, first_view, next_view
from patchbay._app.dialogs import may_drop_staged
from patchbay._app.forms import FormDialog, FormField
from patchbay._app.input import Action, grouped, unless
from patchbay._app.jobs import in_thread
from patchbay._app.pages.list_page import Detail, ListPage
from patchbay._app.render.patch_rows import when
from patchbay._app.render.spans import column, error_lines, escaped, paragraphs, shortened, width_of
from patchbay._app.session import Start, enter_demo
from patchbay._app.shell import Shell
from patchbay._ops import target_sets
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, Found, Scope, combined
from patchbay._reports.lines import Line, short_time
from patchbay._reports.servers import describe_servers
from patchbay._reports.status import describe_install
from patchbay._reports.writes import describe_entry
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.text import count
from patchbay._transports.containers import Listed

LABEL_WIDTH = 13


def actions(shell: Shell) -> list[Action]:
    session = shell.session
    one_node = unless(len(session.view.nodes) > 1, "There is only one node. e chooses more.")
    return grouped(
        "Look",
        Action("o", "Show the next node", partial(_next_node, shell), "node", one_node),
        Action(
            "e",
            "Environments: switch, or connect",
            lambda: shell.ask(EnvironmentsPage()),
            "envs",
            aliases="envs targets",
        ),
        Action(
            "R",
            "Read everything again, and reconnect",
            partial(reread, shell),
            why_not=session.why_not_read,
            aliases="status refresh reload",
        ),
        Action("", "Connect to a container or SSH host", partial(connect, shell)),
    )


def _next_node(shell: Shell) -> None:
    shell.session.node = (shell.session.node + 1) % len(shell.session.view.nodes)
    shell.set_view(shell.session.view)


class EnvironmentsPage(ListPage[bool]):
    def __init__(self, found: Found | None = None) -> None:
        """With nothing `found`, it searches afresh. Its answer is whether something was opened."""
        super().__init__()
        self._first = found
        self._sets: dict[str, tuple[str, ...]] = {}  # saved targets, by @NAME
        self._environments: dict[str, Environment] = {}  # by label
        self._unopened: dict[str, Listed] = {}  # containers, by target
        self._failures: dict[str, PatchbayError] = {}
        self._searched: list[str] = []
        self._views: dict[str, Cluster] = {}  # each environment's patches and servers, as they are read
        self._marked: list[str] = []
        self._labels: list[str] = []
        self._searching = True

    async def begin(self) -> None:
        session = self.shell.session
        open_now = session.view.environments
        self._marked = [environment.label for environment in open_now] if len(open_now) > 1 else []
        sets, broken_sets = await self.shell.work("Reading", lambda _: target_sets.all_sets())
        self._sets = {f"@{name}": members for name, members in sets.items()}
        self._add(Found([*open_now, *session.connected], [], {}))
        self._add(self._first or await self.shell.work("Looking for vLLM", lambda _: session.named.find()))
        self._add(Found([], [], {f"@{name}": error for name, error in broken_sets.items()}))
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
        opened = {environment.link.name for environment in self._environments.values()}
        self._unopened |= {listed.target: listed for listed in found.unopened if listed.target not in opened}
        self._failures.update(found.failures)
        self._searched += [place for place in found.searched if place not in self._searched]
        # What is there keeps its place, so that no container comes under a hand that is about to open it.
        kept = [label for label in self._labels if label in self._environments or label in self._unopened]
        crashed = [label for label, container in self._unopened.items() if container.has_crashed]
        self._labels = [
            *dict.fromkeys([*kept, *crashed, *self._environments, *self._unopened]),
            *self._sets,
            *(other for other in self._failures if other not in self._environments),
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
        if container := self._unopened.get(label):
            state = f"  {container.summary}"
            name = shortened(escaped(label), room := max(width - len(state) - 2, 12))
            style = "bad" if container.has_crashed else "faint"
            return [self._tick(label), (column(name, room), ""), (state, style)]
        if environment is None:
            return [("✗ ", "bad"), (f"{label}  ", ""), (self._failures[label].title, "bad")]
        view = self._views.get(label, Cluster())
        facts: Line = []
        if view.nodes and view.nodes[0].serving.servers:
            facts.append(("  serving", "good"))
        if view.interrupted:
            facts.append(("  interrupted", "bad"))
        if view.readings:
            facts.append((f"  {len(view.applied)} on", ""))
        if view.drifted:
            facts.append((f", {len(view.drifted)} drifted", "warning"))
        if view.readings and (changed_at := view.readings[0].changed_at()):
            facts.append((f", changed {short_time(changed_at)}", ""))
        facts.append((f"  {describe_install(environment)[0]}", "faint"))
        room = max(width - width_of(facts) - 2, 12)
        name = shortened(escaped(label), room, keep_end=environment.link.is_local)
        return [self._tick(label), (column(name, room), ""), *facts]

    def _tick(self, label: str) -> tuple[str, str]:
        return "✓ " if label in self._marked else "  ", "staged"

    def detail(self) -> Detail:
        environment = self._selected
        if environment:
            return Detail("Details", self._about(environment))
        if self._label in self._sets:
            about = [("A saved set of targets. ", ""), ("enter", "key"), (" opens them all, as nodes.", "")]
            return Detail(self._label, [about, *paragraphs(self._sets[self._label], indent="  ")])
        if container := self._unopened.get(self._label):
            about = [(f"This container is {container.summary}. ", ""), ("enter", "key"), (" opens it.", "")]
            return Detail(self._label, [about])
        if self._labels:
            return Detail(self._label, [*error_lines(self._failures[self._label]), [], *_connection_help()])
        looked = [[], [("Looked in:", "strong")], *paragraphs(self._searched, "faint", "  ")]
        ending = "; looking in containers…" if self._searching else "."
        verdict = f"No vLLM was found on this machine{ending}"
        return Detail("No vLLM", [[(verdict, "warning strong")], [], *_connection_help(), *looked])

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
        lines = [[(f"{name:<{LABEL_WIDTH}}", "faint"), (fact, "")] for name, fact in facts.items()]
        processes = [f"pid {process.pid}  {process.title}" for process, _ in servers]
        return [*lines, *paragraphs(processes, indent=" " * LABEL_WIDTH)]

    def own_actions(self) -> list[Action]:
        none = unless(
            bool(self._selected) or self._label in self._unopened,
            "There is no environment here. c connects to one, d tries the sample.",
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
                    keeps_place=bool(self._environments or self._unopened),
                ),
                Action("c", "Connect to a container or SSH host", partial(self._try, connect), "connect"),
                Action("d", "Demo: try the sample build", partial(self._try, open_demo), "demo"),
                Action("R", "Search again", self._search_again),
            ),
            *self.rows.movements(),
            Action("J ctrl+d", "Scroll the details down", partial(self.pane.scroll_lines, 5), group="Move"),
            Action("K ctrl+u", "Scroll the details up", partial(self.pane.scroll_lines, -5), group="Move"),
        ]

    def back_action(self) -> Action:
        nowhere = None if self.shell.session.view.nodes else "No environment is open yet. q quits."
        return super().back_action()._replace(why_not=nowhere)

    def _mark(self) -> None:
        label = self._label
        self._marked = [other for other in self._labels if (other in self._marked) != (other == label)]
        self.rows.refresh()

    async def _open(self) -> None:
        if self._label in self._sets:
            await self._try(_open_set, self._label)
            return
        labels = self._marked or [self._label]
        known = [self._environments[label] for label in labels if label in self._environments]
        if targets := [label for label in labels if label in self._unopened]:
            found = await _find(self.shell, targets, None)
            await self._try(_open_found, found._replace(environments=[*known, *found.environments]))
        else:
            await self._try(open_on, known)

    async def _try(self, opening: Callable[..., Awaitable[bool]], *args: object) -> None:
        if await opening(self.shell, *args):
            self.finish(True)

    async def _search_again(self) -> None:
        self.workers.cancel_group(self, "containers")
        self._first, self._failures, self._views, self._labels, self._searching = None, {}, {}, [], True
        self._unopened = {}
        await self.begin()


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
    facts = {
        "Interrupted": "a write is unfinished; open this, then press r" if view.interrupted else "",
        "Applied": ", ".join(view.applied) or "none",
        "Drifted": ", ".join(view.drifted),
        "Last change": last_change,
        "Server": describe_servers(node.serving),
    }
    return {name: fact for name, fact in facts.items() if fact}


def _connection_help() -> list[Line]:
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


async def open_first(shell: Shell, start: Start) -> None:
    scope = shell.session.scope
    if start.release:
        await open_demo(shell, start.release)
        return
    found = start.found or await shell.work(f"Connecting to {', '.join(scope.on)}", lambda _: scope.find())
    if scope.on and not found.failures and len(found.environments) == len(scope.on):
        await open_on(shell, found.environments)
    else:
        await shell.ask(EnvironmentsPage(found))


async def open_on(shell: Shell, environments: Sequence[Environment]) -> bool:
    session = shell.session
    if list(environments) == session.view.environments:
        return True
    if session.staged and not await may_drop_staged(shell, "Switch"):
        return False
    for environment in environments:
        environment.link.is_chosen = True
    in_demo = session.demo is not None and any(
        environment.link is session.scope.link("local") for environment in environments
    )
    scope = session.scope if in_demo else session.named
    view = await shell.work("Reading", lambda _: next_view(scope, first_view(scope, environments)))
    if not in_demo:
        session.scope, session.demo = scope, None
    _show(shell, view)
    return True


async def open_demo(shell: Shell, version: str = "") -> bool:
    session = shell.session
    if session.staged and not await may_drop_staged(shell, "Switch"):
        return False

    def build(dialogue: Dialogue) -> tuple[Cluster, str | None]:
        warning = enter_demo(session, version, shell.resources, dialogue)
        return first_view(session.scope, session.scope.for_writing()), warning

    label = f"Fetching vLLM {version}" if version else "Building the sample"
    view, warning = await shell.work(label, build, writes=True)
    _show(shell, view)
    if warning:
        shell.say(warning, "warning")
    return True


def _show(shell: Shell, view: Cluster) -> None:
    shell.session.start_over(view)
    shell.home.start_over()
    shell.set_view(view)


async def reread(shell: Shell) -> None:
    scope, earlier = shell.session.scope, shell.session.view
    view = await shell.work("Reading", lambda _: next_view(scope, earlier))
    shell.session.audited_view = None
    shell.set_view(view)
    shell.say("Read again: no patch has changed." if view is earlier else "Read again.", "faint")


async def connect(shell: Shell) -> bool:
    """Asks for targets and connects to them. Returns whether an environment was opened."""
    about = (
        "A target is docker:NAME, podman:NAME, ssh:HOST, ssh:HOST/docker:NAME, image:NAME, local, or a saved "
        "@SET. Name several, with spaces between, to change them together as nodes."
    )
    fields = [
        FormField("targets", "Targets", hint="e.g. docker:vllm_node ssh:spark2/docker:vllm_node"),
        FormField("path", "Path there", hint="a venv or site-packages; empty to search", optional=True),
    ]
    form = FormDialog(
        "Connect", about, fields, lambda given: _find(shell, given["targets"].split(), given["path"])
    )
    found = await shell.ask(form)
    return found is not None and await _open_found(shell, found)


async def _open_set(shell: Shell, name: str) -> bool:
    return await _open_found(shell, await _find(shell, [name], shell.session.named.env))


async def _find(shell: Shell, targets: list[str], path: str | None) -> Found:
    scope = Scope(path or None, targets, read_only=shell.session.read_only)
    shell.resources.callback(scope.close)
    found = await shell.work(f"Connecting to {', '.join(scope.on)}", lambda _: scope.find())
    if found.failures:
        raise combined(found.failures)
    return found


async def _open_found(shell: Shell, found: Found) -> bool:
    """Opens the environments that were found, asking which if a target has several."""
    shell.session.connected += found.environments
    if len({environment.link for environment in found.environments}) == len(found.environments):
        return await open_on(shell, found.environments)
    return bool(await shell.ask(EnvironmentsPage(found)))
