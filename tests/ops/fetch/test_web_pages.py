import json

import pytest

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.fetch.web_pages import folder_files, name_of, raw_url
from patchbay._target.core.errors import PatchbayError

MOD = {"run.sh": b"true\n", "sub/empty.py": b""}
TREE = "https://github.com/o/r/tree/main/mod"


@pytest.fixture
def api(web, monkeypatch):
    """GitHub's API and the hub are both this server."""
    monkeypatch.setenv("GITHUB_API_URL", web.url)
    monkeypatch.setenv("HF_ENDPOINT", web.url)
    return lambda path, reply: web.serve(path, json.dumps(reply))


def test_a_github_folder_on_a_branch_with_a_slash(web, api):
    def file(name):
        return {"type": "file", "path": f"mod/{name}", "download_url": web.serve(f"/raw/{name}", MOD[name])}

    api("/repos/o/r/contents/mod?ref=fix%2Frope", [file("run.sh"), {"type": "dir", "path": "mod/sub"}])
    api("/repos/o/r/contents/mod/sub?ref=fix%2Frope", [file("sub/empty.py")])
    assert folder_files("https://github.com/o/r/tree/fix/rope/mod", Dialogue()) == MOD


def test_a_gitlab_folder(web, api):
    project = "/api/v4/projects/group%2Fr/repository"
    entries = [{"type": "blob", "mode": "100644", "path": f"mod/{name}"} for name in MOD]
    api(f"{project}/tree?ref=main&path=mod&recursive=true&per_page=100&page=1", entries)
    for name, content in MOD.items():
        web.serve(f"{project}/files/mod%2F{name.replace('/', '%2F')}/raw?ref=main", content)
    assert folder_files(f"{web.url}/group/r/-/tree/main/mod?ref_type=heads", Dialogue()) == MOD


def test_a_folder_on_the_hub(web, api):
    api("/api/models/o/m/tree/main/mod?recursive=true", [{"type": "file", "path": f"mod/{n}"} for n in MOD])
    for name, content in MOD.items():
        web.serve(f"/o/m/resolve/main/mod/{name}", content)
    assert folder_files("https://huggingface.co/o/m/tree/main/mod", Dialogue()) == MOD


def test_a_gist_is_all_its_files_or_the_one_pointed_at(web, api):
    files = {"Fix.patch": b"diff", "notes.txt": b"notes"}
    api("/gists/0123abcd", {"files": {n: {"raw_url": web.serve(f"/{n}", files[n])} for n in files}})
    assert folder_files("https://gist.github.com/me/0123abcd", Dialogue()) == files
    assert folder_files("https://gist.github.com/0123abcd#file-fix-patch-L2", Dialogue()) == {
        "Fix.patch": b"diff"
    }


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (None, "no such folder"),
        ([7], "makes no sense"),
        ([{"type": "symlink", "path": "mod/link"}], "a link or a submodule"),
        ([{"type": "file", "path": "mod/../x", "download_url": "unused"}], "leaves its folder"),
        (
            [{"type": "file", "path": f"mod/{n}", "download_url": "unused"} for n in range(300)],
            "more than 200",
        ),
        ([{"type": "dir", "path": "mod"}], "too many folders"),
    ],
)
def test_a_folder_that_cannot_be_had_whole_is_refused(api, reply, cause):
    if reply:
        api("/repos/o/r/contents/mod?ref=main", reply)
    with pytest.raises(PatchbayError, match=cause):
        folder_files(TREE, Dialogue())


def test_any_other_address_is_no_folder(web):
    assert (folder_files(f"{web.url}/a/b/tree/c/fix.patch", Dialogue()), web.seen) == (None, [])


HUB, GITHUB, GITLAB = "https://huggingface.co", "https://github.com/o/r", "https://git.example/group/sub/r/-"
SHA = "0123456789abcdef"


@pytest.mark.parametrize(
    ("page", "raw", "name"),
    [
        (f"{GITHUB}/pull/12/files#diff-1", f"{GITHUB}/pull/12.diff", "pr-12.diff"),
        (f"{GITHUB}/pull/12/commits/{SHA}", f"{GITHUB}/commit/{SHA}.diff", "commit-0123456.diff"),
        (
            f"{GITHUB}/compare/main...me:r:fix/rope?expand=1",
            f"{GITHUB}/compare/main...me:r:fix/rope.diff",
            "fix-rope.diff",
        ),
        (f"{GITHUB}/compare/v1...v2.patch", None, "v2.diff"),
        (f"{GITHUB}/blob/main/mods/a.patch#L3", f"{GITHUB}/raw/main/mods/a.patch", "a.patch"),
        (f"{GITHUB}/blob/main/pull/12", f"{GITHUB}/raw/main/pull/12", "12"),
        (f"{GITLAB}/merge_requests/7/diffs", f"{GITLAB}/merge_requests/7.diff", "pr-7.diff"),
        (
            f"{GITLAB}/merge_requests/7/diffs?commit_id={SHA}",
            f"{GITLAB}/commit/{SHA}.diff",
            "commit-0123456.diff",
        ),
        (f"{GITLAB}/merge_requests/7/diffs?diff_id=1", None, "diffs"),
        (
            f"{GITLAB}/compare/main...fix?straight=true",
            f"{GITLAB}/compare/main...fix?format=diff&straight=true",
            "fix.diff",
        ),
        (f"{GITLAB}/blob/main/a.patch?ref_type=heads", f"{GITLAB}/raw/main/a.patch", "a.patch"),
        (f"{GITLAB}/snippets/5", f"{GITLAB}/snippets/5/raw", "snippet-5"),
        (f"{HUB}/o/model/blob/main/blob/a.py", f"{HUB}/o/model/resolve/main/blob/a.py", "a.py"),
        (f"{HUB}/datasets/o/d/blob/main/a.py", f"{HUB}/datasets/o/d/resolve/main/a.py", "a.py"),
        (f"{HUB}/o/model/resolve/main/blob/a.py", None, "a.py"),
        (f"{GITHUB}/tree/main/mods/fix-rope/", None, "fix-rope"),
        (f"https://gist.github.com/me/{SHA}", None, "gist-0123456"),
        ("https://files.example/a/b/blob/c.patch?signature=1", None, "c.patch"),
        ("https://[broken/a.patch", None, "a.patch"),
    ],
)
def test_a_page_leads_to_what_it_shows_and_any_other_address_stays(page, raw, name):
    assert (raw_url(page), name_of(page)) == (raw or page, name)


def test_a_page_of_the_hubs_mirror_leads_to_its_file(monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", "https://mirror.example/")
    assert (
        raw_url("https://mirror.example/o/m/blob/main/a.py") == "https://mirror.example/o/m/resolve/main/a.py"
    )
