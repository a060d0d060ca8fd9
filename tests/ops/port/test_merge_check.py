"""A merge that is clean as text, but would break the code, is held for the operator."""

import pytest

from tests.support.port_command import NEARBY, diff
from tests.support.port_command import index as index
from tests.support.port_command import port as port
from tests.support.port_command import ship as ship
from tests.support.port_command import wipe as wipe
from tests.support.porting import HELPER, PATH, WORKER, changed
from tests.support.venvs import unified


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
def test_a_merge_that_is_wrong_is_held_even_with_yes(port, wipe, patch, upstream, helper, reason):
    wipe(patch, *upstream, **{"vllm/b.py": helper})
    ran = port("fix", yes=True)
    assert (ran.table.unsettled, ran.outcomes) == (["fix"], ["conflict"])
    assert reason in ran.reasons


def test_a_method_that_upstream_added_elsewhere_in_the_class_is_held(port, wipe):
    method = "    def pause(self):\n        return {}\n\n"
    wipe(
        ("    def stop", method.format(1) + "    def stop"),
        "    def start",
        method.format(2) + "    def start",
    )
    ran = port("fix", yes=True)
    assert ran.outcomes == ["conflict"] and "Worker.pause is defined twice" in ran.reasons


IMPORTING = ("engine.drain()", "from vllm.extra import drain")


def test_an_import_of_what_another_patch_adds_is_not_held(port, patchbay, catalog, wipe):
    catalog.diff("other", unified("vllm/extra.py", None, "drain = 1\n"))
    patchbay("apply", "other").ok()
    wipe(IMPORTING, "return True", "return None")
    assert port("fix").ok().outcomes == ["merged"]


def test_nor_is_it_while_that_patch_has_a_conflict_in_another_file(port, catalog, wipe):
    conflict = unified("vllm/b.py", "gone = 1\n", "gone = 2\n")
    catalog.diff("other", unified("vllm/extra.py", None, "drain = 1\n") + conflict)
    wipe(IMPORTING, "return True", "return None")
    assert port("fix").outcomes == ["merged"]


@pytest.mark.parametrize(("versions", "outcome"), [("<0.3", "merged"), ("<0.2", "conflict")])
def test_a_patch_for_other_versions_supplies_no_import(port, catalog, wipe, versions, outcome):
    edit = '[[edit]]\nkind = "append"\nfile = "vllm/b.py"\ncode = "drain = 1"\n'
    catalog.folder("other", f'title = "Other"\nversions = "{versions}"\n{edit}')
    wipe(("engine.drain()", "from vllm.b import drain"), "return True", "return None")
    assert port("fix").outcomes == [outcome]


@pytest.mark.parametrize(
    ("others", "outcome"), [({}, "merged"), ({"vllm/extra.py": "drain = 1\n"}, "conflict")]
)
def test_an_import_is_held_only_if_the_old_release_had_it(port, wipe, index, others, outcome):
    index.publish("0.1.0", {PATH: WORKER, **others})
    wipe(IMPORTING, "return True", "return None")
    assert port("fix").outcomes == [outcome]


def test_an_enum_value_that_upstream_took_is_held(port, patchbay, venv, catalog):
    old = "from enum import Enum\n\n\nclass Mode(Enum):\n    A = 1\n    B = 2\n    C = 3\n"
    venv.ship({PATH: old})
    catalog.diff("fix", diff("C = 3\n", "C = 3\n    MINE = 4\n", old=old))
    patchbay("apply", "fix").ok()
    venv.ship({PATH: changed(old, "    B = 2\n", "    ITS = 4\n    B = 2\n")}, "0.36.0")
    assert port("fix", yes=True).outcomes == ["conflict"]


ENVS = "def __getattr__(name):\n    return TABLE[name]\n\n\nTABLE = {'%s': 1}\n"


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        ("envs.OLD", "conflict"),
        ("envs.NEW", "merged"),
        ("hasattr(envs, 'OLD') and envs.OLD", "merged"),
        ("60)  # not (envs.OLD", "merged"),
        ("self.stop", "conflict"),
    ],
)
def test_an_attribute_that_is_gone_is_held(port, patchbay, catalog, ship, code, outcome):
    imports = ("import os", "import os\nimport vllm.envs as envs")
    ship("0.1.0", *imports, **{"vllm/envs.py": ENVS % "OLD"})
    catalog.diff("fix", diff("timeout=10", f"timeout={code}", old=changed(WORKER, *imports)))
    patchbay("apply", "fix").ok()
    ship("0.2.0", *imports, *NEARBY, "def stop", "def halt", **{"vllm/envs.py": ENVS % "NEW"})
    assert port("fix", yes=True).outcomes == [outcome]


def test_a_setting_that_another_patch_adds_is_not_held_before_that_is_ported(port, catalog, ship):
    imports = ("import os", "import os\nimport vllm.envs as envs")
    ship("0.2.0", *imports, *NEARBY, **{"vllm/envs.py": ENVS % "NEW"})
    catalog.diff("knob", unified("vllm/envs.py", ENVS % "OLD", ENVS % "OLD" + "TABLE['MINE'] = 2\n"))
    catalog.diff("fix", diff("timeout=10", "timeout=envs.MINE", old=changed(WORKER, *imports)))
    ran = port("fix")  # By itself it cannot run, but its form is saved.
    assert (ran.table.unsettled, ran.outcomes, ran.saved) == (["fix"], ["merged"], ["fix"])
