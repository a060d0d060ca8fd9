import ast
from pathlib import Path

import patchbay


def leads():
    """The last piece of text in each lead that the source spells out."""
    for path in Path(patchbay.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("Hint", "option_hint"):
                text = node.args[0] if node.args else None
            elif isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") == "lead":
                text = node.value
            else:
                continue
            last = text.values[-1] if isinstance(text, ast.JoinedStr) else text
            if isinstance(last, ast.Constant) and isinstance(last.value, str):
                yield last.value


def test_no_lead_ends_in_a_comma_since_the_app_puts_a_colon_after_it():
    found = list(leads())
    assert len(found) > 100 and [lead for lead in found if lead.endswith(",")] == []
