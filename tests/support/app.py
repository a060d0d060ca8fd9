"""The real app without a terminal: keys go in, and what is on the screen comes out."""

import asyncio
import contextlib
import os
import time

from textual import events
from textual._xterm_parser import XTermParser

from patchbay._app.app import PatchbayApp
from patchbay._app.driver import messages_of
from patchbay._app.session import Session, Start, read_first
from patchbay._ops.environments import Found, Scope

PATIENCE_SECONDS = 60
BRIEF_WORK = ("opening", "detail", "containers", "history", "background")


def new_app(resources, env=None, *, patches=(), on=(), demo=None, among=None, read_only=False, unicode=True):
    """`among` names the environments that a search of this machine would find."""
    scope = Scope(env and os.fspath(env), on, [os.fspath(folder) for folder in patches], read_only)
    resources.callback(scope.close)
    session = Session(scope, read_only)
    if among is None:
        start = read_first(session, demo, resources)
    else:
        found = [
            each for root in among for each in Scope(os.fspath(root), read_only=read_only).find().environments
        ]
        start = Start(found=Found(found, ["the usual places"], {}))
    return PatchbayApp(session, start, resources, unicode)


@contextlib.asynccontextmanager
async def opened(env=None, *, size=(80, 24), **options):
    with contextlib.ExitStack() as resources:
        app = new_app(resources, env, **options)
        try:
            async with app.run_test(size=size) as pilot:
                operator = Operator(pilot)
                await operator.settle()
                yield operator
        finally:
            for job in app.jobs:
                job.cancel_and_wait()


class Operator:
    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app

    def send(self, *keys):
        """All at once, as over a slow link."""
        for key in keys:
            character = " " if key == "space" else key if len(key) == 1 else None
            self.app.post_message(events.Key(key, character))

    async def press(self, *keys):
        self.send(*keys)
        await self.settle()
        return self.screen

    async def choose(self, patch_id):
        return await self.press("/", "ctrl+u", *patch_id, "enter")

    async def command(self, words):
        self.send(":")
        self.app.post_message(events.Paste(words))
        return await self.press("enter")

    async def fill_in(self, *values):
        """Pastes into a form's fields in turn, over what they hold; None leaves one as it is."""
        for value in values:
            if value is not None:
                self.send("ctrl+u")
                self.app.post_message(events.Paste(str(value)))
            self.send("down")
        return await self.press("enter")

    async def paste(self, text):
        self.app.post_message(events.Paste(text))
        return await self.press()

    async def paste_unmarked(self, text):
        """As from a terminal that does not mark its pastes."""
        for message in messages_of(text, XTermParser()):
            self.app.post_message(message)
        return await self.press()

    async def click(self, text, times=1):
        y, line = next((y, line) for y, line in enumerate(self.lines) if text in line)
        await self.pilot.click(offset=(line.index(text), y), times=times)
        await self.settle()
        return self.screen

    async def settle(self):
        """Until every key has been acted on, and the result is drawn."""
        while self.app.message_queue_size:
            await asyncio.sleep(0.002)
        await asyncio.sleep(0)
        await self.until(self._is_at_rest)
        for _ in range(2):  # A layout can lead to one more.
            if self.app.return_code is None:
                await self.pilot.pause(0.001)
                drawn = asyncio.Event()
                if self.app.screen.call_after_refresh(drawn.set):
                    await drawn.wait()

    def _is_at_rest(self):
        loading = any(worker.group in BRIEF_WORK for worker in self.app.workers)
        loading = loading or (self.app.session.audit_is_due and not self.app.job)
        return self.app.return_code is not None or (self.app.keyboard.idle.is_set() and not loading)

    async def sees(self, text):
        await self.until(lambda: text in self.words)

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, self.screen
            await asyncio.sleep(0.005)

    @property
    def strips(self):
        return self.app.screen._compositor.render_strips() if self.app.return_code is None else []

    @property
    def lines(self):
        return [strip.text for strip in self.strips]

    @property
    def screen(self):
        return "\n".join(self.lines)

    @property
    def footer(self):
        return "\n".join(self.lines[-self.app.page.key_bar.size.height :])

    @property
    def words(self):
        """The text of each widget on top, without the folds that its width puts in."""
        page = self.app.screen
        panes = [pane.document.entries for pane in page.query("DocumentPane") if pane.display]
        return "\n".join([self.screen, *(entry.text for entries in panes for entry in entries)])
