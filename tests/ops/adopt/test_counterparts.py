import pytest

from patchbay._ops.adopt.counterparts import is_subpackage


@pytest.mark.parametrize(("marked", "expected"), [("pkg/engines", True), ("pkg", True), ("other", False)])
def test_a_vllm_folder_at_any_depth_of_a_package_is_that_packages_own(tmp_path, marked, expected):
    for folder in ("pkg/engines/vllm", marked):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / "__init__.py").touch()
    assert is_subpackage(str(tmp_path / "pkg/engines/vllm")) is expected
