import base64
import quopri
import re
import subprocess

import pytest

from patchbay._diffs import parser
from patchbay._target.core.errors import PatchbayError
from tests.support.diffs import Tree
from tests.support.venvs import numbered, unified

BEFORE = numbered(9) + "\n" + numbered(20, "more") + "\n" + numbered(9, "last")
AFTER = BEFORE.replace("line_8 = 8", "line_8 = 'é'").replace("more_18 = 18\n", "more_18 = 18\nadded = 1\n")
DIFF = unified("vllm/a.py", BEFORE, AFTER)
OTHER = unified("vllm/b.py", "x = 1\n", "x = 2\n")
MAIL = "From 1234 Mon Sep 17 00:00:00 2001\nFrom: A <a@example.org>\nSubject: [PATCH] Fix\n"


def counts(header):
    return re.sub(r"@@ -(\d+),\d+ \+(\d+),\d+ @@", header, DIFF)


def encoded_mail(name, encode):
    return f"{MAIL}Content-Transfer-Encoding: {name}\n\n".encode() + encode(DIFF.encode())


FORMS = {
    "plain": DIFF,
    "git": "diff --git a/vllm/a.py b/vllm/a.py\nindex 12..34 100644\n" + DIFF,
    "mail": f"{MAIL}\n- one\n+ two\n---\n vllm/a.py | 3 ++-\n\n{DIFF}-- \n2.43.0\n\n",
    "prose": f"Apply this:\n--- why ---\n```diff\n{DIFF}```\nThanks\n",
    "a list after it": DIFF + "\n- tested on two nodes\n- needs a restart\n",
    "stripped blank context": DIFF.replace("\n \n", "\n\n"),
    "no final newline": DIFF.rstrip("\n"),
    "blank lines after it": DIFF + "\n\n\n",
    "counts too low": counts(r"@@ -\1,2 +\2,2 @@"),
    "counts a little low": counts(r"@@ -\1,4 +\2,3 @@"),
    "counts too high": counts(r"@@ -\1,40 +\2,50 @@"),
    "counts too high, then a signature": counts(r"@@ -\1,40 +\2,50 @@") + "-- \n2.43.0\n",
    "wrong line numbers": re.sub(r"-\d+,(\d+) \+\d+", r"-900,\1 +900", DIFF),
    "bare @@": counts("@@"),
    "bare @@ with a name": counts("@@ def main():"),
    "timestamps": DIFF.replace("a.py\n", "a.py\t2026-01-02 03:04:05.000000000 +0000\n"),
    "timestamps after spaces": DIFF.replace("a.py\n", "a.py    2026-01-02 03:04:05 +0000\n"),
    "CRLF": DIFF.replace("\n", "\r\n"),
    "CR": DIFF.replace("\n", "\r"),
    "BOM": "\ufeff" + DIFF,
    "UTF-16": DIFF.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + DIFF).encode("utf-16-be"),
    "colour": "".join(f"\x1b[36m{line}\x1b[m\n" for line in DIFF.splitlines()),
    "indented": "".join(f"    {line}\n" for line in DIFF.splitlines()),
    "quoted in a reply": "".join(f"> {line}".rstrip() + "\n" for line in DIFF.splitlines()),
    "quoted-printable": encoded_mail("quoted-printable", quopri.encodestring),
    "base64": encoded_mail("base64", base64.encodebytes),
    "a gap between hunks": DIFF.replace("\n@@ -26", "\n\n\n@@ -26"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_a_diff_gives_the_same_bytes(form):
    assert Tree({"vllm/a.py": BEFORE}).patched(FORMS[form]) == {"vllm/a.py": AFTER.encode()}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_of_saving_a_diff_reverses(form):
    assert Tree({"vllm/a.py": AFTER}).patched(FORMS[form], reverse=True) == {"vllm/a.py": BEFORE.encode()}


def test_counts_that_are_too_high_do_not_swallow_the_next_file():
    tree = Tree({"vllm/a.py": BEFORE, "vllm/b.py": "x = 1\n"})
    diff = counts(r"@@ -\1,7 +\2,8 @@") + OTHER
    assert tree.patched(diff) == {"vllm/a.py": AFTER.encode(), "vllm/b.py": b"x = 2\n"}
    assert "miscounts" in tree.bind(diff).notes[0]


def test_a_new_file_with_a_low_count_keeps_all_its_lines():
    diff = "--- /dev/null\n+++ b/vllm/n.py\n@@ -0,0 +1,2 @@\n+a\n+b\n+c\n"
    assert Tree({}).patched(diff) == {"vllm/n.py": b"a\nb\nc\n"}


def test_blank_context_trimmed_from_the_end_does_not_tie_a_hunk_to_the_end_of_the_file():
    before = "a\nb\nc\nd\n\n\n\ne\n"
    diff = unified("vllm/a.py", before, before.replace("d", "D")).rstrip()
    assert Tree({"vllm/a.py": before}).patched(diff) == {"vllm/a.py": before.replace("d", "D").encode()}


def test_changed_lines_that_look_like_headers_are_lines():
    before, after = "a\n-- x\n- \nz\n", "a\n++ y\nz\n"
    assert (
        Tree({"vllm/a.py": before}).patched(unified("vllm/a.py", before, after))["vllm/a.py"]
        == after.encode()
    )


@pytest.mark.parametrize(
    ("diff", "cause"),
    [
        ("", "holds no diff"),
        ("\0\1\2", "holds no diff"),
        ("<!DOCTYPE html><p>Sign in", "is a web page"),
        ("@@ -1 +1 @@\n-a\n+b\n", "line 1: this hunk has no `---`"),
        ("--- a/vllm/a.py\n+++ b/vllm/a.py\n", "no hunk follows"),
        ("--- a/vllm/a.py\n+++ b/vllm/a.py\n@@ -1 +1 @@\n", "line 3: this hunk is empty"),
        ("--- /dev/null\n+++ /dev/null\n@@ -1 +1 @@\n-a\n+b\n", "neither side names a file"),
        ("--- a/vllm/a.py\n+++ b/vllm/a.py\n@@@ -1 -1 +1 @@@\n- a\n", "combined diff"),
        (DIFF[: DIFF.index("+line_8")], "cut short"),
        (DIFF[: DIFF.index(" more_19")] + "+more\n", "cut short"),
        (DIFF + "diff --git a/vllm/b.py b/vllm/b.py\nindex 1..2 100644\n", "cut short"),
        (DIFF.replace("-line_8 = 8", "-line_8 =\n8"), "line 8: this line is inside a hunk"),
    ],
)
def test_what_is_no_whole_diff_is_refused_by_name(diff, cause):
    with pytest.raises(PatchbayError, match=f"x.patch.*{cause}"):
        parser.parse(diff.encode(), "x.patch")


def test_a_diff_past_a_limit_is_refused():
    with pytest.raises(PatchbayError, match="at most 5,000 hunks"):
        parser.parse(OTHER.encode() + b"@@\n-a\n+b\n" * parser.MAX_HUNKS_PER_FILE, "x")
    with pytest.raises(PatchbayError, match="at most 20,000 files"):
        parser.parse(OTHER.encode() * (parser.MAX_FILES + 1), "x")
    with pytest.raises(PatchbayError, match="more than 2,000,000 lines"):
        parser.parse(b"\n" * (parser.MAX_LINES + 1), "x")
    with pytest.raises(PatchbayError, match="name is longer than 8,192"):
        parser.parse(OTHER.replace("vllm", "q/" * parser.MAX_NAME_BYTES).encode(), "x")
    with pytest.raises(PatchbayError, match="larger than 64 MiB"):
        parser.parse(bytes(parser.MAX_DIFF_BYTES + 1), "x")


@pytest.fixture
def repository(tmp_path):
    def git(*args):
        identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
        return subprocess.run(["git", *identity, *args], cwd=tmp_path, check=True, capture_output=True).stdout

    def commit(files):
        for path in (tmp_path / "vllm").glob("*"):
            path.unlink()
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
        git("add", ".")
        git("commit", "-m", "Change\n\n- a list\n- in the message")

    (tmp_path / "vllm").mkdir()
    git("init")
    return git, commit


def test_what_git_writes_applies_and_reverses(repository):
    git, commit = repository
    kept, moved = numbered(30, "kept").encode(), numbered(30, "moved").encode()
    first = {"vllm/a.py": BEFORE.encode(), "vllm/kept.py": kept, "vllm/m.py": moved, "vllm/gone.py": b"x\n"}
    first |= {"vllm/empty.py": b"", "vllm/filled.py": b"", "vllm/same name.py": b"1\n2\n3\n"}
    second = {"vllm/a.py": AFTER.encode(), "vllm/kept.py": kept, "vllm/copy.py": kept + b"c = 1\n"}
    second |= {"vllm/né w.py": moved + b"m = 1", "vllm/filled.py": b"f\n", "vllm/renamed to.py": b"1\n2\n3\n"}
    third = second | {"vllm/a.py": AFTER.replace("added = 1", "added = 2").encode(), "vllm/__init__.py": b""}
    for files in (first, second, third):
        commit(files)
    for command in (["format-patch", "--stdout", "-C", "-C", "-2"], ["log", "-p", "--reverse", "-2"]):
        assert Tree(first).patched(git(*command)) == third
        assert Tree(third).patched(git(*command), reverse=True) == first
    for options in ([], ["--no-prefix"], ["--no-renames"], ["--color"], ["-U0"], ["-W"]):
        assert Tree(first).patched(git("diff", *options, "HEAD~2")) == third


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("index 1..2 100644\nBinary files a/vllm/x and b/vllm/x differ\n", "vllm/x is binary"),
        ("new file mode 100644\nGIT binary patch\nliteral 1\nIcmZPo000310RR91\n", "vllm/x is binary"),
        ("new file mode 120000\n--- /dev/null\n+++ b/vllm/x\n@@ -0,0 +1 @@\n+/etc\n", "symbolic link"),
        ("old mode 100644\nnew mode 100664\n", "changes none of its lines"),
    ],
)
def test_a_change_that_is_not_of_lines_is_refused(header, cause):
    with pytest.raises(PatchbayError, match=cause):
        Tree({}).bind("diff --git a/vllm/x b/vllm/x\n" + header)


GONE = "@@ -1 +0,0 @@\n-x = 1\n"
NOW = "\t2025-01-06 10:00:00 +0000"


@pytest.mark.parametrize(
    "diff",
    [
        *(
            f"--- a/vllm/b.py{NOW}\n+++ {new}\n{GONE}"
            for new in (
                *("/dev/null", "b/dev/null", "NUL", "/dev/null\tThu Jan 01 00:00:00 1970 +0000"),
                "b/vllm/b.py\t1970-01-01 00:00:00.000000000 +0000",
                "b/vllm/b.py\t1969-12-31 16:00:00.000000000 -0800",
                "b/vllm/b.py\tThu Jan  1 09:00:00 1970",
                "b/vllm/b.py  Wed Dec 31 19:00:00 1969",
                "b/vllm/b.py\t(nonexistent)",
            )
        ),
        f"diff --git a/vllm/b.py b/vllm/b.py\ndeleted file mode 100644\n"
        f"--- a/vllm/b.py\n+++ b/vllm/b.py\n{GONE}",
        f"*** a/vllm/b.py{NOW}\n--- b/vllm/b.py\tThu Jan  1 01:00:00 1970\n{'*' * 15}\n"
        "*** 1 ****\n- x = 1\n--- 0 ----\n",
    ],
)
def test_every_spelling_of_a_deletion(diff):
    assert Tree({"vllm/b.py": "x = 1\n"}).patched(diff) == {}
    assert Tree({}).patched(diff, reverse=True) == {"vllm/b.py": b"x = 1\n"}


def test_a_file_that_is_only_emptied_or_dated_to_1970_stays():
    tree = Tree({"vllm/b.py": "x = 1\n"})
    assert tree.patched(f"--- a/vllm/b.py\n+++ b/vllm/b.py\n{GONE}") == {"vllm/b.py": b""}
    dated = OTHER.replace("b/vllm/b.py", "b/vllm/b.py\t1970-01-01 00:00:01 +0000")
    assert tree.patched(dated) == {"vllm/b.py": b"x = 2\n"}


@pytest.mark.parametrize(
    "remark",
    [
        "Only in b/vllm: extra.py",
        "Only in a/vllm/: extra.py",
        "Files a/vllm/extra.py and b/vllm/extra.py differ",
        "File a/vllm/extra.py is a regular file while file b/vllm/extra.py is a directory",
        "Symbolic links a/vllm/extra.py and b/vllm/extra.py differ",
        "Submodule vllm/extra.py 1234567..89abcde:",
        "* Unmerged path vllm/extra.py",
        "diff --git a/vllm/extra.py b/vllm/extra.py",
        " vllm/b.py     | 2 +-\n vllm/extra.py | 9 +++++\n 2 files changed",
    ],
)
def test_a_file_that_is_only_mentioned_is_named(remark):
    edits, notes, *_ = Tree({"vllm/b.py": "x = 1\n"}).bind(f"{remark}\n\n{OTHER}")
    assert [edit.paths for edit in edits] == [("vllm/b.py",)]
    assert len(notes) == 1 and notes[0].endswith("does not hold their changes: vllm/extra.py.")
    with pytest.raises(PatchbayError, match=r"(?s)holds no diff.*extra\.py"):
        parser.parse(f"{remark}\n".encode(), "x")


SUMMARY = "---\n vllm/a.py | 3 ++-\n 1 file changed, 2 insertions(+), 1 deletion(-)\n\n"
COMMIT = f"From {'1' * 40} Mon Sep 17 00:00:00 2001\nSubject: [PATCH] Fix\n"


@pytest.mark.parametrize(
    "quoted", [OTHER, "--- a/vllm/b.py\n+++ b/vllm/b.py\n@@ -1,9 +1,9 @@\n-x\n...\n+y\n"]
)
@pytest.mark.parametrize("encoding", ["8bit", "base64"])
def test_a_diff_in_a_mails_message_is_named_and_not_applied(quoted, encoding):
    body = f"Try:\n\n{quoted}\nThen run it.\n{SUMMARY}{DIFF}-- \n2.39.0\n".encode()
    mail = f"{COMMIT}Content-Transfer-Encoding: {encoding}\n\n".encode()
    mail += base64.encodebytes(body) if encoding == "base64" else body
    tree = Tree({"vllm/a.py": BEFORE, "vllm/b.py": "x = 1\n"})
    assert tree.patched(mail) == {"vllm/a.py": AFTER.encode(), "vllm/b.py": b"x = 1\n"}
    assert tree.bind(mail).notes[0].endswith("only quotes their diff: vllm/b.py.")


@pytest.mark.parametrize(("head", "indent"), [(MAIL, "> "), (COMMIT, "  "), ("commit 1234567\n", "    ")])
def test_a_mail_or_commit_that_only_quotes_a_diff_is_refused(head, indent):
    quoting = head + "\n" + "".join(f"{indent}{line}\n" for line in OTHER.splitlines())
    with pytest.raises(PatchbayError, match="only quotes a diff"):
        parser.parse(quoting.encode(), "x")
    own = "\ndiff --git a/vllm/a.py b/vllm/z.py\nrename from vllm/a.py\nrename to vllm/z.py\n"
    assert Tree({"vllm/a.py": "a\n"}).patched(quoting + own) == {"vllm/z.py": b"a\n"}


def moving(how, old, new):
    return f"diff --git a/vllm/{old} b/vllm/{new}\n{how} from vllm/{old}\n{how} to vllm/{new}\n"


@pytest.mark.parametrize(
    ("diff", "expected"),
    [
        (OTHER + moving("copy", "b.py", "c.py"), {"a": "a\n", "b": "x = 2\n", "c": "x = 1\n"}),
        (OTHER + COMMIT + moving("copy", "b.py", "c.py"), {"a": "a\n", "b": "x = 2\n", "c": "x = 2\n"}),
        (moving("rename", "a.py", "b.py") + moving("rename", "b.py", "c.py"), {"b": "a\n", "c": "x = 1\n"}),
        (moving("rename", "a.py", "b.py") + moving("rename", "b.py", "a.py"), {"a": "x = 1\n", "b": "a\n"}),
    ],
    ids=["a copy", "a copy in the next commit", "a chain", "a swap"],
)
def test_the_sections_of_a_commit_start_from_the_same_tree(diff, expected):
    result = Tree({"vllm/a.py": "a\n", "vllm/b.py": "x = 1\n"}).patched(diff)
    assert result == {f"vllm/{name}.py": text.encode() for name, text in expected.items()}


@pytest.mark.parametrize(
    "remark",
    ["diff -r a/vllm/c.py b/vllm/c.py\n5c5\n< x\n---\n> y\n", "Binary file b/vllm/c.py has changed\n"],
)
def test_a_change_in_a_form_that_is_not_read_is_named(remark):
    files = parser.parse((OTHER + remark).encode(), "p")
    assert [(file.new, file.how) for file in files] == [("b/vllm/b.py", ""), ("b/vllm/c.py", "mentioned")]


def test_file_names_with_no_hunk_are_not_taken_for_lines_of_the_hunk_above():
    with pytest.raises(PatchbayError, match="no hunk follows"):
        parser.parse((OTHER + "--- a/vllm/c.py\n+++ b/vllm/c.py\n").encode(), "p")


@pytest.mark.parametrize("order", [(1, 2, 3), (3, 2, 1)])
def test_the_commits_of_a_log_apply_oldest_first(order):
    log = "".join(
        f"commit {str(n) * 40}\n\ndiff --git a/vllm/b.py b/vllm/b.py\nindex abc{n}..abc{n + 1} 100644\n"
        + unified("vllm/b.py", f"x = {n}\n", f"x = {n + 1}\n")
        for n in order
    )
    assert [file.hunks[0].new for file in parser.parse(log.encode(), "p")] == [
        b"x = 2\n",
        b"x = 3\n",
        b"x = 4\n",
    ]


@pytest.mark.parametrize(
    "date",
    [
        "Fri Jan 1 06:00:0{} 2027 +0100",
        "Fri Jan 1 06:00:0{} 2027",
        "Fri, 1 Jan 2027 06:00:0{} -0800",
        "2027-01-01 06:00:0{} +0100",
        "2027-01-01T06:00:0{}+01:00",
    ],
)
@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_dates_order_a_log_that_has_no_blob_ids(date, order):
    log = "".join(
        f"commit {str(n) * 40}\nDate:   {date.format(n)}\n\n"
        + unified("vllm/b.py", f"x = {n}\n", f"x = {n + 1}\n")
        for n in order
    )
    assert [file.hunks[0].new for file in parser.parse(log.encode(), "p")] == [b"x = 2\n", b"x = 3\n"]


def commit(path, old, new):
    ids = [f"abc{len(text)}" if text else "0000" for text in (old, new)]
    return f"{MAIL}\ndiff --git a/{path} b/{path}\nindex {ids[0]}..{ids[1]}\n" + unified(path, old, new)


@pytest.mark.parametrize("start", ["x = 1\n", None])
def test_a_file_that_a_series_leaves_as_it_was_is_dropped(start):
    there_and_back = commit("vllm/c.py", start, "x = 22\n") + commit("vllm/c.py", "x = 22\n", start)
    files = parser.parse((there_and_back + commit("vllm/b.py", "y\n", "zz\n")).encode(), "p")
    assert [file.new for file in files] == ["b/vllm/b.py"]
    with pytest.raises(PatchbayError, match="take back all"):
        parser.parse(there_and_back.encode(), "p")


def test_made_up_ids_drop_no_section():
    steps = commit("vllm/c.py", "x = 1\n", "x = 2\n") + commit("vllm/c.py", "x = 2\n", "x = 3\n")
    assert len(parser.parse(steps.encode(), "p")) == 2


ROW, TOTAL = " vllm/a.py | 3 ++-\n", " 1 file changed, 2 insertions(+), 1 deletion(-)\n"
QUOTING = {
    "rows only": f"{MAIL}\n{OTHER}Then.\n---\n{ROW}\n",
    "total only": f"{MAIL}\n{OTHER}Then.\n---\n{TOTAL}\n",
    "below the line": f"{MAIL}\nWhy.\n---\nv1 had:\n{OTHER}\n{ROW}{TOTAL}\n",
    "beside a commit's id": f"{MAIL}\n{OTHER}as in\ncommit 1234567abc\n---\n{ROW}{TOTAL}\n",
    "cover letter": f"{MAIL.replace('PATCH', 'PATCH v2 0/1')}\nInterdiff against v1:\n{OTHER}{MAIL}\n",
}


@pytest.mark.parametrize("message", QUOTING)
def test_a_diff_anywhere_in_a_message_is_only_named(message):
    files = parser.parse((QUOTING[message] + FORMS["git"]).encode(), "p")
    assert [(file.new, file.how) for file in files] == [("b/vllm/a.py", ""), ("b/vllm/b.py", "quoted")]
