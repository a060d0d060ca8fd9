"""A canary goes in by each route, and is then searched for in every file and output."""

import base64
import contextlib
import hashlib
import io
import os
import quopri
import re
import shutil
import subprocess
import zipfile
import zlib
from pathlib import Path

import pytest

from patchbay._catalog import journal_record
from patchbay._catalog.patch import Definition
from patchbay._diffs.parser import parse
from tests.support.command import COMMAND, run_patchbay
from tests.support.index import Index
from tests.support.mods import EDIT, make_mod, make_recipe, zipped
from tests.support.venvs import numbered, unified

CANARY = "plain-canary"  # Neither it nor the names that it goes by look like a secret.
FORMATS = ("mod", "diff", "mail", "dockerfile", "ansible")
APPEND = 'echo "X = 1" >> "$VLLM_ROOT/a.py"'


def holds_canary(data):
    """Also inside zips, zlib streams and base64."""
    inner = []
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            inner += map(archive.read, archive.namelist())
    with contextlib.suppress(zlib.error):
        inner.append(zlib.decompress(data))
    for text in re.findall(rb'"([A-Za-z0-9+/]{16,}=*)"', data):
        with contextlib.suppress(ValueError):
            inner.append(base64.b64decode(text))
    return CANARY.encode() in data or any(map(holds_canary, inner))


def files_with_canary(*folders):
    paths = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    assert paths
    return [path for path in paths if CANARY in path.name or holds_canary(path.read_bytes())]


@pytest.fixture
def watched(patchbay, capfd):
    """Runs a command with --json, and fails if the canary is in anything that it prints."""

    def run(command, *args):
        ran = patchbay(command, "--json", *args)
        assert CANARY not in "".join([ran.out, ran.err, *capfd.readouterr()])
        return ran

    return run


@pytest.fixture
def exported(watched, tmp_path):
    def export():
        ids = [name for name, patch in watched("status").patches.items() if patch["state"] == "patched"]
        (tmp_path / "exports").mkdir()
        for name in FORMATS:
            watched("export", *ids, "--format", name, "--output", tmp_path / "exports" / name).ok()
        watched("overlay", *ids, "--output", tmp_path / "exports/overlay").ok()
        return tmp_path / "exports"

    return export


@pytest.fixture
def leaks(watched, exported, venv):
    """The files of the environment, Patchbay's own folders and every export that hold the canary."""

    def search(*folders):
        for command in ("status", "diff", "log", "audit"):
            watched(command)
        return files_with_canary(venv.root, Path(os.environ["XDG_DATA_HOME"]).parent, exported(), *folders)

    return search


@pytest.mark.parametrize(
    "command",
    [
        ["env", f"A={CANARY}", "sh", "-xc", f': "$A"; {APPEND}'],
        ["sh", "-xc", f": --word {CANARY}; {APPEND}"],
        ["sh", "-xc", f': "$1"; {APPEND}', "sh", f"--word={CANARY}"],
    ],
)
def test_a_captured_command_line_is_kept_nowhere(watched, leaks, catalog, command):
    watched("capture", "--id", "c", "--", *command).ok()
    assert leaks(catalog.root) == []


WRITES = 'echo "T = \\"{}\\"" >> "$VLLM_ROOT/a.py"'.format
OPAQUE = "q7Zk2mP9xW4vB8nR1t"
SETS = "sed -i 's|line_3 = 3|{}|' \"$VLLM_ROOT/a.py\"".format


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["env", f"HF_TOKEN={CANARY}", "sh", "-c", WRITES("$HF_TOKEN")], "HF_TOKEN"),
        (["sh", "-c", f"export API_KEY='{CANARY}';{WRITES('$API_KEY')}"], "API_KEY"),
        (["sh", "-c", f"# it's short\ntoken={CANARY}; {WRITES('token=$token')}"], "token"),
        (["sh", "-c", WRITES("$2"), "sh", "--api-key", CANARY], "ARGUMENTS"),
        (["sh", "-c", WRITES("$1"), "sh", f"--password={CANARY}"], "ARGUMENTS"),
        (["sh", "-c", WRITES("$1"), "sh", f"{CANARY}-{OPAQUE}"], "ARGUMENTS"),
        (["sh", "-c", WRITES(f"hf_{CANARY}{OPAQUE}")], "ARGUMENTS"),
        (["env", f"INDEX=https://me:{CANARY}@host/", "sh", "-c", WRITES("$INDEX")], "INDEX"),
        (["env", f"URL=https://host/f?a=1&token={CANARY}", "sh", "-c", WRITES("$URL")], "URL"),
        (["sh", "-c", WRITES("$1"), "sh", f"https://host/f?sig={CANARY}"], "ARGUMENTS"),
        (["sh", "-c", WRITES("$1"), "sh", f"https://{CANARY}@host/r.git"], "ARGUMENTS"),
        (["sh", "-c", WRITES("$2"), "sh", "-H", f"X-API-Key: {CANARY}7"], "ARGUMENTS"),
        (["sh", "-c", f"""sed -i 's/line_3 = 3/api_key = "{CANARY}"/' "$VLLM_ROOT/a.py" """], "ARGUMENTS"),
        (["sh", "-c", SETS(f'token = "{CANARY}-{OPAQUE}"')], "ARGUMENTS"),
        (["sh", "-c", SETS(f'SECRET_KEY = "{CANARY}"')], "ARGUMENTS"),
        (["sh", "-c", SETS(f'VLLM_API_KEY: list[str] = "{CANARY}"')], "ARGUMENTS"),
        (["sh", "-c", SETS(f'import os; os.environ["VLLM_API_KEY"] = "{CANARY}"')], "ARGUMENTS"),
        (["sh", "-c", SETS(f'import os; k = os.getenv("VLLM_API_KEY", "{CANARY}")')], "ARGUMENTS"),
        (["sh", "-c", SETS(f'import os; k = os.getenv("VLLM_API_KEY") or "{CANARY}"')], "ARGUMENTS"),
        (["sh", "-c", SETS(f'password = "p@{CANARY}!"')], "ARGUMENTS"),
        (["sh", "-c", SETS(f'h = dict(Authorization="Basic {CANARY}")')], "ARGUMENTS"),
        (["sh", "-c", SETS(rf'u = "https:\/\/me:{CANARY}@host"')], "ARGUMENTS"),
        (["sh", "-c", WRITES("$2"), "sh", "-u", f"me:{CANARY}"], "ARGUMENTS"),
        (["env", f"H=api-key={CANARY}", "sh", "-c", WRITES("$H")], "H"),
        (["env", f"NGC={CANARY}-{OPAQUE}", "sh", "-c", WRITES("$NGC")], "NGC"),
        (["sh", "-c", WRITES(f"$(printf %s%s%s h f_{CANARY} 0123456789)")], "CREDENTIALS"),
        (["sh", "-c", WRITES("$MY_SECRET")], "MY_SECRET"),
        (["sh", "-c", WRITES(f"my-{CANARY}")], "MY_SECRET"),  # as the operator's shell expands it
    ],
)
def test_a_captured_command_that_writes_a_secret_is_refused(
    watched, patchbay, venv, catalog, monkeypatch, command, name
):
    monkeypatch.setenv("MY_SECRET", f"my-{CANARY}")
    before = venv.read("vllm/a.py")
    refused = watched("capture", "--id", "c", "--", *command)
    assert refused.status == 1 and f"--public {name}" in refused.err
    assert venv.read("vllm/a.py") == before and not (catalog.root / "c").exists()
    assert files_with_canary(venv.root, catalog.root, Path(os.environ["XDG_DATA_HOME"]).parent) == []
    patchbay("capture", "--id", "c", "--public", name, "--", *command).ok()
    assert CANARY in venv.read("vllm/a.py")


@pytest.mark.parametrize(
    ("command", "written"),
    [
        (["env", "LIMIT=4096", "sh", "-c", WRITES("$LIMIT")], "4096"),
        (["env", "MAX_TOKENS=131072", "sh", "-c", WRITES("$MAX_TOKENS")], "131072"),
        (["sh", "-c", WRITES("$1"), "sh", "Qwen3ForCausalLM"], "Qwen3ForCausalLM"),
        (["sh", "-c", WRITES("hf_config_override_function")], "hf_config_override_function"),
        (["sh", "-c", 'echo "pad_token=None" >> "$VLLM_ROOT/a.py"'], "pad_token=None"),
        (["sh", "-c", 'sed -i "1s/^/eos_token=False; /" "$VLLM_ROOT/a.py"'], "eos_token=False"),
        (["sh", "-c", WRITES("$GIT_AUTHOR_NAME")], "Somebody"),
        (["sh", "-c", WRITES("$1"), "sh", "1a2b3c4d5e" * 4], "1a2b3c4d5e" * 4),
        (["sh", "-c", WRITES("api_key: Optional")], "api_key: Optional"),
        (["env", "EOS_TOKEN_ID=151645", "sh", "-c", WRITES("$EOS_TOKEN_ID")], "151645"),
        (["env", "PASS_CONFIG=fuse_norm_quant", "sh", "-c", WRITES("$PASS_CONFIG")], "fuse_norm_quant"),
        (["sh", "-c", WRITES("$2"), "sh", "--key", "rope_scaling"], "rope_scaling"),
        (["sh", "-c", WRITES("$1"), "sh", "CompressedTensorsW4A8Fp8MoEMethod"], "W4A8Fp8"),
        (["sh", "-c", 'echo "VLLM_API_KEY=None" >> "$VLLM_ROOT/a.py"'], "VLLM_API_KEY=None"),
        (
            ["sh", "-c", 'cat >> "$VLLM_ROOT/a.py" <<E\ndict(eos_token="<|im_end|>", key="w_scale")\nE'],
            "im_end",
        ),
        (["sh", "-c", SETS('u = "http://host/v1?api-version=2024-02-01"')], "2024-02-01"),
        (["sh", "-c", SETS('u = f"http://host/v1?model={__name__}"')], "?model="),
        (["sh", "-c", SETS("# Bearer authentication is off")], "authentication"),
        (["sh", "-c", SETS('hidden = ("api_key", "ssl_keyfile")')], "ssl_keyfile"),
        (["sh", "-c", SETS('flags = ("--api-key", "--ssl-keyfile")')], "--ssl-keyfile"),
    ],
)
def test_a_captured_command_may_write_its_own_words(patchbay, venv, monkeypatch, command, written):
    monkeypatch.setenv("GIT_AUTHOR_NAME", "Somebody")
    patchbay("capture", "--id", "c", "--", *command).ok()
    assert written in venv.read("vllm/a.py")


@pytest.mark.parametrize(
    "line", ['H = {"Authorization": "Bearer %s"}', 'KEYS = ["%s"]', 'K = (\n    b"%s"\n)']
)
def test_a_script_that_writes_a_random_literal_is_refused(patchbay, venv, tmp_path, line):
    (tmp_path / "fix.sh").write_text(f'cat >> "$VLLM_ROOT/a.py" <<E\n{line % OPAQUE}\nE\n')
    refused = patchbay("capture", "--id", "c", "--", "sh", tmp_path / "fix.sh")
    assert refused.status == 1 and "CREDENTIALS" in refused.err and OPAQUE not in venv.read("vllm/a.py")


@pytest.mark.parametrize("token", ["glsa_Ab3dEf9Gh_1a2b", "eyJhbG.eyJzdW.Ab3_f9", "swordfish", "20481024"])
@pytest.mark.parametrize("is_inline", [True, False])
def test_a_value_in_a_query_is_refused_however_it_looks(patchbay, venv, tmp_path, token, is_inline):
    script = WRITES(f"https://host/f?a=1&t={token}")
    (tmp_path / "fix.sh").write_text(script)
    refused = patchbay(
        "capture", "--id", "c", "--", "sh", *(["-c", script] if is_inline else [tmp_path / "fix.sh"])
    )
    assert refused.status == 1 and "--public" in refused.err and token not in venv.read("vllm/a.py")


def test_a_captured_command_that_cannot_run_gets_advice_that_can_be_followed(patchbay):
    refused = patchbay("capture", "--id", "c", "--", "sh", "-c", SETS("line_3 = missing"))
    assert refused.status == 1 and "missing is not defined" in refused.err
    assert "Correct the command" in refused.err and "--force" not in refused.err


def test_a_captured_command_still_has_its_terminal(venv, catalog):
    reader, writer = os.openpty()
    command = ["sh", "-c", f'test -t 1 && test -t 2 && echo "<$WORD>" && {APPEND}']
    options = ["--env", venv.root, "--patches", catalog.root, "capture", "--id", "c", "--"]
    subprocess.run(
        [*COMMAND, *options, *command], stderr=writer, env={**os.environ, "WORD": CANARY}, check=True
    )
    os.close(writer)
    shown = b""
    with open(reader, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(4096):
            shown += chunk
    assert b"<${WORD}>\r\n" in shown and not holds_canary(shown)


def test_a_mods_variables_and_arguments_are_kept_nowhere(watched, leaks, catalog, tmp_path):
    make_mod(tmp_path / "m", f'set -x; touch "/opt/$A" "/opt/$1"; echo "$B"; {EDIT}')
    make_mod(tmp_path / "n", 'echo "already there for $A"')
    recipe = tmp_path / "r.yaml"
    recipe.write_text(f"model: m\nmods: [m, n]\nenv:\n  A: a-{CANARY}\n")
    added = watched("add", recipe, "--yes", "--set", f"B=b-{CANARY}", "--", f"c-{CANARY}").ok().json
    assert [source["outcome"] for source in added["sources"]] == ["adopted", "upstream"]
    assert "+ echo ${B}" in added["sources"][0]["patch"]["output"]
    watched("sync", recipe).ok()
    assert leaks(catalog.root) == []


@pytest.mark.parametrize(
    ("word", "given", "name"),
    [
        ("$A", ["--set", f"A={CANARY}"], "A"),
        ("${A#*:}", ["--set", f"A=token= user:{CANARY} {CANARY}"], "A"),
        ("${A#*:}", ["--set", f"A=bob:{CANARY}"], "A"),
        ("$(echo $A | tr @ : | cut -d: -f3)", ["--set", f"A=redis://:{CANARY}@host:6379/0"], "A"),
        ("$1", ["--", CANARY], "ARGUMENTS"),
    ],
)
def test_a_value_goes_into_a_patch_only_if_it_is_called_public(
    watched, patchbay, catalog, venv, tmp_path, word, given, name
):
    mod = make_mod(tmp_path / "m", f'echo "# {word}" >> "$VLLM_ROOT/a.py"')
    refused = watched("add", mod, "--yes", *given)
    assert refused.status == 1 and f"--public {name}" in refused.err and not list(catalog.root.iterdir())
    patchbay("add", mod, "--yes", "--public", name, *given).ok()
    (mod / "notes").touch()
    patchbay("add", "--changed", "--yes", *given).ok()
    patchbay("apply", "m").ok()
    assert CANARY in venv.read("vllm/a.py")


def test_the_same_value_has_another_fingerprint_in_each_record(patchbay, catalog, tmp_path):
    for name in ("m", "n"):
        patchbay("add", make_mod(tmp_path / name, EDIT), "--yes", "--set", "A=1").ok()
    first, second = (re.findall(r'"A": "(.*)"', path.read_text()) for path in catalog.root.glob(".adopted/*"))
    assert first != second


def test_masking_does_not_hide_a_failure_from_the_verdict(patchbay, tmp_path):
    mod = make_mod(tmp_path / "m", 'echo "ERROR: no anchor"; echo "already patched"')
    assert patchbay("add", mod, "--yes", "--set", "LEVEL=ERROR").status == 1


def test_a_refusal_does_not_repeat_a_value(watched, tmp_path, web):
    failing = make_mod(tmp_path / "m", 'set -x; printf "%290s" ""; echo "$A"; cat "$1"')
    (tmp_path / "r.yaml").write_text(f"mods: [m]\nenv:\n  A: *{CANARY}\n")
    url = web.url.replace("//", f"//ada:{CANARY}@")
    for args in (
        ["add", failing, "--yes", "--set", f"A={CANARY}", "--", f"x-{CANARY}"],
        ["add", failing, "--yes", "--set", f"A-B={CANARY}"],
        ["add", tmp_path / "r.yaml"],
        ["add", f"{url}/a.patch", f"{web.url}/b.patch?s={CANARY}", f"{web.url}/r.yaml?s={CANARY}"],
        ["sync", f"{web.url}/profile.toml?s={CANARY}"],
        ["capture", "--id", "c", "--", f"A={CANARY}", "true"],
        ["capture", "--id", "c", "--", "ls", CANARY],
    ):
        assert watched(*args).status != 0


def test_the_query_of_an_added_url_is_kept_nowhere(watched, leaks, catalog, web):
    web.serve(f"/d.patch?s={CANARY}", unified("vllm/a.py", numbered(40), numbered(41)).encode())
    web.serve(f"/m.zip?s={CANARY}", zipped({"run.sh": EDIT}))
    watched("add", f"{web.url}/d.patch?s={CANARY}", f"{web.url}/m.zip?s={CANARY}", "--yes").ok()
    watched("apply", "d", "m").ok()
    assert leaks(catalog.root) == []


SOURCE = f"https://bob:{CANARY}@host/x.patch?t={CANARY}"
LINKING = unified("vllm/a.py", numbered(40), numbered(40) + 'U = "https://host/v1?page=2"\n')


@pytest.mark.parametrize("prose", [f"From {SOURCE}", f"Fix it\n\nSource: <{SOURCE}>."])
def test_a_url_in_a_diffs_prose_stays_in_the_catalog(watched, leaks, venv, catalog, prose):
    catalog.diff("d", f"{prose}\n\n{LINKING}\nSee {SOURCE}\n")
    watched("apply", "d").ok()
    assert leaks() == [] and "?page=2" in venv.read("vllm/a.py")


@pytest.mark.parametrize("path", ["requirements/cuda.txt", "Dockerfile", "tools/get.sh", "vllm/mine.py"])
def test_so_does_one_in_a_file_that_is_left_out_or_in_a_reason(watched, leaks, venv, catalog, path):
    manifest = '[[edit]]\nkind = "diff"\nfrom = "d"\nexclude = ["vllm/mine.py"]\n'
    for table, file in (("require", "a"), ("upstream", "none")):
        manifest += f'[[{table}]]\nfile = "vllm/{file}.py"\nwhy = "See {SOURCE}"\n'
    diff = LINKING + unified(path, "torch\n", f"-i {SOURCE}\ntorch\n")
    catalog.folder(
        "p", f'probe = "probe.py"\n{manifest}', {"d": diff, "probe.py": f'"""{SOURCE}\n"""  # {SOURCE}\n'}
    )
    watched("apply", "p").ok()
    assert leaks() == [] and "?page=2" in venv.read("vllm/a.py")
    watched("status", "--check").ok()


@pytest.mark.parametrize("prose", ["'''{}'''", 'r"""See {}"""', "#{}"])
def test_a_probe_loses_the_urls_in_its_prose_and_none_in_its_code(prose):
    code = 'x = """\n"""\nf("http://localhost/x?a=1").query\ny = """\n"""\n'
    probe = f"{prose.format(SOURCE)}\n{code}".encode()
    shared = journal_record.shareable(Definition("p", {"probe": "p.py"}, {"p.py": probe}))
    assert shared.files["p.py"].decode() == f"{prose.format('https://host/x.patch')}\n{code}"


@pytest.mark.parametrize(
    ("code", "other", "is_kept"),
    [
        ("flashinfer/a.py", "scripts/build.sh", False),
        ("overlay/vllm/a.py", "overlay/Dockerfile", False),
        ("vllm/a.py", "docker/flashinfer/build.sh", False),
        ("vllm/a.py", "tools/t.py", True),
        ("vllm/a.py", "vllm/notes.txt", True),
    ],
)
def test_only_a_file_that_no_build_installs_loses_its_urls(code, other, is_kept):
    diff = unified(code, "a\n", "b\n") + unified(other, "a\n", f"{SOURCE}\n")
    manifest = {"edit": [{"kind": "diff", "from": "d"}]}
    shared = journal_record.shareable(Definition("p", manifest, {"d": diff.encode()}))
    assert (SOURCE.encode() in shared.files["d"]) == is_kept


MAIL = "From 0 Mon Sep 17 00:00:00 2001\nSubject: Fix\nContent-Transfer-Encoding: {}\n\n".format


@pytest.mark.parametrize(
    "wrap",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: MAIL("base64").encode() + base64.encodebytes(text.encode()),
        lambda text: MAIL("quoted-printable").encode() + quopri.encodestring(text.encode()),
    ],
)
def test_only_the_prose_of_a_diff_loses_its_urls_however_it_was_saved(wrap):
    files = {"d": wrap(f"Taken from the page at {SOURCE}\n---\n{LINKING}"), "added": SOURCE.encode()}
    edits = [{"kind": "diff", "from": "./d"}, {"kind": "add-file", "from": "added"}]
    shared = journal_record.shareable(Definition("p", {"edit": edits}, files))
    assert b"https://host/x.patch" in shared.files["d"] and b"canary" not in shared.files["d"]
    assert parse(shared.files["d"], "") == parse(files["d"], "") and shared.files["added"] == files["added"]
    assert journal_record.shareable(shared) == shared


def test_a_diff_that_was_stored_with_its_url_reads_as_unchanged(
    patchbay, venv, catalog, monkeypatch, exported
):
    catalog.diff("d", f"From {SOURCE}\n\n{LINKING}")
    with monkeypatch.context() as earlier:
        earlier.setattr(journal_record, "_public_diff", lambda saved, uses: saved)
        patchbay("apply", "d").ok()
        status = patchbay("status", "--json").patches
    assert files_with_canary(venv.root) and patchbay("status", "--json").patches == status
    assert files_with_canary(exported()) == []
    patchbay("revert", "d").ok()


def test_a_url_in_a_manifests_comment_is_not_exported(watched, leaks, catalog):
    (catalog.root / "p").mkdir()
    (catalog.root / "p/d").write_text(LINKING)
    (catalog.root / "p/patch.toml").write_text(f'# {SOURCE}\n[[edit]]\nkind = "diff"\nfrom = "d"\n')
    watched("apply", "p").ok()
    assert leaks() == []


@pytest.mark.parametrize("is_published", [True, False])
def test_the_login_of_an_index_is_kept_nowhere(watched, catalog, monkeypatch, is_published):
    catalog.diff("d", unified("vllm/a.py", numbered(40), numbered(41)))
    with Index(monkeypatch) as index:
        index.publish(
            "0.36.0" if is_published else "0.1.0", {"vllm/a.py": numbered(40).replace("= 39", "= 0")}
        )
        monkeypatch.setenv("PIP_INDEX_URL", os.environ["PIP_INDEX_URL"].replace("//", f"//ada:{CANARY}@"))
        watched("matrix", "d", "--release", "0.36.0")
        assert (watched("port", "d", "--release", "0.36.0").status == 0) == is_published
        assert "authorization" in index.seen[0].headers
    assert files_with_canary(catalog.root, Path(os.environ["XDG_DATA_HOME"]).parent) == []


def write_download(catalog, url):
    (catalog.root / "f").mkdir(parents=True, exist_ok=True)
    sha256 = hashlib.sha256(b"x = 1\n").hexdigest()
    edit = f'[[edit]]\nkind = "add-file"\nfile = "vllm/f.py"\nurl = "{url}"\nsha256 = "{sha256}"\n'
    (catalog.root / "f/patch.toml").write_text(edit)


def test_the_query_of_a_patchs_url_stays_in_its_manifest(watched, leaks, venv, catalog, web, tmp_path):
    web.serve(f"/f.py?s={CANARY}", b"x = 1\n")
    write_download(catalog, f"{web.url}/f.py?s={CANARY}")
    web.serve("/f.py", b"x = 1\n")
    watched("diff", "f").ok()
    watched("apply", "f").ok()
    assert CANARY in web.seen[0].path
    assert leaks(catalog.root) == [catalog.root / "f/patch.toml"]
    before = venv.contents(store=True)
    watched("apply", "f").ok()
    assert venv.contents(store=True) == before
    watched("revert", "f").ok()

    # Read back from an export, it must not fetch whatever the URL names without its query.
    elsewhere = ("--env", venv.root, "--patches", tmp_path / "other")
    run_patchbay(*elsewhere, "add", tmp_path / "exports/mod").ok()
    assert run_patchbay(*elsewhere, "apply", "f").status == 1 and len(web.seen) == 1
    subprocess.run(["bash", tmp_path / "exports/mod/run.sh", "--env", venv.root], check=True)
    assert venv.read("vllm/f.py") == "x = 1\n"


def test_each_changed_mod_gets_its_own_values_again(patchbay, venv, tmp_path, monkeypatch):
    script = 'echo "x = $LEVEL, $1" > "$VLLM_ROOT/{}.py"'
    for name, level in (("m", 1), ("n", 2)):
        mod = make_mod(tmp_path / name, script.format("old_" + name))
        patchbay("add", mod, "--yes", "--set", f"LEVEL={level}", "--", level * 10).ok()
        make_mod(mod, script.format(name))

    def outcomes(*args):
        sources = patchbay("add", "--changed", "--yes", "--json", *args).json["sources"]
        return [source["outcome"] for source in sources]

    monkeypatch.setenv("LEVEL", "3")
    assert outcomes("--", "10") == ["refused", "refused"]
    assert outcomes("--set", "LEVEL=1", "--", "10") == ["adopted", "refused"]
    monkeypatch.setenv("LEVEL", "2")
    assert outcomes("--", "20") == ["adopted"]
    patchbay("apply", "m", "n").ok()
    assert (venv.read("vllm/m.py"), venv.read("vllm/n.py")) == ("x = 1, 10\n", "x = 2, 20\n")


def test_a_catalog_works_from_any_clone(venv, tmp_path):
    recipe = make_recipe(tmp_path / "repo", "r", {"m": EDIT})
    (tmp_path / "link").symlink_to("repo")
    run_patchbay("--env", venv.root, "--patches", tmp_path / "link/patches", "add", recipe, "--yes").ok()
    clone = shutil.copytree(tmp_path / "repo", tmp_path / "elsewhere/clone")
    assert not any(bytes(tmp_path) in path.read_bytes() for path in clone.rglob("*") if path.is_file())
    make_mod(clone / "mods/m", APPEND)
    options = ("--env", venv.root, "--patches", clone / "patches")
    run_patchbay(*options, "add", "--changed", "--yes").ok()
    run_patchbay(*options, "sync", clone / "recipes/r.yaml").ok()
    assert venv.read("vllm/a.py") == numbered(40) + "X = 1\n"
    assert [path.name for path in (clone / "patches").glob("[!.]*")] == ["m"]


def test_a_record_with_a_merge_conflict_is_named(patchbay, catalog, tmp_path):
    patchbay("add", make_mod(tmp_path / "m", EDIT), "--yes").ok()
    record = catalog.root / ".adopted/m.json"
    record.write_text("<<<<<<< HEAD\n" + record.read_text())
    assert patchbay("add", "--changed", "--yes").status == 1
    assert str(record) in patchbay("status").ok().out
    patchbay("add", tmp_path / "m", "--replace", "--yes").ok()
    patchbay("add", "--changed", "--yes").ok()
