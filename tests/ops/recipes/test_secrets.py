import pytest

from patchbay._ops.recipes.secrets import hold_a_secret, is_secret


@pytest.mark.parametrize(
    "setting",
    [
        "HF_TOKEN=x",
        "API_KEY=x",
        "DB_PASS=x",
        "X=hf_abcdefgh",
        "INDEX=https://me:pw@host/",
        "U=https://h/f?sig=1",
        "X=" + "a1" * 16,
    ],
)
def test_a_secret_is_known_by_its_name_or_its_value(setting):
    assert is_secret(*setting.split("=", 1))
    assert hold_a_secret(["fast", setting])


@pytest.mark.parametrize(
    "setting", ["MAX_TOKENS=8", "TOKENIZER=a/b", "MODEL_PATH=/m/Qwen3.5-397B", "BYPASS=1"]
)
def test_ordinary_settings_are_not(setting):
    assert not is_secret(*setting.split("=", 1)) and not hold_a_secret([setting, "--fast"])


def test_the_value_after_a_flag_that_names_a_secret_is_one():
    assert hold_a_secret(["--api-key", "x"])
