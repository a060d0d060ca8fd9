"""What the journal keeps of an applied patch, so that it comes off even after it has left the catalog."""

from __future__ import annotations

import ast
import base64
import functools
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from patchbay._catalog.patch import Definition, Patch
from patchbay._diffs.file_diff import FileDiff
from patchbay._diffs.parser import parse, unwrapped
from patchbay._diffs.path_resolver import may_be_applied
from patchbay._target.core import codec
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.python_source import tree_of
from patchbay._target.core.text import public_text, withheld_url
from patchbay._target.core.weave import Key, KeyRange

_EXPORTED_MAIL = re.compile(
    rb"(?ms)^Subject: (?P<label>\[PATCH[^]]*\] )(?P<title>(?:[^\n]|\n[ \t])*?)"
    rb"(?P<headers>\r?\nX-Patchbay-Id: .*?\n\r?\n)(?P<body>.*?)(?=^From 0{40} |\Z)"
)
_ENCODED_TITLE = re.compile(r"^=\?utf-8\?(q\?Captured_from_|b\?Q2FwdHVyZWQgZnJv)")  # one that is not ASCII
_URL = re.compile(rb"://\S+")
_Use = tuple[tuple[str, ...], bool, Any]  # an edit's `exclude`, `exact_paths` and `strip`
_PROSE = ("title", "about", "mod", "partly")


def shareable_patch(patch: Patch) -> Patch:
    """Return the patch with `shareable` applied to each form. Its edits still download from the full URL."""
    cleaned = [shareable(form.definition) for form in patch.all_forms]
    if cleaned == [form.definition for form in patch.all_forms]:
        return patch
    forms = [
        form._replace(
            definition=definition,
            title=" ".join(definition.manifest.get("title", "").split()),
            about=definition.manifest.get("about", "").strip(),
            source=None,  # so that its manifest is written afresh, and not copied from the folder
            other_forms=(),
        )
        for form, definition in zip(patch.all_forms, cleaned)
    ]
    current = 1 + len(patch.other_forms)
    first, *others = (form._replace(outdated_forms=tuple(forms[current:])) for form in forms[:current])
    return first._replace(other_forms=tuple(others))


def shareable(definition: Definition) -> Definition:
    """Return the definition without captured command lines, and without any URL's login or query."""
    cleaned = dict(without_command_line(definition.manifest))
    if isinstance(cleaned.get("title"), str):  # Its owner may have rewritten `about` alone.
        cleaned["title"] = _captured_title(cleaned["title"])
    for key in _PROSE:
        if isinstance(cleaned.get(key), str):
            cleaned[key] = public_text(cleaned[key])
    for key in cleaned.keys() & {"require", "upstream"}:
        cleaned[key] = [
            {**need, "why": public_text(need["why"])} if "why" in need else need for need in cleaned[key]
        ]
    if "edit" in cleaned:
        cleaned["edit"] = [
            {**edit, "url": withheld_url(edit["url"])} if "url" in edit else edit for edit in cleaned["edit"]
        ]
    files = {name: shareable_mail(content) for name, content in definition.files.items()}
    if (probe := os.path.normpath(cleaned.get("probe", ""))) in files:
        files[probe] = _public_probe(files[probe])
    diffs: dict[str, tuple[_Use, ...]] = {}
    for edit in cleaned.get("edit", ()):
        if edit.get("kind") == "diff" and (name := os.path.normpath(edit.get("from", ""))) in files:
            use = (tuple(edit.get("exclude", ())), bool(edit.get("exact_paths")), edit.get("strip"))
            diffs[name] = (*diffs.get(name, ()), use)
    files.update((name, _public_diff(files[name], uses)) for name, uses in diffs.items())
    return definition._replace(manifest=cleaned, files=files)


def _public_probe(source: bytes) -> bytes:
    """Return the probe with `public_text` applied to the URLs in its comments and docstrings."""
    if b"://" not in source or not (tree := tree_of(source)):
        return source
    nodes = list(ast.walk(tree))
    prose, lines = {node.value for node in nodes if isinstance(node, ast.Expr)}, source.splitlines()
    literals = (node for node in nodes if isinstance(node, ast.Constant) and node not in prose)
    code = b"".join(line for node in literals for line in lines[node.lineno - 1 : node.end_lineno])
    return re.sub(
        rb"""://[^\s'"]+""",
        lambda url: url[0] if url[0] in code else os.fsencode(public_text(os.fsdecode(url[0]))),
        source,
    )


@functools.lru_cache(maxsize=256)
def _public_diff(saved: bytes, uses: tuple[_Use, ...]) -> bytes:
    """Return the diff with `public_text` applied to all but the hunks that these edits apply."""

    def applied(text: bytes) -> list[FileDiff]:
        return [
            file
            for exclude, is_exact, strip in uses
            for file in may_be_applied(parse(text, "", False, strip), exclude, is_exact)
        ]

    def public(text: bytes, kept: bytes = b"") -> bytes:
        urls = {url: os.fsencode(public_text(os.fsdecode(url))) for url in _URL.findall(text)}
        return _URL.sub(lambda url: url[0] if url[0] in kept else urls[url[0]], text)

    def plain(text: bytes) -> bytes:
        return b"\n".join([*unwrapped(text)[0], b""])

    if all(public(text) == text for text in (saved, plain(saved))):
        return saved
    with suppress(PatchbayError):  # Building the patch reports a damaged diff.
        files = applied(saved)
        hunks = [hunk for file in files for hunk in file.hunks]
        code = b"\n".join(text for hunk in hunks for text in (hunk.old, hunk.new, os.fsencode(hunk.heading)))
        # Where base64, UTF-16 or colours hide a URL, the diff is kept as the parser unwraps it.
        for cleaned in (public(saved, code), public(plain(saved), code)):
            with suppress(PatchbayError):
                if public(plain(cleaned), code) == plain(cleaned) and applied(cleaned) == files:
                    return cleaned
    return saved


def without_command_line(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return the manifest without the command line that earlier releases of `capture` put in its prose."""
    title, about = manifest.get("title"), manifest.get("about")
    captured = isinstance(about, str) and re.match(r"What this changed in vLLM (\S+): ", about)
    if not captured:
        return manifest
    cleaned = {**manifest, "about": f"What a command changed in vLLM {captured[1]}."}
    return {**cleaned, "title": _captured_title(title)} if isinstance(title, str) else cleaned


def _captured_title(title: str) -> str:
    return "Captured from a command" if title.startswith("Captured from ") else title


def shareable_mail(content: bytes) -> bytes:
    """Return a mailbox that an earlier release exported without its command lines. Other files stay whole."""
    return _EXPORTED_MAIL.sub(_cleaned_mail, content) if b"\nX-Patchbay-Id: " in content else content


def _cleaned_mail(mail: re.Match[bytes]) -> bytes:
    is_encoded = b"Encoding: base64" in mail["headers"]
    try:
        body = base64.b64decode(mail["body"]) if is_encoded else mail["body"]
    except ValueError:  # for the diff's parser to refuse
        return mail[0]
    message, *diff = re.split(rb"(?m)^(?=---\r?$)", body, maxsplit=1)
    title = _ENCODED_TITLE.sub("Captured from ", mail["title"].decode("latin-1"))
    prose = {"title": title, "about": message.decode(errors="replace")}
    cleaned = without_command_line(prose)
    if cleaned == prose or not diff:
        return mail[0]
    body = b"".join([cleaned["about"].encode(), b"\n", *diff])
    head: bytes = b"Subject: " + mail["label"] + cleaned["title"].encode("latin-1") + mail["headers"]
    return head + (base64.encodebytes(body) + b"\n" if is_encoded else body)


FORMAT = 1


@codec.stored("ground size order since added removed follows ranges rests_on", binary=codec.TEXT)
class Placement(NamedTuple):
    """Exactly which lines of one file a patch added and removed, by their keys in the file's weave."""

    ground: str  # the digest of the text that the keys are counted in
    size: int  # how many keys that text has
    order: int  # rises with each patch that goes on the file
    since: int  # the order of the oldest patch that was still on; earlier ones had been wiped
    added: list[tuple[Key, bytes]]
    removed: list[tuple[Key, bytes]]
    follows: list[tuple[Key, bytes]]  # lines just above its own that someone else had deleted
    ranges: list[KeyRange]  # of its hunks, context included
    rests_on: list[str]  # the patches whose lines it was placed among


class Record(NamedTuple):
    definition: Definition
    memos: dict[str, str]  # by "path#n", for the patch's nth edit of that path
    before: dict[str, str]  # each file's digest before the patch
    cleared: dict[str, str]  # for shipped code that --force displaced: the digest that a revert arrives at
    placements: Mapping[str, Placement] = {}  # by path; a patch that has none is found by searching
    functions: Mapping[str, str] = {}  # of its hunks; see `Functions`


@codec.stored("format id manifest files memos before cleared placements functions")
class _StoredRecord(NamedTuple):
    """A `Record` as the journal holds it, with the definition's fields at the top level."""

    format: int
    id: str
    manifest: dict[str, Any]
    files: dict[str, bytes]
    memos: dict[str, str]
    before: dict[str, str]
    cleared: dict[str, str]
    placements: Mapping[str, Placement] = {}
    functions: Mapping[str, str] = {}


def encode(record: Record) -> bytes:
    stored = _StoredRecord(
        FORMAT,
        *shareable(record.definition),
        record.memos,
        record.before,
        record.cleared,
        record.placements,
        record.functions,
    )
    return json.dumps(codec.encode(stored)).encode()


def decode(patch_id: str, data: bytes) -> Record:
    try:
        document = json.loads(data)
        if document["format"] > FORMAT:
            raise PatchbayError(f"{patch_id} was applied by a newer Patchbay.", next_step="Upgrade Patchbay.")
        stored = codec.decode(_StoredRecord, document)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise PatchbayError(f"The history's record of {patch_id} is damaged.") from None
    definition = Definition(patch_id, stored.manifest, stored.files)
    return Record(
        definition, stored.memos, stored.before, stored.cleared, stored.placements, stored.functions
    )
