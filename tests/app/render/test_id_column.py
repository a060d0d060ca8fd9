import pytest

from patchbay._app.render.spans import id_column

IDS = [
    "fix-qwen3.5-autoround-quantization-for-marlin",
    "fix-qwen3.5-autoround-quantization-for-cutlass",
    "fix-qwen3.5-autoround-attention-page-size",
    "spec-decode-int8-kv-cache-version-1",
    "spec-decode-int8-kv-cache-version-2",
    "short",
]


@pytest.mark.parametrize("width", [16, 20, 26, 36])
def test_cut_ids_stay_apart(width):
    shown = [id_column(patch_id, IDS, width) for patch_id in IDS]
    assert len(set(shown)) == len(IDS) and {len(text) for text in shown} == {width}
