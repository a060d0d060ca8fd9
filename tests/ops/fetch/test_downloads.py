import subprocess
from pathlib import Path

import pytest

from patchbay._edits.edit import Download
from patchbay._ops.fetch.downloads import obtain
from patchbay._ops.user_folders import state_dir
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import digest
from tests.support.watching import Watcher

MODEL = b"class Model: ...\n"


@pytest.fixture
def unpinned(web):
    return Download(web.serve("/model.py", MODEL), None, "vllm/model.py")


def test_a_pinned_download_needs_no_consent(unpinned):
    watcher = Watcher()
    assert obtain(unpinned._replace(sha256=digest(MODEL).upper()), watcher) == MODEL
    assert watcher.questions == []


def test_other_bytes_than_the_pin_are_refused_even_with_consent(unpinned):
    with pytest.raises(PatchbayError, match=f"(?s){digest(b'other')}.*{digest(MODEL)}"):
        obtain(unpinned._replace(sha256=digest(b"other")), Watcher(consents=True))


def test_without_consent_the_digest_is_shown_and_not_remembered(unpinned):
    for _ in range(2):
        with pytest.raises(PatchbayError, match=f"(?s){digest(MODEL)}.*--yes"):
            obtain(unpinned, Watcher())


@pytest.mark.parametrize(
    "body", ['{"error": "Invalid credentials"}', "version https://git-lfs.example/spec\n"]
)
def test_what_a_server_sends_instead_of_a_module_is_refused(web, unpinned, tmp_path, body):
    web.serve("/model.py", body)
    (tmp_path / "saved.py").write_text(body)
    for local_file in (None, str(tmp_path / "saved.py")):
        with pytest.raises(PatchbayError, match="not Python"):
            obtain(unpinned, Watcher(consents=True), local_file)


def test_bytes_that_do_not_compile_do_not_lock_out_the_right_ones(web, unpinned):
    web.serve("/model.py", "class Model(")
    obtain(unpinned, Watcher(consents=True))
    web.serve("/model.py", MODEL)
    assert obtain(unpinned, Watcher(consents=True)) == MODEL


def test_consent_is_asked_once_with_the_digest(unpinned):
    watcher = Watcher(consents=True)
    assert obtain(unpinned, watcher) == obtain(unpinned, watcher) == MODEL
    (question,) = watcher.questions
    assert digest(MODEL) in question


def test_changed_bytes_are_refused_until_the_printed_command_is_run(web, unpinned):
    obtain(unpinned, Watcher(consents=True))
    web.serve("/model.py", "changed = True\n")
    with pytest.raises(PatchbayError, match="has changed since you accepted it") as caught:
        obtain(unpinned, Watcher(consents=True))
    subprocess.run(caught.value.next_step.partition(": ")[2], shell=True, check=True)
    watcher = Watcher(consents=True)
    assert obtain(unpinned, watcher) == b"changed = True\n"
    assert len(watcher.questions) == 1


def test_a_damaged_record_of_consent_is_not_taken_for_none(unpinned):
    obtain(unpinned, Watcher(consents=True))
    (note,) = Path(state_dir(), "accepted").iterdir()
    note.write_text("")
    with pytest.raises(PatchbayError, match="damaged"):
        obtain(unpinned, Watcher(consents=True))


def test_consent_that_cannot_be_recorded_is_refused(unpinned, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    with pytest.raises(PatchbayError, match="XDG_STATE_HOME"):
        obtain(unpinned, Watcher(consents=True))


def test_a_page_is_taken_where_the_patch_adds_one(web):
    page = b"<html></html>"
    assert obtain(Download(web.serve("/p", page), digest(page), "vllm/index.html"), Watcher()) == page


def test_a_local_file_needs_neither_network_nor_consent(web, unpinned, tmp_path):
    (tmp_path / "copy").write_bytes(MODEL)
    assert obtain(unpinned, Watcher(), str(tmp_path / "copy")) == MODEL
    assert web.seen == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b"<html>", "web page"),
        (b"x", "not the file that the patch"),
    ],
)
def test_a_wrong_local_file_is_refused(unpinned, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "copy").write_bytes(content)
    with pytest.raises(PatchbayError, match=cause):
        obtain(unpinned._replace(sha256=digest(MODEL)), Watcher(), str(tmp_path / "copy"))


def test_an_endless_local_file_is_refused(unpinned):
    with pytest.raises(PatchbayError, match="over the limit"):
        obtain(unpinned, Watcher(), "/dev/zero")
