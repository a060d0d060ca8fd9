"""What pages, dialogs and flows may ask of the app that shows them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Generic, Protocol, TypeVar

from patchbay._app.cluster import Cluster
from patchbay._app.input import Action, Keyboard
from patchbay._app.jobs import Job
from patchbay._app.render.themes import ColourScheme
from patchbay._app.session import Session
from patchbay._ops.dialogue import Dialogue
from patchbay._reports.lines import Line

Result = TypeVar("Result")

# Reasons that the actions of several features give.
NO_PATCH = "No patch is selected."
NONE_APPLIED = "No patch is applied."


class Answerable(Generic[Result]):
    """A page or dialog that stays open until it has a result."""

    finished = False
    answer: Result | None = None

    def finish(self, answer: Result | None = None) -> None:
        self.finished, self.answer = True, answer


class View(Protocol):
    """A page or a dialog, as seen from outside."""

    offer: Action | None

    @property
    def columns(self) -> int: ...

    def say(self, lines: list[Line], offer: Action | None = None) -> None:
        """Shows a message until the next key. If that is the `offer`'s key, it takes the offer."""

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

    def menu(self) -> list[Action]:
        """The actions of every feature."""


class Shell(Protocol):
    session: Session
    keyboard: Keyboard
    look: ColourScheme
    resources: ExitStack  # closed when the app ends
    job: Job | None  # the work that keys are waiting for

    @property
    def page(self) -> View:
        """The one on top."""

    @property
    def home(self) -> PatchList: ...

    def global_actions(self) -> list[Action]:
        """The actions that every page has."""

    def say(self, text: str, role: str = "") -> None: ...

    def set_view(self, view: Cluster) -> None:
        """Shows a new reading of the environments, on every open page."""

    async def reread(self, label: str = "Reading", reconnect: bool = False) -> Cluster:
        """Reads the environments again, shows them, and returns the new view."""

    async def ask(self, page: Answerable[Result]) -> Result | None:
        """Shows a page and gives it the keys until it is finished. None if it was left with esc."""

    async def work(self, label: str, task: Callable[[Dialogue], Result], writes: bool = False) -> Result:
        """Runs a task on a thread. Keys wait meanwhile; if it lasts, it shows progress and can be stopped."""

    def in_background(
        self, name: str, task: Callable[[Dialogue], Result], then: Callable[[Result], None]
    ) -> None:
        """Runs a task that only reads, while keys go on. It is dropped if it fails, or if a write begins."""

    def try_restart(self, task: Callable[[Dialogue], Result], then: Callable[[Result], None]) -> None:
        """Runs a trial of the server, while keys go on. Its progress shows on every page."""

    def run_in_terminal(self, run: Callable[[], Result]) -> Result:
        """Suspends the app while `run` lets another program, such as an editor, use the terminal."""

    def copy_to_clipboard(self, text: str) -> None: ...

    async def leave(self) -> None: ...
