import pytest
import tomli
from hypothesis import given, settings
from hypothesis import strategies as st

from patchbay._ops.catalog.comments import updated_toml

MANIFEST = """\
# top
"title" = 'T' # title
needs = [ # needs
  # above a
  "a",
  "b" # beside b
  # below b
] # after needs

# first
[[edit]] # header
kind = "one" # kind

# requirement
[[require]]
file = "f"
# second
[[ edit ]]
kind = '''
two'''
# end"""
INLINE = '# top\nedit = [{kind = "one"}] # end\nneeds = ["b","a",]\n'
KEYS = {
    "title": st.sampled_from(["T", "two\nlines\n"]),
    "base": st.just("0.1"),
    "needs": st.lists(st.sampled_from("abcd"), unique=True),
    "require": st.just([{"file": "f"}]),
}
EDITS = st.lists(
    st.sampled_from([{"kind": "one"}, {"kind": "two"}, {"kind": "three"}]), min_size=1, max_size=4
)


@pytest.mark.parametrize(
    "text", [MANIFEST, MANIFEST.replace("\n", "\r\n"), INLINE], ids=["LF", "CRLF", "inline"]
)
@settings(max_examples=100, deadline=None)
@given(st.fixed_dictionaries({"edit": EDITS}, optional=KEYS))
def test_any_new_values_read_back_and_the_comments_stay(text, wanted):
    updated = updated_toml(text, wanted)
    assert tomli.loads(updated) == wanted
    comments = {line.partition("#")[2] for line in text.splitlines()}
    if "needs" not in wanted:
        comments -= {" needs", " above a", " beside b", " below b"}
    assert comments - {""} <= {line.rpartition("#")[2] for line in updated.splitlines()}


PROFILE = 'patches = [\n    # for rope\n    "a",\n\n    # for speed\n    "b",  # until 0.36\n    "c",\n]\n'


@pytest.mark.parametrize(
    ("ids", "lines"),
    [
        ("bc", ["# for rope", '# "a",', "", "# for speed", '"b",  # until 0.36', '"c",']),
        ("ad", ["# for rope", '"a",', "", "# for speed", '# "b",  # until 0.36', '"d",']),
        ("cba", ['"c",', "", "# for speed", '"b",  # until 0.36', "# for rope", '"a",']),
        ("", ["# for rope", '# "a",', "", "# for speed", '# "b",  # until 0.36']),
    ],
)
def test_a_comment_stays_with_its_id_as_that_goes_moves_and_comes_back(ids, lines):
    updated = updated_toml(PROFILE, {"patches": list(ids)})
    assert [line.strip() for line in updated.splitlines()[1:-1]] == lines
    assert updated_toml(updated, {"patches": list("abc")}) == PROFILE


def test_a_saved_profile_keeps_its_comments_and_takes_the_order_of_applying(patchbay, catalog, tmp_path):
    for name in "abc":
        catalog.folder(name, f'[[edit]]\nkind = "append"\nfile = "vllm/a.py"\ncode = "{name} = 1"\n')
    profile = tmp_path / "prod.toml"
    profile.write_text('# production\npatches = [\n  "c",  # until 0.36\n  "b",\n]\n')
    patchbay("apply", "a", "c").ok()
    patchbay("sync", profile, "--save").ok()
    assert profile.read_text() == '# production\npatches = [\n  "a",\n  "c",  # until 0.36\n]\n'
