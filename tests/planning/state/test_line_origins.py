"""A patch's place is in the text that it was written for, whatever other patches have done to the file."""

import shutil
from itertools import permutations

import pytest

from patchbay._planning.own_changes import LineOwner, Origin, Removal, owners_of
from tests.support.memory_install import MemoryInstall, diff_patch
from tests.support.venvs import numbered, unified

A = numbered(40)
PATH = "vllm/a.py"


def module(**limits):
    lines = ("def {}(x):", "a = 1", "b = 2", "c = 3", "limit = {}", "d = 4", "e = 5", "return x\n\n\n")
    body = "\n    ".join(lines)
    return "import os\n\n\n" + "".join(body.format(*limit) for limit in limits.items()) + numbered(4)


def edit(kind, **keys):
    quoted = {key: '"' + value.replace("\n", "\\n") + '"' for key, value in keys.items()}
    return f'[[edit]]\nkind = "{kind}"\nfile = "{PATH}"\n' + "".join(
        f"{k} = {v}\n" for k, v in quoted.items()
    )


def forget(venv):
    shutil.rmtree(venv.site / ".patchbay")


@pytest.mark.parametrize("journal", [True, False])
@pytest.mark.parametrize("kind", ["diff", "replace"])
@pytest.mark.parametrize("copied_limit", [None, 7])
def test_a_look_alike_in_another_patch_is_not_the_place(
    bench, patchbay, catalog, venv, kind, copied_limit, journal
):
    shipped = module(old=None)
    venv.ship({PATH: shipped})
    catalog.diff("feature", unified(PATH, shipped, module(new=copied_limit, old=None)))
    if kind == "diff":
        catalog.diff("fix", unified(PATH, shipped, module(old=7)))
    else:
        catalog.folder("fix", edit("replace", old="limit = None", new="limit = 7"))
    patchbay("apply", "feature").ok()
    if not journal:
        forget(venv)
    assert bench.states("fix", "feature") == ["pristine", "patched"]
    patchbay("apply", "fix").ok()
    assert venv.read(PATH) == module(new=copied_limit, old=7)
    patchbay("revert", "feature").ok()
    assert venv.read(PATH) == module(old=7)


@pytest.mark.parametrize("journal", [True, False])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("order", permutations("xyz"))
def test_patches_that_edit_each_others_context_go_on_and_off_in_any_order(
    bench, patchbay, catalog, venv, order, line_end, journal
):
    def spelled(names):
        text = A
        for name, number in zip("xyz", (19, 20, 22), strict=True):
            text = text.replace(f"= {number}\n", f"= '{name}'\n") if name in names else text
        return text.replace("\n", line_end).encode()

    venv.ship({PATH: spelled("")})
    bench.diff("x", A, "= 19\n", "= 'x'\n")
    bench.diff("y", A, "= 20\n", "= 'y'\n")
    catalog.folder("z", edit("replace", old="line_22 = 22", new="line_22 = 'z'"))
    for name in order:
        patchbay("apply", name).ok()
    assert venv.contents()[PATH] == spelled("xyz")
    if not journal:
        forget(venv)
    for number, name in enumerate(order, 1):
        patchbay("revert", name).ok()
        assert venv.contents()[PATH] == spelled(order[number:])


@pytest.mark.parametrize("order", permutations(["top", "end", "import", "append"]))
def test_a_diff_and_a_structural_edit_share_an_edge_of_the_file(patchbay, catalog, venv, order):
    catalog.diff("top", unified(PATH, A, "top = 1\n" + A))
    catalog.diff("end", unified(PATH, A, A + "end = 1\n"))
    catalog.folder("import", edit("add-import", code="import os"))
    catalog.folder("append", edit("append", code="appended = 1"))
    patchbay("apply", *order).ok()
    assert venv.read(PATH) == f"import os\ntop = 1\n{A}end = 1\nappended = 1\n"


@pytest.mark.parametrize(("first", "second"), ["xy", "yx"])
def test_two_insertions_at_one_place_collide_since_nothing_gives_their_order(bench, patchbay, first, second):
    for name in "xy":
        bench.diff(name, A, "= 20\n", f"= 20\n{name} = 1\n")
    patchbay("apply", first).ok()
    assert f"{second} collides with {first}" in bench.refused("apply", second)


@pytest.mark.parametrize("leaving", "xy")
def test_two_replacements_in_one_line_come_off_in_either_order(patchbay, catalog, venv, leaving):
    venv.ship({PATH: "f = dict(a=1, b=2)\n"})
    catalog.folder("x", edit("replace", old="a=1", new="a=5"))
    catalog.folder("y", edit("replace", old="b=2", new="b=6"))
    patchbay("apply", "x", "y").ok()
    patchbay("revert", leaving).ok()
    assert venv.read(PATH) == {"x": "f = dict(a=1, b=6)\n", "y": "f = dict(a=5, b=2)\n"}[leaving]
    patchbay("revert", "--all").ok()
    assert venv.read(PATH) == "f = dict(a=1, b=2)\n"


@pytest.mark.parametrize(
    "shipped", ["T = 6000\n", "T = 600_000\n", "T = 60.5\n", "MAX_T = 60\n", "MAX_T = 600\n"]
)
def test_a_replace_does_not_take_part_of_a_name_or_number(bench, catalog, venv, shipped):
    venv.ship({PATH: shipped})
    catalog.folder("x", edit("replace", old="T = 60", new="T = 600"))
    assert bench.states("x") == ["drifted"]


@pytest.mark.parametrize("writer", ["patchbay", "script", "hand"])
def test_appended_code_is_not_a_copy_of_it_further_up(bench, patchbay, catalog, venv, writer):
    after = A.replace("= 5\n", "= 5\nx = 1\n")
    catalog.folder("end", edit("append", code="x = 1"))
    if writer != "hand":
        catalog.diff("middle", unified(PATH, A, after))
    if writer == "patchbay":
        patchbay("apply", "middle").ok()
    else:
        venv.write(PATH, after)
    assert bench.states("end") == ["drifted" if writer == "hand" else "pristine"]
    patchbay("apply", "end", *["--force"] * (writer == "hand")).ok()
    assert venv.read(PATH) == after + "x = 1\n"


@pytest.mark.parametrize("longer", ["MAX_T", "softT"])
def test_a_replace_takes_the_whole_name_beside_a_longer_one(patchbay, catalog, venv, longer):
    venv.ship({PATH: f"{longer} = 60\nT = 60\n"})
    catalog.folder("x", edit("replace", old="T = 60", new="T = 600"))
    patchbay("apply", "x").ok()
    assert venv.read(PATH) == f"{longer} = 60\nT = 600\n"


@pytest.mark.parametrize("kind", ["diff", "replace"])
def test_two_partly_shipped_patches_in_a_file_are_read_with_no_journal(bench, patchbay, catalog, venv, kind):
    def changed(numbers):
        return "".join(f"line_{n} = {'None' if n in numbers else n}\n" for n in range(60))

    venv.ship({PATH: changed({5, 15, 35})})
    for name, numbers in {"x": (5, 15, 25), "y": (35, 45)}.items():
        if kind == "diff":
            catalog.diff(name, unified(PATH, changed(()), changed(numbers)))
        else:
            edits = (edit("replace", old=f"line_{n} = {n}", new=f"line_{n} = None") for n in numbers)
            catalog.folder(name, "".join(edits))
    venv.write(PATH, changed({5, 15, 25, 35, 45}))
    patchbay("revert", "x").ok()
    assert venv.read(PATH) == changed({5, 15, 35, 45})


@pytest.mark.parametrize("afterwards", ["nothing", "journal deleted", "hand edit"])
@pytest.mark.parametrize("kind", ["hunks", "files", "replacements"])
def test_what_shipped_of_a_patch_stays(bench, patchbay, catalog, venv, kind, afterwards):
    half = A.replace("= 5\n", "= 'five'\n")
    whole = half.replace("= 30\n", "= 'thirty'\n")
    venv.ship({PATH: half, "vllm/b.py": half})
    if kind == "hunks":
        catalog.diff("x", unified(PATH, A, whole))
    elif kind == "files":
        catalog.diff("x", unified(PATH, half, whole) + unified("vllm/b.py", A, half))
    else:
        catalog.folder(
            "x",
            edit("replace", old="= 5\n", new="= 'five'\n") + edit("replace", old="= 30", new="= 'thirty'"),
        )
    assert bench.states("x") == ["pristine"]
    patchbay("apply", "x").ok()
    assert venv.read(PATH) == whole
    mine = "mine = 1\n" * (afterwards == "hand edit")
    venv.write(PATH, whole + mine)
    venv.write("vllm/b.py", half + mine)
    if afterwards == "journal deleted":
        forget(venv)
    patchbay("revert", "x").ok()
    assert venv.read(PATH) == venv.read("vllm/b.py") == half + mine


def test_a_stack_that_shipped_whole_is_upstream(bench, venv):
    venv.ship({PATH: bench.diff("high", bench.diff("low", A, "= 20\n", "= 'low'\n"), "'low'", "'high'")})
    assert bench.states("low", "high") == ["upstream", "upstream"]


def test_a_twin_in_a_file_with_unknown_edits_is_unsure_until_forced(bench, patchbay, catalog, venv):
    shipped = module(one=None, two=None)
    venv.ship({PATH: shipped})
    catalog.diff("x", unified(PATH, shipped, module(one=None, two=7)))
    venv.write(PATH, shipped + "mine = 1\n")
    assert "unsure" in bench.status("x")["reason"]
    assert "unsure" in bench.refused("apply", "x")
    patchbay("apply", "x", "--force").ok()
    assert venv.read(PATH) == module(one=None, two=7) + "mine = 1\n"


def test_a_script_that_patched_the_wrong_twin_is_not_the_patch(bench, catalog, venv):
    shipped, pad = module(one=None, two=None), "# x\n" * 10
    venv.ship({PATH: shipped})
    catalog.diff("x", unified(PATH, shipped, module(one=None, two=7)))
    catalog.diff("pad", unified(PATH, shipped, pad + shipped))
    venv.write(PATH, pad + module(one=7, two=None))
    assert bench.states("x", "pad") == ["pristine", "patched"]


def test_an_insertion_keeps_its_side_of_a_line_that_a_script_deleted(bench, patchbay, venv):
    venv.write(PATH, bench.diff("cut", A, "line_20 = 20\n", ""))
    added = bench.diff("add", A, "= 20\n", "= 20\nadded = 1\n")
    patchbay("apply", "add").ok()
    patchbay("revert", "cut").ok()
    assert venv.read(PATH) == added


def test_a_script_that_patched_on_top_of_ours_covers_it(bench, patchbay, catalog, venv):
    catalog.folder("ours", edit("replace", old="line_20 = 20", new="line_20 = 0"))
    patchbay("apply", "ours").ok()
    venv.write(PATH, bench.diff("theirs", venv.read(PATH), "= 22\n", "= 'theirs'\n"))
    assert bench.states("ours", "theirs") == ["patched", "patched"]
    patchbay("revert", "--all").ok()
    assert venv.read(PATH) == A


def test_a_wiped_stack_that_names_no_needs_goes_back(bench, patchbay, venv):
    top = bench.diff("a", bench.diff("b", A, "= 20\n", "= 'low'\n"), "'low'", "'high'")
    patchbay("apply", "a", "b").ok()
    venv.ship({PATH: A + "new = 1\n"}, "0.36.0")
    assert (bench.status("a")["state"], bench.status("a")["needs"]) == ("pristine", ["b"])
    assert "+line_20 = 'high'" in patchbay("diff", "a").ok().out
    patchbay("apply", "--wiped").ok()
    assert venv.read(PATH) == top + "new = 1\n"


@pytest.mark.parametrize(("first", "second"), permutations(["small", "big"]))
def test_a_profile_swaps_a_patch_for_one_that_shares_a_hunk(
    bench, patchbay, catalog, venv, tmp_path, first, second
):
    texts = {"small": bench.diff("small", A, "= 30\n", "= 0\n")}
    texts["big"] = texts["small"].replace("= 5\n", "= 0\n")
    catalog.diff("big", unified(PATH, A, texts["big"]))
    patchbay("apply", first).ok()
    (tmp_path / "profile.toml").write_text(f'patches = ["{second}"]')
    patchbay("sync", tmp_path / "profile.toml").ok()
    assert venv.read(PATH) == texts[second]


def test_every_line_has_an_owner():
    patched = A.replace("= 20\n", "= 0\n").replace("line_30 = 30\n", "")
    install = MemoryInstall({PATH: A.encode()}, [diff_patch("x", unified(PATH, A, patched))])
    install.write(on=("x",))
    install.files[PATH] = b"mine = 1\n" + patched.encode()
    found, ours = owners_of(install.survey(), PATH), LineOwner(Origin.PATCH, "x")
    assert [found.at(line) for line in (1, 2, 21)] == [
        LineOwner(Origin.UNEXPLAINED),
        LineOwner(Origin.SHIPPED),
        ours,
    ]
    assert found.removed == (Removal(ours, 21, (b"line_20 = 20\n",)), Removal(ours, 31, (b"line_30 = 30\n",)))
    install.forget()
    assert owners_of(install.survey(), PATH).at(1).origin is Origin.UNSURE
    assert owners_of(install.survey(), PATH, A.encode()) == found


@pytest.mark.parametrize("shipped", ["neither", "first"])
@pytest.mark.parametrize("how", ["--wiped", "low high"])
def test_a_series_may_take_back_some_of_its_own_change(patchbay, catalog, venv, how, shipped):
    final = A.replace("= 30\n", "= 'low'\n")
    both = final.replace("= 5\n", "= 'low'\n")
    catalog.diff("low", unified(PATH, A, both))
    catalog.diff("high", unified(PATH, both, final))
    for name in ("low", "high"):
        patchbay("apply", name).ok()
    venv.ship({PATH: both if shipped == "first" else A}, "0.36.0")
    patchbay("apply", *how.split()).ok()
    assert venv.read(PATH) == final


@pytest.mark.parametrize("journal", [True, False])
@pytest.mark.parametrize("writes", [["lower upper"], ["upper lower"], ["lower", "upper"]], ids="; ".join)
def test_the_upper_patch_of_a_series_does_not_go_into_a_shipped_twin(
    patchbay, catalog, venv, writes, journal
):
    shipped, lower, upper = (module(one=limit, two=7) for limit in (None, 7, 8))
    venv.ship({PATH: shipped})
    catalog.diff("lower", unified(PATH, shipped, lower))
    catalog.diff("upper", unified(PATH, lower, upper))
    for ids in writes:
        patchbay("apply", *ids.split()).ok()
    assert venv.read(PATH) == upper
    if not journal:
        forget(venv)
    assert patchbay("status", "--json").patches["upper"]["state"] == "patched"
    patchbay("revert", "upper").ok()
    assert venv.read(PATH) == lower


def test_an_import_that_another_patch_brings_does_not_leave_with_it(patchbay, catalog, venv):
    venv.ship({PATH: A})
    catalog.folder("first", edit("add-import", code="import sys") + edit("append", code="X = sys"))
    catalog.folder("second", edit("add-import", code="import sys"))
    patchbay("apply", "first").ok()
    assert patchbay("status", "--json").patches["second"]["state"] == "pristine"
    patchbay("apply", "second").ok()
    patchbay("revert", "first").ok()
    assert venv.read(PATH) == "import sys  # patchbay: second\n" + A
