import os
import shutil

import pytest

from patchbay._target.core.install import NOT_SHIPPED, digest
from patchbay._target.packages.snapshots import ending_with, existing, snapshot
from patchbay._target.system import files

RECORD = "vllm-0.35.0.dist-info/RECORD"


def test_a_snapshot_holds_what_is_there_and_what_shipped(venv):
    venv.ship({"vllm/a.py": "a", "vllm/b.py": "b"})
    venv.write("vllm/a.py", "edited")
    (venv.site / "vllm/b.py").unlink()
    taken = snapshot(venv.install, ["vllm/a.py", "vllm/b.py", "vllm/a.py/c.py", "absent/d.py"])
    assert list(taken.files.values()) == [b"edited", None, None, None]
    assert [taken.shipped[path] for path in taken.files] == [
        digest(b"a"),
        digest(b"b"),
        NOT_SHIPPED,
        NOT_SHIPPED,
    ]
    assert (taken.packages, list(taken.modified), taken.unreadable) == ({"vllm"}, ["vllm/a.py"], {})


def test_a_tree_is_read_without_its_bytecode(venv):
    for path in ("mine/x.py", "mine/data/y.json", "mine/__pycache__/x.cpython-312.pyc", "mine/old.pyc"):
        venv.write(path, path)
    taken = snapshot(venv.install, [], ["mine", "absent"])
    assert taken.shipped == {"mine/x.py": NOT_SHIPPED, "mine/data/y.json": NOT_SHIPPED}
    assert taken.files == {path: path.encode() for path in taken.shipped}


def test_one_bad_file_does_not_spoil_the_rest(venv):
    os.mkfifo(venv.site / "vllm/pipe.py")
    (venv.site / "vllm/folder.py").mkdir()
    (venv.site / "vllm/dangling.py").symlink_to("gone")
    with open(venv.site / "vllm/huge.py", "wb") as huge:
        huge.truncate(files.MAX_FILE_BYTES + 1)
    causes = {
        "pipe": "a pipe",
        "folder": "a folder",
        "dangling": "is gone",
        "huge": "larger than",
        "../x": "'..'",
    }
    taken = snapshot(venv.install, ["vllm/a.py", *(f"vllm/{name}.py" for name in causes)])
    assert list(taken.files) == ["vllm/a.py"]
    for name, cause in causes.items():
        assert cause in taken.unreadable[f"vllm/{name}.py"]


def test_a_distribution_with_another_name_vouches_for_its_package(venv):
    venv.ship({"flashinfer/__init__.py": "", "flashinfer/x.py": "x"}, name="flashinfer_python")
    assert snapshot(venv.install, ["flashinfer/x.py"]).shipped == {"flashinfer/x.py": digest(b"x")}


def test_each_part_of_a_namespace_package_has_its_own_record(venv):
    venv.ship({"nvidia/one/x.py": "x"}, name="nvidia_one")
    venv.ship({"nvidia/two/y.py": "y"}, name="nvidia_two")
    shipped = snapshot(venv.install, ["nvidia/one/x.py", "nvidia/two/y.py"]).shipped
    assert list(shipped.values()) == [digest(b"x"), digest(b"y")]


def test_record_may_have_crlf_quotes_and_hex(venv):
    venv.write(RECORD, f'"vllm/a,b.py",sha256={digest(b"x")},1\r\nvllm/a.py,,\r\nvllm/b.py,md5=abc,3\r\n')
    assert snapshot(venv.install, ["vllm/a,b.py", "vllm/a.py", "vllm/b.py"]).shipped == {
        "vllm/a,b.py": digest(b"x")
    }


@pytest.mark.parametrize("record", [None, b"", b"\xff\0garbage", b"vllm/a.py"])
def test_with_no_usable_record_there_is_no_evidence(venv, record):
    (venv.site / RECORD).unlink()
    if record is not None:
        venv.write(RECORD, record)
    assert snapshot(venv.install, ["vllm/a.py"]).shipped == {}


def test_a_system_package_without_a_record_has_no_evidence(venv):
    venv.write("yaml/__init__.py", "")
    venv.write("PyYAML-6.0.egg-info/top_level.txt", "yaml\n")
    assert snapshot(venv.install, ["yaml/__init__.py"]).shipped == {}


def test_what_shipped_still_exists_once_deleted(venv):
    venv.ship({"vllm/sub/x.py": ""})
    venv.write("vllm/added.py", "")
    shutil.rmtree(venv.site / "vllm/sub")
    there = {"vllm", "vllm/sub", "vllm/sub/x.py", "vllm/added.py"}
    assert existing(venv.install, [*there, "vllm/su", "tests/x.py", "../lib", ".github"]) == there


def test_a_tail_matches_whole_components(venv):
    venv.ship({"vllm/one/x.py": "", "vllm/two/x.py": "", "vllm/two/max.py": ""})
    assert ending_with(venv.install, "x.py") == ["vllm/one/x.py", "vllm/two/x.py"]
    assert ending_with(venv.install, "vllm/one/x.py") == ["vllm/one/x.py"]


def test_few_paths_and_many_get_the_same_evidence(venv):
    venv.ship({f"vllm/m{number}.py": str(number) for number in range(100)})
    venv.write(RECORD, venv.read(RECORD) + "vllm/unhashed.py,,\n")
    few = ["vllm/__init__.py", "vllm/m1.py", "vllm/m1", "vllm/new.py", "vllm/unhashed.py"]
    many = snapshot(venv.install, few, ["vllm"]).shipped
    assert snapshot(venv.install, few).shipped == {path: many[path] for path in few[:-1]}
    assert few[-1] not in many


def test_a_mount_point_may_hold_any_character():
    table = b"36 35 98:0 /a\\040b /mnt/c\\011d\\134040\re\x0cf rw - ext4 /dev/x rw\n"
    assert files.mounts_in(table) == [("98:0", "/a b", "/mnt/c\td\\040\re\x0cf")]
