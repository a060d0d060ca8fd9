import pytest

from patchbay._ops import profiles
from patchbay._target.core.errors import PatchbayError

TWO = '# for production\npatches = [\n    "one",\n    "two",\n]\n'


@pytest.mark.parametrize(
    "content",
    [
        TWO.replace("\n", "\r\n").encode("utf-8-sig"),
        TWO.encode("utf-16"),
        b"patches=[' one ', 'two', 'one'] # again",
    ],
)
def test_a_profile_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "profile.toml").write_bytes(content)
    assert profiles.load(str(tmp_path / "profile.toml")) == ("one", "two")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "`patches` is missing"),
        ('patchs = ["one"]', "'patchs' is not a key"),
        ('[profile]\npatches = ["one"]', "'profile' is not a key"),
        ('patches = "one"', "must be a list"),
        ("patches = [1]", "must be a list"),
        ('patches = ["one, two"]', "not a valid id"),
        ("one\ntwo\n", "A profile is one line of TOML"),
        ("patches = [" + '"a",' * 10_001 + "]", "more than 10,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_profile_is_never_read_as_an_empty_one(tmp_path, content, cause):
    (tmp_path / "profile.toml").write_text(content)
    with pytest.raises(PatchbayError) as raised:
        profiles.load(str(tmp_path / "profile.toml"))
    error = raised.value
    assert error.exit_status == 1 and any(cause in said for said in (error.title, *error.steps))


def test_a_profile_is_never_saved_as_a_recipe(patchbay, tmp_path):
    ran = patchbay("sync", tmp_path / "qwen.yaml", "--save")
    assert (ran.status, (tmp_path / "qwen.yaml").exists()) == (2, False)
    assert "A profile is not a recipe." in ran.err
