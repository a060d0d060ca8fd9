"""A container that mounts code runs nothing that other code compiled, or else fails its gates."""

import json
import os
import platform
import time

import psutil
import pytest

import patchbay
from tests.support import compiling
from tests.support.command import run_patchbay
from tests.support.containers import SITE, VENV
from tests.support.deployments import SHIPPED, Deployment, with_line
from tests.support.programs import wait_until
from tests.support.released import SECOND, Released
from tests.support.venvs import Venv, unified

pytestmark = [
    pytest.mark.real,
    pytest.mark.parametrize("running_engine", ["docker"], indirect=True, scope="session"),
]
A = "vllm/a.py"


def kinds(ran):
    return [finding["kind"] for finding in ran.json["findings"]]


def test_a_new_container_finds_nothing_that_a_mounted_files_old_code_compiled(deployment):
    deployment.build(f"RUN echo '# VLLM_CACHE_ROOT' > {SITE}/vllm/envs.py")
    deployment.put("overlay/a.py", with_line(5, 55))
    graph, download = (
        deployment.put(f"cache/vllm/{name}/1", "") for name in ("torch_compile_cache", "assets")
    )
    deployment.mount("overlay/a.py", A)
    deployment.options.append(f"--volume={deployment.folder}/cache:/data")
    deployment.recreate()
    deployment.engine.run("stop", "-t", "0", deployment.name)
    deployment.patchbay("revert", "five", "--keep-caches").ok()
    assert graph.exists()
    deployment.patchbay("undo").ok()
    assert not graph.exists() and download.exists()


def test_nor_what_a_bisect_compiled(deployment):
    deployment.build(f"RUN echo '# VLLM_CACHE_ROOT' > {SITE}/vllm/envs.py")
    deployment.put("overlay/a.py", with_line(5, 55))
    graphs = deployment.put("cache/weights", "").with_name("torch_compile_cache")
    deployment.mount("overlay/a.py", A)
    deployment.options.append(f"--volume={deployment.folder}/cache:/data")
    deployment.recreate()
    under_a_start = deployment.patchbay("bisect", "--", "false")  # This server never listens.
    assert under_a_start.status == 1 and "cannot be cleared" in under_a_start.err
    assert "line_5 = 55" in (deployment.folder / "overlay/a.py").read_text()
    deployment.engine.run("stop", "-t", "0", deployment.name)
    # It also fails if it finds what an earlier run compiled.
    check = f"mkdir {graphs} && ! grep -q 'line_5 = 55' {deployment.folder}/overlay/a.py"
    assert "five" in deployment.patchbay("bisect", "--", "sh", "-c", check).ok().out
    assert not graphs.exists()


def test_nor_does_it_in_a_cache_that_nothing_names(deployment):
    deployment.build(f"RUN echo '# VLLM_CACHE_ROOT' > {SITE}/vllm/envs.py")
    deployment.put("overlay/a.py", with_line(5, 55))
    graph = deployment.put("cache/graphs/small/rank_0_0/backbone/vllm_compile_cache.py", "")
    deployment.mount("overlay/a.py", A)
    deployment.options.append(f"--volume={deployment.folder}/cache:/data")
    deployment.recreate()
    under_a_start = deployment.patchbay("apply", "twenty", "--json")  # This server never listens.
    assert under_a_start.status == 1 and "stale_cache" in kinds(under_a_start) and graph.exists()
    for words in (("apply", "twenty"), ("status", "--check")):
        later = deployment.patchbay(*words, "--json")
        assert (later.status, kinds(later)) == (1, ["stale_cache"])
    deployment.engine.run("stop", "-t", "0", deployment.name)
    assert "/data/graphs/small was set aside" in deployment.patchbay("revert", "five").ok().out
    assert not graph.exists()
    deployment.patchbay("status", "--check").ok()


def with_a_cache(deployment, name):
    """Mounts overlay/a.py and a cache of that name, and returns a graph in it."""
    deployment.mount("overlay/a.py", A)
    deployment.options.append(f"--volume={deployment.folder}/{name}:/data")
    deployment.recreate()
    deployment.engine.run("stop", "-t", "0", deployment.name)
    return deployment.put(f"{name}/vllm/torch_compile_cache/1", "")


def test_nor_in_another_container_that_mounts_the_file(deployment):
    deployment.build(f"RUN echo '# VLLM_CACHE_ROOT' > {SITE}/vllm/envs.py")
    deployment.put("overlay/a.py", SHIPPED)
    other = Deployment(deployment.engine, deployment.image, deployment.folder, "other")
    graphs = [with_a_cache(deployment, "ours"), with_a_cache(other, "theirs")]
    deployment.patchbay("apply", "five").ok()
    assert not any(graph.exists() for graph in graphs)
    other.recreate()  # Its server never listens.
    under_a_start = deployment.patchbay("undo", "--json")
    (finding,) = under_a_start.json["findings"]
    assert under_a_start.status == 1 and "--on docker:other" in finding["next_step"]
    assert kinds(other.patchbay("status", "--check", "--json")) == ["stale_cache"]


def test_nor_in_the_own_layer_of_another(deployment):
    deployment.build(f"RUN echo '# VLLM_CACHE_ROOT' > {SITE}/vllm/envs.py")
    deployment.put("overlay/a.py", SHIPPED)
    other = Deployment(deployment.engine, deployment.image, deployment.folder, "other")
    with_a_cache(deployment, "ours")
    other.mount("overlay/a.py", A)
    other.recreate()
    other.shell("mkdir -p /cache/torch_compile_cache && echo > /cache/torch_compile_cache/1")
    other.engine.run("stop", "-t", "0", other.name)
    deployment.patchbay("apply", "five").ok()
    assert "A /cache/torch_compile_cache" not in other.engine.run("diff", other.name)


@pytest.mark.parametrize(
    ("edited", "command"), [(with_line(5, 55), "apply"), (SHIPPED, "revert")], ids=["on", "off"]
)
def test_nor_what_was_compiled_before_an_edit_by_hand(deployment, edited, command):
    deployment.build(f"RUN echo '# VLLM_CACHE_ROOT' > {SITE}/vllm/envs.py")
    deployment.put("overlay/a.py", with_line(5, 0))
    graph = with_a_cache(deployment, "cache")
    os.utime(graph, (time.time() - 5,) * 2)
    deployment.put("overlay/a.py", edited)
    assert kinds(deployment.patchbay("status", "--check", "--json")) == ["stale_cache"]
    deployment.patchbay("--read-only", command, "five")
    assert graph.exists()
    deployment.patchbay(command, "five").ok()
    assert not graph.exists()
    deployment.put("cache/vllm/torch_compile_cache/1", "")
    deployment.patchbay(command, "five").ok()
    deployment.patchbay("status", "--check").ok()
    assert graph.exists()


def test_nor_what_other_code_compiled_after_the_mounted_code_was_saved(deployment):
    deployment.build(f"RUN echo '# VLLM_CACHE_ROOT' > {SITE}/vllm/envs.py")
    file = deployment.put("overlay/a.py", with_line(5, 55))
    graph = with_a_cache(deployment, "cache")
    deployment.patchbay("apply", "five").ok()
    assert not graph.exists()
    file.write_text(SHIPPED)
    deployment.put("cache/vllm/torch_compile_cache/1", "")
    assert kinds(deployment.patchbay("status", "--check", "--json")) == ["stale_cache"]
    file.write_text(with_line(5, 55))  # It is as stamped again, but the cache is not.
    assert kinds(deployment.patchbay("status", "--check", "--json")) == ["stale_cache"]
    deployment.patchbay("apply", "five").ok()
    assert not graph.exists()


# With a stand-in that really compiles, whose answer is the oracle.


@pytest.fixture
def venv(tmp_path):
    venv = Venv(tmp_path / "venv")
    venv.ship(compiling.FILES)
    return venv


class Idle(Deployment):
    """A container in which each start of the server is an exec."""

    def recreate(self):
        self.engine.run("rm", "--force", self.name, check=False)
        self.engine.start(self.image, *self.options, name=self.name)

    def answer(self):
        return self.engine.run("exec", self.name, "python", *compiling.ARGUMENTS)

    def serve(self):
        """Leaves a server that waits before it imports anything."""
        script = f"sleep 999 | PAUSE=importing python {' '.join(compiling.ARGUMENTS)}"
        self.engine.run("exec", "--detach", self.name, "sh", "-c", script)

    def check(self):
        """What fails the gate."""
        ran = self.patchbay("status", "--check", "--json")
        return kinds(ran) if ran.status else []


@pytest.fixture
def stock(engine, venv, tmp_path):
    stock = Idle(engine, engine.image(venv), tmp_path, "stock")
    stock.options = [f"--volume={tmp_path}/cache:/data", "--env=VLLM_CACHE_ROOT=/data/vllm"]
    return stock


@pytest.fixture
def ours(stock):
    """It has the cache of `stock`, and mounts vllm/a.py."""
    ours = Idle(stock.engine, stock.image, stock.folder)
    ours.options = list(stock.options)
    ours.catalog.diff("ten", unified(A, SHIPPED, with_line(10, 110)))
    ours.put("overlay/a.py", SHIPPED)
    ours.mount("overlay/a.py", A)
    return ours


def in_the_image(ours, stock):
    stock.options, ours.options = [], ours.options[2:]
    stock.recreate()
    stock.answer()
    ours.image = f"{stock.image}-warm"
    stock.engine.run("commit", stock.name, ours.image)


def read_only(ours, stock):
    stock.recreate()
    stock.answer()
    ours.options[0] += ":ro"


def shared(ours, stock):
    stock.recreate()
    stock.serve()


@pytest.mark.parametrize("cache", [in_the_image, read_only, shared])
def test_a_cache_that_clearing_cannot_keep_right_is_left_for_good(ours, stock, cache):
    cache(ours, stock)
    ours.recreate()
    assert kinds(ours.patchbay("apply", "ten", "--json").ok()) == ["not_lasting"]
    assert stock.answer().startswith("10 ")
    assert ours.check() == []
    ours.recreate()
    assert (ours.answer(), ours.check()) == ("10 warm", ["stale_cache"])
    ours.patchbay("apply", "ten").ok()
    assert ours.check() == []
    assert (ours.answer(), ours.answer()) == ("110 cold", "110 warm")


@pytest.mark.parametrize("serves_elsewhere", [False, True])
def test_a_container_that_does_not_serve_from_the_cache_may_mount_it(ours, stock, serves_elsewhere):
    stock.options += ["--env=VLLM_CACHE_ROOT=/data/theirs"] if serves_elsewhere else []
    ours.recreate()
    ours.answer()
    stock.recreate()
    if serves_elsewhere:
        stock.serve()
    assert kinds(ours.patchbay("apply", "ten", "--json").ok()) == []
    ours.recreate()
    assert (ours.answer(), ours.check()) == ("110 cold", [])


def test_a_container_with_a_copy_of_the_code_may_share_the_cache(ours, stock):
    ours.put("copy/a.py", with_line(10, 110))
    stock.mount("copy/a.py", A)
    ours.put("overlay/a.py", with_line(10, 110))
    ours.recreate()
    stock.recreate()
    stock.serve()
    assert (stock.answer(), ours.answer(), ours.check()) == ("110 cold", "110 warm", [])


def test_a_container_with_the_same_code_may_share_the_cache(ours, stock):
    stock.options = list(ours.options)
    ours.recreate()
    stock.recreate()
    assert kinds(ours.patchbay("apply", "ten", "--json").ok()) == []
    stock.recreate()
    assert stock.answer() == "110 cold"
    ours.recreate()
    assert (ours.answer(), ours.check()) == ("110 warm", [])


def test_a_write_trusts_nothing_that_a_container_which_is_gone_compiled(ours, stock):
    ours.recreate()
    ours.answer()
    ours.patchbay("apply", "ten").ok()
    stock.recreate()
    assert stock.answer() == "10 cold"
    stock.engine.run("rm", "--force", stock.name)
    ours.recreate()
    assert kinds(ours.patchbay("status", "--check", "--json")) == ["stale_cache"]
    ours.patchbay("apply", "ten").ok()
    assert (ours.answer(), kinds(ours.patchbay("status", "--check", "--json"))) == ("110 cold", [])


def test_a_mod_that_replaces_a_mount_never_goes_back_to_what_that_compiled(ours, stock):
    ours.put("overlay/a.py", with_line(10, 110))
    ours.recreate()
    assert ours.answer() == "110 cold"
    ours.patchbay("export", "--all", "--format", "mod", "--output", ours.folder / "mod").ok()
    ours.options = list(stock.options)
    ours.mount("mod", "/opt/patches")

    def recreate():
        ours.engine.run("rm", "--force", ours.name)
        start = ("sh", "-c", "sh /opt/patches/run.sh && echo ready && exec sleep 999")
        ours.engine.run("run", "--detach", "--network=none", "--name=srv", *ours.options, ours.image, *start)
        wait_until(lambda: "ready" in ours.engine.run("logs", ours.name))

    recreate()
    assert ours.answer() == "110 cold"
    ours.patchbay("revert", "ten").ok()
    assert ours.answer() == "10 cold"
    recreate()
    assert ours.answer() == "10 warm"


def test_a_dropped_mount_leaves_a_cache_that_fails_the_gate(ours, stock):
    ours.recreate()
    ours.answer()
    ours.patchbay("apply", "ten").ok()
    ours.recreate()
    assert ours.answer() == "110 cold"
    stock.recreate()
    assert (stock.answer(), stock.check()) == ("110 warm", ["stale_cache"])
    stock.patchbay("revert", "--all").ok()
    assert (stock.answer(), stock.check()) == ("10 cold", [])


def test_a_warm_folder_is_passed_over_where_it_cannot_be_written(ours, stock):
    stock.catalog = ours.catalog
    for _ in range(2):
        stock.recreate()
        stock.patchbay("apply", "ten").ok()
        assert stock.answer() == "110 cold"
        stock.options[0] += ":ro"


@pytest.mark.parametrize("has_hook", [False, True])
def test_an_image_of_mounted_code_uses_no_plain_folder(ours, stock, has_hook):
    ours.put("overlay/a.py", with_line(10, 110))
    ours.catalog.diff("other", unified("vllm/__main__.py", compiling.MAIN, compiling.MAIN + "x = 1\n"))
    ours.recreate()
    if has_hook:
        ours.patchbay("apply", "other").ok()
    ours.patchbay("export", "--format=image", f"--output=hooked:{has_hook}").ok()
    stock.recreate()
    assert stock.answer() == "10 cold"
    stock.image = f"hooked:{has_hook}"
    stock.recreate()
    if has_hook:
        stock.patchbay("undo").ok()
    assert stock.answer() == "110 cold"


def test_an_image_shares_no_folder_with_one_that_lacks_its_edit_of_another_package(ours, stock):
    stock.options.append("--env=PASS=rope")
    for value in (1, 2):
        stock.recreate()
        stock.shell(f"echo 'line_10 = {value}' > {SITE}/rope.py")
        stock.patchbay("export", "--format=image", f"--output=rope:{value}").ok()
    for value, state in ((1, "cold"), (2, "cold"), (1, "warm")):
        stock.image = f"rope:{value}"
        stock.recreate()
        assert stock.answer() == f"{value} {state}"


def test_a_patch_that_is_found_applied_trusts_no_cache_of_a_container(ours, stock):
    ours.options = list(stock.options)
    ours.recreate()
    ours.shell("sed -i 's/^line_10 = 10/line_10 = 110/' a.py")
    stock.recreate()
    stock.answer()
    ours.patchbay("apply", "ten").ok()
    assert ours.answer() == "110 cold"


def test_a_cache_that_only_the_start_names_is_set_aside_for_the_next_container(stock):
    graph = stock.put("cache/of-the-script/torch_compile_cache/1", "")
    stock.recreate()
    stock.serve()
    wait_until(lambda: "vllm serve" in stock.engine.run("top", stock.name))
    assert "/data itself was left" in stock.patchbay("caches", "--set-aside").out and graph.exists()
    stock.recreate()
    stock.patchbay("caches", "--set-aside").ok()
    assert not graph.exists()


def test_a_cache_that_cannot_be_left_is_not_called_set_aside(ours, stock):
    in_the_image(ours, stock)
    ours.options += ["--read-only", "--tmpfs=/tmp"]
    ours.recreate()
    assert ours.patchbay("apply", "ten").status == 1
    ran = ours.patchbay("caches", "--set-aside")
    assert ran.status == 1 and "Set aside" not in ran.out


def test_a_paused_container_that_mounts_the_file_fails_the_write(ours, stock):
    stock.options = list(ours.options)
    ours.recreate()
    stock.recreate()
    stock.engine.run("pause", stock.name)
    ran = ours.patchbay("apply", "ten", "--json")
    stock.engine.run("unpause", stock.name)
    assert (ran.status, kinds(ran)) == (1, ["not_lasting"])


@pytest.mark.parametrize("over_ssh", [False, True])
def test_a_write_on_the_host_reaches_a_container_that_mounts_its_package(
    ours, stock, venv, over_ssh, sshd, monkeypatch
):
    monkeypatch.delenv("PATCHBAY_CONTAINERS")
    sshd.add_host("spark", environment=stock.engine.environment)
    stock.options.append(f"--volume={venv.install.package_dir}:{SITE}/vllm:ro")
    stock.recreate()
    assert stock.answer() == "10 cold"
    on = ("--on", "ssh:spark") if over_ssh else ()
    run_patchbay(*on, "--env", venv.root, "--patches", ours.catalog.root, "apply", "ten").ok()
    assert stock.answer() == "110 cold"


@pytest.fixture
def on_host(ours, venv, monkeypatch):
    monkeypatch.delenv("PATCHBAY_CONTAINERS")
    return lambda *words: run_patchbay("--env", venv.root, "--patches", ours.catalog.root, *words).ok()


def test_so_does_one_that_finds_its_patch_applied_by_hand(on_host, stock, venv):
    stock.options.append(f"--volume={venv.install.package_dir}:{SITE}/vllm:ro")
    stock.recreate()
    assert stock.answer() == "10 cold"
    venv.edit(A, "line_10 = 10", "line_10 = 110")
    for state in ("cold", "warm"):
        on_host("apply", "ten")
        assert stock.answer() == f"110 {state}"


def test_and_one_that_has_the_hosts_packages_on_its_pythonpath(on_host, stock, venv):
    before = venv.contents()
    stock.options += [f"--volume={venv.site}:/host:ro", "--env=PYTHONPATH=/host"]
    stock.recreate()
    assert stock.answer() == "10 cold"
    on_host("apply", "ten")
    assert stock.answer() == "110 cold"
    on_host("undo")
    assert stock.answer() == "10 warm" and venv.contents() == before


@pytest.fixture
def helped(engine, venv, tmp_path):
    """Its graph is built from helper/p.py, and it has FlashInfer."""
    venv.ship({"helper/__init__.py": "", "helper/p.py": SHIPPED}, "1.0", "helper")
    venv.ship({"flashinfer/data/k.cuh": SHIPPED}, "0.6.0", "flashinfer")
    helped = Idle(engine, engine.image(venv), tmp_path)
    helped.options = [
        f"--volume={tmp_path}/cache:/data",
        "--env=VLLM_CACHE_ROOT=/data",
        "--env=PASS=helper.p",
    ]
    helped.catalog.diff("helper", unified("helper/p.py", SHIPPED, with_line(10, 33)))
    helped.catalog.diff("kernel", unified("flashinfer/data/k.cuh", SHIPPED, with_line(10, 44)))
    return helped


def test_a_hook_that_each_new_container_gets_covers_the_mounts_of_other_packages(helped):
    helped.mount(helped.put("p.py", SHIPPED).name, "helper/p.py")
    for value, state in ((10, "cold"), (33, "cold"), (10, "warm")):
        helped.put("p.py", with_line(10, value))
        helped.recreate()
        helped.patchbay("apply", "five").ok()
        assert helped.answer() == f"{value} {state}"


def test_a_mounted_overlay_leaves_room_for_other_writes(helped):
    helped.recreate()
    helped.patchbay("overlay", "five", "--output", helped.folder / "overlay").ok()
    for path in json.loads((helped.folder / "overlay/receipt.json").read_text())["covers"]:
        helped.mount(f"overlay/{path}", path)
    helped.recreate()
    assert helped.answer() == "10 cold"
    for words, answer in (
        ("apply helper", "33 cold"),
        ("undo", "10 warm"),
        ("caches --set-aside", "10 cold"),
    ):
        helped.patchbay(*words.split()).ok()
        assert helped.answer() == answer


def test_no_kernel_is_patched_under_a_server_that_would_build_it_into_a_mount(helped):
    helped.recreate()
    helped.patchbay("apply", "kernel").ok()
    helped.serve()
    wait_until(lambda: "serve" in helped.engine.run("top", helped.name))
    helped.patchbay("undo").ok()
    for words in (("apply", "kernel"), ("apply", "kernel", "--dry-run"), ("redo",)):
        ran = helped.patchbay(*words)
        assert ran.status == 1 and "--restart" in ran.err
    helped.patchbay("export", "kernel", "--format", "mod", "--output", helped.folder / "cache/mod").ok()
    assert "live server" in helped.shell("sh /data/mod/run.sh 2>&1; true")
    assert helped.read("flashinfer/data/k.cuh").strip() == SHIPPED.strip()


@pytest.mark.parametrize("has_hook", [False, True])
def test_nor_is_an_images_kernel_patch_taken_off(helped, has_hook):
    helped.build(f"RUN sed -i 's/line_10 = 10/line_10 = 44/' {SITE}/flashinfer/data/k.cuh")
    helped.recreate()
    if has_hook:
        helped.patchbay("apply", "five").ok()
    helped.serve()
    wait_until(lambda: "serve" in helped.engine.run("top", helped.name))
    assert "--restart" in helped.patchbay("revert", "kernel").err
    assert "line_10 = 44" in helped.read("flashinfer/data/k.cuh")


def test_nor_after_an_edit_by_hand_that_the_server_did_not_begin_with(helped):
    helped.recreate()
    helped.patchbay("apply", "kernel").ok()
    helped.serve()
    wait_until(lambda: "serve" in helped.engine.run("top", helped.name))
    helped.shell("echo > ../flashinfer/data/other.cuh")
    assert "--restart" in helped.patchbay("undo").err


@pytest.mark.parametrize("place", ["container", "image"])
@pytest.mark.parametrize("words", ["revert helper", "revert helper kernel", "apply five"])
def test_what_a_hand_edit_built_goes_when_it_is_reverted(helped, words, place):
    edit = f"sed -i 's/line_10 = 10/line_10 = 33/' {SITE}/helper/p.py"
    edit += f" && sed -i 's/line_10 = 10/line_10 = 44/' {SITE}/flashinfer/data/k.cuh"
    if place == "image":
        helped.build(f"RUN {edit}")
    helped.recreate()
    if place == "container":
        helped.shell(edit)
    kernel = helped.put("cache/flashinfer/0.6.0/121a/cached_ops/k/k.so", "")
    assert helped.answer() == "33 cold"
    helped.patchbay(*words.split()).ok()
    helped.recreate()
    assert kernel.exists() == (place == "image" or "kernel" not in words)
    if place == "image":
        assert helped.answer() == "33 warm"
    elif "revert" in words:
        assert helped.answer() == "10 cold"


@pytest.mark.parametrize("is_older", [False, True])
def test_an_apply_that_finds_its_patch_says_how_to_keep_the_next_container_right(helped, is_older):
    edit = f"sed -i 's/line_10 = 10/line_10 = 33/' {SITE}/helper/p.py"
    helped.recreate()
    if is_older:
        helped.answer()
    helped.shell(edit)
    helped.answer()
    if "caches --set-aside" in helped.patchbay("apply", "helper").ok().out:
        helped.patchbay("caches", "--set-aside").ok()
    helped.recreate()
    helped.shell(edit)
    assert helped.answer() == ("33 cold" if is_older else "33 warm")


@pytest.mark.parametrize("route", ["back and forth", "a new text", "inside"])
def test_so_it_does_by_any_other_route(helped, route):
    source, libraries = (os.path.dirname(module.__path__[0]) for module in (patchbay, psutil))
    places = {source: "/source", libraries: "/libraries", helped.catalog.root: "/catalog"}
    threads = f"/usr/lib/{platform.machine()}-linux-gnu/libpthread.so.0"  # for psutil; the image has none
    places[threads] = "/more/libpthread.so.0"
    helped.options += [f"--volume={outside}:{inside}:ro" for outside, inside in places.items()]
    helped.recreate()
    helped.shell(f"sed -i 's/line_10 = 10/line_10 = 33/' {SITE}/helper/p.py")
    assert helped.answer() == "33 cold"
    if route == "back and forth":
        for words in ("revert helper", "undo", "redo"):
            helped.patchbay(*words.split()).ok()
            helped.answer()
    elif route == "a new text":
        (helped.catalog.root / "helper.patch").unlink()
        helped.patchbay("capture", "helper/p.py", "--id", "mine").ok()
        (diff,) = (helped.catalog.root / "mine").glob("*.patch")
        diff.write_text(diff.read_text().replace("= 33", "= 34"))
        helped.patchbay("apply", "mine").ok()
    else:
        settings = "PYTHONPATH=/source:/libraries LD_LIBRARY_PATH=/more PATCHBAY_CONTAINERS=off"
        helped.shell(
            f"{settings} {VENV}/bin/python -m patchbay --env {VENV} --patches /catalog revert helper"
        )
    helped.recreate()
    assert helped.answer().startswith("10 ")


@pytest.mark.parametrize("writes", [["revert helper"], ["undo"], ["apply five", "revert helper"]], ids=str)
def test_what_an_earlier_release_patched_does_not_outlive_its_revert(helped, tmp_path_factory, writes):
    helped.recreate()
    old = Released(SECOND, tmp_path_factory.mktemp("old"))
    old("--on", helped.target, "--patches", helped.catalog.root, "apply", "helper").ok()
    assert helped.answer() == "33 cold"
    for words in writes:
        helped.patchbay(*words.split()).ok()
    helped.recreate()
    assert helped.answer() == "10 cold"


def test_a_mounted_file_hides_no_such_cache(helped):
    helped.mount(helped.put("a.py", SHIPPED).name, A)
    helped.recreate()
    assert helped.answer() == "10 cold"
    helped.shell(f"sed -i 's/line_10 = 10/line_10 = 33/' {SITE}/helper/p.py")
    assert helped.patchbay("status", "--check").status == 1


def test_a_gate_finds_a_cache_that_is_older_than_someone_elses_patch(helped):
    edit = f"sed -i 's/line_10 = 10/line_10 = 33/' {SITE}/helper/p.py"
    helped.recreate()
    assert helped.answer() == "10 cold"
    for status in (1, 0):  # Nothing tells what code a container that is gone had.
        helped.shell(edit)
        ran = helped.patchbay("status", "--check", "--json")
        assert (ran.status, kinds(ran), helped.answer()) == (status, ["stale_cache"], "10 warm")
        helped.recreate()
    helped.shell(edit)
    assert "patchbay apply helper" in helped.patchbay("status", "--check").out
    helped.patchbay("apply", "helper").ok()
    assert (kinds(helped.patchbay("status", "--check", "--json")), helped.answer()) == ([], "33 cold")


def test_an_exported_image_builds_an_unexplained_kernel_apart(engine, venv, tmp_path):
    settings = "".join(
        f"FLASHINFER_{name}_DIR = pathlib.Path('/tmp/{name}')\n" for name in ("JIT", "GEN_SRC")
    )
    files = {"flashinfer/jit/env.py": f"import pathlib\n{settings}", "flashinfer/data/k.cuh": SHIPPED}
    venv.ship({"flashinfer/__init__.py": "", **files}, "0.6.0", "flashinfer")
    box = Idle(engine, engine.image(venv), tmp_path)
    box.recreate()
    box.shell(f"echo edited >> {SITE}/flashinfer/data/k.cuh")
    box.patchbay("export", "--format", "image", "--output", "edited").ok()
    code = "from flashinfer.jit import env; print(env.FLASHINFER_JIT_DIR)"
    assert "/patchbay-" in engine.run("run", "--rm", "--network=none", "edited", "python", "-c", code)


def test_kernels_are_set_aside_on_request(helped):
    helped.recreate()
    kernel = helped.put("cache/flashinfer/0.6.0/121a/cached_ops/k/k.so", "")
    helped.patchbay("caches", "--set-aside").ok()
    assert not kernel.exists()


def test_a_write_to_a_mounted_kernel_says_that_its_build_outlives_the_mount(helped):
    helped.mount(helped.put("k.cuh", SHIPPED).name, "flashinfer/data/k.cuh")
    helped.recreate()
    assert kinds(helped.patchbay("apply", "kernel", "--json").ok()) == ["stale_cache"]
    assert kinds(helped.patchbay("undo", "--json").ok()) == []
