import re

from tests.support.app import opened
from tests.support.app_samples import A
from tests.support.servers import serving
from tests.support.venvs import Venv, unified


async def test_the_heading_shows_a_server_that_does_not_listen_yet_as_starting(app, venv):
    with serving(venv):
        async with app() as operator:
            await operator.sees("starting 0:0")
            await operator.press("space", "w", "enter")
            assert re.search(r"· ○ starting \d:\d\d$", operator.lines[0].rstrip())


async def test_banners_leave_the_nodes_table_whole_and_a_lost_node_can_be_left_out(tmp_path, two_patches):
    nodes = [Venv(tmp_path / name) for name in ("head", "worker")]
    for number in range(4):
        two_patches.diff(f"more-{number}", unified("vllm/a.py", A, f"first = {number}\n" + A))
    async with opened(among=[node.root for node in nodes], patches=[two_patches.root]) as operator:
        await operator.press("space", "j", "space", "enter", "space", "w", "enter")
        nodes[1].root.rename(tmp_path / "gone")
        screen = await operator.press("R")
        assert re.search(r"1 of \d+ on ─╯", screen)
        assert "To go on without a node" in await operator.press("j", "space", "w")
        await operator.press("escape", "u", "e", "j", "space", "enter", "x")
    assert nodes[0].read("vllm/a.py") == A
