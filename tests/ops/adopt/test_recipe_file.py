import pytest

from patchbay._ops.adopt.recipe_file import read_recipe
from patchbay._target.core.errors import PatchbayError
from tests.support.mods import make_mod, make_recipe


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


def saved(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return str(path)


def test_spark_vllm_docker_resolves_from_its_root_and_gives_mods_no_variables(tmp_path):
    text = make_recipe(tmp_path, "r", {"b": "", "a": ""}, "env: {A: 1}\n").read_text()
    make_mod(tmp_path / "recipes/4x/mods/a", "")
    recipe = read_recipe(saved(tmp_path / "recipes/4x/r.yaml", text))
    assert (recipe.mods, recipe.variables) == ([f"{tmp_path}/mods/b", f"{tmp_path}/mods/a"], {})


@pytest.mark.parametrize("entry", ["m", "mods/m"])
def test_sparkrun_looks_beside_the_recipe_then_in_its_registry_then_in_the_fallback(tmp_path, entry):
    saved(tmp_path / "repo/.sparkrun/registry.yaml", "registries: [{name: own, mods: shared}]")
    path = saved(tmp_path / "repo/in/r.yaml", f"model: m\nmods: [{entry}]")
    for place in ("home/.cache/sparkrun/registries/eugr/mods", "repo/shared", "repo/in/mods", "repo/in"):
        mod = make_mod(tmp_path / place / "m", "")
        assert read_recipe(path).mods == [str(mod)]


def test_a_mod_may_name_its_registry_and_be_listed_under_runtime_config(tmp_path):
    saved(tmp_path / "home/.config/sparkrun/registries.yaml", "registries: [{name: x, mods_subpath: a/b}]")
    mod = make_mod(tmp_path / "home/.cache/sparkrun/registries/x/a/b/m", "")
    assert read_recipe(saved(tmp_path / "r.yaml", "model: m\nruntime_config: {mods: ['@x/m']}")).mods == [
        str(mod)
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_is_read(tmp_path, encoding):
    mod = make_mod(tmp_path / "m", "")
    assert read_recipe(saved(tmp_path / "r.yaml", "mods:\r\n  - m\r\n".encode(encoding))).mods == [str(mod)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is not a recipe"),
        ("services: {}", "is not a recipe"),
        ("model: m\nmod: [a]", "the key is `mods`"),
        ("model: m\nmdos: [a]", "the key is `mods`"),
        ("model: m\nmodes:\n  - a", "the key is `mods`"),
        ("model: m\ndefaults:\n  mods: [a]", "under `defaults`"),
        ("command: |\n  vllm serve\n  mods:\n    - a", "under `command`"),
        ("mods: [a]\nruntime_config: {mods: [b]}", "under `runtime_config`"),
        ("mods: [a]\nmodel: m\nmods:\n", "r.yaml:3: `mods` is there twice"),
        ("command: |\n  vllm serve\n  mods:  # fixes\n    - a", "under `command`"),
        ("defaults:\n  Mods: [a]\nmodel: m", "under `defaults`"),
        ("mods:\nenv:\n  - a", "nothing under it"),
        ("model: m\nruntime_config: {mod: a}", "under `runtime_config`"),
        ("model: m\npre_exec: [bash fix.sh]", "`pre_exec` may patch"),
        ("model: m\nruntime_config: {pre_exec: bash fix.sh}", "`pre_exec` may patch"),
        ("command: bash mods/a/run.sh && vllm serve", "`command` may patch"),
        ("model: m\npatches: [there]", "`patches` may patch"),
        ("mods: {}", "must be a list"),
        ("mods: a", "must be a list"),
        ("mods: [{a: b}]", "must be a list"),
        ("model: m\nmods: [a", "r.yaml:2: this is not valid YAML"),
        ("mods: !!python/object/apply:os.getpid []", "not valid YAML"),
        (b"mods: [\xff]", "not valid YAML"),
        ("mods: [gone]", "names the mod gone"),
        ('mods: ["a\\0b"]', "names the mod"),
        ("mods: " + "[" * 5000, "not valid YAML"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_bad_recipe_never_reads_as_one_with_no_mods(tmp_path, text, cause):
    make_mod(tmp_path / "there", "")
    with pytest.raises(PatchbayError) as raised:
        read_recipe(saved(tmp_path / "r.yaml", text))
    assert cause in raised.value.title and raised.value.steps


def test_sync_does_not_save_over_a_recipe(patchbay, tmp_path):
    path = saved(tmp_path / "r.yaml", "model: m")
    assert patchbay("sync", path, "--save").status == 2
    assert "Matches the recipe." in patchbay("sync", path, "--check").ok().out


@pytest.mark.parametrize("text", ["model: m\nenv: {MOD: '', A: .}", "mods: []\npre_exec: [nvidia-smi]"])
def test_a_recipe_may_have_no_mods(tmp_path, text):
    assert read_recipe(saved(tmp_path / "r.yaml", text)).mods == []
