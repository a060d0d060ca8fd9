"""Keeps the unpatched files that each form of a patch last fitted, so that `port` can merge from them.

They are kept on the operator's machine: a nightly build is on no index, and its container may be gone.
"""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress

from patchbay._catalog.patch import Patch
from patchbay._edits.edit import Files
from patchbay._ops.user_folders import state_dir
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.digests import NOT_SHIPPED, digest
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.system.durable_writes import replace_file
from patchbay._target.system.safe_reads import bytes_or_empty, read_regular


class Base(NamedTuple):
    version: str | None
    files: Files  # with every patch off


def record_bases(survey: Survey, ids: Iterable[str]) -> None:
    """Saves the unpatched files of each of these patches that fits or is on.

    It never fails: `port` has other ways to find a base.
    """
    for patch_id in ids:
        subject = survey.subjects.by_key.get(patch_id)
        if subject and survey.verdict(patch_id).state in (State.PRISTINE, State.PATCHED):
            files = {path: stack.base[path] for path in subject.paths if (stack := survey.stacks.at(path))}
            record_base(subject.patch, Base(survey.install.vllm_version, files))


def record_base(form: Patch, base: Base) -> None:
    digests = {path: digest(content) for path, content in base.files.items()}
    with suppress(OSError):
        for path, content in base.files.items():
            if content is not None and not os.path.exists(_content_path(digests[path])):
                replace_file(_content_path(digests[path]), zlib.compress(content, 1))
        index, place = json.dumps({"version": base.version, "files": digests}).encode(), _index_path(form)
        if bytes_or_empty(place) != index:
            replace_file(place, index)


def recorded_base(form: Patch) -> Base | None:
    """The base that was saved for this form. None if there is none, or it is damaged."""
    try:
        index = json.loads(read_regular(_index_path(form)))
        files = {str(path): _content(name) for path, name in index["files"].items()}
        return Base(index["version"] and str(index["version"]), files)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError, zlib.error):
        return None


def form_digest(form: Patch) -> str:
    """A digest of the form's edits and their files. A new title or probe leaves it the same."""
    edits, files = form.definition.manifest["edit"], form.definition.files
    sources = tuple(os.path.normpath(edit["from"]) + "/" for edit in edits if "from" in edit)
    named = {name: digest(content) for name, content in files.items() if f"{name}/".startswith(sources)}
    return digest(json.dumps([edits, named], sort_keys=True).encode())


def _content(name: str) -> bytes | None:
    if name == NOT_SHIPPED:
        return None
    content = zlib.decompress(read_regular(_content_path(name)))
    if digest(content) != name:
        raise ValueError(name)
    return content


def _index_path(form: Patch) -> str:
    return os.path.join(state_dir(), "bases", form_digest(form) + ".json")


def _content_path(name: str) -> str:
    return os.path.join(state_dir(), "bases", "files", os.path.basename(name))
