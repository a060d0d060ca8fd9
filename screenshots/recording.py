"""Joins PNGs of one size into an animated PNG. A viewer that cannot play it shows the first frame."""

import struct
import zlib

SIGNATURE = b"\x89PNG\r\n\x1a\n"


def animation(frames):
    """`frames` holds pairs of a PNG and the seconds for which it shows. It loops."""
    header = next(body for kind, body in _chunks(frames[0][0]) if kind == b"IHDR")
    chunks = [(b"IHDR", header), (b"acTL", struct.pack(">II", len(frames), 0))]
    for index, (picture, seconds) in enumerate(frames):
        pixels = b"".join(body for kind, body in _chunks(picture) if kind == b"IDAT")
        pixels = zlib.compress(zlib.decompress(pixels), 9)
        number = max(2 * index - 1, 0)  # Every frame but the first takes two sequence numbers.
        timing = struct.pack(">IIHHBB", 0, 0, round(seconds * 10), 10, 0, 0)
        chunks.append((b"fcTL", struct.pack(">I", number) + header[:8] + timing))
        chunks.append((b"fdAT", struct.pack(">I", number + 1) + pixels) if index else (b"IDAT", pixels))
    return SIGNATURE + b"".join(_chunk(kind, body) for kind, body in [*chunks, (b"IEND", b"")])


def _chunks(picture):
    at = len(SIGNATURE)
    while at < len(picture):
        length, kind = struct.unpack_from(">I4s", picture, at)
        yield kind, picture[at + 8 : at + 8 + length]
        at += length + 12


def _chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
