import pytest

from patchbay._ops.destination import confirm_free, publish
from patchbay._ops.environments import Environment
from patchbay._target.core.errors import PatchbayError
from patchbay._transports.link import LocalLink


def test_an_export_never_replaces_a_file_that_appeared_while_it_was_made(tmp_path):
    (tmp_path / "fix.diff").write_text("theirs")
    with pytest.raises(PatchbayError, match="already exists"):
        publish(str(tmp_path / "fix.diff"), b"ours")
    assert (tmp_path / "fix.diff").read_text() == "theirs" and not list(tmp_path.glob(".patchbay-*"))


def test_an_export_that_fails_leaves_no_folder_behind(tmp_path):
    with pytest.raises(PatchbayError, match="Cannot write"):
        publish(str(tmp_path / "new/mod"), {"a": b"", "a/b": b""})
    assert not (tmp_path / "new").exists()


def test_an_export_may_not_go_into_another_site_of_the_environment(venv, tmp_path):
    install = venv.install._replace(other_sites=(str(tmp_path / "shared"),))
    with pytest.raises(PatchbayError, match="inside the environment"):
        confirm_free(str(tmp_path / "shared/mod"), Environment(LocalLink(), install))
