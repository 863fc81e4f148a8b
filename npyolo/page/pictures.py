"""Arrays as small pictures that live inside the page."""

from base64 import b64encode
from io import BytesIO

import numpy as np
from PIL import Image

from npyolo.arrays import Array

SHADES = 64  # More would only make the page larger.
RAMP = np.array([(14, 14, 42), (78, 36, 122), (184, 58, 110), (246, 140, 60), (253, 244, 190)])  # Low to high.
PALETTE = np.stack([np.interp(range(SHADES), np.linspace(0, SHADES - 1, len(RAMP)), c) for c in RAMP.T], axis=1)


def photo(x: Array, side: int) -> str:
    """The URL of a network's input (C, H, W). A classifier's may be normalised beyond 0..1."""
    x = x[:3] if len(x) > 2 else x[:1]
    low, high = min(x.min(), 0), max(x.max(), 1)
    pixels = np.broadcast_to((x - low) / (high - low) * 255, (3, *x.shape[1:])).transpose(1, 2, 0)
    return _url(Image.fromarray(pixels.round().astype(np.uint8)), side, "jpeg")


def thumbnail(bgr: Array, side: int) -> str:
    """The URL of a picture (H, W, 3)."""
    return _url(Image.fromarray(bgr[..., ::-1]), side, "jpeg")


def heat(plane: Array, side: int, limits: tuple[float, float] | None = None) -> str:
    """The URL of a map (H, W) in false colour. By default, the colours span all but its most extreme values."""
    finite = np.nan_to_num(plane).astype(np.float64)
    low, high = limits or np.percentile(finite, (0.5, 99.9))
    shades = ((finite - low) / (high - low or 1)).clip(0, 1) * (SHADES - 1)
    image = Image.fromarray(shades.round().astype(np.uint8))
    image.thumbnail((side, side), Image.Resampling.BOX)
    image.putpalette(PALETTE.astype(np.uint8).tobytes())
    return _url(image, side, "png")


def _url(image: Image.Image, side: int, kind: str) -> str:
    image.thumbnail((side, side))
    file = BytesIO()
    image.save(file, kind, quality=85, subsampling=0)
    return f"data:image/{kind};base64,{b64encode(file.getvalue()).decode()}"
