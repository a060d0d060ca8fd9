from pathlib import Path

import pytest

from tests.support.cluster import Cluster, changing_line
from tests.support.venvs import numbered

SAMPLE = Path(__file__).with_name("samples") / "profile-1.toml"


@pytest.fixture(autouse=True)
def patches(catalog):
    catalog.diff("one", changing_line(10))
    catalog.diff("two", changing_line(20) + changing_line(20, "vllm/b.py"))
    manifest = 'needs = ["one"]\n[[edit]]\nkind = "diff"\nfrom = "x.diff"'
    catalog.folder("three", manifest, {"x.diff": changing_line(30)})


@pytest.fixture
def profile(tmp_path):
    def write(content):
        (tmp_path / "profile.toml").write_text(content)
        return tmp_path / "profile.toml"

    return write


def applied(patchbay):
    return {
        name for name, patch in patchbay("status", "--json").patches.items() if patch["state"] == "patched"
    }


def differing(ran):
    return [[(row["id"], row["wanted"]) for row in node["differences"]] for node in ran.json["environments"]]


def test_sync_is_one_transaction_that_one_undo_takes_back(patchbay, venv, profile):
    patchbay("apply", "two").ok()
    before = venv.contents()
    patchbay("sync", profile('patches = ["three"]')).ok()
    assert applied(patchbay) == {"one", "three"}
    patchbay("sync", profile('patches = ["three"]'), "--check").ok()
    repeat = patchbay("sync", profile('patches = ["three"]'), "--json").ok()
    assert repeat.json["environments"][0]["transaction"]["changed"] is False
    patchbay("undo").ok()
    assert venv.contents() == before


def test_an_empty_list_takes_everything_off(patchbay, venv, profile):
    shipped = venv.contents()
    patchbay("apply", "two", "three").ok()
    patchbay("sync", profile("patches = []")).ok()
    assert venv.contents() == shipped


def test_check_names_what_is_missing_and_what_is_extra_and_writes_nothing(patchbay, venv, profile):
    patchbay("apply", "two").ok()
    before = venv.contents(store=True)
    ran = patchbay("sync", profile('patches = ["three"]'), "--check", "--json")
    assert ran.status == 1 and differing(ran) == [[("one", True), ("three", True), ("two", False)]]
    patchbay("sync", profile("patches = []"), "--dry-run").ok()
    assert venv.contents(store=True) == before


def test_a_patch_that_is_upstream_satisfies_the_profile(patchbay, venv, profile):
    venv.ship({"vllm/a.py": numbered(40).replace("line_10 = ", "line_10 = 1000 + "), "vllm/b.py": ""})
    patchbay("sync", profile('patches = ["one"]'), "--check").ok()


def test_half_of_an_unwanted_patch_fails_the_check_and_takes_force(patchbay, venv, profile):
    shipped, empty = venv.contents(), profile("patches = []")
    venv.edit("vllm/b.py", "other_20 = ", "other_20 = 1000 + ")
    assert differing(patchbay("sync", empty, "--check", "--json")) == [[("two", False)]]
    assert patchbay("sync", empty).status == 1
    patchbay("sync", empty, "--force").ok()
    assert venv.contents() == shipped


def test_sync_puts_back_what_a_reinstall_wiped(patchbay, venv):
    shipped = {path: venv.read(path) for path in ("vllm/a.py", "vllm/b.py")}
    patchbay("apply", "two", "three").ok()
    venv.ship(shipped, "0.36.0")
    assert patchbay("sync", SAMPLE, "--check").status == 1
    patchbay("sync", SAMPLE).ok()
    assert applied(patchbay) == {"one", "two"}
    patchbay("sync", SAMPLE, "--check").ok()


def test_nodes_that_differ_are_brought_together(tmp_path, catalog, monkeypatch):
    cluster = Cluster(tmp_path, catalog, monkeypatch, "ab")
    cluster.patchbay("apply", "three", on="a").ok()
    refused = cluster.patchbay("sync", tmp_path / "new.toml", "--save")
    assert refused.status == 1 and "disagree on one, three" in refused.err
    checked = cluster.patchbay("sync", SAMPLE, "--check", "--json")
    assert differing(checked) == [[("three", False), ("two", True)], [("one", True), ("two", True)]]
    cluster.patchbay("sync", SAMPLE).ok()
    assert cluster.contents()["a"] == cluster.contents()["b"]
    cluster.patchbay("sync", SAMPLE, "--check").ok()
    cluster.set_reachable("b", False)
    assert cluster.patchbay("sync", SAMPLE, "--check").status == 1


def test_a_saved_profile_has_the_stored_form(patchbay, profile):
    patchbay("apply", "one", "two").ok()
    path = profile("patches = []")
    patchbay("sync", path, "--save").ok()
    assert path.read_bytes() == SAMPLE.read_bytes()


def test_saving_never_replaces_another_kind_of_file(patchbay, profile):
    path = profile('[project]\nname = "mine"\n')
    ran = patchbay("sync", path, "--save")
    assert ran.status == 1 and "is not a profile" in ran.err and "mine" in path.read_text()


@pytest.mark.parametrize(("content", "status"), [("", 1), ('patches = ["twoo"]', 2)])
def test_a_bad_profile_takes_nothing_off(patchbay, profile, content, status):
    patchbay("apply", "one").ok()
    for options in ([], ["--check"]):
        assert patchbay("sync", profile(content), *options).status == status
    assert applied(patchbay) == {"one"}


def test_transcript(transcript, profile, tmp_path, snapshot):
    transcript("sync", profile('patches = ["three"]'), "--check")
    transcript("sync", profile('patches = ["three"]'))
    transcript("sync", profile('patches = ["three"]'))
    transcript("sync", profile('patches = ["three"]'), "--check")
    transcript("sync", profile("patches = []"), "--check")
    transcript("sync", profile("patches = []"), "--save")
    transcript("sync", profile("patches = []"), "--check", "--save")
    transcript("sync", profile(""))
    transcript("sync", profile('patches = ["twoo"]'))
    transcript("sync", profile('patches = ["twoo"]'), "--check")
    transcript("sync", tmp_path / "absent.toml")
    assert transcript.text == snapshot
