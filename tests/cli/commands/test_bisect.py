import os
import shlex
import signal
import subprocess

import psutil
import pytest

from patchbay._ops.bisect import HealthCheck, bisect
from patchbay._ops.dialogue import CancelledError
from patchbay._ops.environments import Scope
from tests.support.cluster import Cluster, changing_line
from tests.support.command import COMMAND
from tests.support.programs import wait_until
from tests.support.venvs import Venv, numbered, unified
from tests.support.watching import Watcher

LINES = range(4, 40, 4)
IDS = [f"p{line:02}" for line in LINES]


@pytest.fixture
def nine(catalog, patchbay):
    for patch_id, line in zip(IDS, LINES, strict=True):
        catalog.diff(patch_id, changing_line(line))
    patchbay("apply", *IDS).ok()


def has(venv, line):
    return f"grep -q 'line_{line} = 1000' {shlex.quote(str(venv.site / 'vllm/a.py'))}"


def search(patchbay, script, *options):
    return patchbay("bisect", "--json", *options, "--", "sh", "-c", script)


def whole_state(venv):
    status = os.stat(venv.site / "vllm/a.py")
    return venv.contents(store=True), status.st_ino, status.st_mtime_ns


def is_gone(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("line", [4, 20, 24, 36])
def test_the_culprit_is_found_in_few_runs_and_nothing_is_changed(nine, patchbay, venv, line):
    before = whole_state(venv)
    found = search(patchbay, f"! {has(venv, line)}").ok().json["bisect"]
    assert found["culprit"] == f"p{line:02}" and len(found["runs"]) <= 2 + 4
    assert whole_state(venv) == before


def test_no_run_has_a_patch_without_what_it_needs_or_rests_on(patchbay, catalog, venv):
    base = numbered(40).replace("line_10 = ", "line_10 = 1000 + ")
    catalog.diff("z-base", changing_line(10))
    catalog.diff("m-cover", unified("vllm/a.py", base, base.replace("1000 + 10", "1000 + 11")))
    manifest = 'needs = ["m-cover"]\n[[edit]]\nkind = "diff"\nfrom = "x.diff"'
    catalog.folder("a-needy", manifest, {"x.diff": changing_line(30)})
    patchbay("apply", "z-base", "a-needy").ok()
    ran = search(patchbay, f"! grep -q '1000 + 11' {venv.site}/vllm/a.py").ok()
    assert ran.json["bisect"]["culprit"] == "m-cover"
    assert all(
        run["applied"] == ["z-base", "m-cover", "a-needy"][: len(run["applied"])]
        for run in ran.json["bisect"]["runs"]
    )
    said = patchbay("bisect", "--", "sh", "-c", f"! grep -q '1000 + 11' {venv.site}/vllm/a.py").out
    patchbay(*said.split("Take it off with: patchbay ")[1].split()).ok()
    assert venv.read("vllm/a.py") == base


def test_the_command_can_ask_patchbay_what_is_on(nine, patchbay, venv, catalog):
    status = shlex.join(
        [*COMMAND, f"--env={venv.root}", f"--patches={catalog.root}", "status", "p12", "--json"]
    )
    assert search(patchbay, f"{status} | grep -q pristine").ok().json["bisect"]["culprit"] == "p12"


def test_python_never_runs_the_bytecode_of_another_trial(patchbay, catalog, venv, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    shipped = numbered(40)
    for line in (10, 20, 30):  # Each keeps the file's size, which is all that a .pyc checks within a second.
        catalog.diff(f"p{line}", unified("vllm/a.py", shipped, shipped.replace(f"= {line}\n", "= 99\n")))
    patchbay("apply", "p10", "p20", "p30").ok()
    check = [venv.python, "-c", "import vllm.a; assert vllm.a.line_20 == 20"]
    assert patchbay("bisect", "--json", "--", *check).ok().json["bisect"]["culprit"] == "p20"
    assert subprocess.run(check, capture_output=True).returncode == 1


def test_a_patch_that_someone_else_applied_is_tried_too(patchbay, catalog, venv):
    catalog.diff("theirs", changing_line(8))
    venv.edit("vllm/a.py", "line_8 = ", "line_8 = 1000 + ")
    venv.edit("vllm/a.py", "line_30 = 30", "line_30 = 'by hand'")
    before = whole_state(venv)
    assert search(patchbay, f"! {has(venv, 8)}").ok().json["bisect"]["culprit"] == "theirs"
    assert whole_state(venv) == before


def test_states_that_cannot_be_told_apart_leave_several_suspects(nine, patchbay, venv):
    ran = search(patchbay, f"{has(venv, 20)} && exit 1; {has(venv, 16)} && exit 125; exit 0")
    assert ran.status == 1 and ran.json["bisect"]["suspects"] == ["p16", "p20"]


def test_a_run_past_its_time_limit_is_a_failure(nine, patchbay, venv):
    ran = search(patchbay, f"! {has(venv, 36)} || sleep 600", "--timeout=1").ok()
    assert ran.json["bisect"]["culprit"] == "p36"


def test_a_server_that_a_run_leaves_behind_is_stopped(nine, patchbay, tmp_path):
    search(patchbay, f"sleep 600 & echo $! >{tmp_path}/pid")
    assert is_gone(tmp_path / "pid")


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


def test_with_nothing_applied_the_command_is_not_run(patchbay, tmp_path):
    ran = search(patchbay, f"touch {tmp_path}/ran")
    assert ran.status == 1 and "nothing to bisect" in ran.err and not (tmp_path / "ran").exists()


def test_a_command_that_edits_the_files_gives_no_verdict_and_its_edit_is_kept_aside(nine, patchbay, venv):
    before = venv.contents()
    ran = search(patchbay, f"{has(venv, 4)} && exit 1; echo 'mine = 1' >>{venv.site}/vllm/a.py")
    assert ran.status == 1 and "means nothing" in ran.err and "is kept as" in ran.err
    assert venv.contents() == before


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


def test_the_app_can_cancel_it(nine, venv, catalog):
    before, scope = whole_state(venv), Scope(str(venv.root), patches=[str(catalog.root)])
    check = HealthCheck(["sh", "-c", f"{has(venv, 4)} && exit 1; sleep 600"])
    with pytest.raises(CancelledError):
        bisect(
            scope.for_writing(), scope.catalog(), check, Watcher(cancel_when=lambda label, done: done == 1)
        )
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


@pytest.mark.parametrize("at_run", [1, 2, 3])
@pytest.mark.parametrize("new_text", [numbered(41), numbered(40)], ids=["changed", "unchanged"])
def test_an_upgrade_in_any_run_stops_it_and_is_left_alone(nine, patchbay, venv, tmp_path, at_run, new_text):
    upgrade = Venv(tmp_path / "upgrade")
    upgrade.ship({"vllm/a.py": new_text, "vllm/b.py": "new = 1\n"}, version="0.36.0")
    install = f"rm -r {venv.site}/vllm-*-info {venv.site}/vllm/a.py; cp -r {upgrade.site}/. {venv.site}"
    counted = f"echo >> {tmp_path}/runs; [ $(wc -l < {tmp_path}/runs) = {at_run} ]"
    ran = search(patchbay, f"if {counted}; then {install}; fi; ! {has(venv, 20)}")
    assert (ran.status, "vllm was replaced by another build" in ran.err) == (1, True)
    assert venv.contents() == upgrade.contents()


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
