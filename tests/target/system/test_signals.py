import signal

import pytest

from patchbay._target.system import signals


def test_ctrl_c_is_not_lost_after_a_write_under_other_handlers():
    received = []
    signals.guard()
    with (
        signals.handling({signal.SIGINT: lambda number, _: received.append(number)}),
        signals.uninterrupted(),
    ):
        signal.raise_signal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    assert received == [signal.SIGINT]
