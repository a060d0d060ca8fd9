import pytest

from patchbay._ops.api_keys import ApiKeys


@pytest.mark.parametrize("rest", ["", " --port 8000", " > serve.log", "; echo serve.log"])
def test_each_of_several_keys_is_hidden(rest):
    keys = ApiKeys(command=f"vllm serve small --api-key first-secret 'second-secret'{rest}")
    assert keys.hide("no first-secret second-secret 8000 serve.log") == "no *** *** 8000 serve.log"


def test_a_key_that_only_the_log_names_is_hidden_and_its_brackets_stay():
    assert ApiKeys().hide("failed: ['vllm', '--api-key=open-sesame']") == "failed: ['vllm', '--api-key=***']"
