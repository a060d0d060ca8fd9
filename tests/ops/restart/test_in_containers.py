"""--restart on Docker and podman: a container's main process, and both launchers' execs."""

import os
import shlex
import subprocess

import pytest

from tests.support import answering
from tests.support.answering import GOOD, MODEL
from tests.support.command import run_patchbay
from tests.support.containers import ENGINES, SITE, VENV
from tests.support.programs import wait_until
from tests.support.venvs import Catalog, Venv, unified

pytestmark = pytest.mark.real

PYTHON = f"{VENV}/bin/python"
# A pid 1 that reaps orphans and heeds SIGTERM, as `--init` does.
INIT = """\
import os, signal
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
while True: signal.pause()
"""
KERNEL = "flashinfer/data/k.cuh"
PID_FILE = "/tmp/sparkrun_serve.pid"
WATCHDOG = f"server=$(cat {PID_FILE}); while kill -0 $server; do sleep 0.1; done; kill 1"


class Node:
    def __init__(self, engine, image, catalog):
        self.engine, self._image, self._catalog = engine, image, catalog

    def run(self, *options, command=("vllm", "serve", "small")):
        self.engine.run("run", "--detach", "--network=none", "--name=node", *options, self._image, *command)

    def idle(self, *options):
        self.run("--rm", *options, command=(PYTHON, "-c", INIT))

    def patchbay(self, *args, user=""):
        return run_patchbay(f"--on={self.engine.name}:{user}node", f"--patches={self._catalog.root}", *args)

    def answer(self, key=""):
        return self.engine.run("exec", "node", PYTHON, "-c", answering.ASK, "8000", key, check=False).strip()

    def fact(self, name):
        return self.engine.run("inspect", f"--format={{{{.{name}}}}}", "node").strip()


@pytest.fixture(scope="module", params=ENGINES)
def shared(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("answering")
    venv, catalog = Venv(folder / "venv"), Catalog(folder / "catalog")
    answering.install(venv, catalog, PYTHON)
    venv.ship({KERNEL: "old\n"}, "0.5", "flashinfer")
    for name, probe in {"kernel": "pass", "bad-kernel": "assert False"}.items():
        manifest = 'probe = "probe.py"\n[[edit]]\nkind = "diff"\nfrom = "k.diff"\n'
        catalog.folder(name, manifest, {"probe.py": probe, "k.diff": unified(KERNEL, "old\n", "new\n")})
    with ENGINES[request.param]() as engine:
        yield Node(engine, engine.image(venv), catalog)


@pytest.fixture
def node(shared, monkeypatch):
    shared.engine.use(monkeypatch)
    yield shared
    shared.engine.remove_containers()


def is_taken_back(ran):
    restart = ran.json["restart"]
    return (ran.status, restart["outcome"], restart["blame"][0]["id"]) == (1, "taken-back", "crash")


@pytest.mark.parametrize("policy", ["no", "always"])
def test_a_main_process_is_restarted_with_its_container(node, policy):
    node.run(f"--restart={policy}")
    wait_until(node.answer)
    container = node.fact("Id")
    assert is_taken_back(node.patchbay("apply", "crash", "--restart", "--json")) and node.answer() == "Paris"
    node.patchbay("apply", "lyon", "crash").ok()
    assert node.patchbay("restart").status == 1  # It is now exited, or in a loop.
    node.patchbay("revert", "crash", "--restart").ok()
    assert node.answer() == "Lyon"
    assert (node.fact("Id"), node.fact("HostConfig.RestartPolicy.Name")) == (container, policy)


def test_the_socket_file_that_a_crash_left_does_not_block_the_next_start(node):
    node.run("--workdir=/tmp", command=("vllm", "serve", "small", "--uds", "api.sock"))
    wait_until(lambda: "listening" in node.engine.run("logs", "node"))
    node.engine.run("kill", "node")
    assert node.patchbay("restart", "--json").ok().json["restart"]["outcome"] == "served"


def test_a_change_that_the_start_made_before_it_ran_the_server_needs_no_restart(node):
    script = f"{PYTHON} -c 'import time; time.sleep(2)' && sed -i s/Paris/Lyon/ {SITE}/{MODEL}"
    first_line = "echo 'INFO 12-25 09:14:01 vLLM API server'"  # as a real vLLM prints it
    node.run(command=("sh", "-c", f"{script} && {first_line} && exec vllm serve small"))
    wait_until(lambda: node.answer() == "Lyon")

    def needs_restart():
        (server,) = node.patchbay("status", "--json").json["environments"][0]["processes"]
        return server["restart_needed"]

    assert not needs_restart()
    node.engine.run("exec", "node", "sed", "-i", "s/line_5 = 5/line_5 = 50/", f"{SITE}/{MODEL}")
    assert needs_restart()


def test_a_write_that_the_start_undoes_is_no_success(node):
    node.run(command=("sh", "-c", f"sed -i s/Paris/Lyon/ {SITE}/{MODEL} && exec vllm serve small"))
    wait_until(node.answer)
    ran = node.patchbay("revert", "lyon", "--force", "--restart", "--json")
    assert (ran.status, ran.json["restart"]["outcome"], node.answer()) == (1, "stuck", "Lyon")


# Until it is stopped, it notes each text that its kernel's source has.
WATCHING = f"while :; do cat {SITE}/{KERNEL} >> /data/seen-by-$start; sleep 0.01; done"


@pytest.mark.parametrize("is_refused", [False, True])
def test_a_server_is_stopped_before_a_kernel_changes(node, tmp_path, is_refused):
    script = f"start=1; [ -e /data/seen-by-1 ] && start=2; ({WATCHING}) & exec vllm serve small"
    node.run(f"--volume={tmp_path}:/data", command=("sh", "-c", script))
    wait_until(node.answer)
    ran = node.patchbay("apply", "bad-kernel" if is_refused else "kernel", "--restart", "--verify")
    assert (ran.status, node.answer(), "up again" in ran.err) == (is_refused, "Paris", is_refused)
    seen = [set(path.read_text().split()) for path in sorted(tmp_path.glob("seen-by-*"))]
    assert seen == [{"old"}, {"old" if is_refused else "new"}]
    if is_refused:
        by_command = node.patchbay("apply", "kernel", "--restart-with", f"{node.engine.name} restart node")
        assert by_command.status == 1 and "Stop the server first." in by_command.err


@pytest.mark.parametrize(("is_hung", "is_at_once"), [(False, True), (True, True), (True, False)])
def test_what_a_hand_edit_built_is_gone_whatever_the_verdict(node, tmp_path, is_hung, is_at_once):
    graph = tmp_path / "vllm/torch_compile_cache"
    graph.mkdir(parents=True)
    (graph / "1").touch()
    node.run(f"--volume={tmp_path}:/data", "--env=GO=/go")
    wait_until(node.answer)
    patch, edit = ("slow", "s/^line_1 = 1$/line_1 = 'slow'/") if is_hung else ("lyon", "s/Paris/Lyon/")
    node.engine.run("exec", "node", "sed", "-i", edit, f"{SITE}/{MODEL}")
    node.engine.run("exec", "node", "sh", "-c", f"echo '# VLLM_CACHE_ROOT' > {SITE}/vllm/envs.py")
    node.engine.run("restart", "-t", "1", "node")
    wait_until(
        lambda: node.engine.run("logs", "node").count("non-default") == 2 if is_hung else node.answer()
    )
    if is_at_once:
        ran = node.patchbay("revert", patch, "--restart", "--test", "true" if is_hung else "false")
    else:
        node.patchbay("revert", patch).ok()
        assert node.patchbay("status", "--check").status == 1 and graph.exists()
        ran = node.patchbay("restart")
    assert ran.status == (not is_hung) and not graph.exists()


def test_what_that_server_ran_counts_as_having_served(node, tmp_path):
    node.run(f"--volume={tmp_path}:/data")
    node.patchbay("apply", "lyon").ok()
    node.engine.run("restart", "-t", "1", "node")
    wait_until(node.answer)
    node.patchbay("apply", "kernel", "--restart").ok()
    entries = node.patchbay("log", "--json").json["environments"][0]["history"]
    assert [entry["trial"]["verdict"] for entry in entries] == ["served", "served"]


def test_bisect_restarts_a_container_that_is_down(node):
    node.run()
    node.patchbay("apply", "harmless", "crash").ok()
    assert node.patchbay("restart").status == 1
    found = node.patchbay("bisect", "--restart", "--json").ok().json
    assert found["bisect"]["culprit"] == "crash" and "left stopped" in str(found["notes"])
    assert node.patchbay("status", "--json").patches["crash"]["state"] == "patched"


def test_a_container_that_a_restart_would_delete_is_refused_before_the_write(node):
    node.run("--rm")
    wait_until(node.answer)
    for way in (["--restart"], ["--restart-with", f"{node.engine.name} restart node"]):
        assert node.patchbay("apply", "crash", *way).status == 1
    assert node.answer() == "Paris" and node.engine.read("node", MODEL) == GOOD


@pytest.mark.parametrize("waiting", ["server.wait()", "while server.poll() is None: time.sleep(0.1)"])
def test_a_main_process_in_a_session_of_its_own_is_still_the_containers(node, waiting):
    start = "server = subprocess.Popen(['vllm', 'serve', 'small'], start_new_session=True)"
    wrapper = f"import subprocess, time\n{start}\n{waiting}"
    node.run("--rm", command=(PYTHON, "-c", wrapper))
    wait_until(node.answer)
    assert node.patchbay("apply", "crash", "--restart").status == 1
    assert node.answer() == "Paris" and node.engine.read("node", MODEL) == GOOD
    assert "would delete the container" in node.patchbay("apply", "lyon").out


def script(folder, text):
    """The option that mounts /start.sh, whose name tells nothing."""
    (folder / "start.sh").write_text(f"#!/bin/sh\n{text}\n")
    (folder / "start.sh").chmod(0o755)
    return f"--volume={folder}/start.sh:/start.sh"


def test_a_start_script_that_has_yet_to_start_vllm_is_not_risked_but_an_idle_one_is_no_risk(node, tmp_path):
    text = "until [ -e /tmp/go ]; do sleep 0.1; done; sleep infinity"
    node.run("--rm", script(tmp_path, text), command=("/start.sh",))
    way = ("--restart-with", f"{node.engine.name} exec --detach node vllm serve small")
    ran = node.patchbay("apply", "lyon", *way)
    assert ran.status == 1 and "could lose" in ran.err and node.engine.read("node", MODEL) == GOOD
    node.engine.run("exec", "node", "mkdir", "/tmp/go")
    node.patchbay("apply", "lyon", *way).ok()
    assert node.answer() == "Lyon"


def test_a_server_that_patchbay_started_is_restarted_again_whatever_pid_1_is(node):
    node.idle()
    node.engine.run("exec", "--detach", "node", "vllm", "serve", "small")
    wait_until(node.answer)
    with subprocess.Popen([node.engine.name, "exec", "node", "sleep", "600"]) as bystander:
        try:
            node.patchbay("apply", "lyon", "--restart").ok()
            node.patchbay("undo", "--restart").ok()
        finally:
            bystander.kill()
    assert node.answer() == "Paris"


@pytest.mark.parametrize("is_plain_to_see", [True, False])
def test_an_exited_container_of_a_ray_worker_is_started_and_not_asked(node, tmp_path, is_plain_to_see):
    mount = script(tmp_path, "cp /bin/sleep /tmp/raylet; exec /tmp/raylet 600")
    words = ["ray", "start", "--address=head:6379", "--block"] if is_plain_to_see else []
    node.run(mount, "--stop-timeout=0", command=("/start.sh", *words))
    node.engine.run("stop", "node")
    node.engine.run("rename", "node", "worker")
    node.run()
    wait_until(node.answer)
    node.patchbay("apply", "lyon", "--restart", "--timeout=30", f"--on={node.engine.name}:worker").ok()
    assert node.answer() == "Lyon" and "Lyon" in node.engine.read("worker", MODEL)


def test_the_key_of_a_container_that_is_down_is_not_printed(node, monkeypatch):
    node.run("--env=VLLM_API_KEY=open-sesame", command=("sh", "-c", "echo using $VLLM_API_KEY; exit 3"))
    node.engine.run("wait", "node")
    ran = node.patchbay("restart")
    assert "using" in ran.out and "open-sesame" not in ran.out + ran.err
    node.engine.run("rm", "node")
    node.run("--env=VLLM_API_KEY=open-sesame", command=("sh", "-c", "echo KeyError: $VLLM_API_KEY; exit 3"))
    node.engine.run("wait", "node")
    monkeypatch.setattr("sys.stdin", None)
    assert node.patchbay("blame", "--json").json["environments"][0]["error"] == "KeyError: ***"


def test_nor_is_one_that_its_start_script_sets(node, tmp_path, monkeypatch):
    (tmp_path / "start.sh").write_text(
        "export VLLM_API_KEY=open-sesame\necho KeyError: $VLLM_API_KEY\nexit 3\n"
    )
    node.run(f"--volume={tmp_path}/start.sh:/start.sh:ro", command=("sh", "/start.sh"))
    node.engine.run("wait", "node")
    monkeypatch.setattr("sys.stdin", None)
    assert node.patchbay("blame", "--json").json["environments"][0]["error"] == "KeyError: ***"


@pytest.mark.parametrize(
    ("remedy", "flags"), [(("restart",), ()), (("caches", "--set-aside"), ("--read-only", "--tmpfs=/tmp"))]
)
def test_what_a_start_compiles_across_a_write_to_a_mount_is_set_aside_later(node, tmp_path, remedy, flags):
    waits = 'while not __import__("os").path.exists("/data/loaded"): __import__("time").sleep(0.1)\n'
    (tmp_path / "model.py").write_text(GOOD.replace("line_2 = 2\n", waits))
    (tmp_path / "envs.py").write_text("# VLLM_CACHE_ROOT\n")
    (cache := tmp_path / "cache").mkdir()
    places = {"model.py": f"{SITE}/{MODEL}:ro", "envs.py": f"{SITE}/vllm/envs.py:ro", "cache": "/data"}
    mounts = [*flags, *(f"--volume={tmp_path / name}:{place}" for name, place in places.items())]
    node.run(*mounts)
    assert node.patchbay("apply", "lyon").status == 1
    (graphs := cache / "torch_compile_cache").mkdir()
    (graphs / "old").touch()
    (cache / "loaded").touch()
    node.engine.remove_containers()
    node.run(*mounts)
    wait_until(node.answer)
    assert node.patchbay("status", "lyon", "--check").status == 1
    node.patchbay(*remedy).ok()
    node.patchbay("status", "lyon", "--check").ok()
    assert not graphs.exists() and not list(cache.glob(".*-outdated-*"))
    graphs.mkdir()
    node.patchbay("restart").ok()
    assert graphs.exists()


@pytest.mark.parametrize("keeps", [False, True])
def test_a_restart_clears_what_is_older_than_mounted_code_unless_told_not_to(node, tmp_path, keeps):
    graphs, options = with_mounted_code(tmp_path, GOOD)
    node.run(*options)
    wait_until(node.answer)
    (tmp_path / "model.py").write_text(f"{GOOD}# by hand\n")
    node.patchbay(*(("apply", "lyon", "--keep-caches", "--restart") if keeps else ("restart",))).ok()
    assert graphs.exists() == keeps and not list(graphs.parent.glob(".*-outdated-*"))
    assert "-outdated-" not in node.engine.run("diff", "node")


def with_mounted_code(tmp_path, text):
    (tmp_path / "model.py").write_text(text)
    (tmp_path / "envs.py").write_text("# VLLM_CACHE_ROOT\n")
    (graphs := tmp_path / "cache/torch_compile_cache").mkdir(parents=True)
    (graphs / "old").touch()
    places = {"model.py": f"{SITE}/{MODEL}:ro", "envs.py": f"{SITE}/vllm/envs.py:ro", "cache": "/data"}
    mounts = [f"--volume={tmp_path / name}:{place}" for name, place in places.items()]
    return graphs, [*mounts, "--env=VLLM_CACHE_ROOT=/data"]


@pytest.mark.parametrize("flags", [(), ("--read-only", "--tmpfs=/tmp")])
def test_a_server_needs_a_restart_once_its_stale_cache_is_cleared(node, tmp_path, flags):
    graphs, options = with_mounted_code(tmp_path, GOOD)
    os.utime(graphs / "old", (1, 1))
    (tmp_path / "model.py").write_text(GOOD.replace("Paris", "Lyon"))
    os.utime(tmp_path / "model.py", (1, 1))
    node.run(
        *flags, *options[:-1], command=("sh", "-c", "export VLLM_CACHE_ROOT=/data; exec vllm serve small")
    )
    wait_until(node.answer)
    assert "Restart needed" in node.patchbay("apply", "lyon").ok().out and not graphs.exists()
    (server,) = node.patchbay("status", "--json").json["environments"][0]["processes"]
    assert server["restart_needed"]
    node.patchbay("restart").ok()
    (server,) = node.patchbay("status", "--json").json["environments"][0]["processes"]
    assert not server["restart_needed"]


def test_a_command_that_may_recreate_the_container_finds_no_cache_of_unknown_code(node, tmp_path):
    graphs, options = with_mounted_code(tmp_path, GOOD)
    node.run(*options)
    wait_until(node.answer)
    node.patchbay("apply", "lyon").ok()
    graphs.mkdir()
    (graphs / "of a container that is gone").touch()
    node.patchbay("restart", "--restart-with", f"{node.engine.name} restart -t 0 node").ok()
    assert not graphs.exists()


def test_a_restart_clears_an_inherited_cache_where_it_can_write_no_hook(node, tmp_path):
    graphs, options = with_mounted_code(tmp_path, GOOD)
    (graphs / "old").touch()  # Newer than the code.
    node.run("--read-only", "--tmpfs=/tmp", *options)
    wait_until(node.answer)
    node.patchbay("restart").ok()
    assert not graphs.exists()


def test_a_server_that_a_bisect_leaves_on_a_trials_code_needs_a_restart(node, tmp_path):
    node.run()
    node.patchbay("apply", "lyon", "--restart").ok()
    client = node.engine.name
    ask = shlex.join([client, "exec", "node", PYTHON, "-c", answering.ASK, "8000", ""])
    check = f'{client} restart -t 0 node; until a=$({ask}) && [ "$a" ]; do sleep 0.1; done; [ "$a" = Paris ]'
    node.patchbay("bisect", "--", "sh", "-c", check).ok()
    assert node.answer() == "Paris"
    (server,) = node.patchbay("status", "--json").json["environments"][0]["processes"]
    assert server["restart_needed"]


def test_a_detached_exec_keeps_its_key_and_the_containers_log(node):
    node.run("--rm", command=("sleep", "infinity"))
    serve = "vllm serve small >> /proc/1/fd/1 2>&1"
    node.engine.run("exec", "--detach", "--env=VLLM_API_KEY=open-sesame", "node", "bash", "-c", serve)
    wait_until(lambda: node.answer("open-sesame"))
    node.patchbay("apply", "lyon", "--restart").ok()
    assert is_taken_back(node.patchbay("apply", "crash", "--restart", "--json"))
    assert (node.answer("open-sesame"), node.answer("other")) == ("Lyon", "")
    assert node.engine.run("logs", "node").count("listening") == 3


@pytest.mark.parametrize("flags", [[], ["--interactive"]])
def test_an_exec_that_its_launcher_waits_for_is_refused(node, flags, tmp_path):
    node.idle(script(tmp_path, "vllm serve small"))
    command = [node.engine.name, "exec", *flags, node.fact("Id")[:12], "/start.sh"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as launcher:
        try:
            wait_until(node.answer)
            assert node.patchbay("apply", "lyon", "--restart").status == 1
            assert launcher.poll() is None and node.engine.read("node", MODEL) == GOOD
            assert "would delete the container" in node.patchbay("apply", "lyon").out
        finally:
            launcher.kill()


def test_sparkruns_watchdog_spares_the_container_and_then_watches_the_new_server(node):
    node.idle("--user=1000:1000")
    serve = f"bash -c 'vllm serve small; true' >/tmp/sparkrun_serve.log 2>&1 & echo $! >{PID_FILE}"
    node.engine.run("exec", "node", "bash", "-c", serve)
    node.engine.run("exec", "--detach", "node", "bash", "-c", WATCHDOG)
    wait_until(node.answer)
    assert is_taken_back(node.patchbay("apply", "crash", "--restart", "--json", user="root@"))
    said = node.patchbay("apply", "lyon", user="root@").ok().out
    assert "watchdog" in said and "kill" not in said
    node.patchbay("restart", user="root@").ok()
    assert node.answer() == "Lyon"
    assert node.engine.run("exec", "node", "cat", "/tmp/sparkrun_serve.log").count("listening") == 3
    node.engine.run("exec", "node", "bash", "-c", f"kill $(cat {PID_FILE})", check=False)  # as user 1000
    wait_until(lambda: "node" not in node.engine.containers())
