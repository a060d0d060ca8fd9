import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from patchbay._target.core.errors import IncompleteError, PatchbayError
from patchbay._target.core.install import Process
from patchbay._target.core.requests import Change, Request
from patchbay._target.rpc import wire

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.sets(SCALARS)
        | st.dictionaries(SCALARS, inner)
        | st.builds(Process, inner, inner, inner)
    ),
    max_leaves=12,
)


def received(frame):
    return wire.receive(io.BytesIO(frame).read)


def framed(text, binary=b""):
    text = text if isinstance(text, bytes) else json.dumps(text).encode()
    return len(text).to_bytes(4, "big") + len(binary).to_bytes(4, "big") + text + binary


@given(VALUES)
def test_every_value_arrives_as_it_left(value):
    arrived = received(wire.encode(value))
    assert arrived == value and type(arrived) is type(value)


def test_named_tuples_keep_their_types():
    request = Request("apply", "caf\udce9", ("a",), (Change("vllm/a.py", None, b"\0\xff"),), {"a": b""})
    assert repr(received(wire.encode(request))) == repr(request)


def test_an_error_keeps_its_words_and_exit_status():
    error = received(wire.encode(IncompleteError("Stopped.", ["a", "b"], "Recover.")))
    assert (str(error), error.exit_status) == ("Stopped.\n  a\n  b\nRecover.", 3)


def test_pulses_are_skipped_and_a_frame_may_arrive_byte_by_byte():
    stream = io.BytesIO(wire.PULSE * 3 + wire.encode([b"one", b"two"]))
    assert wire.receive(lambda size: stream.read(1)) == [b"one", b"two"]


@pytest.mark.parametrize(
    "text",
    [
        ["os.system", "true"],
        ["core.digests.digest", None],
        ["core.install.hashlib"],
        ["core.install.NamedTuple", "x"],
        ["store.store_files.Store", "/"],
        ["rpc.wire.WireError"],
        ["__init__.x"],
        ["..x.y"],
        ["core.install.Process", 1],
        ["core.errors.PatchbayError", 1, None],
        ["core.errors.PatchbayError"],
        ["bytes", 5],
        ["bytes", -1],
        ["bytes", 1 << 80],
        ["set", ["list"]],
        ["dict", 1],
        [],
        [1],
        {"a": 1},
        b"\xff",
        b"[" * 100_000,
        b'["list",' * 40 + b"1" + b"]" * 40,
    ],
    ids=lambda text: repr(text)[:30],
)
def test_a_frame_that_is_none_of_the_targets_values_is_refused(text):
    with pytest.raises(wire.WireError):
        received(framed(text))


@pytest.mark.parametrize("sizes", [(wire.MAX_TEXT_BYTES + 1, 0), (1, wire.MAX_BINARY_BYTES + 1)])
def test_an_oversized_frame_is_refused_from_its_header(sizes):
    with pytest.raises(wire.WireError, match="MiB"):
        received(b"".join(size.to_bytes(4, "big") for size in sizes))


def test_a_frame_that_is_cut_short_is_the_end_of_the_link():
    with pytest.raises(EOFError):
        received(wire.encode(b"content")[:-1])


@pytest.mark.parametrize("value", [object(), ValueError(), type("Foreign", (PatchbayError,), {})("x")])
def test_a_foreign_value_is_not_sent(value):
    with pytest.raises(wire.WireError):
        wire.encode(value)
