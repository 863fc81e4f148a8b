"""Decoded values, arrays and torch tensors as pictures: contiguous (height, width, 3) uint8 in BGR order.

A model of 2, 4 or more channels takes (height, width, that many bands) instead, in the order in which they come.
"""

from itertools import product
from typing import Any

import numpy as np

from npyolo.arrays import Array, as_array
from npyolo.media.frame import ORDINARY, Decoded, check_bands, check_size


def check_channels(channels: str) -> None:
    if channels not in ("bgr", "rgb"):
        raise ValueError(f'channels must be "bgr" or "rgb", not {channels!r}')


def from_decoded(decoded: Decoded, bits: int | None, bands: int) -> Array:
    """The picture in what a decoder gave: its depth is set, then its bands, and then it is turned upright."""
    values = decoded.values
    if values.dtype.kind == "i" or (values.dtype.kind == "u" and values.itemsize > 2):
        if values.min() < 0 or values.max() > 65535:
            raise ValueError("the picture holds values outside 0..65535: scale it to 8 or 16 bits")
        values = values.astype(np.uint16 if values.max() > 255 else np.uint8)
    picture = from_array(values, decoded.channels, _depth(decoded, values, bits), bands)
    return _upright(~picture if decoded.white_is_zero else picture, decoded.orientation)


def _depth(decoded: Decoded, values: Array, given: int | None) -> int | None:
    """The bits that 16-bit values use: the file's word first, then the user's."""
    declared = decoded.declared_bits
    if declared is None or (values.dtype.kind, values.itemsize) != ("u", 2):
        return given
    if declared < 8 or int(values.max()) >> declared:
        return 16
    if not decoded.may_be_stretched or given == declared:
        return declared
    # Cameras leave the values as they are. Stretched ones that fit are very dark, and leave the low bits unused.
    is_dark = values.max() < 0.75 * 2**declared and (values & np.uint16(0xFFFF >> declared)).max() <= 1
    return 16 if is_dark else declared


def _upright(picture: Array, orientation: int) -> Array:
    if orientation not in range(2, 9):
        return picture
    turned = picture[:: -1 if orientation in (3, 4, 6, 7) else 1, :: -1 if orientation in (2, 3, 7, 8) else 1]
    turned = turned.swapaxes(0, 1) if orientation >= 5 else turned
    upright, side = np.empty(turned.shape, np.uint8), 256
    for top, left, band in product(
        range(0, len(turned), side), range(0, turned.shape[1], side), range(turned.shape[2])
    ):
        square = slice(top, top + side), slice(left, left + side), band  # It stays in the cache for all its bands.
        upright[square] = turned[square]
    return upright


def from_array(array: Array, channels: str = "bgr", bits: int | None = None, bands: int = 3) -> Array:
    """The picture in a grey or colour array, with or without alpha. One that needs no change is not copied."""
    array = np.asarray(array)
    _check_shape(array.shape, bands)
    array = np.atleast_3d(array)
    if bands not in ORDINARY:
        check_bands(array.shape[2], bands)
        array = array[..., [2, 1, 0, *range(3, bands)]] if channels == "rgb" and bands > 3 else array
        return np.ascontiguousarray(_to_bytes(array, bits))
    array = _to_bytes(array[..., :-1] if array.shape[2] in (2, 4) else array, bits)
    if array.shape[2] == 3 and array.strides[1:] == (3, 1) and channels == "bgr":
        return np.ascontiguousarray(array)
    planes = (0, 0, 0) if array.shape[2] < 3 else (0, 1, 2) if channels == "bgr" else (2, 1, 0)
    picture = np.empty((*array.shape[:2], 3), np.uint8)
    for channel, plane in enumerate(planes):  # NumPy copies whole planes faster than runs of three bytes.
        picture[..., channel] = array[..., plane]
    return picture


def visible(picture: Array) -> Array:
    """What is shown of a picture of any bands: the first three as BGR, or the first of two as grey."""
    return from_array(picture[..., :3] if picture.ndim == 3 else picture)


def to_draw_on(array: Array) -> Array:
    """As `from_array`, but bands after the third stay, such as alpha or those of an `orig_img`."""
    has_more = array.ndim == 3 and (array.shape[2] == 4 or 4 < array.shape[2] < len(array))
    return from_array(array, bands=array.shape[2] if has_more and array.dtype == np.uint8 else 3)


def _check_shape(shape: tuple[int, ...], bands: int) -> None:
    most = max(bands, 4)
    if 0 in shape:
        raise ValueError(f"the array is empty (shape {shape}): check the crop or the capture that made it")
    if len(shape) == 3 and shape[0] <= most < shape[2]:
        raise ValueError(
            f"a picture of shape {shape} has its channels first: transpose it by (1, 2, 0), or a batch by (0, 2, 3, 1)"
        )
    if len(shape) not in (2, 3) or (len(shape) == 3 and shape[2] > 4 and bands in ORDINARY):
        hint = ": for the contents of a picture file, pass array.tobytes()" if len(shape) == 1 else ""
        raise ValueError(f"a picture has the shape (height, width) or (height, width, 1 to {most}), not {shape}{hint}")
    check_size(*shape)


def _to_bytes(array: Array, bits: int | None) -> Array:
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind == "u" and size == 1:
        return array
    if kind == "u" and size == 2:
        return (array >> (_used_bits(array, bits) - 8)).astype(np.uint8)
    if kind == "b":
        return array.astype(np.uint8) * np.uint8(255)
    if kind != "f":
        raise TypeError(f"a picture cannot be of type {array.dtype}: if it holds 0..255, pass array.astype(np.uint8)")
    low, high = array.min(), array.max()
    if low > -1 and high < 2:  # A resize or added noise overshoots 0..1 a little.
        raise ValueError("the picture holds floats in 0..1, not 0..255: pass (array * 255).round().astype(np.uint8)")
    if not (low > -0.5 and high < 255.5):
        raise ValueError(f"the picture holds values from {low:g} to {high:g}: bring them to 0..255, unnormalised")
    rounded: Array = np.rint(array).astype(np.uint8)
    return rounded


def _used_bits(array: Array, bits: int | None) -> int:
    """Cameras put 10 or 12 bits into 16. Nothing tells such a picture from a very dark one, so we do not guess."""
    top = int(array.max())
    if bits is None and 0 < top < 1 << 12:
        likely = next(bits for bits in (8, 10, 12) if top < 1 << bits)
        raise ValueError(
            f"its 16-bit values reach only {top}, so it would be black: say how many bits it uses, "
            f"such as bits={likely} (--bits), or bits=16 if it is that dark"
        )
    if bits is not None and top >> bits:
        raise ValueError(f"its values reach {top}, which is more than bits={bits} can hold")
    return bits or 16


def from_tensor(tensor: Any, bands: int = 3) -> Array:
    """A torch tensor of RGB pictures in 0..1 as a float32 array (N, channels, height, width)."""
    shape = tuple(tensor.shape)
    allowed = ORDINARY if bands in ORDINARY else (bands,)
    if len(shape) not in (3, 4) or shape[-3] not in allowed or 0 in shape:
        raise ValueError(
            f"a tensor must have the shape (N, {allowed[-1]}, height, width), not {shape}: see tensor.permute"
        )
    check_size(*shape[-2:])
    batch: Array = as_array(tensor).astype(np.float32, copy=False).reshape(-1, *shape[-3:])
    low, high = batch.min(), batch.max()
    if not (low > -0.25 and high < 1.25):  # Bicubic resizing overshoots.
        raise ValueError(
            f"a tensor must hold RGB in 0..1, not {low:g} to {high:g}: divide 0..255 by 255, and do not normalise"
        )
    return batch


def tensor_picture(planes: Array) -> Array:
    """One picture of `from_tensor`, rounded to bytes."""
    values = np.rint(planes.clip(0, 1) * 255).astype(np.uint8).transpose(1, 2, 0)
    return from_array(values, "rgb" if len(planes) == 3 else "bgr", bands=len(planes))
