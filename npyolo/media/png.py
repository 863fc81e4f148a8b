"""What Pillow should not see of a PNG, and what it does not tell."""

import io
import struct
from typing import IO

# Pillow refuses these once they unpack to a megabyte, and only a process-wide setting would change that.
_METADATA = (b"iCCP", b"iTXt", b"zTXt", b"tEXt")
_ORIENTATION = b"Raw profile type exif\0"  # Where ImageMagick keeps it.


def without_metadata(file: IO[bytes]) -> tuple[IO[bytes], int | None]:
    """The file without its texts and colour profile, and the significant bits that it declares."""
    kept, bits, end = [(0, 8)], None, file.seek(0, io.SEEK_END)
    place = file.seek(8)
    while len(start := file.read(8 + len(_ORIENTATION))) >= 8:
        length, kind = struct.unpack_from(">I4s", start)
        if kind == b"sBIT":
            bits = max(start[8 : 8 + (3 if length > 2 else 1)], default=None)
        if kind not in _METADATA or start[8:] == _ORIENTATION:
            kept.append((place, length + 12))
        place = file.seek(min(place + length + 12, end))
        if kind == b"IEND":
            break
    if sum(length for _, length in kept) >= place:
        return file, bits
    plain = io.BytesIO()
    for place, length in kept:
        file.seek(place)
        plain.write(file.read(min(length, end - place)))
    return plain, bits
