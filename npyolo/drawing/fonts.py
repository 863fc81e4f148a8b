"""Labels as pixels, in a font that has their letters."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache, lru_cache
from typing import cast

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from npyolo.arrays import Array
from npyolo.text import printable

# Tried in turn for a name that Pillow's own small font cannot write. Pillow looks in the system's font folders.
_SYSTEM_FONTS = (
    "DejaVuSans.ttf",  # Linux
    "NotoSansCJK-Regular.ttc",
    "wqy-microhei.ttc",
    "wqy-zenhei.ttc",
    "DroidSansFallbackFull.ttf",
    "Arial Unicode.ttf",  # macOS
    "Hiragino Sans GB.ttc",
    "arial.ttf",  # Windows
    "msyh.ttc",
    "malgun.ttf",
)
_PROBE_SIZE = 16
OWN = ""  # Pillow's own font, which has no file.
# Before Pillow 10.1 that font is a small bitmap. It is then the last resort, and its pixels are enlarged.
_BITMAP = None if isinstance(_default := ImageFont.load_default(), ImageFont.FreeTypeFont) else _default
_BITMAP_LETTER = (6, 11)  # width, height


def named_font(font: str | os.PathLike[str] | None) -> str | None:
    """The file of the font that `font`, or else NPYOLO_FONT, names."""
    name = os.fspath(font or os.environ.get("NPYOLO_FONT", ""))
    if not name:
        return None
    path = _find(os.path.expanduser(name))
    if path is None and name != "Arial.ttf":  # Scripts pass that, Ultralytics' default, to mean any font.
        raise ValueError(f"cannot open the font {printable(name)}: name a .ttf, .otf or .ttc file")
    return path


@lru_cache(maxsize=4096)
def font_for(text: str, preferred: str | None) -> str | None:
    """The file of the first font that can write `text`: OWN for Pillow's, and None if there is none."""
    for name in (preferred, None if _BITMAP else OWN, *_SYSTEM_FONTS):
        path = _find(name) if name else name
        if path is not None and _can_write(_load(path, _PROBE_SIZE), text):
            return path
    return OWN if _BITMAP and text.isascii() else None


@lru_cache(maxsize=4096)
def text_width(text: str, font: str, size: int) -> int:
    """As far as the pen moves, or as the last letter reaches if that is further."""
    if _BITMAP and font == OWN:
        return round(len(text) * _BITMAP_LETTER[0] * 1.2 * size / _BITMAP_LETTER[1])
    return round(_load(font, size).getbbox(text)[2])


def line_height(size: int) -> int:
    """The same for every font, so that all tags are alike."""
    return round(1.3 * size)


@lru_cache(maxsize=256)
def text_mask(text: str, font: str, size: int) -> Array:
    """How far `text` covers each pixel, from 0 to 255. The baseline is `size` from the top."""
    mask = Image.new("L", (text_width(text, font, size), line_height(size)))
    if _BITMAP and font == OWN and text:
        small = Image.new("L", (len(text) * _BITMAP_LETTER[0], _BITMAP_LETTER[1] + 1))
        ImageDraw.Draw(small).text((0, 0), text, 255, _BITMAP)
        mask = small.resize(mask.size, Image.BICUBIC)  # type: ignore[attr-defined]
    elif text:
        ImageDraw.Draw(mask).text((0, size), text, 255, _load(font, size), anchor="ls")
    return np.frombuffer(mask.tobytes(), np.uint8).reshape(mask.size[::-1])


@cache
def _find(name: str) -> str | None:
    with suppress(OSError):
        return str(ImageFont.truetype(name, _PROBE_SIZE).path)
    return None


@lru_cache(maxsize=16)
def _load(path: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size) if path else cast(ImageFont.FreeTypeFont, ImageFont.load_default(size))


def _can_write(font: ImageFont.FreeTypeFont, text: str) -> bool:
    """A font draws the same stand-in for every letter that it lacks, and no font has U+10FFFF."""

    def shape(letter: str) -> tuple[object, bytes]:
        return font.getbbox(letter), bytes(font.getmask(letter))

    missing = shape("\U0010ffff")
    return all(letter.isspace() or shape(letter) != missing for letter in set(text))
