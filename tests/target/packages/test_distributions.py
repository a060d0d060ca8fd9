import csv

from hypothesis import given
from hypothesis import strategies as st

from patchbay._target.packages.distributions import hash_fields

# The characters on both sides of the comma, in the order in which lines are sorted.
PATHS = st.text("a +-./", min_size=1, max_size=4)


@given(st.lists(PATHS, unique=True), st.lists(PATHS), st.sampled_from(["\n", "\r\n"]))
def test_the_checksums_of_some_paths_are_those_that_csv_reads(listed, others, end):
    record = "".join(f"{path},sha256={number},7{end}" for number, path in enumerate(listed))
    wanted = [*listed[::2], *others]
    rows = csv.reader(record.splitlines())
    assert hash_fields(record, wanted) == {path: field for path, field, _ in rows if path in wanted}
