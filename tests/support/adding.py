"""Calls `add` as a front end does, and reads its result as values."""

import os
from contextlib import closing

from patchbay._ops.adopt.add import add
from patchbay._ops.adopt.attempts import Attempt
from patchbay._ops.adopt.convert import AddOptions
from patchbay._ops.adopt.records import Outcome
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Scope
from patchbay._reports.authoring import apply_hint
from patchbay._target.core.errors import Hint
from tests.support.command import run_patchbay
from tests.support.venvs import numbered, unified

A = numbered(40)  # vllm/a.py, as the `venv` fixture ships it


def changed(text, number, value=-1):
    return text.replace(f"line_{number} = {number}\n", f"line_{number} = {value}\n")


def diff(before, after):
    return unified("vllm/a.py", before, after)


class _Consent(Dialogue):
    def confirm(self, question, details):
        return True


class Adding:
    """One run of `add`. Its sources are named by their ids, and its files from the folder that was given."""

    def __init__(self, venv, catalog, *sources, yes=False, **options):
        self._where = ("--env", venv.root, "--patches", catalog.root)
        with closing(Scope(env=os.fspath(venv.root), patches=[os.fspath(catalog.root)])) as scope:
            dialogue = _Consent() if yes else Dialogue()
            result, files = add(scope, list(map(os.fspath, sources)), AddOptions(**options), dialogue)
            self.next_step = apply_hint(result, scope)
        self.attempts = result if isinstance(result, list) else [Attempt("", result.id, result)]
        self.outcomes = [(attempt.id, attempt.outcome.value) for attempt in self.attempts]
        self.patches = {attempt.id: attempt.result for attempt in self.attempts}
        assert all(file.id or file.why for file in files)
        self.by_file = {file.name: None if file.why else file.id for file in files}
        self.reasons = {file.name: file.why for file in files}

    def ok(self):
        assert all(attempt.outcome is not Outcome.REFUSED for attempt in self.attempts), self.attempts
        return self

    @property
    def to_apply(self):
        return list(self.next_step.subjects) if self.next_step else []

    def notes(self, patch_id):
        return " ".join(note for note in self.patches[patch_id].notes if isinstance(note, str))

    def hints(self, patch_id):
        return [note for note in self.patches[patch_id].notes if isinstance(note, Hint)]

    def run_next_step(self):
        run_patchbay(self.next_step.verb, *self.next_step.subjects, *self._where).ok()
