"""--restart on servers that run as processes of this machine."""

import os
import shlex
import signal
import subprocess
import sys

import pytest

from patchbay._ops.environments import Environment
from patchbay._ops.restart import ways
from patchbay._ops.serving import server_state
from patchbay._target.discovery import server_logs, supervisors
from patchbay._transports.link import LocalLink
from tests.support import answering
from tests.support.answering import GOOD, MODEL, PATCHES, PlainServer
from tests.support.cluster import Cluster
from tests.support.command import COMMAND
from tests.support.programs import require, wait_until
from tests.support.servers import idle_ray_worker
from tests.support.venvs import unified

pytestmark = pytest.mark.slow

KEY = "sk-0123456789abcdef"


@pytest.fixture
def server(venv, catalog):
    answering.install(venv, catalog)
    with PlainServer(venv) as server:
        yield server


def verdicts(patchbay):
    history = patchbay("log", "--json").json["environments"][0]["history"]
    return [entry["trial"] and entry["trial"]["verdict"] for entry in reversed(history)]


def says_paris(server):
    return shlex.join([sys.executable, "-c", answering.ASK, str(server.port), ""]) + " | grep Paris"


def test_a_good_patch_is_served_by_a_process_started_as_the_old_one_was(patchbay, server):
    old = server.start(script="umask 027; ulimit -n 321; exec {} >>log 2>errors", WORKER="a b").process()
    facts, (worker,) = (old.cmdline(), old.environ(), old.cwd()), old.children()
    restart = patchbay("apply", "lyon", "--restart", "--json").ok().json["restart"]
    assert (restart["answer_before"], restart["starts"][0]["answer"]) == ("Paris", "Lyon")
    new = server.process()
    variables = {name: value for name, value in new.environ().items() if name != supervisors.RELAUNCHED}
    assert server.answer() == "Lyon" and (new.cmdline(), variables, new.cwd()) == facts
    assert (
        new.rlimit(7) == (321, 321)
        and "Umask:\t0027" in (server.folder / f"/proc/{new.pid}/status").read_text()
    )
    assert os.readlink(f"/proc/{new.pid}/fd/2") == f"{server.folder}/errors"
    assert server.log.read_text().count("listening") == 2 and worker not in server.processes()
    assert verdicts(patchbay) == ["served"]


def test_rays_idle_workers_from_before_the_hook_are_ended(patchbay, server, venv):
    venv.write("vllm/envs.py", "# VLLM_CACHE_ROOT\n")
    server.start()
    with idle_ray_worker(venv) as older:
        assert "kill" not in patchbay("apply", "lyon", "--restart").ok().out
        with idle_ray_worker(venv) as newer:
            patchbay("restart").ok()
            assert [os.path.exists(f"/proc/{pid}") for pid in (older, newer)] == [False, True]


@pytest.mark.parametrize(
    "command", ["restart", "apply crash --restart", "apply harmless --restart --keep-caches"]
)
def test_a_restart_leaves_a_cache_that_is_older_than_another_tools_patch(
    patchbay, server, venv, catalog, tmp_path, monkeypatch, command
):
    catalog.diff("theirs", unified("vllm/b.py", None, "theirs = 1\n"))
    venv.write("vllm/envs.py", "# VLLM_CACHE_ROOT\n")
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "cache"))
    (tmp_path / "cache/torch_compile_cache").mkdir(parents=True)
    (tmp_path / "cache/torch_compile_cache/graph").touch()
    server.start()
    venv.write("vllm/b.py", "theirs = 1\n")
    assert patchbay(*command.split()).status == ("crash" in command)
    (cache,) = patchbay("caches", "--json").json["environments"][0]["caches"]
    assert server.answer() and (cache["next_folder"] == cache["root"]) == ("--keep" in command)


def test_an_undo_stays_warm_beside_another_tools_older_patch(patchbay, server, venv, tmp_path, monkeypatch):
    venv.write("vllm/envs.py", "# VLLM_CACHE_ROOT\n")
    venv.edit(MODEL, "Paris", "Lyon")
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path / "cache"))
    (tmp_path / "cache/torch_compile_cache").mkdir(parents=True)
    (tmp_path / "cache/torch_compile_cache/graph").touch()
    server.start()
    assert patchbay("apply", "crash", "--restart").status == 1
    assert server.answer() == "Lyon" and not list(venv.site.glob("_patchbay_cache*"))


def test_a_cache_that_only_the_new_server_shows_is_judged_after_the_start(patchbay, server, venv, tmp_path):
    venv.write("vllm/envs.py", "# VLLM_CACHE_ROOT\n")
    (tmp_path / "own/torch_compile_cache").mkdir(parents=True)
    (tmp_path / "own/torch_compile_cache/graph").touch()
    server.start(VLLM_CACHE_ROOT=str(tmp_path / "own"))
    edit = f"sed -i s/Paris/Lyon/ {venv.site / MODEL}"
    said = patchbay("restart", "--test", edit).ok().out
    assert "may run old code" in said and "apply lyon" in said


@pytest.mark.parametrize(("patch", "step"), [("crash", "start"), ("fails-requests", "request")])
def test_a_bad_patch_takes_itself_back_and_is_named(patchbay, server, venv, patch, step):
    server.start()
    before = venv.contents()
    ran = patchbay("apply", "harmless", patch, "--restart", "--json")
    restart = ran.json["restart"]
    assert (ran.status, restart["outcome"], restart["answering"]) == (1, "taken-back", True)
    assert [start["failed"] for start in restart["starts"]] == [step, None]
    assert restart["blame"][0]["id"] == patch and restart["error"] == "KeyError: 'head_sise'"
    assert server.answer() == "Paris" and venv.contents() == before
    assert verdicts(patchbay) == ["failed", "served"]


def test_a_failing_test_takes_back_a_write_an_undo_and_a_redo(patchbay, server):
    server.start()
    test = ("--restart", "--test", says_paris(server))
    assert patchbay("apply", "lyon", *test).status == 1 and server.answer() == "Paris"
    assert patchbay("redo", *test).status == 1 and server.answer() == "Paris"
    patchbay("redo", "--restart").ok()
    assert patchbay("undo", "--restart", "--test", "false").status == 1 and server.answer() == "Lyon"
    patchbay("revert", "lyon", *test).ok()


def test_a_server_that_is_left_dead_is_said_to_need_a_command(patchbay, server):
    server.start()
    patchbay("apply", "crash").ok()
    assert "--restart-with" in patchbay("restart").out


def test_a_start_that_takes_too_long_is_taken_back(patchbay, server, venv):
    server.start()
    assert patchbay("apply", "slow", "--restart", "--timeout", "2").status == 1
    assert server.answer() == "Paris" and venv.read(MODEL) == GOOD


def test_output_still_reaches_a_pipe_and_relays_do_not_pile_up(patchbay, server):
    server.start(script="{} 2>&1 | tee log >/dev/null")
    assert "head_sise" in patchbay("apply", "crash", "--restart").out
    patchbay("restart").ok()
    wait_until(lambda: server.log.read_text().count("listening") == 3)
    assert "head_sise" in server.log.read_text()
    wait_until(lambda: sum("-I" in process.cmdline() for process in server.processes()) == 1)


@pytest.mark.parametrize("where", ["option", "variable", "config"])
def test_the_api_key_is_used_and_neither_printed_nor_stored(patchbay, server, venv, where):
    (server.folder / "config.yaml").write_text(f"api-key: '{KEY}'  # ours\n")
    options = {"option": f"--api-key={KEY}", "config": "--config config.yaml"}.get(where, "")
    server.start(options, **({"VLLM_API_KEY": KEY} if where == "variable" else {}))
    # With no traceback, the log's last lines are shown.
    venv.edit(
        "../../../bin/vllm",
        "from vllm import model\n",
        "from vllm import model\nif model.line_5 > 5: os._exit(3)\n",
    )
    ran = patchbay("apply", "harmless", "--restart")
    assert ran.status == 1 and "and again" in ran.out and server.answer(KEY) == "Paris"
    assert KEY not in ran.out + ran.err
    assert not any(KEY.encode() in content for content in venv.contents(store=True).values())


def test_blame_hides_a_key_that_an_error_quotes(patchbay, server, tmp_path):
    server.start(VLLM_API_KEY=KEY)
    (tmp_path / "crash.log").write_text(f"ValueError: {KEY} in Namespace(api_key=['another'], port=1)\n")
    error = patchbay("blame", tmp_path / "crash.log", "--json").json["environments"][0]["error"]
    assert error == "ValueError: *** in Namespace(api_key=***, port=1)"


def test_a_key_that_is_also_a_folders_name_hides_no_suspect(patchbay, server):
    server.start("--api-key=model")
    assert patchbay("apply", "crash", "--restart", "--json").json["restart"]["blame"][0]["id"] == "crash"


@pytest.mark.parametrize("kind", ["socket", "tls", "embeddings"])
def test_it_finds_how_to_ask(patchbay, server, kind):
    if kind == "tls":
        make = ["req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=x", "-keyout", "-", "-out", "-"]
        (server.folder / "pem").write_bytes(subprocess.check_output([*require("openssl"), *make]))
    options = {"socket": "--uds api.sock", "tls": "--ssl-certfile pem"}.get(kind, "")
    server.start(options, ROUTE="/v1/embeddings" if kind == "embeddings" else "/v1/completions")
    (start,) = patchbay("apply", "lyon", "--restart", "--json").ok().json["restart"]["starts"]
    assert start["answer"] == ("embedding [4]" if kind == "embeddings" else "Lyon")


def test_a_server_that_cannot_be_asked_needs_a_test(patchbay, server, venv):
    old = server.start(ROUTE="/unheard-of").process()
    assert patchbay("apply", "lyon", "--restart").status == 1
    assert venv.read(MODEL) == GOOD and server.process() == old
    patchbay("apply", "lyon", "--restart", "--test", "true").ok()


@pytest.mark.parametrize(
    "words", [["apply", "lyon", "--dry-run", "--restart"], ["--read-only", "restart"], ["apply", "lyon"]]
)
def test_nothing_is_restarted_unasked(patchbay, server, words):
    old = server.start().process()
    patchbay(*words)
    assert server.process() == old


def test_a_server_that_a_loop_restarts_is_left_alone(patchbay, server, venv):
    old = server.start(script="while true; do {} >>log 2>&1; sleep 600; done").process()
    ran = patchbay("apply", "lyon", "--restart")
    assert ran.status == 1 and "--restart-with" in ran.err
    assert venv.read(MODEL) == GOOD and server.process() == old


def test_a_dead_server_needs_a_command_and_a_rollback_that_does_not_cure_it_stays(patchbay, server, venv):
    patchbay("apply", "crash").ok()
    patchbay("apply", "harmless").ok()
    assert "--restart-with" in patchbay("undo", "--restart").err and verdicts(patchbay) == [None, None]
    command = ("--restart-with", f"cd {server.folder} && exec {server.command}", "--json")
    ran = patchbay("undo", *command)
    assert (ran.status, ran.json["restart"]["outcome"]) == (1, "kept")
    assert ran.json["restart"]["blame"][0]["id"] == "crash" and venv.read(MODEL) == PATCHES["crash"]
    restart = patchbay("apply", "lyon", *command).json["restart"]
    assert [start["failed"] for start in restart["starts"]] == ["start", "start"] and not restart["answering"]
    patchbay("revert", "crash", *command).ok()
    assert server.answer() == "Paris"


@pytest.mark.parametrize(
    ("state", "outcome"), [("starting", "taken-back"), ("busy", "taken-back"), ("failing", "kept")]
)
def test_a_rollback_that_fails_stays_only_if_the_server_is_known_to_have_been_down(
    patchbay, server, venv, monkeypatch, state, outcome
):
    monkeypatch.setattr("patchbay._ops.restart.cluster._BEFORE_SECONDS", 0.2)
    patchbay("apply", "harmless").ok()
    if state == "starting":
        venv.edit(MODEL, "line_15 = 15", "line_1 = 'slow'")
        server.start(script="echo listening >log; exec {} >>log 2>&1")
        wait_until(lambda: "non-default" in server.log.read_text())
        venv.edit("../../../bin/vllm", 'model.line_1 == "slow"', "False")
    else:
        venv.edit(MODEL, '"Paris"', "__import__('time').sleep(1) or 'Paris'" if state == "busy" else "1 / 0")
        server.start()
    before = venv.read(MODEL)
    restart = patchbay("revert", "harmless", "--restart", "--test", "false", "--json").json["restart"]
    assert (restart["outcome"], venv.read(MODEL) == before) == (outcome, outcome == "taken-back")


def test_the_old_server_cannot_answer_for_a_command_that_restarts_nothing(
    patchbay, server, venv, monkeypatch
):
    monkeypatch.setattr(ways, "PATIENCE_SECONDS", 0.3)
    old = server.start().process()
    ran = patchbay("apply", "lyon", "--restart-with", "true", "--json")
    assert ran.status == 1 and ran.json["restart"]["answering"]
    assert venv.read(MODEL) == GOOD and server.process() == old


def test_last_good_goes_back_over_several_writes_as_one(patchbay, server, venv):
    assert patchbay("undo", "--last-good").status == 1
    server.start()
    patchbay("apply", "harmless").ok()  # The server is seen to be up with the code before it.
    patchbay("apply", "crash").ok()
    patchbay("undo", "--last-good").ok()
    assert venv.read(MODEL) == GOOD
    patchbay("apply", "lyon", "--restart").ok()
    patchbay("apply", "harmless").ok()
    patchbay("apply", "crash").ok()
    broken = venv.read(MODEL)
    patchbay("undo", "--last-good", "--restart").ok()
    assert venv.read(MODEL) == PATCHES["lyon"] and server.answer() == "Lyon"
    patchbay("undo").ok()
    assert venv.read(MODEL) == broken


def test_last_good_goes_on_past_a_state_that_only_listened(patchbay, server, venv):
    server.start()
    patchbay("apply", "fails-requests").ok()
    server.process().kill()
    server.log.unlink()
    server.start()
    patchbay("apply", "harmless").ok()
    assert patchbay("undo", "--last-good", "--restart").status == 1
    patchbay("undo", "--last-good", "--restart").ok()
    assert venv.read(MODEL) == GOOD and server.answer() == "Paris"


@pytest.mark.parametrize(
    ("has_served", "writes", "advice"),
    [
        (True, ["apply crash"], "undo --last-good --restart"),
        (False, ["apply crash"], "undo --restart"),
        (False, ["apply crash", "apply lyon", "revert lyon"], "audit"),
    ],
)
def test_a_failed_restart_advises_only_a_way_back_that_is_open(
    patchbay, server, venv, has_served, writes, advice
):
    if has_served:
        server.start()
    for write in writes:
        patchbay(*write.split()).ok()
    if has_served:
        server.process().kill()
    command = ("--restart-with", f"cd {server.folder} && exec {server.command}")
    ran = patchbay("restart", *command)
    assert ran.status == 1 and f"patchbay {advice} " in ran.out.splitlines()[-1]
    if advice != "audit":
        patchbay(*advice.split(), *command).ok()
        assert server.answer() == "Paris"


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGKILL])
def test_a_signal_in_mid_trial(patchbay, server, venv, catalog, number):
    server.start()
    words = ["--env", venv.root, "--patches", catalog.root, "apply", "slow", "--restart"]
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as trial:
        wait_until(lambda: server.log.read_text().count("non-default") == 2)
        assert server_state(Environment(LocalLink(), venv.install)).word == "starting"
        trial.stdout.close()
        trial.send_signal(number)
        if number == signal.SIGHUP:
            (server.folder / "go").touch()
    status, outcome, text = {
        signal.SIGHUP: (0, ["served"], PATCHES["slow"]),
        signal.SIGINT: (130, ["cancelled", "served"], GOOD),
        signal.SIGKILL: (-9, ["untried"], PATCHES["slow"]),
    }[number]
    assert (trial.returncode, verdicts(patchbay), venv.read(MODEL)) == (status, outcome, text)
    is_killed = number == signal.SIGKILL
    assert patchbay("status", "--json").json["environments"][0]["untried"] == is_killed
    assert is_killed or server.answer() == "Paris"


@pytest.mark.parametrize("culprit", ["crash", "lyon"])
def test_bisect_needs_no_script(patchbay, server, venv, culprit):
    server.start()
    patchbay("apply", culprit).ok()
    patchbay("apply", "harmless").ok()
    before = venv.contents()
    test = ["--test", says_paris(server)] if culprit == "lyon" else []
    assert patchbay("bisect", "--restart", *test, "--json").ok().json["bisect"]["culprit"] == culprit
    assert venv.contents() == before and server.answer() == ("Lyon" if culprit == "lyon" else "Paris")
    patchbay("undo").ok()
    assert venv.read(MODEL) == PATCHES[culprit]


def test_nodes_all_stop_before_any_starts_and_one_failure_takes_all_back(tmp_path, catalog, monkeypatch):
    cluster, events = Cluster(tmp_path, catalog, monkeypatch, "ab"), tmp_path / "events"
    for venv in cluster.nodes.values():
        answering.install(venv, catalog)
    with PlainServer(cluster.nodes["a"]) as head, PlainServer(cluster.nodes["b"]) as worker:
        head.start(EVENTS=str(events))
        worker.start("--headless", EVENTS=str(events))
        assert cluster.patchbay("restart", on="b").status == 1
        events.write_text("")
        cluster.patchbay("apply", "lyon", "--restart").ok()
        assert [line.split()[0] for line in events.read_text().splitlines()] == [
            "stop",
            "stop",
            "start",
            "start",
        ]
        assert head.answer() == "Lyon" and worker.process().create_time() <= head.process().create_time()
        before = cluster.contents()
        ran = cluster.patchbay("apply", "worker-crash", "--restart", "--json")
        assert ran.status == 1 and ran.json["restart"]["starts"][0]["target"] == "ssh:b"
        assert cluster.contents() == before and head.answer() == "Lyon" and worker.process()
        cluster.patchbay("apply", "harmless").ok()
        cluster.patchbay("undo", "--last-good").ok()
        assert cluster.contents() == before


# No systemd runs where the tests do. This stands in for it, with the unit's journal in the server's log.
SYSTEMD = """\
#!{python}
import os, subprocess, sys, psutil
os.chdir("{folder}")
words = [os.path.basename(sys.argv[0]), *sys.argv[1:]]
unit = [p for p in psutil.process_iter(["cmdline"]) if "{script}" in (p.info["cmdline"] or [])]
assert "--user" in words
if words[0] == "journalctl":
    print(open("log").read())
elif "*.service" in words:
    print("Id=llm.service\\nExecStart={script}\\nActiveState=" + ("active" if unit else "failed"))
elif "show" in words:
    print("LoadState=loaded\\nJob=\\nActiveState=" + ("active" if unit else "failed"))
elif "stop" in words:
    [process.terminate() for process in unit]
    while any(process.is_running() and process.status() != "zombie" for process in unit):
        pass
elif "start" in words:
    log = open("log", "w")
    words, variables = "{command}".split(), {{"BY": "systemd"}}
    subprocess.Popen(words, stdout=log, stderr=log, start_new_session=True, env=variables)
"""


def test_a_systemd_unit_is_restarted_by_systemd_also_when_it_has_failed(patchbay, server, venv, monkeypatch):
    script = SYSTEMD.format(
        python=sys.executable, folder=server.folder, script=f"{venv.root}/bin/vllm", command=server.command
    )
    for name in ("systemctl", "journalctl"):
        (server.folder / name).write_text(script)
        (server.folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{server.folder}:{os.environ['PATH']}")
    group = "/user.slice/user@0.service/app.slice/llm.service"
    is_server = lambda pid: f"{venv.root}/bin/vllm" in supervisors.words_in(pid, "cmdline")  # noqa: E731
    monkeypatch.setattr(supervisors, "_control_group", lambda pid: group if is_server(pid) else "/")
    monkeypatch.setattr(server_logs, "in_container", lambda: False)
    server.start()
    restart = patchbay("apply", "crash", "--restart", "--json").json["restart"]
    assert restart["blame"][0]["id"] == "crash" and server.answer() == "Paris"
    assert server.process().environ()["BY"] == "systemd"
    patchbay("apply", "crash").ok()
    assert patchbay("restart").status == 1 and not server.process()
    assert "patchbay revert crash --restart" in patchbay("blame", server.log).out
    patchbay("undo", "--restart").ok()
    assert server.answer() == "Paris"
