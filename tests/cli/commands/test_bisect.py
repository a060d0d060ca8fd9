import os
import re
import signal
import subprocess

import pytest

from tests.support.bisecting import IDS, apply_nine, has, is_gone, whole_state
from tests.support.cluster import Cluster, changing_line
from tests.support.command import COMMAND
from tests.support.programs import wait_until
from tests.support.venvs import numbered, unified


@pytest.fixture
def nine(catalog, patchbay):
    apply_nine(catalog, patchbay)


def search(patchbay, script, *options):
    return patchbay("bisect", "--json", *options, "--", "sh", "-c", script)


def test_transcript(nine, transcript, venv, snapshot):
    transcript("bisect", "--", "sh", "-c", f"! {has(venv, 20)}")
    transcript("bisect", "--", "true")
    # A run that ends at once shows no progress.
    assert re.sub(r"Run \d of about .*\n", "", transcript.text) == snapshot


def test_states_that_cannot_be_told_apart_leave_several_suspects(nine, patchbay, venv):
    ran = search(patchbay, f"{has(venv, 20)} && exit 1; {has(venv, 16)} && exit 125; exit 0")
    assert ran.status == 1 and ran.json["bisect"]["suspects"] == ["p16", "p20"]


def test_a_run_past_its_time_limit_is_a_failure(nine, patchbay, venv):
    ran = search(patchbay, f"! {has(venv, 36)} || sleep 600", "--timeout=1").ok()
    assert ran.json["bisect"]["culprit"] == "p36"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--", "true"], 1, "passes with 9 patches on"),
        (["--", "sh", "-c", "echo it broke; exit 7"], 1, "it broke"),
        (["--", "false"], 1, "fails even with every patch off"),
        (["--", "no such program"], 2, "Cannot run no such program"),
        (["--"], 2, "after --"),
        (["true"], 2, "after --"),
        (["--timeout=soon", "--", "true"], 2, "number of seconds"),
        (["--timeout=1000000", "--", "true"], 2, "below 1,000,000"),
        (["--read-only", "--", "false"], 1, "--read-only"),
    ],
)
def test_a_search_that_cannot_succeed_says_why(nine, patchbay, venv, words, status, message):
    before = whole_state(venv)
    ran = patchbay("bisect", *words)
    assert (ran.status, ran.out) == (status, "") and message in ran.err
    assert whole_state(venv) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_the_start_comes_back_after_any_signal(nine, patchbay, venv, catalog, tmp_path, number):
    before, pid = whole_state(venv), tmp_path / "pid"
    script = f"{has(venv, 4)} && exit 1; echo $$ >{pid}.new; mv {pid}.new {pid}; exec sleep 600"
    options = ["--env", venv.root, "--patches", catalog.root]
    process = subprocess.Popen(
        [*COMMAND, *options, "bisect", "--", "sh", "-c", script], stderr=subprocess.PIPE
    )
    wait_until(pid.exists)
    assert venv.read("vllm/a.py") == numbered(40)
    process.send_signal(number)
    said = process.communicate()[1].decode()
    if number == signal.SIGKILL:
        os.kill(int(pid.read_text()), signal.SIGKILL)
        patchbay("recover").ok()
    else:
        assert process.returncode == 130 and "as they were" in said and is_gone(pid)
    assert whole_state(venv) == before


def test_every_node_takes_part_in_each_run(tmp_path, catalog, monkeypatch):
    for line in (4, 8, 12):
        catalog.diff(f"p{line:02}", changing_line(line))
    cluster = Cluster(tmp_path, catalog, monkeypatch, "ab")
    cluster.patchbay("apply", "p04", "p08").ok()
    cluster.patchbay("apply", "p12", on="b").ok()
    before = [whole_state(venv) for venv in cluster.nodes.values()]
    script = " && ".join(f"! {has(venv, 8)}" for venv in cluster.nodes.values())
    assert search(cluster.patchbay, script).ok().json["bisect"]["culprit"] == "p08"
    assert [whole_state(venv) for venv in cluster.nodes.values()] == before


@pytest.mark.parametrize(("suspect", "culprit", "most_runs"), [(12, 12, 2), (12, 28, 6), (36, 4, 6)])
def test_the_suspect_of_a_log_is_tried_first(nine, patchbay, venv, tmp_path, suspect, culprit, most_runs):
    (tmp_path / "log").write_text(f'  File "/x/site-packages/vllm/a.py", line {suspect}, in <module>\n')
    found = search(patchbay, f"! {has(venv, culprit)}", "--log", tmp_path / "log").ok().json["bisect"]
    assert set(IDS) - set(found["runs"][1]["applied"]) == {f"p{suspect:02}"}
    assert found["culprit"] == f"p{culprit:02}" and len(found["runs"]) <= most_runs


def test_the_command_and_its_daemon_do_not_outlive_a_kill(nine, venv, catalog, tmp_path):
    script = f"(setsid sleep 600 & echo $! > {tmp_path}/daemon); echo $$ > {tmp_path}/a; mv a own; sleep 600"
    command = [*COMMAND, "--env", venv.root, "--patches", catalog.root, "bisect", "--", "sh", "-c", script]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        wait_until((tmp_path / "own").exists)
        assert not is_gone(tmp_path / "daemon")
        process.kill()
    wait_until(lambda: is_gone(tmp_path / "own") and is_gone(tmp_path / "daemon"))


def test_what_the_command_was_given_is_masked_in_its_output(nine, patchbay, venv, monkeypatch):
    monkeypatch.setenv("KEY", "inherited-canary")
    script = f'echo "keys: $KEY $0"; ! {has(venv, 4)}'
    ran = patchbay("bisect", "--json", "--", "sh", "-c", script, "given-canary").ok()
    assert "keys: ${KEY} ***" in ran.out + ran.err and "canary" not in ran.out + ran.err


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_folder_that_a_patch_added_is_gone_during_a_trial(patchbay, catalog, venv, is_killed):
    added = ("vllm/new/deep/m.py", "vllm/new/n.py", "vllm/beside.py")
    catalog.diff("adds", "".join(unified(path, None, "M = 1\n") for path in added))
    catalog.diff("other", changing_line(4))
    patchbay("apply", "other", "adds").ok()
    (venv.site / "vllm/new").chmod(0o750)
    before = venv.contents()
    fails_with_it = f"! {venv.python} -B -c 'import vllm.new'"
    if is_killed:
        words = [f"--env={venv.root}", f"--patches={catalog.root}", "bisect", "--", "sh", "-c"]
        ran = subprocess.run([*COMMAND, *words, f"{fails_with_it} && kill -9 $PPID"], capture_output=True)
        assert ran.returncode == -signal.SIGKILL and not (venv.site / "vllm/new").exists()
        patchbay("recover").ok()
    else:
        assert search(patchbay, fails_with_it).ok().json["bisect"]["culprit"] == "adds"
    assert venv.contents() == before and (venv.site / "vllm/new").stat().st_mode & 0o777 == 0o750
