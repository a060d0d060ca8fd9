import pytest


@pytest.fixture
def adding(catalog):
    def add(path):
        manifest = f'[[edit]]\nkind = "add-file"\nfile = "@workspace/{path}"\nfrom = "t"\n'
        catalog.folder("chat", manifest, {"t": "template"})

    return add


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHBAY_WORKSPACE", str(tmp_path))
    return tmp_path


def state(patchbay):
    return patchbay("status", "--json").patches["chat"]["state"]


def test_a_workspace_file_has_a_state_and_an_undo_and_its_folder_stays(
    patchbay, adding, tmp_path, monkeypatch
):
    workspace = tmp_path / "work"
    monkeypatch.setenv("WORKSPACE_DIR", str(workspace))
    adding("sub/t.jinja")
    patchbay("apply", "chat").ok()
    assert (workspace / "sub/t.jinja").read_text() == "template" and state(patchbay) == "patched"
    patchbay("undo").ok()
    assert list(workspace.iterdir()) == [] and state(patchbay) == "pristine"


def test_another_file_of_that_name_is_not_overwritten(patchbay, adding, workspace):
    adding("t.jinja")
    (workspace / "t.jinja").write_text("mine")
    assert patchbay("apply", "chat").status == 1 and (workspace / "t.jinja").read_text() == "mine"


@pytest.mark.parametrize("path", ["../out", ".bashrc", "link/out", "venv/bin/out"])
def test_a_path_cannot_leave_the_workspace_or_reach_the_environment(
    patchbay, adding, workspace, tmp_path_factory, path
):
    outside = tmp_path_factory.mktemp("outside")
    (workspace / "link").symlink_to(outside)
    adding(path)
    assert patchbay("apply", "chat", "--force").status == 1
    assert not (workspace / path).exists()


def test_where_the_workspace_is_the_root_its_subfolders_are_out_of_reach(
    patchbay, adding, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATCHBAY_WORKSPACE", "/")
    adding(f"{str(tmp_path)[1:]}/out")
    assert patchbay("apply", "chat").status == 1 and not (tmp_path / "out").exists()


def test_restore_never_removes_the_operators_own_files_there(patchbay, adding, workspace):
    adding("t.jinja")
    (workspace / "notes.txt").write_text("mine")
    patchbay("apply", "chat").ok()
    for words in (["--all"], ["@workspace"], ["@workspace/notes.txt"]):
        patchbay("restore", *words, "--yes")
    assert (workspace / "notes.txt").read_text() == "mine"
