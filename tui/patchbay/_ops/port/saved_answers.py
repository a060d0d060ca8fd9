"""Keeps the answers of a port that is not finished, so that they survive quitting."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from patchbay._edits.edit import Files
from patchbay._ops.user_folders import state_dir
from patchbay._porting.outcomes import PortedHunk, Replacement
from patchbay._porting.resolution import Answer, Decision
from patchbay._target.core.digests import digest
from patchbay._target.core.errors import PatchbayError
from patchbay._target.system.durable_writes import replace_file
from patchbay._target.system.safe_reads import read_regular


class SavedAnswers:
    """The file that holds one port's answers.

    It is named by a digest of the hunks and files, since the answers hold only for those.
    """

    def __init__(self, patch_id: str, hunks: Sequence[PortedHunk], files: Files) -> None:
        situation = [
            [hunk[:1] + hunk[4:6] + (hunk.replacements,) for hunk in hunks],
            sorted((path, digest(content)) for path, content in files.items()),
        ]
        name = f"{patch_id}-{digest(repr(situation).encode())[:16]}.json"
        self._path = os.path.join(state_dir(), "ports", name)
        self._count, self._files = len(hunks), files

    def load(self) -> dict[int, Answer]:
        """The saved answers, by hunk number. A damaged file counts as no answers."""
        try:
            saved = json.loads(read_regular(self._path))
            answers = {int(number): _answer(*each) for number, each in saved.items()}
        except (OSError, ValueError, TypeError, AttributeError, RecursionError):
            return {}
        paths = {each.path for answer in answers.values() for each in answer.replacements}
        return answers if paths <= set(self._files) and set(answers) <= set(range(self._count)) else {}

    def keep(self, answers: Mapping[int, Answer]) -> None:
        document = {
            number: [
                answer.choice.value,
                [[*each[:3], None if each.text is None else each.text.hex()] for each in answer.replacements],
                answer.excused,
            ]
            for number, answer in answers.items()
        }
        try:
            replace_file(self._path, json.dumps(document).encode())
        except OSError as error:
            raise PatchbayError(
                f"Your answer counts for now, but cannot be kept in {self._path}: {error.strerror}.",
                next_step="Finish the port before you quit, or point XDG_STATE_HOME at a writable folder.",
            ) from None

    def forget(self) -> None:
        with suppress(OSError):
            os.remove(self._path)


def _answer(choice: str, replacements: list[list[str]], excused: list[str]) -> Answer:
    made = tuple(
        Replacement(str(path), int(start), int(end), None if text is None else bytes.fromhex(text))
        for path, start, end, text in replacements
    )
    return Answer(Decision(choice), made, tuple(map(str, excused)))
