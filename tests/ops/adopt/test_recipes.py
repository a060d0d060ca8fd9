"""`add` and `sync` of a recipe. The oracle runs the same mods with bash, on a copy."""

import os
import shutil
import subprocess

import pytest
import yaml

from tests.support.command import run_patchbay
from tests.support.containers import SITE, TOOLS, Engine
from tests.support.index import Index
from tests.support.mods import EDIT, FAR_AWAY, make_mod, make_recipe
from tests.support.venvs import numbered, unified

pytestmark = pytest.mark.real

ON_TOP = 'sed -i "s/^line_5 = 500$/line_5 = 501/; s/^line_30 = 30$/line_30 = 0/" "$VLLM_ROOT/a.py"\n'
READS = 'if grep -q 500 "$VLLM_ROOT/a.py"; then echo y=1; else echo y=2; fi >> "$VLLM_ROOT/b.py"\n'
TEMPLATE = 'echo "{{ x }}" > "$WORKSPACE_DIR/chat.jinja"\n'
DAEMON = "sleep 600 >/dev/null 2>&1 &\n"
GUARDED = f'if grep -q "line_5 = 500" "$VLLM_ROOT/a.py"; then echo "Already patched"; exit; fi\n{EDIT}'


@pytest.fixture
def recipe(tmp_path):
    return lambda mods, name="r": make_recipe(tmp_path / "spark", name, mods)


@pytest.fixture
def files(venv):
    return lambda: files_in(venv.site, venv.root / "workspace")


@pytest.fixture
def launched(venv, tmp_path):
    shipped = shutil.copytree(venv.site, tmp_path / "shipped")

    def run(recipe):
        twin = tmp_path / "twin"
        shutil.rmtree(twin, ignore_errors=True)
        shutil.copytree(shipped, twin / "site")
        (twin / "workspace").mkdir()
        variables = {**os.environ, "VLLM_ROOT": f"{twin}/site/vllm", "WORKSPACE_DIR": f"{twin}/workspace"}
        for mod in yaml.safe_load(recipe.read_text())["mods"]:
            subprocess.run(["bash", "run.sh"], cwd=recipe.parent.parent / mod, env=variables, check=True)
        return files_in(twin / "site", twin / "workspace")

    return run


def files_in(*folders):
    return {
        (number, str(path.relative_to(folder))): path.read_bytes()
        for number, folder in enumerate(folders)
        for path in folder.rglob("*")
        if path.is_file() and ".patchbay" not in path.parts
    }


def outcomes(ran):
    return {source["id"]: source["outcome"] for source in ran.json["sources"]}


def needs(patchbay):
    return {
        name: patch["needs"] for name, patch in patchbay("status", "--json").patches.items() if patch["needs"]
    }


def test_a_recipe_gives_the_launchers_bytes_with_only_the_needs_that_are_real(
    patchbay, recipe, files, launched
):
    overwrites = 'echo more >> "$WORKSPACE_DIR/chat.jinja"'
    path = recipe(
        {
            "chat": TEMPLATE,
            "one": EDIT,
            "far": FAR_AWAY,
            "top": ON_TOP,
            "reads": READS.replace("500", "501"),
            "more": overwrites,
        }
    )
    shipped = files()
    assert "patchbay sync" in patchbay("add", path, "--yes").ok().out and files() == shipped
    assert needs(patchbay) == {"top": ["one"], "reads": ["top"], "more": ["chat"]}
    assert patchbay("sync", path, "--check").status == 1
    patchbay("sync", path).ok()
    assert files() == launched(path)
    assert patchbay("sync", path, "--check").ok().out.endswith("Matches the recipe.\n")
    assert "workspace" not in patchbay("audit").ok().out.replace("@workspace/chat.jinja", "")
    patchbay("undo").ok()
    assert files() == shipped


def test_a_mod_with_another_result_in_another_recipe_is_kept_for_each(patchbay, recipe, files, launched):
    both, alone = recipe({"one": EDIT, "top": ON_TOP}), recipe({"top": None}, "alone")
    assert list(outcomes(patchbay("add", both, alone, "--yes", "--json").ok())) == ["one", "top", "top+2"]
    for path in (both, alone, both):
        patchbay("sync", path).ok()
        assert files() == launched(path)
    assert patchbay("sync", alone, "--check").status == 1
    assert "was kept" in patchbay("add", both, "--yes").ok().out
    patchbay("sync", both, "--check").ok()


def test_the_order_of_mods_that_only_touch_the_workspace_counts(patchbay, recipe, files, launched):
    renames = 'sed -i s/x/y/ "$WORKSPACE_DIR/chat.jinja" || true'
    patchbay("add", recipe({"chat": TEMPLATE, "renames": renames}), "--yes").ok()
    turned = recipe({"renames": None, "chat": None}, "turned")
    assert "not with the earlier mods" in patchbay("sync", turned).err
    patchbay("add", turned, "--yes").ok()
    patchbay("sync", turned).ok()
    assert files() == launched(turned)


def test_another_edit_in_a_file_of_the_recipe_is_no_match(patchbay, venv, recipe):
    path = recipe({"one": EDIT, "top": ON_TOP})
    patchbay("add", path, "--yes").ok()
    venv.edit("vllm/a.py", "line_15 = 15", "line_15 = 0")
    assert "other edits make vllm/a.py differ" in patchbay("sync", path).ok().out
    checked = patchbay("sync", path, "--check")
    assert checked.status == 1 and "vllm/a.py" in checked.out and "Matches" not in checked.out
    venv.edit("vllm/a.py", "line_15 = 0", "line_15 = 15")
    assert "Matches the recipe." in patchbay("sync", path, "--check").ok().out


def test_a_recipe_matches_only_on_a_build_that_its_mods_ran_on(patchbay, venv, recipe):
    path = recipe({"one": EDIT})
    patchbay("add", path, "--yes").ok()
    venv.ship({"vllm/a.py": numbered(41)}, "0.36.0")
    patchbay("sync", path).ok()
    checked = patchbay("sync", path, "--check", "--json")
    assert checked.status == 1 and [finding["kind"] for finding in checked.json["findings"]] == ["untried"]
    patchbay("add", path, "--yes").ok()
    patchbay("sync", path).ok()
    patchbay("sync", path, "--check").ok()


def test_what_a_recipes_mod_leaves_in_tmp_is_unmanaged(patchbay, recipe):
    path = recipe({"one": f"{EDIT}echo > /tmp/chat.jinja; echo > /tmp/gone; rm /tmp/gone"})
    patchbay("add", path, "--yes").ok()
    assert patchbay("sync", path, "--json").ok().json["unmanaged"] == [
        {"id": "one", "effect": "It left files in a temporary folder: /tmp/chat.jinja."}
    ]


def test_a_file_that_the_server_reads_from_a_mods_own_folder_is_unmanaged(patchbay, recipe):
    path = recipe({"one": EDIT})
    path.write_text(
        path.read_text().replace("serve", "serve /data/mods/m --chat-template=/workspace/mods/one/t")
    )
    patchbay("add", path, "--yes").ok()
    (effect,) = patchbay("sync", path, "--json").ok().json["unmanaged"]
    assert effect["effect"].startswith("It uses /workspace/mods/one/t, ")


@pytest.mark.parametrize("command", ["add", "sync"])
def test_the_address_of_a_recipe_is_refused_with_the_way_out(patchbay, command):
    assert "Clone the repository" in patchbay(command, "http://127.0.0.1:1/recipes/r.yaml?plain=1").err


def test_mods_that_are_named_out_of_order_are_stacked_and_do_not_pass_for_the_recipe(
    patchbay, recipe, files, launched
):
    path = recipe({"one": EDIT, "top": ON_TOP})
    mods = path.parent.parent / "mods"
    make_mod(mods / "unrelated", 'echo z=1 >> "$VLLM_ROOT/b.py"')
    added = patchbay("add", mods / "top", mods / "one", mods / "unrelated", "--yes", "--json").ok()
    assert [source["builds_on"] for source in added.json["sources"]] == [["one"], [], []]
    refused = patchbay("sync", path)
    assert refused.status == 1 and f"patchbay add {path}" in refused.err
    patchbay("apply", "top").ok()
    assert files() == launched(path)


def test_independent_mods_in_one_file_do_not_need_each_other(patchbay, recipe):
    mods = recipe({"one": EDIT, "far": FAR_AWAY}).parent.parent / "mods"
    assert "builds on" not in patchbay("add", mods, "--yes").ok().out


def test_sync_always_names_what_is_unmanaged(patchbay, recipe, tmp_path):
    path = recipe({"one": EDIT + "echo > /etc/tuning", "loop": DAEMON, "idle": "true"})
    added = patchbay("add", path, "--yes", "--json").ok()
    assert outcomes(added) == {"one": "adopted", "loop": "unmanaged", "idle": "no change"}
    for options in (["--check"], ["--dry-run"], [], [], ["--check"]):
        said = patchbay("sync", path, *options).out
        assert "/etc/tuning" in said and "loop: It left a process running" in said and "idle: " in said
    assert "Matches the recipe, except for 3 unmanaged effects" in said
    assert len(patchbay("sync", path, "--check", "--json").ok().json["unmanaged"]) == 3
    patchbay("sync", tmp_path / "p.toml", "--save").ok()
    assert "/etc/tuning" in patchbay("sync", tmp_path / "p.toml", "--check").ok().out


def test_nothing_runs_after_a_mod_that_fails(patchbay, recipe):
    path = recipe({"one": EDIT, "bad": "exit 3", "far": FAR_AWAY})
    ran = patchbay("add", path, "--yes")
    assert ran.status == 1 and "comes after bad" in ran.out and "patchbay sync" not in ran.out
    assert patchbay("sync", path).status == patchbay("sync", path, "--check").status == 1
    assert "--unmanaged bad" in ran.out and patchbay("add", path, "--unmanaged", "typo").status == 2
    patchbay("add", path, "--yes", "--unmanaged", "bad").ok()
    make_mod(path.parent.parent / "mods/bad", "exit 4")
    patchbay("add", "--changed", "--yes").ok()
    assert "bad: It was left unmanaged" in patchbay("sync", path).ok().out


@pytest.mark.parametrize(
    "last",
    [
        'rm "$WORKSPACE_DIR/chat.jinja"',
        'sed -i "s/= 500/= 5/; s/^line_20 = 0/line_20 = 20/" "$VLLM_ROOT/a.py"',
        'sed -i "s/= 500/= 5/; s/^line_20 = 0/line_20 = 20/" "$VLLM_ROOT/a.py"; rm "$WORKSPACE_DIR"/c*',
    ],
)
def test_a_mod_may_take_back_an_earlier_ones_work(patchbay, recipe, files, launched, last):
    mods = {"one": TEMPLATE + EDIT, "far": FAR_AWAY, "tidy": last, "reads": READS}
    whole, short = recipe(mods), recipe({"one": None}, "short")
    shipped = files()
    added = patchbay("add", whole, short, "--yes").ok().out
    assert "the work of one, far" in added and "drifted" not in added
    for path in (whole, short, whole):
        patchbay("sync", path).ok()
        assert files() == launched(path)
        assert patchbay("sync", path, "--check").ok().out.endswith("Matches the recipe.\n")
    assert "+2" not in patchbay("add", whole, "--yes").ok().out
    for _ in range(3):
        patchbay("undo").ok()
    assert files() == shipped


def test_the_advice_after_in_order_leaves_out_a_patch_that_another_stands_for(
    patchbay, recipe, files, launched
):
    path = recipe({"one": TEMPLATE + EDIT, "tidy": 'rm "$WORKSPACE_DIR/chat.jinja"'})
    mods = path.parent.parent / "mods"
    said = patchbay("add", mods / "one", mods / "tidy", "--in-order", "--yes").ok().out
    run_patchbay(*said.rpartition("with: patchbay ")[2].split()).ok()
    assert files() == launched(path)


def test_sync_goes_between_recipes_whose_mods_make_one_edit_alike(patchbay, recipe, files, launched):
    short = recipe({"one": EDIT + TEMPLATE}, "short")
    long = recipe({"new": TEMPLATE + 'echo x=1 > "$VLLM_ROOT/new.py"', "one": None})
    patchbay("add", short, long, "--yes").ok()
    for path in (short, long, short):
        before = files()
        patchbay("sync", path).ok()
        assert files() == launched(path)
        patchbay("sync", path, "--check").ok()
        patchbay("undo").ok()
        assert files() == before
        patchbay("redo").ok()


def test_sync_takes_off_a_twin_that_needs_a_patch_of_the_other_recipe(patchbay, recipe, files, launched):
    drops = 'sed -i "/^line_20 =/d" "$VLLM_ROOT/a.py"'
    guarded = 'sed -i "/^line_20 =/a y=1" "$VLLM_ROOT/a.py"\n' + EDIT
    long = recipe({"far": FAR_AWAY, "drops": drops, "one": guarded})
    short = recipe({"drops": None, "one": None}, "short")
    patchbay("add", long, short, "--yes").ok()
    for path in (long, short, long):
        patchbay("sync", path).ok()
        assert files() == launched(path)
        patchbay("sync", path, "--check").ok()


def test_sync_takes_off_a_twin_that_a_wanted_patch_would_cover(patchbay, recipe, files, launched):
    twin = recipe({"both": EDIT + TEMPLATE}, "twin")
    parts = recipe({"one": EDIT, "chat": TEMPLATE, "top": ON_TOP})
    patchbay("add", twin, parts, "--yes").ok()
    for path in (twin, parts):
        patchbay("sync", path).ok()
        assert files() == launched(path)
        patchbay("sync", path, "--check").ok()


def test_a_whole_file_overlay_of_another_recipe_is_no_difference(patchbay, recipe, files, launched):
    overlay = 'echo "whole = 1" > "$VLLM_ROOT/a.py"'
    stacked, alone = recipe({"one": EDIT, "all": overlay}), recipe({"all": overlay}, "alone")
    patchbay("add", stacked, alone, "--yes").ok()
    patchbay("sync", stacked).ok()
    assert files() == launched(stacked)
    patchbay("sync", stacked, "--check").ok()


def test_sync_goes_back_and_forth_between_recipes_that_share_a_file(patchbay, recipe, files, launched):
    paths = [
        recipe({name: TEMPLATE + EDIT.replace("500", value)}, name)
        for name, value in (("six", "600"), ("seven", "700"))
    ]
    for path in paths:
        said = patchbay("add", path, "--yes").ok().out
        assert f"patchbay sync {path}" in said and "drifted" not in said
        patchbay("sync", path).ok()
    for path in paths:
        patchbay("sync", path).ok()
        assert files() == launched(path)
        patchbay("sync", path, "--check").ok()


def test_a_recipe_is_adopted_where_two_applied_mods_share_a_fix(patchbay, recipe, files, launched):
    guarded = f'grep -q 500 "$VLLM_ROOT/a.py" || {EDIT}'
    both, one = recipe({"fix": guarded, "more": guarded + TEMPLATE}), recipe({"fix": guarded}, "one")
    for path in (both, one):
        patchbay("add", path, "--yes").ok()
        patchbay("sync", path).ok()
        assert files() == launched(path)


def test_sync_moves_a_shared_patch_to_its_height_in_the_other_recipe(patchbay, recipe, files, launched):
    mods = {
        "more": 'echo t1 >> "$WORKSPACE_DIR/a.jinja"',
        "other": 'echo t2 > "$WORKSPACE_DIR/a.jinja"; ' + EDIT,
        "both": 'echo t2 > "$WORKSPACE_DIR/a.jinja"; echo t1 > "$WORKSPACE_DIR/b.jinja"',
    }
    last, first = recipe(mods), recipe({"both": mods["both"], **mods}, "first")
    patchbay("add", last, first, "--yes").ok()
    for path in (first, last):
        patchbay("sync", path).ok()
        assert files() == launched(path)


def test_sync_names_every_changed_mod_of_the_recipe(patchbay, recipe):
    path = recipe({"one": EDIT, "chat": TEMPLATE, "far": FAR_AWAY})
    patchbay("add", path, "--yes").ok()
    for name in ("one", "far"):
        make_mod(path.parent.parent / "mods" / name, "true")
    assert "since they were adopted: one, far." in patchbay("sync", path).err


def test_a_mod_on_top_of_an_applied_patch_needs_it_and_its_twin_reads_patched(patchbay, tmp_path):
    patchbay("add", make_mod(tmp_path / "one", EDIT), "--yes").ok()
    patchbay("apply", "one").ok()
    assert (
        patchbay("add", make_mod(tmp_path / "twin", GUARDED), "--yes", "--json").ok().patches["twin"]["state"]
        == "patched"
    )
    patchbay("add", make_mod(tmp_path / "top", ON_TOP), "--yes").ok()
    assert needs(patchbay) == {"top": ["one"]}


def test_a_changed_mod_is_noticed_and_those_after_it_run_again(patchbay, recipe, files, launched):
    path = recipe({"one": EDIT, "reads": READS})
    patchbay("add", path, "--yes").ok()
    patchbay("sync", path).ok()
    make_mod(path.parent.parent / "mods/one", EDIT.replace("500", "600"))
    checked = patchbay("sync", path, "--check")
    assert checked.status == 1 and "patchbay add --changed" in checked.out
    assert patchbay("sync", path).status == 1
    assert list(outcomes(patchbay("add", "--changed", "--yes", "--json").ok())) == ["one", "reads"]
    patchbay("sync", path).ok()
    assert files() == launched(path)
    assert "Nothing to add" in patchbay("add", "--changed").ok().out


def test_a_new_value_for_an_unchanged_mod_is_not_passed_over(patchbay, venv, tmp_path):
    mod = make_mod(tmp_path / "mod", 'echo "x = $N" >> "$VLLM_ROOT/a.py"')
    patchbay("add", mod, "--yes", "--set", "N=1").ok()
    patchbay("apply", "mod").ok()
    patchbay("add", "--changed", "--set", "N=1").ok()
    patchbay("add", make_mod(tmp_path / "other", EDIT), "--yes").ok()
    make_mod(tmp_path / "other", EDIT.replace("500", "600"))
    ran = patchbay("add", "--changed", "--set", "N=2")
    assert (
        ran.status == 1 and "patchbay revert mod" in ran.err and f"{mod} --replace --set N=VALUE" in ran.err
    )
    patchbay("revert", "mod").ok()
    patchbay("add", mod, "--yes", "--replace", "--set", "N=2").ok()
    patchbay("apply", "mod").ok()
    assert venv.read("vllm/a.py").endswith("x = 2\n")


def test_a_changed_mod_gets_its_earlier_settings_and_no_secret_is_stored(patchbay, venv, catalog, tmp_path):
    script = ': "${HF_TOKEN:?}"; echo "x = \'$MODE $1 one\'" >> "$VLLM_ROOT/a.py"'
    mod = make_mod(tmp_path / "mod", script)
    secret = ["--set", "HF_TOKEN=open-sesame"]
    patchbay(
        "add",
        mod,
        "--yes",
        "--public=MODE",
        "--id",
        "mine",
        "--title",
        "Mine",
        "--set",
        "MODE=fast",
        *secret,
        "--",
        "big",
    ).ok()
    patchbay("apply", "mine").ok()
    make_mod(mod, script.replace("one", "two"))
    refused = patchbay("add", "--changed", "--yes")
    assert refused.status == 1 and "--set HF_TOKEN=VALUE" in refused.out
    patchbay("add", "--changed", "--yes", "--set", "MODE=fast", *secret, "--", "big").ok()
    patchbay("apply", "mine").ok()
    assert venv.read("vllm/a.py") == numbered(40) + "x = 'fast big two'\n"
    assert patchbay("status", "--json").patches["mine"]["title"] == "Mine"
    assert not any(
        b"sesame" in content
        for content in (*files_in(catalog.root).values(), *venv.contents(store=True).values())
    )


def test_an_edited_patch_does_not_pass_for_its_mod_and_is_not_lost(patchbay, catalog, recipe):
    path = recipe({"one": EDIT})
    patchbay("add", path, "--yes").ok()
    diff = catalog.root / "one/changes.patch"
    diff.write_text(diff.read_text().replace("500", "777"))
    assert "one was edited" in patchbay("sync", path).err
    patchbay("add", path, "--yes").ok()
    patchbay("sync", path).ok()
    assert "777" in next(catalog.root.glob("one/.earlier/*/changes.patch")).read_text()


def test_sparkrun_gives_its_mods_the_recipes_variables(patchbay, venv, tmp_path):
    make_mod(tmp_path / "mods/m", 'echo "x = $LEVEL" >> "$VLLM_ROOT/a.py"')
    path = tmp_path / "r.yml"
    for level in (1, 2):
        path.write_text(f"model: m\nmods: [m]\nenv: {{LEVEL: {level}}}\npre_exec: [pip install x]\n")
        assert patchbay("sync", path, "--check").status == 1
        patchbay("add", path, "--yes").ok()
        assert "`pre_exec` has 1 step" in patchbay("sync", path).ok().out
        assert venv.read("vllm/a.py") == numbered(40) + f"x = {level}\n"


@pytest.mark.parametrize(
    ("name", "value", "written"),
    [
        ("MAX_TOKENS", "32768", "32768"),
        ("CACHE", "$MY_HOME/.cache/fp8_e4m3", "/home/me/.cache/fp8_e4m3"),
        ("API_KEY", "32768", None),
        ("HUB", "hf_Qx81LmZp03KdTt7v", None),
        ("PROXY", "http://me:sesame@proxy", None),
        ("WORD", "$MY_WORD", None),
    ],
)
def test_a_recipes_plain_setting_is_no_secret(patchbay, venv, tmp_path, monkeypatch, name, value, written):
    monkeypatch.setenv("MY_HOME", "/home/me")
    monkeypatch.setenv("MY_WORD", "sesame")
    make_mod(tmp_path / "mods/m", f'echo "# ${name}" >> "$VLLM_ROOT/a.py"')
    path = tmp_path / "r.yml"
    path.write_text(yaml.safe_dump({"mods": ["m"], "env": {name: value}}))
    assert outcomes(patchbay("add", path, "--yes", "--json")) == {"m": "adopted" if written else "refused"}
    patchbay("sync", path)
    assert venv.read("vllm/a.py") == numbered(40) + (f"# {written}\n" if written else "")


def test_a_value_in_a_files_name_is_refused_and_not_shown(patchbay, tmp_path):
    make_mod(tmp_path / "m", 'echo "x = 1" > "$VLLM_ROOT/$KEY.py"')
    add = ("add", tmp_path / "m", "--set", "KEY=sesame42", "--yes")
    refused = patchbay(*add)
    assert refused.status == 1 and "vllm/***.py" in refused.err and "sesame" not in refused.out + refused.err
    patchbay(*add, "--set", "BACKEND=vllm", "--public", "KEY").ok()


def test_where_the_launcher_ran_the_mods_the_image_is_the_sandbox(venv, catalog, recipe, monkeypatch):
    path = recipe({"chat": TEMPLATE, "one": GUARDED, "top": ON_TOP, "loop": f"env -i /bin/{DAEMON}"})
    with Engine() as engine:
        engine.use(monkeypatch)
        image = engine.image(venv, tools=(*TOOLS, "grep"))
        launched, fresh = engine.start(image), engine.start(image)
        for script in (TEMPLATE, GUARDED, ON_TOP):
            engine.podman(
                "exec",
                f"--env=VLLM_ROOT={SITE}/vllm",
                launched,
                "bash",
                "-c",
                f"WORKSPACE_DIR=$PWD\n{script}",
            )

        def on(container, *words):
            return run_patchbay("--on", f"podman:{container}", "--patches", catalog.root, *words).ok()

        added = on(launched, "add", path, "--yes", "--json")
        assert {patch["state"] for patch in added.patches.values()} == {"patched"}
        assert outcomes(added)["loop"] == "unmanaged"
        assert [
            effect["id"] for effect in on(launched, "sync", path, "--check", "--json").json["unmanaged"]
        ] == ["loop"]
        on(fresh, "sync", path)
        assert engine.read(fresh, "vllm/a.py") == engine.read(launched, "vllm/a.py")
        assert engine.podman("exec", fresh, "cat", "chat.jinja") == "{{ x }}\n"


def test_a_mod_has_the_workspace_that_its_container_was_started_in(venv, catalog, recipe, monkeypatch):
    path = recipe({"chat": TEMPLATE + 'echo "x = \'$WORKSPACE_DIR\'" >> "$VLLM_ROOT/a.py"'})
    with Engine() as engine:
        engine.use(monkeypatch)
        container = engine.start(engine.image(venv), "--workdir=/tmp")
        where = ["--on", f"podman:{container}", "--patches", catalog.root]
        run_patchbay(*where, "add", path, "--yes").ok()
        run_patchbay(*where, "sync", path).ok()
        assert engine.read(container, "vllm/a.py") == numbered(40) + "x = '/tmp'\n"
        assert engine.podman("exec", container, "cat", "/tmp/chat.jinja") == "{{ x }}\n"
        assert engine.containers() == [container]


def test_a_mod_sees_the_variables_that_its_container_was_started_with(venv, catalog, recipe, monkeypatch):
    path = recipe({"one": 'echo "x = ${LEVEL:-1}${HF_TOKEN:-}" >> "$VLLM_ROOT/a.py"; echo > /tmp/left'})
    with Engine() as engine:
        engine.use(monkeypatch)
        container = engine.start(engine.image(venv), "--env=LEVEL=7", "--env=HF_TOKEN=hf_abcdefgh")
        where = ["--on", f"podman:{container}", "--patches", catalog.root]
        refused = run_patchbay(*where, "add", path, "--yes")
        assert refused.status == 1 and "--public HF_TOKEN" in refused.out
        assert not any(b"hf_abcdefgh" in content for content in files_in(catalog.root).values())
        added = run_patchbay(*where, "add", path, "--yes", "--set", "HF_TOKEN=").ok()
        assert "--set LEVEL=VALUE" in added.out and "hf_abcdefgh" not in refused.out + added.out
        (effect,) = run_patchbay(*where, "sync", path, "--json").ok().json["unmanaged"]
        assert effect["effect"] == "It left files in a temporary folder: /tmp/left."
        assert engine.read(container, "vllm/a.py") == numbered(40) + "x = 7\n"


def appends(line, name="a"):
    return f'echo "{line}" >> "$VLLM_ROOT/{name}.py"\n'


def run_as_launcher(venv, *mods):
    (venv.root / "workspace").mkdir(exist_ok=True)
    places = {"VLLM_ROOT": f"{venv.site}/vllm", "WORKSPACE_DIR": f"{venv.root}/workspace"}
    for mod in mods:
        subprocess.run(["bash", "run.sh"], cwd=mod, env={**os.environ, **places}, check=True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (appends("X = 1"), appends("X = 1", "b")),
        (EDIT, EDIT.replace("500", "7")),
        (EDIT + FAR_AWAY, EDIT),
        (EDIT + appends("X = 1", "b"), EDIT),
        (EDIT, EDIT + FAR_AWAY),
        (TEMPLATE, TEMPLATE.replace("x", "y")),
    ],
    ids=["elsewhere", "same line", "fewer lines", "fewer files", "more", "template"],
)
def test_what_a_launcher_left_of_a_mods_earlier_version_is_replaced(
    patchbay, venv, recipe, files, launched, old, new
):
    path = recipe({"mod": old, "last": appends("LAST = 1")})
    mods = path.parent.parent / "mods"
    patchbay("add", path, "--yes").ok()
    run_as_launcher(venv, mods / "mod", mods / "last")
    before = files()
    make_mod(mods / "mod", new)
    patchbay("add", "--changed", "--yes").ok()
    assert patchbay("sync", path, "--check").status == 1
    patchbay("sync", path).ok()
    assert files() == launched(path)
    patchbay("sync", path, "--check").ok()
    patchbay("undo").ok()
    assert files() == before and patchbay("sync", path, "--check").status == 1


@pytest.mark.parametrize(("old", "new"), [(EDIT, EDIT + FAR_AWAY), (EDIT + FAR_AWAY, EDIT)])
def test_the_present_version_of_a_mod_is_not_taken_for_an_earlier_one(patchbay, venv, recipe, old, new):
    path = recipe({"mod": old})
    patchbay("add", path, "--yes").ok()
    mod = make_mod(path.parent.parent / "mods/mod", new)
    patchbay("add", "--changed", "--yes").ok()
    run_as_launcher(venv, mod)
    patchbay("sync", path, "--check").ok()


def test_two_mods_change_places_while_they_are_on(patchbay, recipe, files, launched):
    path = recipe({"x": appends("X = 1"), "y": appends("Y = 1")})
    patchbay("add", path, "--yes").ok()
    patchbay("sync", path).ok()
    before = files()
    recipe({"y": None, "x": None})
    patchbay("add", path, "--yes").ok()
    patchbay("sync", path).ok()
    assert files() == launched(path)
    patchbay("undo").ok()
    assert files() == before


def test_a_recipe_is_adopted_while_another_with_the_same_edits_is_on(patchbay, recipe, files, launched):
    both = appends("BOTH = 1") + FAR_AWAY.replace("line", "other").replace("a.py", "b.py")
    adds = appends("ADDS = 1") + appends("N = 1", "new")
    first = recipe({"low": appends("LOW = 1"), "adds": adds, "both": both})
    second = recipe({"both": None, "adds": None, "removes": 'rm "$VLLM_ROOT/new.py"'}, "second")
    for path in (first, second):
        patchbay("add", path, "--yes").ok()
        patchbay("sync", path).ok()
        assert files() == launched(path)


def test_a_mod_that_repeats_an_applied_mods_guarded_edit_does_not_block_later_ones(
    patchbay, recipe, files, launched
):
    path = recipe({"one": GUARDED})
    patchbay("add", path, "--yes").ok()
    patchbay("sync", path).ok()
    recipe({"one": None, "again": EDIT + appends("N = 1", "new"), "chat": TEMPLATE})
    patchbay("add", path, "--yes").ok()
    patchbay("sync", path).ok()
    assert files() == launched(path)


def test_an_earlier_version_is_found_where_it_hides_the_patch_below_it(
    patchbay, venv, recipe, files, launched
):
    writes = 'echo "N = {}" > "$VLLM_ROOT/new.py"\n'.format
    path = recipe({"low": writes(1) + EDIT, "top": writes(2)})
    patchbay("add", path, "--yes").ok()
    run_as_launcher(venv, path.parent.parent / "mods/low", path.parent.parent / "mods/top")
    recipe({"top": None})
    patchbay("add", path, "--yes").ok()
    patchbay("sync", path).ok()
    assert files() == launched(path)


def sparkrun_recipe(folder, env):
    (folder / "r.yaml").write_text(f"model: m\nmods: [m]\nenv: {{{env}}}\n")
    return folder / "r.yaml"


@pytest.mark.parametrize(
    "value",
    [
        "$(env | sed -n 's/^OPT_.*=//p')",
        "$(for name in ${!OPT_*}; do echo ${!name}; done)",
        """$(python3 -c 'import os; print(*(v for k, v in os.environ.items() if k[:4] == "OPT_"))')""",
    ],
)
def test_a_variable_that_a_mod_reads_without_naming_it_counts(patchbay, venv, tmp_path, value):
    make_mod(tmp_path / "m", f'echo "x = {value}" >> "$VLLM_ROOT/a.py"')
    path = sparkrun_recipe(tmp_path, "OPT_LEVEL: 1")
    patchbay("add", path, "--yes").ok()
    patchbay("sync", path).ok()
    assert patchbay("sync", sparkrun_recipe(tmp_path, "OPT_LEVEL: 2"), "--check").status == 1
    patchbay("add", path, "--yes").ok()
    patchbay("sync", path).ok()
    assert venv.read("vllm/a.py") == numbered(40) + "x = 2\n"


def test_a_variable_that_is_overridden_is_unmanaged(patchbay, catalog, tmp_path):
    make_mod(tmp_path / "m", 'echo "x = ${#CACHE_KEY}, $LEVEL" >> "$VLLM_ROOT/a.py"')
    path = sparkrun_recipe(tmp_path, "CACHE_KEY: sesame, LEVEL: 1, HF_TOKEN: unread")
    patchbay("add", path, "--yes", "--set", "LEVEL=5").ok()
    (overridden,) = patchbay("sync", path, "--json").ok().json["unmanaged"]
    assert "its own for LEVEL" in overridden["effect"]
    assert "sesame" not in (catalog.root / ".adopted/m.json").read_text()
    patchbay("sync", sparkrun_recipe(tmp_path, "CACHE_KEY: sesame, LEVEL: 1, OTHER: 1"), "--check").ok()
    assert patchbay("sync", sparkrun_recipe(tmp_path, "LEVEL: 1"), "--check").status == 1
    assert patchbay("sync", sparkrun_recipe(tmp_path, "CACHE_KEY: another, LEVEL: 1"), "--check").status == 1


@pytest.mark.parametrize("script", ['echo x=1 >> "$VLLM_ROOT/a.py"', EDIT + TEMPLATE])
def test_a_recipe_is_adopted_from_the_originals_or_refused(
    patchbay, venv, recipe, files, launched, script, monkeypatch
):
    path = recipe({"m": script})
    shipped = {name: venv.read(name) for name in ("vllm/a.py", "vllm/b.py")}
    venv.write("vllm/a.py", launched(path)[0, "vllm/a.py"] + b"by_hand = 1\n")
    with Index(monkeypatch) as index:
        refused = patchbay("add", path, "--yes")
        assert refused.status == 1 and "vllm/a.py" in refused.out + refused.err
        index.publish("0.35.0", shipped)
        patchbay("add", path, "--yes").ok()
    venv.ship(shipped)
    patchbay("sync", path).ok()
    assert files() == launched(path)


def test_a_mod_sees_what_the_earlier_ones_left_and_sync_notices_when_one_goes(patchbay, venv, recipe):
    leaves = "echo 1 > /tmp/one; echo 2 > /etc/two; echo 3 > three"
    reads = 'echo "x = $(cat /tmp/one)$(cat /etc/two)$(cat ../leaves/three)" >> "$VLLM_ROOT/a.py"'
    path = recipe({"leaves": leaves, "between": FAR_AWAY, "reads": reads})
    patchbay("add", path, "--yes").ok()
    assert {effect["id"] for effect in patchbay("sync", path, "--json").ok().json["unmanaged"]} == {"leaves"}
    assert venv.read("vllm/a.py").endswith("x = 123\n")
    assert patchbay("sync", recipe({"between": None, "reads": None}), "--check").status == 1


def test_a_changed_mod_is_not_run_without_a_variable_of_yours_that_it_had(
    patchbay, venv, tmp_path, monkeypatch
):
    script = 'if [ "$MODE" = fast ]; then x=1; else x=2; fi; echo "x = $x" >> "$VLLM_ROOT/a.py"'
    path = tmp_path / "r.yaml"
    path.write_text("model: m\nmods: [m]\nenv: {MODE: $MINE}\n")
    make_mod(tmp_path / "m", script)
    monkeypatch.setenv("MINE", "fast")
    patchbay("add", path, "--yes").ok()
    monkeypatch.delenv("MINE")
    assert "MODE names a variable" in (said := patchbay("sync", path).err) and "MINE" not in said
    make_mod(tmp_path / "m", f"{script}\n# A comment")
    refused = patchbay("add", "--changed", "--yes")
    assert refused.status == 1 and "MODE names" in refused.out + refused.err
    monkeypatch.setenv("MINE", "fast")
    patchbay("add", "--changed", "--yes").ok()
    patchbay("sync", path).ok()
    assert venv.read("vllm/a.py").endswith("x = 1\n")


def test_a_recipe_that_stopped_part_of_the_way_is_finished_by_the_next_add(
    patchbay, venv, tmp_path, monkeypatch
):
    path = tmp_path / "r.yaml"
    path.write_text("model: m\nmods: [first, second]\nenv: {GO: $MINE}\n")
    make_mod(
        tmp_path / "second", '[ $GO = yes ] || exit 1; grep LIMIT "$VLLM_ROOT/a.py" > "$VLLM_ROOT/new.py"'
    )
    for limit, go, words in ((1, "yes", [path]), (2, "no", ["--changed"]), (2, "yes", ["--changed"])):
        make_mod(tmp_path / "first", f'echo "LIMIT = {limit}" >> "$VLLM_ROOT/a.py"')
        monkeypatch.setenv("MINE", go)
        assert patchbay("add", *words, "--yes").status == (go == "no")
    patchbay("apply", "first", "second").ok()
    assert venv.read("vllm/new.py") == "LIMIT = 2\n"
    assert "Nothing to add" in patchbay("add", "--changed").ok().out
    patchbay("revert", "--all").ok()
    make_mod(tmp_path / "first", 'echo "LIMIT = 3" >> "$VLLM_ROOT/a.py"')
    patchbay("add", tmp_path / "first", "--replace", "--yes").ok()
    patchbay("add", "--changed", "--yes").ok()
    patchbay("sync", path).ok()
    assert venv.read("vllm/new.py") == "LIMIT = 3\n"


@pytest.mark.parametrize("mods", ["first, second, third", "first, third, second"])
def test_a_mod_that_never_ran_does_not_hide_one_that_is_due(patchbay, venv, tmp_path, mods):
    path = tmp_path / "r.yaml"
    path.write_text("model: m\nmods: [first, second]\n")
    make_mod(tmp_path / "first", 'echo "LIMIT = 1" >> "$VLLM_ROOT/a.py"')
    make_mod(tmp_path / "second", 'grep LIMIT "$VLLM_ROOT/a.py" > "$VLLM_ROOT/new.py"')
    patchbay("add", path, "--yes").ok()
    path.write_text(f"model: m\nmods: [{mods}]\n")
    make_mod(tmp_path / "first", 'echo "LIMIT = 2" >> "$VLLM_ROOT/a.py"')
    patchbay("add", tmp_path / "first", "--replace", "--yes").ok()
    assert patchbay("add", "--changed", "--yes").status == 1
    make_mod(tmp_path / "third", TEMPLATE)
    patchbay("add", "--changed", "--yes").ok()
    patchbay("apply", "first", "second").ok()
    assert venv.read("vllm/new.py") == "LIMIT = 2\n"


def test_a_recipe_whose_mod_was_exported_again_names_a_command_that_works(patchbay, venv, tmp_path):
    path, source = tmp_path / "r.yaml", tmp_path / "source"
    path.write_text("model: m\nmods: [m]\n")
    source.mkdir()
    for value in (500, 600):
        wanted = numbered(40).replace("= 5\n", f"= {value}\n")
        (source / "five.patch").write_text(unified("vllm/a.py", numbered(40), wanted))
        shutil.rmtree(tmp_path / "m", ignore_errors=True)
        export = ("export", "five", "--format=mod", "--output", tmp_path / "m")
        run_patchbay("--env", venv.root, "--patches", source, *export).ok()
        flags = ["--replace"] if "--replace" in patchbay("sync", path).err else []
        patchbay("add", path, *flags, "--yes").ok()
        patchbay("sync", path).ok()
        assert venv.read("vllm/a.py") == wanted


def test_a_mod_that_was_removed_leaves_no_recipe_unfinished(patchbay, tmp_path):
    path = tmp_path / "r.yaml"
    path.write_text("model: m\nmods: [first, second]\n")
    for name in ("first", "second"):
        make_mod(tmp_path / name, f'echo "x = 1" > "$VLLM_ROOT/{name}.py"')
    patchbay("add", path, "--yes").ok()
    patchbay("remove", "first", "--yes").ok()
    assert "Nothing to add" in patchbay("add", "--changed").ok().out


def test_a_variable_of_yours_reaches_a_sparkrun_mod_and_never_a_patch(
    patchbay, venv, catalog, tmp_path, monkeypatch
):
    monkeypatch.setenv("MINE", "open-sesame")
    path = tmp_path / "r.yaml"
    path.write_text("model: m\nmods: [m]\nenv: {KEY: 'x-${MINE}'}\n")
    make_mod(tmp_path / "m", 'echo "x = \'$KEY\'" >> "$VLLM_ROOT/a.py"')
    assert patchbay("add", path, "--yes").status == 1
    make_mod(tmp_path / "m", 'echo "x = ${#KEY}" >> "$VLLM_ROOT/a.py"')
    patchbay("add", path, "--yes").ok()
    patchbay("sync", path).ok()
    assert venv.read("vllm/a.py").endswith("x = 13\n")
    assert not any(b"sesame" in content for content in files_in(catalog.root).values())
