"""The pages' `Shell`: it queues input, shows one page over another, and waits for work."""

from __future__ import annotations

import asyncio
import os
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from typing import Any, ClassVar, TypeVar

from textual import events
from textual.app import App
from textual.binding import BindingType
from textual.filter import LineFilter
from textual.worker import Worker

from patchbay._app.background import audit_in_background, watch
from patchbay._app.cluster import Cluster, next_view
from patchbay._app.dialogs import consent, may_drop_staged, may_leave_trial, show_error
from patchbay._app.driver import Burst, Driver
from patchbay._app.input import (
    HELP_KEYS,
    Action,
    Click,
    Keyboard,
    Press,
    perform,
    presses_of,
    presses_of_burst,
)
from patchbay._app.jobs import Job, TrialJob, in_thread
from patchbay._app.pages import environments, help, restart
from patchbay._app.pages.blame import show_file
from patchbay._app.pages.page import Page
from patchbay._app.pages.patches import PatchesPage
from patchbay._app.render.spans import error_lines
from patchbay._app.render.themes import NAMES, AsciiOnly, ColourScheme, choose_theme, save_theme, saved_theme
from patchbay._app.session import Session, Start
from patchbay._app.shell import Answerable
from patchbay._app.widgets import Field
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._target.core.errors import PatchbayError

Result = TypeVar("Result")

PROGRESS_AFTER_SECONDS = 0.3
PROGRESS_EVERY_SECONDS = 0.1
CLOCK_SECONDS = 0.25


class PatchbayApp(App[None], inherit_bindings=False):
    TITLE = "patchbay"
    CSS_PATH = "styles.tcss"
    BINDINGS: ClassVar[list[BindingType]] = []
    ENABLE_COMMAND_PALETTE = False  # Textual's runs outside the queue of keys; pages/help.py is ours.
    ALLOW_SELECT = False
    AUTO_FOCUS = None

    def __init__(self, session: Session, start: Start, resources: ExitStack, unicode: bool = True) -> None:
        # With NO_COLOR, ansi_color gives the terminal its own two colours in place of greys.
        super().__init__(driver_class=Driver, ansi_color=True if "NO_COLOR" in os.environ else None)
        self.session = session
        self.keyboard = Keyboard()
        self.jobs: list[Job] = []  # those whose threads may still run
        self.job: Job | None = None  # the one that is being waited for
        self.resources = resources
        self._start = start
        self._background: dict[str, Job] = {}
        self._first_diff_is_drawn = self._has_looked = False
        self._running_loop: asyncio.AbstractEventLoop | None = None
        self._ended_with: int | None = None
        self._own_filters = [] if unicode else [AsciiOnly()]
        self.animation_level = "none"
        self._use_theme(choose_theme(self.console.color_system, saved=saved_theme()))
        self.home = PatchesPage()

    def get_default_screen(self) -> PatchesPage:
        return self.home

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._own_filters]

    def on_mount(self) -> None:
        self._running_loop = asyncio.get_running_loop()
        if self._ended_with is not None:
            self._end()
            return
        self._start_worker("keys", self._open)
        self._start_worker("opening", self._after_first_diff)

    def _start_worker(self, group: str, work: Callable[[], Coroutine[None, None, None]]) -> Worker[None]:
        return self.run_worker(work, name=group, group=group)

    async def _open(self) -> None:
        await self.home.painted.wait()  # Keys that were typed ahead need the list to be there.
        if not self.session.view.nodes:
            await self._attempt(lambda: environments.open_first(self, self._start))
        self.home.opening = False
        self.home.show_detail()
        await self._attempt(partial(restart.look_first, self))
        self._has_looked = True
        await self._attempt(self._go_to_suspect_file)
        await self._serve(self.home)

    async def _go_to_suspect_file(self) -> None:
        await show_file(self, self.session.crash)

    async def _after_first_diff(self) -> None:
        """Starts the background audit and the watch on the disk, once the first diff is drawn.

        Until then, they would only delay what the operator is waiting to see.
        """
        await self.home.painted.wait()
        await self.home.loaded.wait()
        await self.home.wait_for_refresh()
        self._first_diff_is_drawn = True
        self._audit_if_due()
        self._start_worker("watch", partial(watch, self))

    def set_view(self, view: Cluster) -> None:
        earlier = self.session.view
        self.session.set_view(view)
        is_newly_open = view.environments != earlier.environments
        has_gone_down = view.is_down and (is_newly_open or not earlier.is_down)
        if has_gone_down and self._has_looked and not self.session.trial:
            restart.look_in_background(self, is_newly_open, self._go_to_suspect_file)
        self.workers.cancel_group(self, "clock")
        self._start_worker("clock", self._keep_time)
        for page in self.screen_stack:
            if isinstance(page, Page):
                page.show_server()
                page.follow_disk()
        if self.screen_stack and not self.job:
            self.page.offer_keys()
        self.call_later(self._audit_if_due)

    async def reread(self, label: str = "Reading", reconnect: bool = False) -> Cluster:
        scope, earlier = self.session.scope, self.session.view
        view = await self.work(label, lambda _: next_view(scope, earlier, reconnect))
        self.set_view(view)
        return view

    def _audit_if_due(self) -> None:
        if self._first_diff_is_drawn and self.session.audit_is_due and not (self.job and self.job.writes):
            audit_in_background(self)

    def run_in_terminal(self, run: Callable[[], Result]) -> Result:
        outcome: Future[Result] = Future()
        with nullcontext() if self.is_headless else self.suspend():
            try:
                outcome.set_result(run())
            except Exception as error:  # Textual would not take the terminal back.
                outcome.set_exception(error)
        return outcome.result()

    def global_actions(self) -> list[Action]:
        return [
            Action(": ctrl+p", "Find any action by name", partial(help.choose, self), "commands"),
            Action("T", "Switch colours: dark, light, the terminal's own", self.next_theme, aliases="theme"),
            Action("q ctrl+c", "Quit", self.leave, "quit"),
            Action(HELP_KEYS, "Help", partial(help.show, self), "help"),
        ]

    def _use_theme(self, name: str) -> None:
        self.look = ColourScheme(name, self.console.color_system)
        self.register_theme(self.look.theme)
        self.theme = name

    def next_theme(self) -> None:
        name = NAMES[(NAMES.index(self.look.name) + 1) % len(NAMES)]
        self._use_theme(name)
        try:
            save_theme(name)
        except OSError as error:
            self.say(
                f"Colours: {name}, until you quit. The choice cannot be saved: {error.strerror}.", "warning"
            )
            return
        kept = choose_theme(self.console.color_system, saved=name) == name
        ending = ", from now on." if kept else ". At the next start, your terminal's settings decide."
        self.say(f"Colours: {name}{ending}")

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key):
            for press in presses_of(event):
                self._take(press)
        elif isinstance(event, Burst):
            # A key that still waits may close the field.
            in_field = isinstance(self.focused, Field) and self.keyboard.idle.is_set()
            for press in presses_of_burst(event.keys, in_field):
                self._take(press)
        elif isinstance(event, events.Paste):
            self.keyboard.put(Press("paste", event.text.replace("\r\n", "\n").replace("\r", "\n")))
        elif not isinstance(event, events.AppBlur):  # It would take the cursor out of a field.
            await super().on_event(event)

    def _take(self, press: Press) -> None:
        job = self.job
        stops = ("ctrl+c", "escape", "q") if job and job.shown else ("ctrl+c",)
        if job and press.key in stops and not (press.key == "q" and job.writes):
            job.cancel()
            if press.key != "q":
                return
        self.keyboard.put(press)

    @property
    def page(self) -> Page[Any]:
        return self.screen if isinstance(self.screen, Page) else self.home

    def say(self, text: str, role: str = "") -> None:
        self.page.say([[(text, role)]])

    async def ask(self, page: Answerable[Result]) -> Result | None:
        assert isinstance(page, Page)
        await self.push_screen(page)
        await self._serve(page)
        await self.pop_screen()
        self.page.show_server()
        return page.answer

    async def _serve(self, page: Page[Any]) -> None:
        page.show_server()
        await self._attempt(page.begin)
        while not page.finished:
            page.offer_keys()
            item = await self.keyboard.next()
            if isinstance(item, Click):
                if item.page is page:
                    await self._attempt(item.act)
            else:
                await self._attempt(partial(page.press, item))

    async def _attempt(self, act: Callable[[], object]) -> None:
        try:
            await perform(act)
        except CancelledError as error:
            self.say(error.title, "warning")
        except PatchbayError as error:
            await show_error(self, error)

    async def work(self, label: str, task: Callable[[Dialogue], Result], writes: bool = False) -> Result:
        job = self.job = Job(label, writes)
        self._track(job)
        if writes:
            for reading in self._background.values():
                reading.cancel()
        page, started = self.page, time.monotonic()
        outcome = in_thread(lambda: task(job), job.threads)
        try:
            while not (await asyncio.wait([outcome], timeout=PROGRESS_EVERY_SECONDS))[0]:
                if job.cancelled and not writes:
                    outcome.cancel()
                    raise CancelledError
                if job.asked:
                    self.job = None
                    page.say([])  # The last progress that was drawn is not where the work stands.
                    job.answer(await consent(self, *job.asked))
                    self.job = job
                elif time.monotonic() - started > PROGRESS_AFTER_SECONDS:
                    job.shown = True
                    page.show_progress(job, time.monotonic() - started)
            return outcome.result()
        except CancelledError:
            self.keyboard.forget_typed_ahead(but="q")
            raise
        finally:
            self.job = None
            if job.shown and page.is_attached:
                page.say([])
            if writes:
                self.call_later(self._audit_if_due)

    def in_background(
        self, name: str, task: Callable[[Dialogue], Result], then: Callable[[Result], None]
    ) -> None:
        if earlier := self._background.get(name):
            earlier.cancel()
        job = self._background[name] = Job(name, writes=False)

        async def run() -> None:
            outcome = in_thread(lambda: task(job), job.threads)
            self._track(job)
            with suppress(PatchbayError):
                result = await outcome
                if not job.cancelled:
                    then(result)

        self._start_worker("background", run)

    def try_restart(self, task: Callable[[Dialogue], Result], then: Callable[[Result], None]) -> None:
        self.keyboard.refuse_burst()
        session, trial = self.session, TrialJob()
        session.trial, session.verdict, session.crash = trial, [], None
        outcome = in_thread(lambda: task(trial), trial.threads)
        self._track(trial)

        async def look() -> None:
            earlier = session.view
            with suppress(PatchbayError):
                view = await in_thread(partial(next_view, session.scope, earlier))
                if session.view.environments == earlier.environments:
                    self.set_view(view)

        async def follow() -> None:
            stage = trial.stage
            while not (await asyncio.wait([outcome], timeout=CLOCK_SECONDS))[0]:
                if trial.stage != stage and trial.log:  # The header need not wait for the watch.
                    stage = trial.stage
                    await look()
            await look()
            session.trial = None
            try:
                then(outcome.result())
            except PatchbayError as error:
                session.verdict = error_lines(error)
            self.set_view(session.view)

        self._start_worker("trial", follow)
        self.set_view(session.view)

    async def _keep_time(self) -> None:
        while self.session.trial or any(node.server == "starting" for node in self.session.view.nodes):
            self.page.show_server()
            await asyncio.sleep(CLOCK_SECONDS)

    def _track(self, job: Job) -> None:
        self.jobs = [*(other for other in self.jobs if other.running or other is self.job), job]

    async def leave(self) -> None:
        """Quits, after asking about anything staged. Keys are queued, so earlier writes have ended."""
        if self.session.trial:  # What it is about to write is still staged.
            if not await may_leave_trial(self):
                return
        elif self.session.staged and not await may_drop_staged(self, "Quit"):
            return
        self.exit()
        await asyncio.Future()  # Keys typed after it must not act.

    def end_soon(self, status: int) -> None:
        """Asks the app to exit with this status; safe to call from a signal handler.

        A write under way is waited for once the terminal has been given back.
        """
        self._ended_with = status
        if self._running_loop and not self._running_loop.is_closed():
            self._running_loop.call_soon_threadsafe(self.call_later, self._end)

    def _end(self) -> None:
        self.workers.cancel_all()
        self.exit(return_code=self._ended_with or 0)
