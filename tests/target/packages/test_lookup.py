from patchbay._target.packages.snapshots import ending_with


def test_a_file_is_found_by_whole_components_in_any_package_even_once_it_is_removed(venv):
    venv.ship({"vllm/v1/core/pool.py": "", "vllm/v1/hardcore/pool.py": ""})
    venv.ship({"flash/data/core/pool.py": ""}, name="flash")
    (venv.site / "vllm/v1/core/pool.py").unlink()
    assert set(ending_with(venv.install, "core/pool.py")) == {
        "vllm/v1/core/pool.py",
        "flash/data/core/pool.py",
    }
