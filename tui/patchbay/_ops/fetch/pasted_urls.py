"""Turns the address of a web page, as people paste it, into that of the diff or file that it shows."""

from __future__ import annotations

import re
from urllib.parse import SplitResult, parse_qs, unquote, urlsplit

from patchbay._ops.fetch import hub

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


def is_github(parts: SplitResult) -> bool:
    return (parts.hostname or "").removeprefix("www.").startswith("github.")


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
    is_hub_page = hub.is_hub(url) or url.startswith(f"{hub.endpoint()}/")
    own = _GITHUB_PAGES if is_github(parts) else _HUB_PAGES if is_hub_page else []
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
