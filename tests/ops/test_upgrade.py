"""Upgrade day's table, and profiles in place of ids."""

import pytest

from tests.support.port_command import index as index
from tests.support.port_command import port as port
from tests.support.venvs import unified


def source(*lines):
    return "".join(
        f"{line}\n" for line in ["import os", "", "", "def run():", *(f"    {line}" for line in lines)]
    )


STOCK = source("first = 1", "second = 2", "third = 3", "return first")
FIXED = STOCK.replace("third = 3", "third = 30")


@pytest.fixture
def upgraded(patchbay, catalog, venv):
    paths = {name: f"vllm/{name}.py" for name in ("merges", "ships", "clashes", "loses")}
    venv.ship({**dict.fromkeys(paths.values(), STOCK), "vllm/lib.py": "ceiling = 1\n"})
    for name, path in paths.items():
        patched = (
            STOCK.replace("import os", "import os\nfrom vllm.lib import ceiling")
            if name == "loses"
            else FIXED
        )
        catalog.diff(name, unified(path, STOCK, patched))
    patchbay("apply", *paths).ok()
    new = [STOCK.replace("first = 1", "first = 5"), FIXED, STOCK.replace("third = 3", "third = 4"), STOCK]
    venv.ship({**dict(zip(paths.values(), new, strict=True)), "vllm/lib.py": "other = 1\n"}, "0.2.0")


def test_each_patch_gets_one_row_with_a_next_step(upgraded, patchbay):
    ran = patchbay("port", "--wiped", "--json")
    rows = {row["id"]: (row["outcome"], bool(row["next_step"])) for row in ran.json["upgrade"]}
    assert ran.status == 1
    assert rows == {
        "merges": ("carried", False),
        "ships": ("shipped", True),
        "clashes": ("needs_answer", True),
        "loses": ("broken", True),
    }


def test_the_details_come_on_request(upgraded, patchbay):
    assert "third = 4" not in patchbay("port", "--wiped").out
    assert "third = 4" in patchbay("port", "clashes").out


def test_a_profile_stands_for_its_patches(port, upgraded, patchbay, tmp_path):
    (profile := tmp_path / "prod.toml").write_text('patches = ["merges", "ships"]\n')
    assert set(port(profile).ok().rows) == {"merges", "ships"}
    patchbay("export", profile, "--format", "diff", "--output", tmp_path / "out.diff").ok()
    assert "+    third = 30" in (tmp_path / "out.diff").read_text()
    profile.write_text("patches = []\n")
    assert patchbay("export", profile, "--format", "diff", "--output", tmp_path / "none.diff").status == 1


def test_a_function_is_followed_to_another_file_past_the_wrapper_that_is_left(port, patchbay, catalog, venv):
    venv.ship({"vllm/a.py": STOCK})
    catalog.diff("fix", unified("vllm/a.py", STOCK, FIXED))
    patchbay("apply", "fix").ok()
    venv.ship({"vllm/a.py": source("from vllm import b", "return b.run()"), "vllm/b.py": STOCK}, "0.2.0")
    port("fix", yes=True).ok()
    patchbay("apply", "--wiped").ok()
    assert (venv.site / "vllm/b.py").read_text() == FIXED


def test_a_patch_of_which_most_hunks_shipped_is_probably_shipped(port, patchbay, catalog, venv):
    paths = [f"vllm/{name}.py" for name in "abcd"]
    venv.ship(dict.fromkeys(paths, STOCK))
    catalog.diff("backport", "".join(unified(path, STOCK, FIXED) for path in paths[:3]))
    catalog.diff("other", unified(paths[3], STOCK, FIXED))
    patchbay("apply", "backport", "other").ok()
    venv.ship(dict(zip(paths, [FIXED, FIXED, FIXED.replace("30", "31"), STOCK], strict=True)), "0.2.0")
    ran = port(wiped=True)
    assert ran.rows == {"backport": ("SHIPPED", "port"), "other": ("CARRIED", None)}
    assert ran.table.unsettled == ["backport"]


def test_a_shipped_patch_that_another_needs_is_not_to_be_dropped(port, patchbay, catalog, venv, tmp_path):
    venv.ship({"vllm/a.py": STOCK})
    mine = FIXED.replace("third = 30", "third = 300")
    (tmp_path / "1-backport.patch").write_text(unified("vllm/a.py", STOCK, FIXED))
    (tmp_path / "2-mine.patch").write_text(unified("vllm/a.py", FIXED, mine))
    patchbay("add", "--in-order", *sorted(tmp_path.glob("*.patch"))).ok()
    patchbay("apply", "2-mine").ok()
    venv.ship({"vllm/a.py": FIXED}, "0.2.0")
    assert port(wiped=True).ok().rows == {"1-backport": ("SHIPPED", None), "2-mine": ("CARRIED", None)}
    patchbay("apply", "--wiped").ok()
    assert venv.read("vllm/a.py") == mine


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_wiped_patch_goes_on_by_name_over_the_file_that_pip_left(patchbay, catalog, venv, is_edited):
    venv.ship({"vllm/a.py": STOCK})
    adds = "--- /dev/null\n+++ b/vllm/helper.py\n@@ -0,0 +1 @@\n+HELPS = 1\n"
    catalog.diff("fix", unified("vllm/a.py", STOCK, FIXED) + adds)
    patchbay("apply", "fix").ok()
    venv.ship({"vllm/a.py": STOCK}, "0.2.0")
    left = "HELPS = 2\n" if is_edited else "HELPS = 1\n"
    assert venv.read("vllm/helper.py") == "HELPS = 1\n"
    venv.write("vllm/helper.py", left)
    assert patchbay("apply", "fix").status == int(is_edited)
    assert (venv.read("vllm/a.py"), venv.read("vllm/helper.py")) == (STOCK if is_edited else FIXED, left)
    if not is_edited:
        patchbay("revert", "fix").ok()
        assert venv.read("vllm/a.py") == STOCK and not (venv.site / "vllm/helper.py").exists()


def test_a_carried_row_says_that_its_patch_is_only_part_of_a_mod(port, upgraded, catalog):
    (folder := catalog.root / "half").mkdir()
    edit = '[[edit]]\nkind = "append"\nfile = "vllm/lib.py"\ncode = "HALF = 1"\n'
    (folder / "patch.toml").write_text(f'title = "Half"\npartly = "a step failed"\n{edit}')
    rows = port("merges", "half").ok().table.rows
    assert [row.id for row in rows if "a step failed" in row.reason] == ["half"]


def test_putting_back_after_an_upgrade_points_to_the_check_of_attributes(index, patchbay, catalog, venv):
    config = "class Config:\n    {} = 1\n".format
    user = "from vllm.lib import Config\n\n\ndef run(config: Config):\n    return 1\n"
    venv.ship({"vllm/b.py": user, "vllm/lib.py": config("width")})
    catalog.diff("reads", unified("vllm/b.py", user, user.replace("return 1", "return config.width")))
    patchbay("apply", "reads").ok()
    venv.ship({"vllm/b.py": user, "vllm/lib.py": config("depth")}, "0.2.0")
    assert "port --applied" in patchbay("apply", "--wiped").ok().out
    checked = patchbay("port", "--applied")
    assert checked.status == 1 and "width" in checked.out + checked.err
