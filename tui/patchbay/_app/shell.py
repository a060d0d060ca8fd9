"""What pages, dialogs and flows may ask of the app that shows them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Generic, Protocol, TypeVar

from patchbay._app.input.actions import Action
from patchbay._app.input.key_queue import Keyboard
from patchbay._app.jobs import Job
from patchbay._app.render.themes import Look
from patchbay._app.state.cluster import Cluster
from patchbay._app.state.session import Session
from patchbay._ops.dialogue import Dialogue
from patchbay._reports.lines import Line

Result = TypeVar("Result")


class Answerable(Generic[Result]):
    """Something that is shown until it has its answer."""

    finished = False
    answer: Result | None = None

    def finish(self, answer: Result | None = None) -> None:
        self.finished, self.answer = True, answer


class View(Protocol):
    """A page or a dialog, as seen from outside."""

    @property
    def columns(self) -> int: ...

    def say(self, lines: list[Line]) -> None: ...

    def actions(self) -> list[Action]: ...

    async def take(self, action: Action) -> None: ...

    async def keeping_message(self, work: Callable[[], Awaitable[None]]) -> None: ...


class PatchList(View, Protocol):
    """The first page."""

    @property
    def selected(self) -> str | None: ...

    def select(self, patch_id: str | None) -> None: ...

    def redraw(self) -> None: ...

    def start_over(self) -> None: ...

    async def ask_for_filter(self) -> None: ...


class Shell(Protocol):
    session: Session
    keyboard: Keyboard
    look: Look
    resources: ExitStack  # closed when the app ends
    job: Job | None  # the work that keys are waiting for

    @property
    def page(self) -> View:
        """The one on top."""

    @property
    def home(self) -> PatchList: ...

    def menu(self) -> list[Action]:
        """The actions of the patch list."""

    def global_actions(self) -> list[Action]:
        """The actions that every page has."""

    def say(self, text: str, role: str = "") -> None: ...

    def see(self, view: Cluster) -> None:
        """Shows a new reading of the environments, on every open page."""

    async def ask(self, page: Answerable[Result]) -> Result | None:
        """Shows a page and gives it the keys until it is finished. None if it was left with esc."""

    async def work(self, label: str, task: Callable[[Dialogue], Result], writes: bool = False) -> Result:
        """Runs a task on a thread. Keys wait meanwhile; if it lasts, it shows progress and can be stopped."""

    def in_background(
        self, name: str, task: Callable[[Dialogue], Result], then: Callable[[Result], None]
    ) -> None:
        """Runs a task that only reads, while keys go on. It is dropped if it fails, or if a write begins."""

    def on_the_terminal(self, run: Callable[[], Result]) -> Result:
        """Suspends the app while `run` lets another program, such as an editor, use the terminal."""

    def copy_to_clipboard(self, text: str) -> None: ...

    async def leave(self) -> None: ...
