import pytest

from patchbay._ops.api_keys import ApiKeys


@pytest.mark.parametrize("rest", ["", " --port 8000", " > serve.log", "; echo serve.log"])
def test_each_of_several_keys_is_hidden(rest):
    keys = ApiKeys(command=f"vllm serve small --api-key first-secret 'second-secret'{rest}")
    assert keys.hide("no first-secret second-secret 8000 serve.log") == "no *** *** 8000 serve.log"
