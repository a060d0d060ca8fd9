import pytest

from patchbay._ops import user_folders

PLACES = [
    (user_folders.user_catalog, "XDG_CONFIG_HOME", ".config", "patchbay/patches"),
    (user_folders.cache_dir, "XDG_CACHE_HOME", ".cache", "patchbay"),
    (user_folders.state_dir, "XDG_STATE_HOME", ".local/state", "patchbay"),
]


@pytest.mark.parametrize(("place", "variable", "default", "tail"), PLACES)
def test_only_an_absolute_variable_moves_a_folder_out_of_home(monkeypatch, place, variable, default, tail):
    monkeypatch.setenv("HOME", "/home/ada")
    for value, base in [("/data", "/data"), ("", f"/home/ada/{default}"), ("here", f"/home/ada/{default}")]:
        monkeypatch.setenv(variable, value)
        assert place() == f"{base}/{tail}"
