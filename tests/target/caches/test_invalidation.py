"""After any write, the next start finds nothing in the cache that was built from other code."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys

import pytest

from patchbay._ops.caches import set_aside
from patchbay._ops.demo.scope import demo_scope
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.serving import scan
from patchbay._ops.write.commit import commit
from patchbay._ops.write.proposal import propose
from patchbay._planning.change.intent import Intent
from patchbay._target.caches import shelf
from patchbay._target.core.errors import PatchbayError
from tests.support.cluster import Cluster, changing_line
from tests.support.command import COMMAND
from tests.support.programs import wait_until
from tests.support.servers import COMPILED, KERNEL
from tests.support.venvs import unified

REUSED = (
    COMPILED,
    "torch_aot_compile/0b11/rank_1_0/model",
    "torch_compile_cache/9c2e/rank_0_0/backbone/vllm_compile_cache.py",
    "torch_compile_cache/9c2e/rank_0_0/backbone/artifact_shape_None_subgraph_0/fxgraph/ab/graph",
    "modelinfos/vllm-model_executor-models-phi3-Phi3ForCausalLM.json",
    "startup_plan/startup_plan_77.json",
)
OTHERS = (
    KERNEL,
    "torch_compile_cache/9c2e/rank_0_0/inductor_cache/ab/kernel.py",
    "torch_compile_cache/9c2e/rank_0_0/triton_cache/AB/kernel.cubin",
    "assets/image.jpg",
    "deep_gemm/kernel.cubin",
    "gpu_p2p_access_cache_for_0,1.json",
)


def test_every_layout_is_set_aside_and_comes_back_and_nothing_else_moves(cache, patchbay):
    cache.build("original", *REUSED, *OTHERS)
    before = cache.contents()
    said = patchbay("apply", "one").ok().out
    assert f"Set aside 5 entries of vLLM's cache in {cache.root}: the next start is slower, once." in said
    assert set(cache.contents()) == set(OTHERS)
    assert "Brought back 5 entries" in patchbay("undo").ok().out
    assert cache.contents() == before


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.real) for seed in (1, 2))])
def test_no_series_of_writes_and_edits_leaves_an_entry_built_from_other_code(cache, patchbay, venv, seed):
    """Each entry holds the code that it was built from, so the files themselves are the oracle."""
    chance, warm = random.Random(seed), 0
    commands = [(verb, name) for verb in ("apply", "revert") for name in ("one", "two")] + [
        ("undo",),
        ("redo",),
    ]
    for _ in range(25):
        if cache.compiled is None and chance.random() < 0.8:
            cache.build(repr(sorted(venv.contents().items())))
        if chance.random() < 0.15:
            venv.write("vllm/b.py", f"edited = {chance.randrange(2)}\n")
        before = venv.contents()
        patchbay(*chance.choice(commands))
        if venv.contents() != before:
            assert cache.compiled in (None, repr(sorted(venv.contents().items())))
            warm += cache.compiled is not None
    assert warm


def test_the_same_code_is_warm_by_whatever_way_it_is_reached(cache, patchbay):
    patchbay("apply", "one", "two").ok()
    cache.build("both")
    for step in (("revert", "one"), ("revert", "two"), ("apply", "two")):
        patchbay(*step).ok()
        assert cache.compiled is None
    patchbay("apply", "one").ok()
    assert cache.compiled == "both"


@pytest.mark.parametrize("when", ["before", "between"])
@pytest.mark.parametrize("change", ["edit", "removal", "hook", "upgrade"])
def test_an_entry_does_not_come_back_across_a_change_by_someone_else(cache, patchbay, venv, when, change):
    make = {
        "edit": lambda: venv.write("vllm/b.py", "edited = True\n"),
        "removal": (venv.site / "vllm/b.py").unlink,
        "hook": lambda: venv.write("tuning.pth", "import os\n"),
        "upgrade": lambda: venv.ship({}, "5.0", "transformers"),
    }[change]
    cache.build("original")
    if when == "before":
        make()
    patchbay("apply", "one").ok()
    if when == "between":
        make()
    assert "Brought back" not in patchbay("undo").ok().out and cache.compiled is None


def test_a_patch_to_another_package_counts_and_costs_no_earlier_entry(cache, patchbay, venv, catalog):
    venv.ship({"triton/x.py": "x = 1\n"}, "3.0", "triton")
    catalog.diff("kernel", unified("triton/x.py", "x = 1\n", "x = 2\n"))
    cache.build("original")
    patchbay("apply", "one").ok()
    cache.build("one")
    patchbay("apply", "kernel").ok()
    assert cache.compiled is None
    patchbay("undo").ok()
    assert cache.compiled == "one"
    patchbay("undo").ok()
    assert cache.compiled == "original"


@pytest.mark.parametrize(
    "command",
    [("apply", "one", "--dry-run"), ("apply", "one", "--keep-caches"), ("status",), ("caches",), ("audit",)],
)
def test_these_touch_nothing(cache, patchbay, command):
    cache.build("original")
    patchbay(*command).ok()
    assert cache.contents(shelf=True) == {COMPILED: "original"} and not (cache.root / ".patchbay").exists()


def test_the_demo_touches_nothing(cache):
    cache.build("original")
    with demo_scope("", [], Dialogue()) as scope:
        intent = Intent(on=("hybrid-loader",))
        (done,) = commit(propose(scope.for_writing(), scope.catalog(), intent, None), Dialogue())
        assert done.entry.files and not scan(done.write.environment).caches
        with pytest.raises(PatchbayError):
            set_aside(scope.for_writing())
    assert cache.contents(shelf=True) == {COMPILED: "original"}


def test_no_cache_is_made_where_there_is_none(cache, patchbay):
    assert "vLLM's cache" not in patchbay("apply", "one").ok().out and not cache.root.exists()


def test_restore_sync_and_capture_count_as_writes(cache, patchbay, venv, tmp_path):
    cache.build("original")
    (tmp_path / "profile.toml").write_text('patches = ["one"]\n')
    patchbay("sync", tmp_path / "profile.toml").ok()
    assert cache.compiled is None
    patchbay("restore", "vllm/a.py").ok()
    assert cache.compiled == "original"
    patchbay("capture", "--id", "mine", "--", "sh", "-c", f"echo 'x = 1' >> {venv.site}/vllm/b.py").ok()
    assert cache.compiled is None


def test_a_write_that_verify_rolls_back_leaves_the_cache_as_it_was(cache, patchbay, venv, catalog):
    catalog.diff("raises", unified("vllm/a.py", venv.read("vllm/a.py"), venv.read("vllm/a.py") + "1 / 0\n"))
    cache.build("original")
    assert patchbay("apply", "raises", "--verify").status == 1
    assert cache.compiled == "original"


def start_from_cache(cache, venv):
    """A shell command that compiles a.py unless the cache has it, as a server does."""
    model = cache.root / COMPILED
    return f"mkdir -p {model.parent}; [ -e {model} ] || {{ sleep .02; cp {venv.site}/vllm/a.py {model}; }}"


def test_each_bisect_trial_runs_its_own_code(cache, patchbay, venv):
    patchbay("apply", "one", "two").ok()
    check = f"{start_from_cache(cache, venv)}; ! grep -q 'line_30 = 1000' {cache.root / COMPILED}"
    assert "revert two" in patchbay("bisect", "--", "sh", "-c", check).ok().out
    assert cache.compiled == venv.read("vllm/a.py")


@pytest.mark.real
@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_a_trial_that_is_cut_short_leaves_nothing_that_it_compiled(cache, patchbay, venv, catalog, number):
    patchbay("apply", "one").ok()
    patched, in_trial = venv.read("vllm/a.py"), cache.root / "in-trial"
    check = f"{start_from_cache(cache, venv)}; grep -q 1000 {cache.root / COMPILED} && exit 1"
    options = ["--env", venv.root, "--patches", catalog.root]
    command = [*COMMAND, *options, "bisect", "--", "sh", "-c", f"{check}; touch {in_trial}; sleep 60"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        wait_until(in_trial.exists)
        process.send_signal(number)
    if number == signal.SIGKILL:
        wait_until(lambda: patchbay("status", "--json").json["environments"][0]["interrupted"])
        assert "Brought back" in patchbay("recover").ok().out
    assert cache.compiled == venv.read("vllm/a.py") == patched


def test_nodes_that_share_a_cache_are_reached_over_their_links(cache, catalog, tmp_path, monkeypatch):
    cluster = Cluster(tmp_path, catalog, monkeypatch, "ab")
    cache.build("original")
    moves = cluster.patchbay("apply", "one", "--json").ok().json["environments"]
    assert sum(len(each["set_aside"]) for node in moves for each in node["cache_moves"]) == 1
    assert cache.compiled is None
    cluster.patchbay("undo").ok()
    assert cache.compiled == "original"


def test_what_is_set_aside_stays_within_its_size_and_the_oldest_goes_first(cache, patchbay, monkeypatch):
    monkeypatch.setenv("PATCHBAY_CACHE_LIMIT_MB", "1")
    for name in ("one", "two"):
        cache.build(name * 200_000)
        patchbay("apply", name).ok()
    assert sum(map(len, cache.contents(shelf=True).values())) < 1 << 20
    patchbay("undo").ok()
    assert cache.compiled == "two" * 200_000
    patchbay("undo").ok()
    assert cache.compiled is None


def test_only_so_many_versions_are_kept(cache, patchbay, catalog, monkeypatch):
    monkeypatch.setattr(shelf, "MAX_VERSIONS", 2)
    for line in (5, 15, 25, 35):
        catalog.diff(f"p{line}", changing_line(line))
        cache.build(f"before {line}")
        patchbay("apply", f"p{line}").ok()
    kept = [text for path, text in cache.contents(shelf=True).items() if path.endswith("/model")]
    assert sorted(kept) == ["before 25", "before 35"]


@pytest.mark.parametrize(
    "cleared", ["torch_compile_cache", "torch_compile_cache/9c2e/rank_0_0/inductor_cache"]
)
def test_an_entry_stays_away_once_the_graphs_that_it_names_are_deleted(cache, patchbay, cleared):
    cache.build("original", REUSED[2], "torch_compile_cache/9c2e/rank_0_0/inductor_cache/fxgraph/ab/graph")
    patchbay("apply", "one").ok()
    shutil.rmtree(cache.root / cleared)
    patchbay("undo").ok()
    assert cache.contents() == {}


@pytest.mark.parametrize("damage", [b"", b"[]", b"\xff{", b'{"format": 1}', b'{"format": 2}', "path"])
def test_a_damaged_record_costs_only_the_warm_start(cache, patchbay, damage):
    cache.build("original")
    patchbay("apply", "one").ok()
    cache.build("patched")
    state = cache.root / ".patchbay/state.json"
    if damage == "path":
        damage = json.dumps(json.loads(state.read_text().replace("torch_compile_cache/", "../"))).encode()
    state.write_bytes(damage)
    patchbay("undo").ok()
    assert cache.compiled is None and os.listdir(cache.root.parent) == ["vllm"]


@pytest.mark.parametrize("paths", [[COMPILED], [*REUSED, *OTHERS]], ids=["one", "many"])
def test_a_cache_that_cannot_be_moved_leaves_the_write_and_a_command_that_works(cache, patchbay, venv, paths):
    cache.build("original", *paths)
    (cache.root / ".patchbay").write_text("in the way")
    said = patchbay("apply", "one").ok().out
    assert "1000" in venv.read("vllm/a.py") and "the next start may run the old code" in said
    assert "may be stale" in patchbay("status").out and patchbay("caches", "--set-aside").status == 1
    subprocess.run(said.partition("run: sudo ")[2].partition("\n")[0], shell=True, check=True)
    assert set(cache.contents()) - {".patchbay", REUSED[3]} == set(paths) & set(OTHERS)


@pytest.mark.real
def test_a_compile_cache_on_a_disk_of_its_own_goes_and_comes_back(cache, venv, catalog):
    folder, model = cache.root / "torch_compile_cache", cache.root / COMPILED
    folder.mkdir(parents=True)
    run = f"{sys.executable} -m patchbay --env {venv.root} --patches {catalog.root}"
    script = (
        f"mount -t tmpfs none {folder}; {start_from_cache(cache, venv)}; {run} apply one; [ ! -e {model} ]"
    )
    script += f"; {run} undo; cmp {model} {venv.site}/vllm/a.py"
    subprocess.run(["unshare", "--map-root-user", "--mount", "sh", "-ec", script], check=True)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs a second user")
@pytest.mark.parametrize(("folders_owner", "left"), [(0, ["a.json"]), (65534, [])])
def test_another_users_link_is_followed_only_to_their_own_folder(
    cache, patchbay, tmp_path, folders_owner, left
):
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    os.chown(elsewhere, folders_owner, -1)
    cache.build("original")
    (cache.root / "modelinfos").symlink_to(elsewhere)
    os.lchown(cache.root / "modelinfos", 65534, -1)
    cache.build("original", "modelinfos/a.json")
    ran = patchbay("apply", "one").ok()
    assert (os.listdir(elsewhere), cache.compiled) == (left, None)
    assert ("one user's link" in " ".join((ran.out + ran.err).split())) == bool(left)
