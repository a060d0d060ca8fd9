import random
import subprocess
from collections import defaultdict

import pytest

from patchbay._ops.port.merge.outcomes import replaced
from patchbay._ops.port.merge.three_way import merge_file
from tests.support.porting import PATH, WORKER, Files, changed

CALL = "        engine = helper(size, timeout=10, eager=False)\n"
WARM = "        engine.warm_up(retries)\n"
LONGER = ("timeout=10", "timeout=60")
DESCRIBE = WORKER[WORKER.index("def describe") :]
STOP = WORKER[WORKER.index("    def stop") : WORKER.index("\n\ndef describe")]


def merge(patched, new, old=WORKER, others=None):
    build = Files({PATH: new, **(others or {})} if new is not None else others or {})
    hunks = merge_file(PATH, old.encode(), patched.encode(), build)
    made = replaced(
        defaultdict(lambda: None, build.bytes),
        [replacement for hunk in hunks for replacement in hunk.replacements],
    )
    return [hunk.outcome.value for hunk in hunks], {path: text.decode() for path, text in made.items()}


@pytest.mark.parametrize(
    ("patch", "upstream", "outcome"),
    [
        (LONGER, ("import os\n", "import os\nimport sys\n"), "fits"),
        (LONGER, ("config.timeout", "config.timeout_s"), "merged"),
        (LONGER, ("config.retries", "config.attempts"), "review"),
        (LONGER, (WARM, ""), "review"),
        (LONGER, ("= helper(size", "= make_engine(size"), "review"),
        (LONGER, ("eager=False", "eager=True"), "review"),
        (("config.size\n", "config.size\n        size *= 2\n"), ("config.timeout", "config.wait"), "review"),
    ],
)
def test_both_changes_are_kept(patch, upstream, outcome):
    patched = changed(WORKER, *patch)
    assert merge(patched, changed(WORKER, *upstream)) == ([outcome], {PATH: changed(patched, *upstream)})


@pytest.mark.parametrize(
    ("patch", "upstream"),
    [
        (LONGER, ("timeout=10", "timeout=30")),
        (LONGER, (CALL, "")),
        (LONGER, (CALL, "        engine = Engine.from_config(config)\n")),
        ((WARM, ""), (WARM, "        engine.warm_up(retries, quick=True)\n")),
        ((WARM, WARM + "        limit = 1\n"), (WARM, WARM + "        limit = 2\n")),
        (("engine.close()", "engine.close(force=True)"), (STOP, "")),
    ],
)
def test_a_true_conflict_gets_no_proposal(patch, upstream):
    assert merge(changed(WORKER, *patch), changed(WORKER, *upstream))[0] == ["conflict"]


def test_a_change_that_shipped_is_dropped_even_beside_other_changes():
    patched = changed(WORKER, *LONGER)
    assert merge(patched, patched) == (["upstream"], {})
    assert merge(patched, changed(patched, WARM, "        engine.check()\n" + WARM)) == (["upstream"], {})


def test_insertions_at_one_place_are_both_kept_with_the_patch_last():
    ours, theirs = (
        f"    @property\n    def {name}(self):\n        return None\n\n" for name in ("mine", "its")
    )
    patched, new = (changed(WORKER, STOP, side + STOP) for side in (ours, theirs))
    assert merge(patched, new) == (["review"], {PATH: changed(WORKER, STOP, theirs + ours + STOP)})


def test_a_new_method_never_cuts_a_function_that_grew():
    method = "\n    def mine(self):\n        return 1\n"
    old = changed(WORKER, "        return engine\n", "")
    last = "        engine.report(os.getpid())\n"
    new = changed(old, last, last + "\n        engine.ready()\n")
    expected = changed(new, "engine.ready()\n", "engine.ready()\n" + method)
    assert merge(changed(old, last, last + method), new, old) == (["review"], {PATH: expected})


def test_added_lines_are_never_put_after_a_return():
    old = changed(WORKER, "        return True\n", "")
    close = "        engine.close()\n"
    patched, new = (
        changed(old, close, close + line) for line in ("        self.log()\n", "        return 1\n")
    )
    assert merge(patched, new, old)[1][PATH] == changed(
        old, close, close + "        self.log()\n        return 1\n"
    )


def test_a_block_that_was_wrapped_gets_the_patch_re_indented():
    new = changed(WORKER, CALL + WARM, f"        if size:\n    {CALL}    {WARM}")
    patched = changed(WORKER, CALL, CALL.replace(*LONGER) + "        engine.tune()\n")
    expected = changed(
        new, "timeout=10, eager=False)\n", "timeout=60, eager=False)\n            engine.tune()\n"
    )
    assert merge(patched, new) == (["review"], {PATH: expected})


def test_a_line_that_upstream_put_inside_a_block_that_the_patch_wraps_is_a_conflict():
    patched = changed(WORKER, CALL + WARM, f"        if size:\n    {CALL}    {WARM}")
    assert merge(patched, changed(WORKER, WARM, "        engine.check()\n" + WARM))[0] == ["conflict"]


def test_reworded_comments_in_the_lines_that_the_patch_replaces_give_way():
    first = "        # Read the settings first.\n        size = config.size\n"
    patched = changed(WORKER, first, "        size = 1\n")
    assert merge(patched, changed(WORKER, "Read the settings first", "Settings")) == (
        ["review"],
        {PATH: patched},
    )


JOIN = ('" ".join', '", ".join')


def test_a_function_is_followed_within_its_file():
    new = changed(WORKER, "\n\n" + DESCRIBE, "", "class Worker", DESCRIBE + "\n\nclass Worker")
    assert merge(changed(WORKER, *JOIN), new) == (["review"], {PATH: changed(new, *JOIN)})


def test_a_function_is_followed_to_another_file():
    new, other = changed(WORKER, "\n\n" + DESCRIBE, ""), "import sys\n\n\n" + DESCRIBE
    result = merge(changed(WORKER, *JOIN), new, others={"vllm/c.py": other})
    assert result == (["review"], {"vllm/c.py": changed(other, *JOIN)})


def test_a_method_is_followed_to_a_base_class():
    patch, other = ("engine.close()", "engine.close(force=True)"), "class Base:\n" + STOP
    result = merge(changed(WORKER, *patch), changed(WORKER, "\n" + STOP, ""), others={"vllm/c.py": other})
    assert result == (["review"], {"vllm/c.py": changed(other, *patch)})


def test_a_renamed_file_is_followed_with_the_changes_outside_its_functions():
    patched = changed(WORKER, "import os\n", "import os\nimport sys\n", *JOIN)
    assert merge(patched, None, others={"vllm/c.py": WORKER}) == (["review"] * 2, {"vllm/c.py": patched})


def test_of_two_equal_copies_neither_is_chosen():
    copies = {"vllm/c.py": DESCRIBE, "vllm/d.py": DESCRIBE}
    assert merge(changed(WORKER, *JOIN), changed(WORKER, "\n\n" + DESCRIBE, ""), others=copies)[0] == [
        "conflict"
    ]


def test_a_look_alike_that_was_always_there_is_not_patched_in_place_of_a_deleted_function():
    twin = DESCRIBE.replace("describe", "label")
    old = WORKER + "\n\n" + twin
    patched = changed(WORKER, *JOIN) + "\n\n" + twin
    assert merge(patched, changed(WORKER, DESCRIBE, twin), old)[0] == ["conflict"]


@pytest.mark.parametrize(("body", "outcome"), [("return _describe(worker)", "fits"), ("return ''", "review")])
def test_a_body_that_is_now_another_function_s_merges_only_if_its_old_function_calls_that(body, outcome):
    head = "def describe(worker):\n"
    new = changed(WORKER, head, f"{head}    {body}\n\n\ndef _describe(worker):\n    pass\n")
    outcomes, files = merge(changed(WORKER, *JOIN), new)
    assert (outcomes[0].replace("merged", "fits"), files) == (outcome, {PATH: changed(new, *JOIN)})


def test_the_patch_takes_the_line_ends_of_the_new_file():
    patched = changed(WORKER, *LONGER)
    assert merge(patched, WORKER.replace("\n", "\r\n"))[1] == {PATH: patched.replace("\n", "\r\n")}


def test_whatever_git_merges_comes_out_clean_with_the_same_bytes(tmp_path):
    chance, merged_by_git = random.Random(13), 0
    old = [f"value_{n} = {n}\n" if n % 4 else "\n" for n in range(60)]

    def mutated(name):
        lines = list(old)
        for at in sorted(chance.sample(range(len(old)), 3), reverse=True):
            lines[at : at + chance.randrange(3)] = [
                f"{name}_{at}_{n} = 0\n" for n in range(chance.randrange(3))
            ]
        return "".join(lines)

    for _ in range(150):
        texts = {"patched": mutated("ours"), "old": "".join(old), "new": mutated("theirs")}
        for name, text in texts.items():
            (tmp_path / name).write_text(text)
        git = subprocess.run(
            ["git", "merge-file", "-p", *texts], cwd=tmp_path, capture_output=True, text=True
        )
        outcomes, files = merge(texts["patched"], texts["new"], texts["old"])
        if git.returncode == 0:
            merged_by_git += 1
            assert not {"review", "conflict"} & set(outcomes)
            assert files.get(PATH, texts["new"]) == git.stdout
        else:
            assert {"review", "conflict", "upstream"} & set(outcomes)
    assert merged_by_git > 50


def test_a_new_condition_of_several_lines_is_named_by_its_first_test():
    wrapped = "        if (\n            is_first_rank\n        ):\n    " + CALL
    new = WORKER.replace(CALL, wrapped)
    (hunk,) = merge_file(PATH, WORKER.encode(), WORKER.replace(*LONGER).encode(), Files({PATH: new}))
    assert "now under `if (is_first_rank ...`" in hunk.why


def test_a_block_is_re_indented_without_changing_a_string_in_it():
    patch = ("engine.close()", 'engine.close("""one\n        two""")\n        """Only\n        prose."""')
    wrapped = "        if engine:\n            engine.drain()\n            engine.close()\n"
    new = changed(WORKER, "        engine.drain()\n        engine.close()\n", wrapped)
    expected = 'engine.close("""one\n        two""")\n            """Only\n            prose."""'
    assert merge(changed(WORKER, *patch), new) == (
        ["review"],
        {PATH: changed(new, "engine.close()", expected)},
    )
