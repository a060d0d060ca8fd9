"""Finds the diff, file or folder behind a pasted page of GitHub, GitLab, Gitea or the Hugging Face hub."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import Any
from urllib.parse import SplitResult, parse_qs, quote, unquote, urlsplit

from patchbay._catalog.patch import MAX_PATCH_BYTES
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.fetch import addresses
from patchbay._ops.fetch.http_client import HttpError
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import path_problem
from patchbay._target.core.text import public_url

MAX_FILES = 200  # Each costs a request, and so does each folder.
MAX_SLASHES_IN_BRANCH = 3
_GITLAB_PAGE_SIZE = 100
_CLONE = "Clone the repository, and give Patchbay the folder."

_SHA = "[0-9a-f]{7,40}"
_PULL = r"(?:pulls?|merge_requests)/(\d+)"
# By the path alone, since GitLab, Gitea and GitHub Enterprise run on hosts of any name.
_PAGES = [
    (rf"(/.+)/pull/\d+/(?:commits|changes|files)/({_SHA})", r"\1/commit/\2.diff"),
    (rf"(/.+)/pull/\d+/(?:changes|files)/({_SHA})\.\.\.?({_SHA})", r"\1/compare/\2...\3.diff"),
    (rf"(/.+/(?:{_PULL}|commit/{_SHA}))(?:/(?:files|changes|commits|diffs))?", r"\1.diff"),
    (r"(/.+/-)/blob/(.+)", r"\1/raw/\2"),
    (r"((?:/.+)?/-/snippets/\d+)", r"\1/raw"),
]
_GITHUB_PAGES = [
    (r"(/[^/]+/[^/]+)/(?:blob|blame)/(.+)", r"\1/raw/\2"),
    (r"(/[^/]+/[^/]+/compare/.+)(?<!\.diff)(?<!\.patch)", r"\1.diff"),
]
_HUB_PAGES = [(r"((?:/datasets|/spaces)?(?:/[^/]+){1,2}?)/(?:blob|blame)/(.+)", r"\1/resolve/\2")]

Ask = Callable[[str], Any]  # the JSON at an address
FolderListing = Iterator[tuple[str, str]]  # each file's path in the repository, and its address


def raw_url(url: str) -> str:
    """The diff behind a pull request, commit or comparison, or the file behind a file's page; else `url`."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return url  # for the download to refuse
    path, query = parts.path.rstrip("/"), parse_qs(parts.query)
    bare = parts._replace(query="", fragment="")
    if re.fullmatch(r"/.+/-/compare/.+", path):
        kept = "".join(
            f"&{pair}" for pair in parts.query.split("&") if pair and not pair.startswith("format=")
        )
        return bare._replace(path=path, query=f"format=diff{kept}").geturl()
    if request := re.fullmatch(r"(/.+)/merge_requests/\d+/diffs", path):
        if re.fullmatch(_SHA, commit := query.get("commit_id", [""])[0]):
            return bare._replace(path=f"{request[1]}/commit/{commit}.diff").geturl()
        if "diff_id" in query:  # An older version of it, for which the newest must not stand in.
            return url
    is_hub_page = addresses.is_hub(url) or url.startswith(f"{addresses.hub_endpoint()}/")
    own = _GITHUB_PAGES if _is_github(parts) else _HUB_PAGES if is_hub_page else []
    for page, raw in (*own, *_PAGES):
        if found := re.fullmatch(page, path):
            return bare._replace(path=found.expand(raw)).geturl()
    return url


def name_of(url: str) -> str:
    """A file name for what is at `url`, such as pr-123.diff."""
    path = unquote(re.sub(r"^[^/]*//[^/]*|[?#].*", "", raw_url(url)).rstrip("/"))
    if compared := re.search(r"/compare/(?:.+?\.\.\.?)?(.+?)(\.diff|\.patch)?$", path):
        return re.sub(r"[/:]", "-", compared[1].rpartition(":")[2]) + ".diff"
    path = re.sub(rf"/{_PULL}(\.\w+)$", r"/pr-\1\2", path)
    path = re.sub(r"/commit/([0-9a-f]{7})[0-9a-f]*(\.\w+)$", r"/commit-\1\2", path)
    path = re.sub(r"/snippets/(\d+)/raw$", r"/snippet-\1", path)
    if re.match(r"\w+://gist\.github\.com/", url):
        path = re.sub(r"/([0-9a-f]{7})[0-9a-f]*$", r"/gist-\1", path)
    return path.removesuffix("/run.sh").rpartition("/")[2]


def folder_files(url: str, dialogue: Dialogue) -> dict[str, bytes] | None:
    """Downloads the files of a web folder or gist, by path inside it. None if `url` is no such page."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    asked = count()

    def ask(address: str) -> Any:
        if next(asked) > MAX_FILES:
            raise PatchbayError(f"{public_url(url)} holds too many folders.", [], _CLONE)
        return json.loads(addresses.fetch(address, dialogue, label="Listing the folder"))

    try:
        listed = _listing(parts, ask)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        title = f"The server's list of the files in {public_url(url)} makes no sense."
        raise PatchbayError(title, [], _CLONE) from error
    if listed is None:
        return None
    if len(listed) > MAX_FILES or not listed:
        amount = f"more than {MAX_FILES}" if listed else "no"
        raise PatchbayError(f"{public_url(url)} holds {amount} files.", [], "Name one mod's folder.")
    files, room = {}, MAX_PATCH_BYTES
    for path, address in listed.items():
        if problem := path_problem(path):
            raise PatchbayError(f"{path!r} in {public_url(url)} {problem}.", [], _CLONE)
        files[path] = addresses.fetch(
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
    if _is_github(parts):
        page, lister = r"/([^/]+/[^/]+)/tree/(.+)", _on_github
    elif addresses.is_hub(parts.geturl()):
        page, lister = r"/((?:[^/]+/){0,2}?[^/]+)/tree/(.+)", _on_hub
    else:
        page, lister = r"/(.+?)/-/tree/(.+)", _on_gitlab
    if not (found := re.fullmatch(page, path)):
        return None
    addresses.resolved(parts.geturl())  # refuses a login in the address, and other schemes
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
        f"There is no such folder as {public_url(parts.geturl())}, or it is private.", [], _CLONE
    )


def _is_github(parts: SplitResult) -> bool:
    return (parts.hostname or "").removeprefix("www.").startswith("github.")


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
