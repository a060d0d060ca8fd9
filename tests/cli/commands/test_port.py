import json
import os
import pty
import shutil
import subprocess
import sys

import pytest

from patchbay._ops.user_folders import state_dir
from tests.support.cluster import Cluster
from tests.support.command import COMMAND, run_patchbay
from tests.support.index import Index
from tests.support.porting import HELPER, PATH, WORKER, changed
from tests.support.venvs import Venv, unified

LONGER = ("timeout=10", "timeout=60")
COMMAS = ('" ".join', '", ".join')
NEARBY = ("config.timeout", "config.timeout_s")  # in the context of LONGER
ADJACENT = ("config.retries", "config.attempts")
CLASHING = ("timeout=10", "timeout=30")


@pytest.fixture(autouse=True)
def index(monkeypatch):
    with Index(monkeypatch) as server:
        yield server


@pytest.fixture(autouse=True)
def ship(venv):
    def ship(version, *pairs, **others):
        venv.ship({PATH: changed(WORKER, *pairs), "vllm/b.py": HELPER, **others}, version)

    ship("0.1.0")
    return ship


def diff(*pairs, old=WORKER):
    return unified(PATH, old, changed(old, *pairs))


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def state(patchbay, patch_id="fix"):
    return patchbay("status", "--json").patches[patch_id]["state"]


def outcomes(ran):
    return [hunk["outcome"] for hunk in ran.json["port"][0]["hunks"]]


@pytest.fixture
def wipe(patchbay, catalog, ship):
    """Applies `fix`, and then upgrades."""

    def wipe(patch, *upstream, **others):
        catalog.diff("fix", diff(*patch))
        patchbay("apply", "fix").ok()
        ship("0.2.0", *upstream, **others)

    return wipe


def test_a_ported_diff_keeps_its_id_and_fits_both_builds(patchbay, venv, catalog, ship, wipe):
    wipe((*LONGER, *COMMAS), *NEARBY)
    before = venv.contents(store=True)
    (entry,) = patchbay("port", "fix", "--json").ok().json["port"]
    assert (entry["id"], entry["base"], entry["saved"]) == ("fix", "0.1.0", True)
    assert [(hunk["path"], hunk["outcome"]) for hunk in entry["hunks"]] == [(PATH, "merged"), (PATH, "fits")]
    assert venv.contents(store=True) == before
    assert diff(*LONGER, *COMMAS).encode() in files_in(catalog.root).values()
    for version, upstream in (("0.2.0", NEARBY), ("0.1.0", ())):
        ship(version, *upstream)
        assert state(patchbay) == "pristine"
        patchbay("apply", "fix").ok()
        assert (state(patchbay), venv.read(PATH)) == ("patched", changed(WORKER, *upstream, *LONGER, *COMMAS))
        patchbay("revert", "fix").ok()
        assert venv.read(PATH) == changed(WORKER, *upstream)


def test_a_form_that_someone_else_applied_reads_patched(patchbay, venv, ship, wipe, tmp_path, catalog):
    wipe(LONGER, *NEARBY)
    patchbay("port", "fix").ok()
    other = Venv(tmp_path / "other")
    other.ship({PATH: WORKER}, "0.3.0")
    other.edit(PATH, *LONGER)
    assert (
        run_patchbay("status", "--json", "--env", other.root, "--patches", catalog.root).patches["fix"][
            "state"
        ]
        == "patched"
    )


def test_a_proposal_needs_yes(patchbay, venv, catalog, wipe):
    wipe(LONGER, *ADJACENT)
    before = files_in(catalog.root)
    ran = patchbay("port", "fix")
    assert (ran.status, files_in(catalog.root)) == (1, before)
    assert "--yes" in ran.err and "config.attempts" in ran.out and "config.retries" in ran.out
    assert "timeout=60" in patchbay("port", "fix", "--yes").ok().out
    patchbay("apply", "--wiped").ok()
    assert venv.read(PATH) == changed(WORKER, *ADJACENT, *LONGER)


def test_with_a_conflict_nothing_is_saved_and_the_hunks_are_counted(patchbay, catalog, wipe):
    wipe((*LONGER, *COMMAS), *CLASHING)
    before = files_in(catalog.root)
    ran = patchbay("port", "fix", "--yes")
    assert (ran.status, files_in(catalog.root)) == (1, before)
    assert "1 of 2 hunks carry over" in ran.err
    ran = patchbay("port", "fix", "--json")
    assert (ran.status, outcomes(ran), ran.json["port"][0]["saved"]) == (1, ["conflict", "fits"], False)


@pytest.mark.parametrize(
    ("patch", "upstream", "helper", "reason"),
    [
        (("drain()", "drain(os.sep)"), ("import os\n", "", "os.getpid()", "0"), HELPER, "os"),
        (("import helper", "import helper, spare"), ("import os", "import os.path"), "helper = 1\n", "spare"),
        (("timeout=10", "fast=1, timeout=10"), ("eager=False", "eager=False, fast=2"), HELPER, "fast"),
        (
            ("drain()\n", "drain()\n        global size\n"),
            ("(self, engine)", "(self, engine, size)"),
            HELPER,
            "compile",
        ),
    ],
)
def test_a_merge_that_is_wrong_is_held_even_with_yes(patchbay, wipe, patch, upstream, helper, reason):
    wipe(patch, *upstream, **{"vllm/b.py": helper})
    ran = patchbay("port", "fix", "--yes", "--json")
    assert (ran.status, outcomes(ran)) == (1, ["conflict"])
    assert reason in ran.json["port"][0]["hunks"][0]["reason"]


def test_a_method_that_upstream_added_elsewhere_in_the_class_is_held(patchbay, wipe):
    method = "    def pause(self):\n        return {}\n\n"
    wipe(
        ("    def stop", method.format(1) + "    def stop"),
        "    def start",
        method.format(2) + "    def start",
    )
    (hunk,) = patchbay("port", "fix", "--yes", "--json").json["port"][0]["hunks"]
    assert hunk["outcome"] == "conflict" and "Worker.pause is defined twice" in hunk["reason"]


IMPORTING = ("engine.drain()", "from vllm.extra import drain")


def test_an_import_of_what_another_patch_adds_is_not_held(patchbay, catalog, wipe):
    catalog.diff("other", unified("vllm/extra.py", None, "drain = 1\n"))
    patchbay("apply", "other").ok()
    wipe(IMPORTING, "return True", "return None")
    assert outcomes(patchbay("port", "fix", "--json").ok()) == ["merged"]


@pytest.mark.parametrize(
    ("others", "outcome"), [({}, "merged"), ({"vllm/extra.py": "drain = 1\n"}, "conflict")]
)
def test_an_import_is_held_only_if_the_old_release_had_it(patchbay, wipe, index, others, outcome):
    index.publish("0.1.0", {PATH: WORKER, **others})
    wipe(IMPORTING, "return True", "return None")
    assert outcomes(patchbay("port", "fix", "--json")) == [outcome]


def test_an_enum_value_that_upstream_took_is_held(patchbay, venv, catalog):
    old = "from enum import Enum\n\n\nclass Mode(Enum):\n    A = 1\n    B = 2\n    C = 3\n"
    venv.ship({PATH: old})
    catalog.diff("fix", diff("C = 3\n", "C = 3\n    MINE = 4\n", old=old))
    patchbay("apply", "fix").ok()
    venv.ship({PATH: changed(old, "    B = 2\n", "    ITS = 4\n    B = 2\n")}, "0.36.0")
    assert outcomes(patchbay("port", "fix", "--yes", "--json")) == ["conflict"]


def test_hunks_that_shipped_are_dropped(patchbay, venv, wipe):
    wipe((*LONGER, *COMMAS), *NEARBY, *COMMAS)
    assert outcomes(patchbay("port", "fix", "--json").ok()) == ["merged", "upstream"]
    patchbay("apply", "fix").ok()
    patchbay("revert", "fix").ok()
    assert venv.read(PATH) == changed(WORKER, *NEARBY, *COMMAS)


def test_a_patch_that_shipped_whole_then_reads_upstream(patchbay, wipe):
    wipe(LONGER, *NEARBY, *LONGER)
    assert outcomes(patchbay("port", "fix", "--json").ok()) == ["upstream"]
    assert state(patchbay) == "upstream"


def test_a_patch_that_fits_is_left_alone(patchbay, catalog):
    catalog.diff("fix", diff(*LONGER))
    assert "Nothing to port" in patchbay("port", "fix").ok().out
    assert list(files_in(catalog.root)) == ["fix.patch"]


def test_a_hunk_that_fits_only_in_a_new_copy_of_its_function_is_not_left_there(patchbay, venv, wipe):
    start = WORKER[WORKER.index("    def start") : WORKER.index("    def stop")]
    copy = start.replace("def start", "def rehearse")
    upstream = (*NEARBY, "    def stop", copy + "    def stop")
    wipe(LONGER, *upstream)
    patchbay("port", "fix", "--yes").ok()
    patchbay("apply", "--wiped").ok()
    assert venv.read(PATH) == changed(WORKER, *LONGER, *upstream)


def test_a_hunk_that_fits_only_in_another_function_is_shown_once(patchbay, wipe):
    stub = "    def start(self, config):\n        return None\n\n    def rehearse(self, config):"
    wipe(LONGER, "    def start(self, config):", stub)
    ran = patchbay("port", "fix", "--json")
    assert (ran.status, outcomes(ran)) == (1, ["review"])
    assert "Worker.rehearse" in ran.json["port"][0]["hunks"][0]["reason"]
    patchbay("port", "fix", "--yes").ok()
    assert outcomes(patchbay("port", "fix", "--json").ok()) == ["fits"]


def test_apply_names_what_was_wiped_and_needs_a_port(patchbay, wipe):
    wipe(LONGER, *NEARBY)
    said = patchbay("apply", "--wiped").ok().out
    assert "Not put back, since this build differs: fix." in said and "patchbay port --wiped" in said
    patchbay("port", "--wiped").ok()
    assert "Not put back" not in patchbay("apply", "--wiped").ok().out


ENVS = "def __getattr__(name):\n    return TABLE[name]\n\n\nTABLE = {'%s': 1}\n"


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        ("envs.OLD", "conflict"),
        ("envs.NEW", "merged"),
        ("hasattr(envs, 'OLD') and envs.OLD", "merged"),
        ("60)  # not (envs.OLD", "merged"),
        ("self.stop", "conflict"),
        ("self.inherited", "merged"),
    ],
)
def test_an_attribute_that_is_gone_is_held(patchbay, catalog, ship, code, outcome):
    imports = ("import os", "import os\nimport vllm.envs as envs")
    ship("0.1.0", *imports, **{"vllm/envs.py": ENVS % "OLD"})
    catalog.diff("fix", diff("timeout=10", f"timeout={code}", old=changed(WORKER, *imports)))
    patchbay("apply", "fix").ok()
    ship("0.2.0", *imports, *NEARBY, "def stop", "def halt", **{"vllm/envs.py": ENVS % "NEW"})
    assert outcomes(patchbay("port", "fix", "--yes", "--json")) == [outcome]


def test_a_setting_that_another_patch_adds_is_not_held_before_that_is_ported(patchbay, catalog, ship):
    imports = ("import os", "import os\nimport vllm.envs as envs")
    ship("0.2.0", *imports, *NEARBY, **{"vllm/envs.py": ENVS % "NEW"})
    catalog.diff("knob", unified("vllm/envs.py", ENVS % "OLD", ENVS % "OLD" + "TABLE['MINE'] = 2\n"))
    catalog.diff("fix", diff("timeout=10", "timeout=envs.MINE", old=changed(WORKER, *imports)))
    assert outcomes(patchbay("port", "fix", "--json").ok()) == ["merged"]


def test_a_patch_that_fits_with_a_hunk_shipped_says_which(patchbay, wipe):
    wipe((*LONGER, *COMMAS), *COMMAS)
    ran = patchbay("port", "fix", "--json").ok()
    assert (outcomes(ran), ran.json["port"][0]["saved"]) == (["fits", "upstream"], False)


def test_a_requirement_that_is_not_met_is_named_before_any_question(patchbay, catalog, ship):
    manifest = '[[require]]\nfile = "vllm/gone.py"\n[[edit]]\nkind = "diff"\nfrom = "d"\n'
    catalog.folder("fix", manifest, {"d": diff(*LONGER)})
    ship("0.2.0", *ADJACENT)
    ran = patchbay("port", "fix")
    assert (ran.status, ran.out) == (1, "") and "vllm/gone.py" in ran.err


def test_a_patch_that_was_edited_after_it_went_on_is_not_ported(patchbay, venv, catalog):
    catalog.diff("fix", diff(*LONGER, *COMMAS))
    patchbay("apply", "fix").ok()
    venv.edit(PATH, "timeout=60", "timeout=61")
    ran = patchbay("port", "fix", "--yes")
    assert ran.status == 1 and "capture --into fix" in ran.err


def test_the_base_is_the_named_release_else_one_that_fits_else_the_context(patchbay, catalog, ship, index):
    def base(*flags):
        catalog.diff(patch_id := f"fix{len(os.listdir(catalog.root))}", diff(*LONGER))
        (entry,) = patchbay("port", patch_id, "--json", *flags).ok().json["port"]
        assert entry["saved"]
        return entry["base"]

    ship("0.4.0", *NEARBY)
    assert base() is None
    for version, text in (("0.1.0", WORKER), ("0.2.0", WORKER), ("0.3.0", changed(WORKER, *NEARBY))):
        index.publish(version, {PATH: text})
    assert base("--from", "0.1.0") == "0.1.0"
    assert base() == "0.2.0"
    catalog.diff("other", diff(*LONGER))
    assert "does not fit vLLM 0.3.0" in patchbay("port", "other", "--from", "0.3.0").err


def test_the_history_in_the_environment_gives_the_base_on_another_machine(
    patchbay, wipe, monkeypatch, tmp_path
):
    wipe(LONGER, *NEARBY)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "elsewhere"))
    assert patchbay("port", "fix", "--json").ok().json["port"][0]["base"] == "0.1.0"


def test_what_is_on_is_ported_to_a_release_before_the_upgrade(patchbay, venv, catalog, ship, index):
    index.publish("0.2.0", {PATH: changed(WORKER, *NEARBY), "vllm/b.py": HELPER})
    catalog.diff("fix", diff(*LONGER))
    patchbay("apply", "fix").ok()
    assert patchbay("port", "--applied", "--release", "0.2.0", "--json").ok().json["port"][0]["saved"]
    assert state(patchbay) == "patched"
    ship("0.2.0", *NEARBY)
    patchbay("apply", "--wiped").ok()
    assert venv.read(PATH) == changed(WORKER, *NEARBY, *LONGER)


@pytest.mark.parametrize("has_base", [True, False])
def test_a_stack_is_ported_from_the_bottom(patchbay, venv, catalog, ship, has_base):
    again = ("timeout=60", "timeout=90")
    catalog.diff("z-first", diff(*LONGER))
    upper = diff(*again, old=changed(WORKER, *LONGER))
    if has_base:
        catalog.diff("a-second", upper)
        patchbay("apply", "z-first", "a-second").ok()
    else:
        catalog.folder("a-second", 'needs = ["z-first"]\n[[edit]]\nkind = "diff"\nfrom = "d"\n', {"d": upper})
    ship("0.2.0", *NEARBY)
    entries = patchbay("port", "--wiped" if has_base else "a-second", "--json").ok().json["port"]
    assert [(each["id"], each["saved"]) for each in entries] == [("z-first", True), ("a-second", True)]
    patchbay("apply", "--wiped" if has_base else "a-second").ok()
    assert venv.read(PATH) == changed(WORKER, *NEARBY, *LONGER, *again)


def test_one_conflict_does_not_stop_the_rest_of_a_set(patchbay, catalog, ship):
    catalog.diff("a-stuck", diff(*LONGER))
    catalog.diff("b-fine", diff(*COMMAS))
    patchbay("apply", "a-stuck", "b-fine").ok()
    ship("0.2.0", *CLASHING, "__name__", "__qualname__")
    ran = patchbay("port", "--wiped", "--json")
    assert (ran.status, [each["saved"] for each in ran.json["port"]]) == (1, [False, True])


def test_a_function_is_followed_to_another_file_on_another_host(catalog, tmp_path, monkeypatch):
    cluster = Cluster(tmp_path, catalog, monkeypatch, "a")
    node, describe = cluster.nodes["a"], WORKER[WORKER.index("def describe") :]
    node.ship({PATH: WORKER}, "0.1.0")
    catalog.diff("fix", diff(*COMMAS))
    cluster.patchbay("apply", "fix").ok()
    node.ship({PATH: changed(WORKER, "\n\n" + describe, ""), "vllm/c.py": describe}, "0.2.0")
    assert "moved to vllm/c.py" in cluster.patchbay("port", "fix", "--yes").ok().out
    cluster.patchbay("apply", "--wiped").ok()
    assert node.read("vllm/c.py") == changed(describe, *COMMAS)


def test_a_diff_keeps_the_files_that_it_adds_and_deletes_and_their_modes(patchbay, venv, catalog, ship):
    program = "diff --git a/vllm/t.sh b/vllm/t.sh\nnew file mode 100755\n" + unified(
        "vllm/t.sh", None, "true\n"
    )
    catalog.diff("fix", diff(*LONGER) + unified("vllm/old.py", "x = 1\n", None) + program)
    ship("0.2.0", *NEARBY, **{"vllm/old.py": "x = 1\n"})
    assert outcomes(patchbay("port", "fix", "--json").ok()) == ["merged", "fits", "fits"]
    patchbay("apply", "fix").ok()
    assert os.access(venv.site / "vllm/t.sh", os.X_OK) and not (venv.site / "vllm/old.py").exists()


def test_a_captured_patch_is_ported_from_a_build_that_is_on_no_index(patchbay, venv, ship):
    ship("0.1.1.dev5+gabc")
    patchbay("capture", "--id", "fix", "--", "sed", "-i", "s/timeout=10/timeout=60/", venv.site / PATH).ok()
    ship("0.2.0", *NEARBY)
    shutil.rmtree(venv.site / ".patchbay")
    assert patchbay("port", "fix", "--json").ok().json["port"][0]["base"] == "0.1.1.dev5+gabc"


def test_edits_that_still_fit_stay_as_they_were_written(patchbay, venv, catalog, ship):
    manifest = f"""# my comment
title = "Mine"
versions = "<0.2"
[[edit]]
kind = "replace"
file = "{PATH}"
old = "helper(size, timeout=10"
new = "helper(size, timeout=60"
[[edit]]
kind = "append"
file = "vllm/b.py"
code = "EXTRA = 1"
[[edit]]
kind = "add-file"
file = "vllm/new.py"
from = "new.py"
"""
    catalog.folder("fix", manifest, {"new.py": "x = 1\n"})
    patchbay("apply", "fix").ok()
    ship("0.2.0", "= helper(size", "= helper(size * 2")
    patchbay("port", "fix", "--yes").ok()
    assert (catalog.root / "fix/patch.toml").read_text() == manifest
    assert 'kind = "append"' in (catalog.root / "fix/forms/0.2.0/form.toml").read_text()
    patchbay("apply", "--wiped").ok()
    assert "helper(size * 2, timeout=60" in venv.read(PATH) and "EXTRA = 1" in venv.read("vllm/b.py")
    assert patchbay("status", "--json").patches["fix"]["title"] == "Mine"


def test_a_built_in_patch_is_copied_and_keeps_its_id(patchbay, catalog, ship, monkeypatch, tmp_path):
    (built_in := tmp_path / "built-in").mkdir()
    (built_in / "fix.patch").write_text(diff(*LONGER))
    for module in ("catalog", "forms"):
        monkeypatch.setattr(f"patchbay._catalog.{module}.builtin_folder", lambda: str(built_in))
    ship("0.2.0", *NEARBY)
    patchbay("port", "fix").ok()
    assert (list(files_in(built_in)), state(patchbay)) == (["fix.patch"], "pristine")
    assert (catalog.root / "fix/fix.patch").read_text() == diff(*LONGER)


@pytest.fixture
def on_terminal(venv, catalog, tmp_path):
    def run(typed, editing="text"):
        script = tmp_path / "editor.py"
        script.write_text(
            f"import re, sys\ntext = open(sys.argv[1]).read()\nopen(sys.argv[1], 'w').write({editing})\n"
        )
        outer, inner = pty.openpty()
        os.write(outer, typed.encode())
        argv = [*COMMAND, "port", "fix", "--env", venv.root, "--patches", catalog.root]
        environment = {**os.environ, "VISUAL": f"{sys.executable} {script}"}
        child = subprocess.Popen(argv, stdin=inner, stdout=inner, stderr=inner, env=environment)
        os.close(inner)
        shown = b""
        try:
            while chunk := os.read(outer, 65536):
                shown += chunk
        except OSError:  # the other end has closed
            os.close(outer)
        return child.wait(), shown.decode()

    return run


def test_answers_on_a_terminal_survive_quitting(patchbay, venv, wipe, on_terminal):
    wipe((*LONGER, *COMMAS), *CLASHING, "id(worker)", "hash(worker)")
    mine = "        engine = helper(size, timeout=99, eager=False)\n"
    status, shown = on_terminal("e\nq\n", f"re.sub('(?s)<<<<<<<.*the patch\\n', {mine!r}, text)")
    assert status == 1 and all(title in shown for title in ("Old vLLM", "New vLLM", "The patch", "Proposal"))
    assert on_terminal("t\n")[0] == 0
    patchbay("apply", "fix").ok()
    assert venv.read(PATH) == changed(
        WORKER, "timeout=10", "timeout=99", "id(worker)", "hash(worker)", *COMMAS
    )
    assert not os.listdir(os.path.join(state_dir(), "ports"))


def test_an_added_file_is_fixed_though_the_upgrade_left_its_old_text(
    patchbay, venv, catalog, ship, on_terminal
):
    catalog.diff("fix", diff(*LONGER) + unified("vllm/new.py", None, "from vllm.b import spare\n"))
    patchbay("apply", "fix").ok()
    ship("0.2.0", *NEARBY, **{"vllm/b.py": HELPER.replace("spare", "extra")})
    status, shown = on_terminal("e\nq\n", "text.replace('spare', 'extra')")
    assert status == 0, shown
    patchbay("apply", "--wiped").ok()
    assert (state(patchbay), venv.read("vllm/new.py")) == ("patched", "from vllm.b import extra\n")


def test_a_diff_from_inside_the_package_follows_its_file(patchbay, venv, catalog):
    catalog.diff("fix", unified("a.py", WORKER, changed(WORKER, *LONGER)))
    patchbay("apply", "fix").ok()
    venv.ship({"vllm/workers/main.py": WORKER}, "0.2.0")
    patchbay("port", "--wiped", "--yes").ok()
    patchbay("apply", "--wiped").ok()
    assert venv.read("vllm/workers/main.py") == changed(WORKER, *LONGER)


def test_markers_that_are_left_keep_the_hunk_open_until_it_is_dropped(patchbay, venv, wipe, on_terminal):
    wipe((*LONGER, *COMMAS), *CLASHING)
    status, shown = on_terminal("e\nd\n", "text.replace('timeout=60', 'timeout=61')")
    assert status == 0 and "markers are still there" in shown
    patchbay("apply", "fix").ok()
    assert venv.read(PATH) == changed(WORKER, *CLASHING, *COMMAS)


@pytest.mark.parametrize(
    ("words", "status"), [((), 2), (("nope",), 2), (("fix", "--from", "x y"), 2), (("--wiped",), 0)]
)
def test_a_request_with_nothing_to_do_says_so(patchbay, catalog, words, status):
    catalog.diff("fix", diff(*LONGER))
    ran = patchbay("port", *words, "--json")
    assert (ran.status, [each for each in json.loads(ran.out).get("port", []) if each["saved"]]) == (
        status,
        [],
    )
