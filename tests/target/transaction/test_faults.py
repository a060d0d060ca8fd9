"""Stops the real command at every call that changes the disk."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import Install
from patchbay._target.core.requests import Change, Request
from patchbay._target.discovery.vllm_processes import ProcFiles
from patchbay._target.store import history
from patchbay._target.transaction import phases
from patchbay._transports.link import PsutilTable
from tests.support.command import COMMAND
from tests.support.compiling import ENVS
from tests.support.faults import CRASHED, traced, traced_fork
from tests.support.venvs import numbered, unified
from tests.support.writes import tree, without_store

pytestmark = pytest.mark.real

# A look for servers opens files for each process on the machine, and strace would count those calls.
MAIN = """\
import sys, patchbay
from patchbay._target.discovery.vllm_processes import ProcFiles
ProcFiles.pids = lambda self: []
sys.exit(patchbay.main())
"""
SCENARIOS = {
    # What comes first, where it is killed if anywhere, and the command under test.
    "apply": ([], None, ["apply", "several"]),
    "revert": (["apply", "several"], None, ["revert", "several"]),
    "undo": (["apply", "several"], None, ["undo"]),
    "recover that rolls back": (["apply", "several"], ("rename", "state.json"), ["recover"]),
    "recover that finishes": (["apply", "several"], ("unlink", ".old"), ["recover"]),
}
# Turns a file into a folder, a folder into a file, and a file into a program.
RESHAPING = (
    unified("vllm/data", "d\n", None)
    + unified("vllm/data/deep/x", None, "x\n")
    + unified("vllm/old/b.py", "b = 1\n", None)
    + unified("vllm/old", None, "o\n")
    + "diff --git a/vllm/s.sh b/vllm/s.sh\nold mode 100644\nnew mode 100755\n"
)


class Rig:
    """One scenario, which can be run again and again from the same start."""

    def __init__(self, venv, catalog, patchbay, folder, scenario, reshaping=False, hooked=False):
        self.venv, self.patchbay, self.log = venv, patchbay, folder / "trace"
        self.options = ["--env", venv.root, "--patches", catalog.root]
        self.start = folder / "start"
        edited = numbered(40).replace("line_5 = 5", "line_5 = 'five'")
        adding_and_removing = unified("vllm/new/c.py", None, "c = 1\n") + unified(
            "vllm/old/b.py", "b = 1\n", None
        )
        catalog.diff(
            "several",
            unified("vllm/a.py", numbered(40), edited) + (RESHAPING if reshaping else adding_and_removing),
        )
        venv.ship(
            {"vllm/a.py": numbered(40), "vllm/old/b.py": "b = 1\n", "vllm/data": "d\n", "vllm/s.sh": ""}
            | ({"vllm/envs.py": ENVS} if hooked else {})  # which brings the cache hook
        )
        (venv.site / "vllm/a.py").chmod(0o664)
        self.outcomes = {"pristine": self.files()}
        patchbay("apply", "several").ok()
        self.outcomes["patched"] = self.files()
        patchbay("undo").ok()
        shutil.rmtree(venv.site / ".patchbay")
        first, killed_at, self.arguments = SCENARIOS[scenario]
        venv.write("vllm/__pycache__/a.cpython-39.pyc", "stale")
        if killed_at:
            self.save()
            _, calls = self.run(arguments=first)
            call = next(c for c in calls if c.kind == killed_at[0] and c.paths[-1].endswith(killed_at[1]))
            self.run(f"{call.name}:signal=KILL:when={call.ordinal}", first)
            assert self.status()[1]
        elif first:
            patchbay(*first).ok()
        self.save()
        self.before = None if killed_at else self.status()[0]
        patchbay(*self.arguments).ok()  # Here, so that no fork has anything left to import.
        status, self.calls = self.run()
        assert status == 0
        self.after = self.status()[0]
        assert self.after != self.before

    def save(self):
        shutil.rmtree(self.start, ignore_errors=True)
        subprocess.run(["cp", "-a", self.venv.site, self.start], check=True)

    def reset(self):
        shutil.rmtree(self.venv.site)
        subprocess.run(["cp", "-a", self.start, self.venv.site], check=True)

    def run(self, inject=None, arguments=None):
        def command():
            return self.patchbay(*(arguments or self.arguments)).status

        self.reset()
        return traced_fork(command, self.venv.site, self.log, inject)

    def run_as_program(self, inject=None):
        """For a signal, which depends on the handlers that a process starts with."""
        self.reset()
        command = [sys.executable, "-c", MAIN, *self.options, *self.arguments]
        return traced(command, self.venv.site, self.log, inject)

    def files(self):
        found = without_store(tree(self.venv.site))
        return {path: facts for path, facts in found.items() if "__pycache__" not in path}

    def status(self):
        ran = self.patchbay("status", "several", "--json")
        return ran.patches["several"]["state"], ran.json["environments"][0]["interrupted"]

    def check(self, status):
        """What must hold however the command ended."""
        assert status != CRASHED
        found = self.files()
        for path in ("vllm/a.py", "vllm/new/c.py", "vllm/old/b.py", "vllm/data/deep/x", "vllm/s.sh"):
            assert found.get(path) in [files.get(path) for files in self.outcomes.values()], "a torn file"
        if found["vllm/a.py"] != self.outcomes["pristine"]["vllm/a.py"]:
            hook = [path for path in self.outcomes["patched"] if "patchbay_cache" in path]
            assert all(path in found for path in hook), "patched code without the cache hook"
        state, interrupted = self.status()
        if interrupted:
            assert status in (3, -signal.SIGKILL)
            assert self.patchbay("status", "--check").status == 1
        else:
            assert found == self.outcomes[state]
            assert status != 3
        if status in (0, 1):
            assert state == (self.before if status else self.after)
        self.patchbay("recover").ok()
        settled, still_interrupted = self.status()
        assert not still_interrupted
        assert settled in (self.before, self.after)
        assert self.files() == self.outcomes[settled]
        assert not list(self.venv.site.rglob("*.new"))
        assert not (self.venv.site / ".patchbay/rescued").exists()
        assert settled == "pristine" or not list(self.venv.site.rglob("*.pyc"))
        ledger = history.ledger(self.venv.install)
        assert (ledger.damage, "several" in ledger.remembered) == ((), settled == "patched")
        if settled == "patched":
            self.patchbay("undo").ok()
            assert self.files() == self.outcomes["pristine"]
        return interrupted

    def sweep(self, faults_at):
        count = 0
        for call in self.calls:
            for fault in faults_at(call):
                try:
                    status, calls = self.run(f"{call.name}:{fault}")
                    (hit,) = [one for one in calls if one[:2] == call[:2]]
                    assert self.calls.index(call) == calls.index(hit), "the fault hit another call"
                    assert "INJECTED" in hit.text or "signal" in fault, "the fault missed its call"
                    assert "KILL" not in fault or (status, calls[-1]) == (-signal.SIGKILL, hit)
                    self.check(status)
                except (AssertionError, ValueError) as error:
                    raise AssertionError(f"{fault} at {call}") from error
                count += 1
        return count


@pytest.fixture
def rig(venv, catalog, patchbay, tmp_path, monkeypatch):
    for table in (ProcFiles, PsutilTable):  # as in MAIN
        monkeypatch.setattr(table, "pids", lambda self: [])
    return lambda *args, **options: Rig(venv, catalog, patchbay, tmp_path, *args, **options)


@pytest.fixture
def report(capsys, record_property):
    def say(what, count):
        record_property("fault_points", count)
        with capsys.disabled():
            print(f"\n{what}: survived {count} fault points")

    return say


@pytest.mark.parametrize("fault", ["signal=KILL", "error=ENOSPC", "error=EIO"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_fault_at_any_call_leaves_all_or_none(rig, report, scenario, fault):
    count = rig(scenario, hooked=fault == "signal=KILL").sweep(lambda call: [f"{fault}:when={call.ordinal}"])
    assert count >= 5
    report(f"{scenario}, {fault}", count)


@pytest.mark.parametrize(
    ("scenario", "fault"),
    [("apply", "signal=KILL"), ("undo", "error=EIO"), ("recover that rolls back", "signal=KILL")],
)
def test_a_fault_while_files_and_folders_change_places_leaves_all_or_none(rig, report, scenario, fault):
    def in_the_package(call):
        return [f"{fault}:when={call.ordinal}"] if "/vllm" in call.paths[-1] else []

    count = rig(scenario, reshaping=True).sweep(in_the_package)
    assert count >= 10
    report(f"reshaping, {scenario}, {fault}", count)


def test_a_disk_that_stays_broken_is_recovered_from_later(rig, report):
    def from_here_on(call):
        return [f"error=EIO:when={call.ordinal}+"] if call.kind in ("rename", "unlink", "fsync") else []

    report("undo, lasting EIO", rig("undo").sweep(from_here_on))


@pytest.mark.parametrize("name", ["HUP", "INT", "TERM"])
def test_a_signal_in_mid_write_needs_no_recovery(rig, report, name):
    apply = rig("apply")
    _, calls = apply.run_as_program()
    points = [call for call in calls if call.kind in ("rename", "link", "unlink")]
    for call in points:
        ran, _ = apply.run_as_program(f"{call.name}:signal={name}:when={call.ordinal}")
        assert ran.returncode in (-signal.Signals[f"SIG{name}"], 128 + signal.Signals[f"SIG{name}"]), call
        assert "Traceback" not in ran.stderr or ran.returncode == -signal.SIGINT
        assert not apply.check(ran.returncode), call
    report(f"apply, SIG{name}", len(points))


@pytest.mark.parametrize("scenario", ["apply", "revert", "undo", "recover that rolls back"])
def test_each_step_is_durable_before_the_next_relies_on_it(rig, venv, scenario):
    """Replays the trace, keeping what a power cut could still lose."""
    store = os.fspath(venv.site / ".patchbay")
    bytes_at_risk, names_at_risk = set(), set()
    barriers = []

    def lasts(path):
        return path not in bytes_at_risk and not any(f"{path}/".startswith(f"{n}/") for n in names_at_risk)

    for call in rig(scenario).calls:
        path = call.paths[-1]
        in_package = not path.startswith(store) and path != os.fspath(venv.site)
        if call.kind == "fsync":
            bytes_at_risk.discard(path)
            names_at_risk -= {name for name in names_at_risk if os.path.dirname(name) == path}
            continue
        if in_package:
            assert lasts(f"{store}/journal.json"), call
        if call.kind == "rename":
            assert call.paths[0] not in bytes_at_risk, call
            if in_package:
                saved = (f"{store}/objects", f"{store}/history")
                assert not [name for name in bytes_at_risk | names_at_risk if name.startswith(saved)], call
                barriers.append("swap")
            elif path.endswith("state.json"):
                assert (bytes_at_risk, names_at_risk - {call.paths[0]}) == (set(), set()), call
                barriers.append("commit")
        if call.kind == "unlink" and path.endswith(".old"):
            assert lasts(f"{store}/state.json"), call
        if call.kind == "unlink" and path.endswith("journal.json"):
            assert names_at_risk <= {f"{store}/state.json.new"}, call
            barriers.append("close")
        if call.kind == "rmdir":
            names_at_risk = {name for name in names_at_risk if not name.startswith(f"{path}/")}
        if call.kind in ("open", "write", "fchmod", "fchown"):
            bytes_at_risk.add(path)
        if call.kind in ("open", "rename", "link", "unlink", "mkdir", "rmdir"):
            names_at_risk.add(path)
    expected = ["swap"] * 2 if scenario.startswith("recover") else ["swap"] * 3 + ["commit"]
    assert barriers == [*expected, "close"]


def test_a_write_large_enough_for_threads_syncs_every_file_before_it_swaps_one(venv, catalog, tmp_path):
    catalog.diff("many", "".join(unified(f"vllm/d{n}/m.py", None, f"n = {n}\n") for n in range(150)))
    command = [*COMMAND, "--env", venv.root, "--patches", catalog.root, "apply", "many"]
    ran, calls = traced(command, venv.site, tmp_path / "trace")
    assert ran.returncode == 0, ran.stderr
    _, first_swap, *_, commit = (index for index, call in enumerate(calls) if call.kind == "rename")

    def paths(kind, stretch):
        return {call.paths[-1] for call in stretch if call.kind == kind}

    assert len(paths("open", calls)) > 300
    assert paths("open", calls) <= paths("fsync", calls[:first_swap])
    swapped = calls[first_swap:commit]
    assert set(map(os.path.dirname, paths("rename", swapped))) <= paths("fsync", swapped)


@pytest.mark.parametrize("fault", ["signal=KILL", "error=EIO"])
def test_a_file_that_a_container_mounts_is_whole_and_keeps_its_inode_after_any_fault(tmp_path, report, fault):
    """The host's half of a write to a container. An open file holds its inode, as a mount does."""
    folder, old, new = tmp_path / "overlay", b"old = 1\n" * 9, b"new = 2\n"
    host = Install(str(folder), f"{folder}/vllm", None, None, None, False, True, is_on_host=True)
    request = Request("restore", "restore a.py", (), (Change("a.py", old, new),), {})

    def write():
        try:
            phases.commit(host, request)
        except PatchbayError as error:
            return error.exit_status
        return 0

    def run(inject=None):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        (folder / "a.py").write_bytes(old)
        with open(folder / "a.py", "rb") as mounted:
            status, calls = traced_fork(write, folder, tmp_path / "trace", inject)
            assert (folder / "a.py").read_bytes() in (old, new), inject
            phases.recover(host)
            wanted = new if history.entries(host, None) else old
            assert (folder / "a.py").read_bytes() == mounted.read() == wanted, inject
            assert os.path.samestat(os.fstat(mounted.fileno()), os.stat(folder / "a.py")), inject
        assert status not in (0, 1) or wanted == (old if status else new), inject
        assert set(os.listdir(folder)) <= {"a.py", ".patchbay"}, inject
        return calls

    calls = [call for call in run() if ".patchbay/" not in call.paths[-1] or call.kind == "rename"]
    for call in calls:
        run(f"{call.name}:{fault}:when={call.ordinal}")
    assert len(calls) >= 10
    report(f"a mounted file, {fault}", len(calls))
