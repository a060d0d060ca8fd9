import pytest

from patchbay._cli.commands import upgrade as command
from patchbay._ops import matrix
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Scope
from patchbay._ops.fetch import releases
from tests.support.cluster import Cluster, changing_line
from tests.support.command import run_patchbay
from tests.support.index import Index
from tests.support.releases import release_wheel
from tests.support.venvs import numbered, unified
from tests.support.watching import Watcher

OLD = numbered(40)
NEW = OLD.replace("= 5\n", "= 'five'\n")
SHIPPED = {
    "1.0": {},
    "2.0": {"vllm/a.py": OLD},
    "3.0": {"vllm/a.py": "moved = 1\n"},
    "4.0": {"vllm/a.py": NEW},
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch, Index(patch) as index:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        for version, files in SHIPPED.items():
            index.publish(version, files)
            releases.unpacked(version, Dialogue())
    return folder


@pytest.fixture(autouse=True)
def index(cache, catalog, monkeypatch):
    """It has nothing, so whatever is judged comes from the cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    catalog.diff("five", unified("vllm/a.py", OLD, NEW))
    with Index(monkeypatch) as server:
        yield server


def states(ran):
    return {
        column["release"]: {patch["id"]: patch["state"] for patch in column["patches"]}
        for column in ran.json["environments"]
    }


def test_each_release_has_its_own_state_with_no_vllm_installed_and_no_download(catalog, index, cache):
    before = sorted(cache.rglob("*"))
    ran = run_patchbay("matrix", "five", "--patches", catalog.root, "--json", "--release", *SHIPPED).ok()
    expected = ["inapplicable", "pristine", "drifted", "upstream"]
    assert states(ran) == {version: {"five": state} for version, state in zip(SHIPPED, expected, strict=True)}
    assert [request.path for request in index.seen] == ["/simple/vllm/"]  # for the drifted one's base
    assert sorted(cache.rglob("*")) == before


def test_the_table_has_a_row_for_each_patch_and_says_why_one_does_not_fit(patchbay):
    said = patchbay("matrix", "--release", "2.0", "v2.0", "--release", "3.0").ok().out
    rows = [line.split() for line in said.splitlines()]
    assert rows[0] == ["2.0", "3.0"]
    assert ["five", "pristine", "drifted"] in [row[::2] for row in rows]
    assert "hybrid-loader on every release:" in said
    assert "five on 3.0:\n  Needs a port: 0 of 1 hunk fits. vllm/a.py" in said
    assert "patchbay --demo 3.0" in said
    assert "patchbay diff" not in said


def test_a_wide_table_is_cut_into_blocks_that_fit(patchbay, monkeypatch):
    monkeypatch.setattr(command, "width_of", lambda stream: 40)
    said = patchbay("matrix", "five", "--release", *SHIPPED).ok().out
    assert [line.split() for line in said.splitlines() if line.strip()[:1].isdigit()] == [
        ["1.0", "2.0"],
        ["3.0", "4.0"],
    ]


@pytest.mark.parametrize(("version", "status"), [("1.0", 1), ("2.0", 0), ("3.0", 1), ("4.0", 0)])
def test_check_passes_only_where_the_change_can_be_had(patchbay, version, status):
    assert patchbay("matrix", "five", "--check", "--release", version).status == status


def test_a_patch_to_another_package_is_unknown_and_so_is_one_that_needs_it(patchbay, catalog):
    edit = '[[edit]]\nkind = "append"\nfile = "{}"\ncode = "x = 1"\n'
    catalog.folder("kernel", edit.format("flashinfer/a.py"))
    catalog.folder("caller", 'needs = ["kernel"]\n' + edit.format("vllm/a.py"))
    catalog.diff("bare", unified("flashinfer/a.py", OLD, NEW))
    ran = patchbay("matrix", "kernel", "caller", "bare", "--release", "2.0", "--json", "--check")
    assert (ran.status, set(states(ran)["2.0"].values())) == (1, {"unknown"})


def test_applied_judges_what_is_on_even_if_it_left_the_catalog(patchbay, catalog):
    assert "No patch is applied" in patchbay("matrix", "--applied", "--release", "4.0").ok().out
    patchbay("apply", "five").ok()
    (catalog.root / "five.patch").unlink()
    ran = patchbay("matrix", "--applied", "--release", "4.0", "--json").ok()
    assert states(ran) == {"4.0": {"five": "upstream"}}


def test_a_release_that_cannot_be_fetched_fails_without_hiding_the_others(patchbay):
    ran = patchbay("matrix", "five", "--release", "9.9", "2.0", "--json")
    assert (ran.status, states(ran)) == (1, {"2.0": {"five": "pristine"}})
    assert [failure["target"] for failure in ran.json["failures"]] == ["9.9"]


@pytest.mark.parametrize(
    "args",
    [
        [],
        ["fiev", "--release", "9.9"],
        ["--release", "9.9", "latest"],
        ["five", "--applied", "--release", "9.9"],
        ["--release", *map(str, range(matrix.MAX_RELEASES + 1))],
    ],
)
def test_wrong_usage_is_refused_before_anything_is_fetched(patchbay, index, args):
    assert patchbay("matrix", *args).status == 2
    assert index.seen == []


def test_a_cancel_ends_the_whole_matrix():
    watcher = Watcher(cancel_when=lambda label, done: True)
    with pytest.raises(CancelledError):
        list(matrix.columns(Scope().catalog(), [], ["9.9", "2.0"], watcher))


@pytest.mark.real
def test_the_built_in_patches_on_real_releases(monkeypatch, tmp_path):
    wheels = [release_wheel(version) for version in ("0.15.0", "0.35.0")]
    monkeypatch.setenv("PIP_FIND_LINKS", str(wheels[0].parent))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    ran = run_patchbay("matrix", "hybrid-loader", "sarvam-models", "--json", "--release", "0.15.0", "0.35.0")
    assert states(ran.ok()) == {
        "0.15.0": {"hybrid-loader": "inapplicable", "sarvam-models": "pristine"},
        "0.35.0": {"hybrid-loader": "pristine", "sarvam-models": "upstream"},
    }


def adopted(catalog, keys):
    manifest = f'{keys}\n[[edit]]\nkind = "diff"\nfrom = "d"\n'
    catalog.folder("mod", manifest, {"d": unified("vllm/a.py", OLD, NEW)})


def test_a_partly_adopted_mod_does_not_pass_for_one_that_survives(patchbay, catalog):
    adopted(catalog, 'partly = "a download failed"')
    ran = patchbay("matrix", "mod", "--release", "2.0", "--check")
    assert ran.status == 1 and "only partly adopted" in ran.out and "a download failed" in ran.out


def test_a_drifted_mod_comes_with_the_command_that_adopts_it_anew(patchbay, catalog):
    adopted(catalog, 'mod = "/mods/other"')
    assert "--replace" not in patchbay("matrix", "mod", "--release", "2.0").ok().out
    said = patchbay("matrix", "mod", "--release", "3.0").ok().out
    assert f"add /mods/other --id mod --replace --on image:NEW_IMAGE --patches {catalog.root}" in said


def test_applied_covers_what_is_on_any_node(tmp_path, catalog, monkeypatch):
    catalog.diff("other", changing_line(30))
    cluster = Cluster(tmp_path, catalog, monkeypatch, "ab")
    cluster.patchbay("apply", "five", on="a").ok()
    cluster.patchbay("apply", "other", on="b").ok()
    ran = cluster.patchbay("matrix", "--applied", "--release", "4.0", "--json").ok()
    assert states(ran) == {"4.0": {"five": "upstream", "other": "pristine"}}


def test_applied_leaves_out_a_twin_that_only_reads_as_on(patchbay, catalog):
    catalog.diff("twin", unified("vllm/a.py", OLD, NEW))
    patchbay("apply", "five").ok()
    ran = patchbay("matrix", "--applied", "--release", "2.0", "--json").ok()
    assert states(ran) == {"2.0": {"five": "pristine"}}


def test_patches_that_are_named_together_may_rest_on_each_other(patchbay, catalog):
    catalog.diff("above", unified("vllm/a.py", NEW, "".join(f"# {line}" for line in NEW.splitlines(True))))
    assert patchbay("matrix", "above", "--release", "2.0", "--check").status == 1
    patchbay("matrix", "above", "five", "--release", "2.0", "--check").ok()


def test_a_cell_says_whether_it_ports_by_itself(patchbay, catalog):
    older = OLD.replace("line_2 = 2", "line_2 = 'older'")
    catalog.diff("near", unified("vllm/a.py", older, older.replace("line_5 = 5", "line_5 = 0")))
    ran = patchbay("matrix", "near", "--release", "2.0", "3.0", "--json").ok()
    assert [column["patches"][0]["ports_by_itself"] for column in ran.json["environments"]] == [True, False]
    said = patchbay("matrix", "near", "--release", "2.0").ok().out
    assert "drifted*" in said and "patchbay port near --release 2.0" in said
