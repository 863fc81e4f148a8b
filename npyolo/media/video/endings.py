"""Whether a file stops where its format lets it. FFmpeg drops an unfinished last piece without a word."""

import os
import re
from typing import NamedTuple

LOOK = 1 << 16  # Bytes at each end.
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


class Ends(NamedTuple):
    head: bytes
    tail: bytes
    size: int


def file_ends(path: str) -> Ends | None:
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        head, size = file.read(LOOK), file.seek(0, os.SEEK_END)
        file.seek(max(size - LOOK, 0))
        return Ends(head, file.read(), size)


def is_cut(format: str, ends: Ends, packets_end: int) -> bool:
    """`format` is FFmpeg's name, and `packets_end` the byte after the last packet that it gave."""
    head, tail, size = ends
    if format not in ("matroska", "asf") and tail.endswith(bytes(512)):  # Recorders pad. Those two state their size.
        return False
    match format:
        case "mpegts":  # Packets of 188 bytes that start with G, some kinds with 4 more before or 16 after.
            last = ((188, 188), (188, 192), (204, 204))
            return not any(set(tail[-start::-step][:3]) == {ord("G")} for start, step in last)
        case "matroska":  # The segment states its size, unless it was written live: then nothing follows the packets.
            segment = re.search(rb"\x18\x53\x80\x67\x01(?!\xff{7})(.{7})", head[:256], re.DOTALL)
            if segment:
                return size < segment.end() + int.from_bytes(segment[1], "big")
            rest = tail[len(tail) - (size - packets_end) :] if 0 < size - packets_end <= len(tail) else b""
            is_live = re.search(rb"\x18\x53\x80\x67(\xff|\x01\xff{7})", head[:256]) is not None
            return (
                is_live
                and len(rest.rstrip(b"\0") if rest else tail[: size - packets_end]) > 32
                and not re.search(rb"\x1c\x53\xbb\x6b|\x12\x54\xc3\x67", rest)
            )
        case "asf":
            at = head.find(_ASF_PROPERTIES)
            return at >= 0 and size < int.from_bytes(head[at + 40 : at + 48], "little")
        case "flv":  # Each tag is followed by its length.
            start = len(tail) - 4 - int.from_bytes(tail[-4:], "big")
            if start < 0:
                return int.from_bytes(tail[-4:], "big") > min(size, 1 << 24)
            return int.from_bytes(tail[start + 1 : start + 4], "big") + 11 != len(tail) - 4 - start
        case "ogg":  # The last page says that it is, and lists the lengths of its pieces.
            page = tail[tail.rfind(b"OggS") :]
            return len(page) < 27 or not page[5] & 4 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
        case "mxf":  # The key of the footer.
            return b"\x0d\x01\x02\x01\x01\x04" not in tail and b"\x0d\x01\x02\x01\x01\x11" not in tail
        case "gif":
            return b"\0;" not in tail[-16:]
        case "mjpeg" | "jpeg_pipe":
            return tail.rfind(b"\xff\xd9") <= tail.rfind(b"\xff\xd8")
        case "yuv4mpegpipe":
            return size > packets_end + len("FRAME\n")
    return False
