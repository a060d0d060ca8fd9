import os
import shutil
import subprocess
import sys
import time

import pytest

from patchbay._target.discovery import vllm_processes
from patchbay._target.discovery.install_finder import at_path
from patchbay._target.discovery.vllm_processes import Attribution
from patchbay._transports.link import LocalLink, PsutilTable
from tests.support.programs import require
from tests.support.servers import (
    LOAD_LIBRARY,
    RETITLE,
    WAIT,
    add_setproctitle,
    console_script,
    serving,
    started,
)
from tests.support.venvs import Venv

ORPHAN = "import os, sys\nif os.fork(): os._exit(0)\n"


@pytest.fixture(
    params=[vllm_processes.serving, lambda install: Attribution(PsutilTable()).serving(install)],
    ids=["proc", "psutil"],
)
def running(request):
    return lambda venv: request.param(at_path(os.fspath(venv.root)))


@pytest.fixture
def pids(running):
    return lambda venv: [process.pid for process in running(venv)]


@pytest.fixture
def other(tmp_path):
    return Venv(tmp_path / "other")


def test_a_server_belongs_to_its_own_environment_until_it_ends(venv, other, pids):
    with serving(venv) as pid:
        assert (pids(venv), pids(other)) == ([pid], [])
    assert pids(venv) == []


def test_the_start_time_is_right_to_a_fraction_of_a_second(venv, running):
    before = time.time()
    with serving(venv):
        after = time.time()
        assert before - 0.03 <= running(venv)[0].started <= after + 0.01


def test_the_title_leaves_out_options_and_control_characters(venv, running):
    with started(console_script(venv), "serve", "some\x1b/model", "--api-key", "secret"):
        assert running(venv)[0].title == "vllm serve some /model"


@pytest.mark.parametrize("options", [["-m", "vllm.server"], ["-uX", "utf8", "-Bmvllm.server"]])
def test_a_module_is_traced_through_the_path_of_its_process(venv, other, pids, options):
    venv.write("vllm/server.py", WAIT)
    with started("python", *options, env={"PATH": f"{venv.root}/bin"}, cwd=venv.root) as pid:
        assert (pids(venv), pids(other)) == ([pid], [])


def test_a_relative_interpreter_is_taken_from_the_folder_of_its_process(venv, pids):
    venv.write("vllm/server.py", WAIT)
    with started("bin/python", "-m", "vllm.server", cwd=venv.root) as pid:
        assert pids(venv) == [pid]


def test_pythonpath_wins_over_the_interpreters_own_vllm(venv, other, pids):
    with started(console_script(venv), env={"PYTHONPATH": os.fspath(other.site)}) as pid:
        assert (pids(venv), pids(other)) == ([], [pid])


def test_any_script_that_has_loaded_vllms_library_counts(venv, other, pids):
    other.write("vllm/_C.abi3.so", "library")
    script = f"import sys\nsys.path.insert(0, {os.fspath(other.site)!r})\n{LOAD_LIBRARY}{WAIT}"
    with started(venv.python, "-c", script) as pid:
        (other.site / "vllm/_C.abi3.so").unlink()
        assert (pids(venv), pids(other)) == ([], [pid])


def test_a_library_in_a_shared_cache_does_not_mix_up_environments(venv, other, pids, tmp_path):
    cache = tmp_path / "archive-v0/abc/vllm"
    shutil.copytree(venv.site / "vllm", cache)
    (cache / "_C.abi3.so").write_text("library")
    for environment in (venv, other):
        (environment.site / "vllm/_C.abi3.so").symlink_to(cache / "_C.abi3.so")
    add_setproctitle(venv)
    with started(venv.python, "-c", LOAD_LIBRARY + RETITLE + WAIT) as pid:
        assert (pids(venv), pids(other)) == ([pid], [])


def test_a_retitled_worker_belongs_where_its_parent_does(venv, running):
    elsewhere = f"import sys\nsys.path += {sys.path!r}\n"
    body = f"import os, sys\nif os.fork(): sys.stdin.read()\n{elsewhere}{RETITLE}{WAIT}"
    with started(console_script(venv, body), "serve") as pid:
        titles = {process.pid: process.title for process in running(venv)}
        assert titles.pop(pid) == "VLLM::EngineCore"
        assert list(titles.values()) == ["vllm serve"]


def test_an_orphaned_worker_with_clobbered_variables_is_traced_by_its_libraries(venv, other, pids):
    add_setproctitle(venv)
    variables = {"VIRTUAL_ENV": os.fspath(venv.root)}
    with started(venv.python, "-c", ORPHAN + RETITLE + WAIT, env=variables) as pid:
        with open(f"/proc/{pid}/environ", "rb") as block:
            assert b"VIRTUAL_ENV" not in block.read()
        assert (pids(venv), pids(other)) == ([pid], [])


def test_programs_that_only_name_vllm_do_not_count(venv, pids):
    file = venv.site / "vllm/a.py"
    with (
        started("sh", "-c", "echo $$; read line", "vllm", file, cwd=venv.site),
        started(venv.python, "-c", f"# vllm serve\n{WAIT}", "-m", "vllm", file),
        started(console_script(venv, name="pip"), "install", "vllm"),
    ):
        assert pids(venv) == []


def test_patchbay_itself_does_not_count(venv, pids):
    venv.write("vllm/_C.abi3.so", "library")
    with started(console_script(venv, LOAD_LIBRARY + WAIT, name="patchbay")):
        assert pids(venv) == []


@pytest.mark.parametrize(
    "find",
    [lambda: vllm_processes.discover_all()[0], lambda: LocalLink().discover(None)],
    ids=["proc", "psutil"],
)
def test_an_environment_in_no_usual_place_is_found_while_it_serves(venv, find):
    assert venv.install not in find()[0]
    with serving(venv):
        assert venv.install in find()[0]


def test_discoverys_scan_is_reused_only_where_that_is_asked_for(venv):
    link = LocalLink()
    with serving(venv) as pid:
        link.discover(None)
    assert [process.pid for process in link.serving_at_discovery(venv.install)] == [pid]
    assert link.serving(venv.install) == []


def in_own_mounts(script, venv):
    require("unshare")
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    return started("unshare", *user, "--mount", "sh", "-c", f"{script}; exec {console_script(venv)}")


@pytest.mark.real
def test_a_process_that_has_another_folder_at_the_same_path_does_not_count(venv, other, pids):
    with in_own_mounts(f"mount --bind {other.site} {venv.site}", venv), in_own_mounts("true", venv) as same:
        assert pids(venv) == [same]


@pytest.mark.real
def test_a_process_whose_root_is_hidden_from_us_is_judged_by_its_mounts(venv, other):
    """With no capabilities, root may no more look into the process than another user may."""
    ask = (
        "import os, sys\nfrom patchbay._target.discovery import install_finder, vllm_processes\n"
        "assert not os.path.isdir(f'/proc/{sys.argv[2]}/root/')\n"
        "print(*(process.pid for process in vllm_processes.serving(install_finder.at_path(sys.argv[1]))))"
    )
    with in_own_mounts(f"mount --bind {other.site} {venv.site}", venv), in_own_mounts("true", venv) as same:
        confined = ["unshare", "--user", sys.executable, "-c", ask, venv.root, str(same)]
        assert subprocess.check_output(confined, text=True).split() == [str(same)]
