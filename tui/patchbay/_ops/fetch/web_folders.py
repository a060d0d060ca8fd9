"""The files behind the page of a folder on GitHub, GitLab or the hub, or behind a gist."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

from patchbay._catalog.limits import MAX_PATCH_BYTES
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.fetch import http_client, hub
from patchbay._ops.fetch.http_client import HttpError
from patchbay._ops.fetch.pasted_urls import is_github
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.paths import path_problem

MAX_FILES = 200  # Each costs a request, and so does each folder.
MAX_SLASHES_IN_BRANCH = 3
_GITLAB_PAGE_SIZE = 100
_CLONE = "Clone the repository, and give Patchbay the folder."

Ask = Callable[[str], Any]  # the JSON at an address
FolderListing = Iterator[tuple[str, str]]  # each file's path in the repository, and its address


def folder_files(url: str, dialogue: Dialogue) -> dict[str, bytes] | None:
    """Downloads the files of a web folder or gist, by path inside it. None if `url` is no such page."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    asked = count()

    def ask(address: str) -> Any:
        if next(asked) > MAX_FILES:
            raise PatchbayError(f"{http_client.shown(url)} holds too many folders.", [], _CLONE)
        return json.loads(http_client.fetch(address, dialogue, label="Listing the folder"))

    try:
        listed = _listing(parts, ask)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        title = f"The server's list of the files in {http_client.shown(url)} makes no sense."
        raise PatchbayError(title, [], _CLONE) from error
    if listed is None:
        return None
    if len(listed) > MAX_FILES or not listed:
        amount = f"more than {MAX_FILES}" if listed else "no"
        raise PatchbayError(f"{http_client.shown(url)} holds {amount} files.", [], "Name one mod's folder.")
    files, room = {}, MAX_PATCH_BYTES
    for path, address in listed.items():
        if problem := path_problem(path):
            raise PatchbayError(f"{path!r} in {http_client.shown(url)} {problem}.", [], _CLONE)
        files[path] = http_client.fetch(
            address,
            dialogue,
            limit=room,
            allow_page=path.endswith((".html", ".htm", ".md")),
            allow_empty=True,
        )
        room -= len(files[path])
    return files


def _listing(parts: SplitResult, ask: Ask) -> dict[str, str] | None:
    path = parts.path.rstrip("/")
    gist = re.fullmatch(r"(?:/[\w-]+)?/([0-9a-f]{7,32}(?:/[0-9a-f]{40})?)", path)
    if gist and parts.hostname == "gist.github.com":
        return _gist(ask(f"{_github_api(parts)}/gists/{gist[1]}"), parts.fragment)
    if is_github(parts):
        page, lister = r"/([^/]+/[^/]+)/tree/(.+)", _on_github
    elif hub.is_hub(parts.geturl()):
        page, lister = r"/((?:[^/]+/){0,2}?[^/]+)/tree/(.+)", _on_hub
    else:
        page, lister = r"/(.+?)/-/tree/(.+)", _on_gitlab
    if not (found := re.fullmatch(page, path)):
        return None
    http_client.resolved(parts.geturl())  # refuses a login in the address, and other schemes
    # Nothing in the address says where a branch such as fix/rope ends and the folder begins.
    steps = [unquote(step) for step in found[2].split("/")]
    cuts = range(1, min(len(steps), MAX_SLASHES_IN_BRANCH + 1) + 1)
    for cut in cuts:
        branch, folder = "/".join(steps[:cut]), "/".join(steps[cut:])
        try:
            files = dict(islice(lister(parts, found[1], branch, folder, ask), MAX_FILES + 1))
        except HttpError as error:
            if error.status != 404:
                raise
            continue
        if files:
            return {name.removeprefix(f"{folder}/"): str(address) for name, address in files.items()}
    raise PatchbayError(
        f"There is no such folder as {http_client.shown(parts.geturl())}, or it is private.", [], _CLONE
    )


def _github_api(parts: SplitResult) -> str:
    public = f".{parts.hostname}".endswith(".github.com")
    usual = "https://api.github.com" if public else f"{parts.scheme}://{parts.netloc}/api/v3"
    return os.environ.get("GITHUB_API_URL", "").rstrip("/") or usual


def _gist(reply: Any, anchor: str) -> dict[str, str]:
    """All of its files, or the one that an address ending in #file-NAME points at."""
    files = {name: str(file["raw_url"]) for name, file in reply["files"].items()}
    wanted = re.sub(r"-L\d+(-L\d+)?$", "", anchor)
    named = [name for name in files if "file-" + re.sub(r"\W+", "-", name.lower()).strip("-") == wanted]
    return {name: files[name] for name in named} if named and named != ["run.sh"] else files


def _on_github(parts: SplitResult, repository: str, branch: str, folder: str, ask: Ask) -> FolderListing:
    entries = ask(
        f"{_github_api(parts)}/repos/{repository}/contents/{quote(folder)}?ref={quote(branch, safe='')}"
    )
    if isinstance(entries, dict):  # The address was a file's.
        yield entries["name"], entries["download_url"]
        return
    for entry in entries:
        if entry["type"] == "dir":
            yield from _on_github(parts, repository, branch, entry["path"], ask)
        elif entry["type"] == "file" and entry["download_url"]:
            yield entry["path"], entry["download_url"]
        else:
            raise _no_plain_file(entry["path"])


def _on_gitlab(parts: SplitResult, repository: str, branch: str, folder: str, ask: Ask) -> FolderListing:
    project = f"{parts.scheme}://{parts.netloc}/api/v4/projects/{quote(repository, safe='')}/repository"
    ref = f"ref={quote(branch, safe='')}"
    query = f"{ref}&path={quote(folder, safe='')}&recursive=true&per_page={_GITLAB_PAGE_SIZE}"
    for page in count(1):
        entries = ask(f"{project}/tree?{query}&page={page}")
        for entry in entries:
            if entry["type"] == "blob" and entry["mode"] != "120000":
                yield entry["path"], f"{project}/files/{quote(entry['path'], safe='')}/raw?{ref}"
            elif entry["type"] != "tree":
                raise _no_plain_file(entry["path"])
        if len(entries) < _GITLAB_PAGE_SIZE:
            return


def _on_hub(parts: SplitResult, repository: str, branch: str, folder: str, ask: Ask) -> FolderListing:
    site, revision = f"{parts.scheme}://{parts.netloc}", quote(branch, safe="")
    kind = "" if repository.startswith(("datasets/", "spaces/")) else "models/"
    address = f"{site}/api/{kind}{repository}/tree/{revision}/{quote(folder)}".rstrip("/")
    for entry in ask(f"{address}?recursive=true"):
        if entry["type"] == "file":
            yield entry["path"], f"{site}/{repository}/resolve/{revision}/{quote(entry['path'])}"


def _no_plain_file(path: str) -> PatchbayError:
    return PatchbayError(f"{path} is a link or a submodule, which cannot be downloaded.", [], _CLONE)
