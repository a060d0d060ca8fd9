import pytest

from patchbay._app.render.hint_keys import with_key
from patchbay._target.core.hints import Hint


@pytest.mark.parametrize(
    ("hint", "shown"),
    [
        (Hint("Remove the cause", "recover"), "Remove the cause: press r."),
        (Hint("See where", "audit"), "See where: press a."),
        (Hint("Take them off", "revert", ("a", "b")), "Take them off: press space on a, b, then w."),
        (Hint("Overwrite it", "apply", ("a",), ("--force",)), "Overwrite it: press F on a."),
        (Hint("Take it off", "revert", ("a",)), "Take it off: press x on a."),
        (Hint("Look", "log", scope=("--on", "ssh:b")), "Look with: patchbay log --on ssh:b"),
    ],
)
def test_a_hint_is_a_key_unless_it_means_another_environment(hint, shown):
    assert with_key(hint) == shown
