from patchbay._target.core.text import few_in_a_line, first_few


def test_names_past_the_limit_are_counted():
    assert first_few(["a", "b"], 2) == ["a", "b"]
    assert first_few(["a"] * 1002, 2) == ["a", "a", "and 1,000 more"]
    assert few_in_a_line(["a", "b"], 2) == "a, b"
    assert few_in_a_line(["a", "b", "c"], 2) == "a, b and 1 more"
