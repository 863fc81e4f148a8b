"""A picture as a PNG file, written several times faster than by Pillow, and for a photo about a quarter larger."""

import struct
import zlib

import numpy as np

from npyolo.arrays import Array

_UP = 2  # The filter that stores each byte less the one above it. Pillow tries five on every row.
_BAND = 1 << 18  # Bytes


def encode_png(picture: Array) -> bytes:
    """From BGR. Deflate looks only for runs: a photo has few other repeats, and seeking them is what takes time."""
    height, width = picture.shape[:2]
    deflate, rows = zlib.compressobj(1, memLevel=9, strategy=zlib.Z_RLE), _BAND // (3 * width) + 1
    chunks = [_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))]  # 8 bits, RGB
    for top in range(0, height, rows):
        band = picture[top : top + rows].copy()
        band[1:] -= picture[top : top + len(band) - 1]
        band[0] -= picture[top - 1] if top else 0
        lines = np.full((len(band), 1 + 3 * width), _UP, np.uint8)
        for channel in range(3):
            lines[:, 1 + channel :: 3] = band[..., 2 - channel]
        data = deflate.compress(lines.data) + (deflate.flush() if top + rows >= height else b"")
        chunks += [_chunk(b"IDAT", data)] if data else []
    return b"".join([b"\x89PNG\r\n\x1a\n", *chunks, _chunk(b"IEND", b"")])


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(data, zlib.crc32(kind)))
