"""What the verdict says of a set of patches, of one that was dropped, and of several nodes."""

import contextlib
import shutil

import pytest

from tests.support.cluster import Cluster
from tests.support.command import run_patchbay
from tests.support.exports import run_mod
from tests.support.servers import serving
from tests.support.venvs import Venv, numbered, unified

A = "vllm/a.py"
TEMPLATE = '[[edit]]\nkind = "add-file"\nfile = "@workspace/chat.jinja"\nfrom = "chat.jinja"\n'


@pytest.fixture(autouse=True)
def patches(catalog):
    for number in (4, 6, 20):
        changed = numbered(40).replace(f"line_{number} = ", f"line_{number} = 1000 + ")
        catalog.diff(f"p{number}", unified(A, numbered(40), changed))
    for name in "xyz":
        catalog.folder(name, f'[[edit]]\nkind = "append"\nfile = "{A}"\ncode = "LAST = \'{name}\'"\n')


@pytest.fixture
def profile(tmp_path):
    def write(*ids):
        (tmp_path / "prod.toml").write_text(f"patches = {list(ids)}\n")
        return tmp_path / "prod.toml"

    return write


def saved(path):
    return [word.strip('",') for word in path.read_text().split() if word.startswith('"')]


def findings(ran):
    return [(finding["kind"], finding["patch"]) for finding in ran.json["findings"]]


def appended(venv):
    return "".join(line[-2] for line in venv.read(A).splitlines() if line.startswith("LAST"))


@pytest.mark.parametrize("before", ["z", "y", "zx", "zyx", "xzy"])
def test_a_profile_gives_the_same_bytes_whatever_was_on(patchbay, venv, profile, before):
    shipped = venv.contents()
    patchbay("apply", "p20", *before).ok()
    earlier = venv.contents()
    patchbay("sync", profile("x", "p20", "y", "z")).ok()
    assert appended(venv) == "xyz"
    patchbay("sync", profile("x", "p20", "y", "z"), "--check").ok()
    patchbay("undo").ok()
    assert venv.contents() == earlier
    patchbay("redo").ok()
    patchbay("revert", "--all").ok()
    assert venv.contents() == shipped


def test_a_patch_with_a_download_takes_its_place_in_the_order(patchbay, venv, catalog, profile, web):
    web.serve("/m.py", "M = 1\n")
    append = (catalog.root / "z/patch.toml").read_text()
    catalog.folder("z", f'{append}[[edit]]\nkind = "add-file"\nfile = "vllm/m.py"\nurl = "{web.url}/m.py"\n')
    patchbay("apply", "z", "p20", "--yes").ok()
    patchbay("sync", profile("p20", "z"), "--check").ok()
    patchbay("sync", profile("x", "z")).ok()
    assert (appended(venv), venv.read("vllm/m.py")) == ("xz", "M = 1\n")


def test_only_an_order_that_changes_the_bytes_is_a_difference(patchbay, profile):
    patchbay("apply", "p20", "p4", "y", "x").ok()
    patchbay("sync", profile("p4", "y", "x", "p20"), "--check").ok()
    ran = patchbay("sync", profile("p4", "y", "x", "p20"), "--json")
    assert not ran.json["environments"][0]["transaction"]["changed"]
    ran = patchbay("sync", profile("p4", "x", "y", "p20"), "--check", "--json")
    assert (ran.status, findings(ran)) == (1, [("out_of_order", None)])


@pytest.mark.parametrize(
    ("earlier", "expected"),
    [((), ["z", "p20", "x"]), (("x", "z"), ["z", "p20", "x"]), (("p20", "z"), ["p20", "z", "x"])],
)
def test_save_keeps_the_order(patchbay, profile, earlier, expected):
    patchbay("apply", "z", "p20").ok()
    patchbay("apply", "x").ok()
    path = profile(*earlier)
    patchbay("sync", path, "--save").ok()
    assert saved(path) == expected


def test_forcing_names_an_edited_neighbour_instead_of_overwriting_it(patchbay, venv):
    patchbay("apply", "p4", "p6").ok()
    applied = venv.read(A)
    venv.edit(A, "line_4 = 1000", "line_4 = 2000")
    edited = venv.contents()
    ran = patchbay("apply", "p6", "--force")
    assert (ran.status, venv.contents()) == (1, edited) and "patchbay apply p4 p6 --force" in ran.err
    patchbay("apply", "p4", "p6", "--force").ok()
    assert venv.read(A) == applied


@pytest.mark.parametrize(("named", "other"), [(4, 6), (6, 4)])
def test_forcing_keeps_a_neighbour_whose_own_lines_are_intact(patchbay, venv, named, other):
    patchbay("apply", "p4", "p6").ok()
    venv.edit(A, f"line_{named} = 1000", f"line_{named} = 2000")
    patchbay("revert", f"p{named}", "--force").ok()
    assert venv.read(A) == numbered(40).replace(f"line_{other} = ", f"line_{other} = 1000 + ")
    patchbay("status", "--check").ok()


def test_the_workspace_stays_where_a_patch_has_its_files(patchbay, catalog, tmp_path, monkeypatch):
    catalog.folder("template", TEMPLATE, {"chat.jinja": "hi"})
    monkeypatch.setenv("WORKSPACE_DIR", str(tmp_path / "one"))
    patchbay("apply", "template").ok()
    monkeypatch.setenv("WORKSPACE_DIR", str(tmp_path / "two"))
    assert patchbay("revert", "template").status == patchbay("undo").status == 1
    monkeypatch.delenv("WORKSPACE_DIR")
    patchbay("status", "--check").ok()
    assert (tmp_path / "one/chat.jinja").exists()
    patchbay("revert", "template").ok()
    assert not (tmp_path / "one/chat.jinja").exists()


def test_a_copy_of_a_venv_has_its_own_workspace(patchbay, venv, catalog, tmp_path):
    catalog.folder("template", TEMPLATE, {"chat.jinja": "hi"})
    patchbay("apply", "template").ok()
    copy = Venv(tmp_path / "copy")
    shutil.copytree(venv.root / "lib", copy.root / "lib", dirs_exist_ok=True)
    shutil.copytree(venv.root / "workspace", copy.root / "workspace")
    run_patchbay("revert", "template", "--env", copy.root).ok()
    assert (venv.root / "workspace/chat.jinja").exists() and not (copy.root / "workspace/chat.jinja").exists()


LOSSES = {
    "wiped": lambda venv: venv.ship({A: numbered(41), "vllm/b.py": ""}, "0.36.0"),
    "overwritten": lambda venv: venv.write(A, numbered(41)),
    "edited": lambda venv: venv.edit(A, "1000", "2000"),
    "moved": lambda venv: venv.ship({"vllm/new/a.py": numbered(40), "vllm/b.py": ""}, "0.36.0"),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_a_patch_that_should_be_on_is_never_dropped(patchbay, venv, catalog, profile, tmp_path, loss):
    catalog.folder("kept", TEMPLATE, {"chat.jinja": "hi"})
    path = profile("p20", "kept")
    patchbay("sync", path).ok()
    LOSSES[loss](venv)
    for gate in (("status", "--check"), ("sync", path, "--check"), ("audit", "--check")):
        ran = patchbay(*gate, "--json")
        assert ran.status == 1 and ("dropped", "p20") in findings(ran)
    assert "p20" in patchbay("sync", path, "--save").ok().out and saved(path) == ["p20", "kept"]
    assert "p20" in patchbay("export", "--all", "--format", "mod", "--output", tmp_path / "mod").ok().out
    fits = loss in ("wiped", "overwritten")
    assert patchbay("apply", "--wiped").status == patchbay("status", "--check").status == (0 if fits else 1)
    assert ("1000" in str(venv.contents().get(A))) == fits


def test_a_patch_whose_mod_has_changed_fails_the_gates(patchbay, profile, tmp_path):
    script = tmp_path / "mods/m/run.sh"
    script.parent.mkdir(parents=True)
    script.write_text('echo "X = 1" >> "$VLLM_ROOT/b.py"\n')
    patchbay("add", script.parent, "--yes").ok()
    script.write_text('echo "X = 2" >> "$VLLM_ROOT/b.py"\n')
    patchbay("sync", profile("p4")).ok()
    patchbay("sync", profile("p4"), "--check").ok()
    assert findings(patchbay("sync", profile("m"), "--json").ok()) == [("source_changed", "m")]
    assert patchbay("sync", profile("m"), "--check").status == patchbay("status", "--check").status == 1


def test_servers_must_run_the_same_code(tmp_path, catalog, profile, monkeypatch):
    cluster, path = Cluster(tmp_path, catalog, monkeypatch, "ab"), profile("p4")
    first, second = cluster.nodes.values()
    with serving(second), contextlib.ExitStack() as restarted:
        restarted.enter_context(serving(first))
        cluster.patchbay("sync", path).ok()
        ran = cluster.patchbay("sync", path, "--check", "--json").ok()
        assert findings(ran) == [("awaits_restart", None)]
        restarted.close()
        cluster.patchbay("sync", path, "--check").ok()
        restarted.enter_context(serving(first))
        ran = cluster.patchbay("status", "--check", "--json")
        assert (ran.status, findings(ran)) == (1, [("servers_differ", None)])


def test_the_export_of_a_profile_has_the_profiles_order(patchbay, profile, tmp_path):
    patchbay("apply", "z", "y", "x").ok()
    patchbay("export", profile("x", "y", "z"), "--format", "mod", "--output", tmp_path / "mod").ok()
    fresh = Venv(tmp_path / "fresh")
    assert run_mod(tmp_path / "mod", fresh).returncode == 0
    assert appended(fresh) == "xyz"


def test_forcing_names_the_patch_in_the_way_before_it_writes(patchbay, catalog):
    catalog.diff("rival", unified(A, numbered(40), numbered(40).replace("line_4 = ", "line_4 = 7 + ")))
    patchbay("apply", "rival").ok()
    out = patchbay("apply", "p4", "--force").ok().out
    assert out.index("rival") < out.index(A) and out.count("erases rival") == 1


def test_a_wiped_patch_that_cannot_run_does_not_hold_the_rest_back(patchbay, catalog, venv):
    catalog.diff("needy", unified(A, numbered(40), "from vllm.lib import WIDTH\n" + numbered(40)))
    venv.ship({A: numbered(40), "vllm/lib.py": "WIDTH = 1\n"})
    patchbay("apply", "needy", "p20").ok()
    venv.ship({A: numbered(40), "vllm/lib.py": "DEPTH = 1\n"}, "0.99.0")
    assert patchbay("apply", "needy", "--wiped").status == 1 and venv.read(A) == numbered(40)
    for _ in range(2):
        ran = patchbay("apply", "--wiped", "--json")
        assert (ran.status, findings(ran)) == (1, [("cannot_run", "needy")])
        assert venv.read(A) == numbered(40).replace("line_20 = ", "line_20 = 1000 + ")
    patchbay("apply", "--wiped", "--force").ok()
    assert "WIDTH" in venv.read(A)


def test_two_patches_with_one_fault_in_one_file_are_both_found(patchbay, catalog, venv):
    lazy = numbered(40) + "def run():\n    from vllm.lib import WIDTH\n"
    catalog.diff("needy", unified(A, numbered(40), "from vllm.lib import WIDTH\n" + numbered(40)))
    catalog.diff("lazy", unified(A, numbered(40), lazy))
    venv.ship({A: numbered(40), "vllm/lib.py": "WIDTH = 1\n"})
    patchbay("apply", "needy", "lazy", "p20").ok()
    venv.ship({A: numbered(40), "vllm/lib.py": "DEPTH = 1\n"}, "0.99.0")
    ran = patchbay("apply", "--wiped", "--json")
    assert (ran.status, sorted(findings(ran))) == (1, [("cannot_run", "lazy"), ("cannot_run", "needy")])
    assert venv.read(A) == numbered(40).replace("line_20 = ", "line_20 = 1000 + ")
    patchbay("apply", "--wiped", "--force").ok()
    assert findings(patchbay("status", "lazy", "--check", "--json")) == [("cannot_run", "lazy")]


def test_a_wiped_patch_stays_off_with_the_broken_one_that_it_imports_from(patchbay, catalog, venv):
    catalog.diff("needy", unified("vllm/b.py", "b = 1\n", "from vllm.lib import WIDTH\nb = 1\n"))
    catalog.diff("user", unified(A, numbered(40), "from vllm.b import WIDTH\n" + numbered(40)))
    venv.ship({A: numbered(40), "vllm/b.py": "b = 1\n", "vllm/lib.py": "WIDTH = 1\n"})
    patchbay("apply", "needy", "user", "p20").ok()
    venv.ship({A: numbered(40), "vllm/b.py": "b = 1\n", "vllm/lib.py": "DEPTH = 1\n"}, "0.99.0")
    assert patchbay("apply", "--wiped").status == 1
    assert venv.read(A) == numbered(40).replace("line_20 = ", "line_20 = 1000 + ")


def test_upgrade_day_counts_a_patch_that_outlived_the_upgrade_and_was_broken_by_it(patchbay, catalog, venv):
    catalog.diff("added", "--- /dev/null\n+++ b/vllm/mine.py\n@@ -0,0 +1 @@\n+from vllm.lib import WIDTH\n")
    venv.ship({A: numbered(40), "vllm/lib.py": "WIDTH = 1\n"})
    patchbay("apply", "added", "p20").ok()
    venv.ship({A: numbered(40), "vllm/lib.py": "DEPTH = 1\n"}, "0.99.0")
    ran = patchbay("port", "--wiped", "--json")
    outcomes = {row["id"]: row["outcome"] for row in ran.json["upgrade"]}
    assert (ran.status, outcomes) == (1, {"added": "broken", "p20": "carried"})


def test_a_variable_that_envs_lost_is_found_though_envs_reads_its_own_module(patchbay, catalog, venv):
    envs = (
        "import sys\ntable = {'A': lambda: 1, 'B': lambda: sys.modules[__name__].A}\n"
        "def __getattr__(name):\n    return table[name]()\n"
    )
    venv.ship({A: numbered(40), "vllm/envs.py": envs})
    for name, status in [("GONE", 1), ("B", 0)]:
        catalog.diff(name, unified(A, numbered(40), f"from vllm import envs\nenvs.{name}\n" + numbered(40)))
        assert patchbay("apply", name).status == status
