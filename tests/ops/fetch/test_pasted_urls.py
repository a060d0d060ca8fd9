import pytest

from patchbay._ops.fetch.pasted_urls import name_of, raw_url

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
