"""Arrays and torch tensors as pictures: contiguous (height, width, 3) uint8 in BGR order."""

from typing import Any

import numpy as np

from npyolo.arrays import Array, as_array

MAX_PIXELS = 1 << 28  # 268 megapixels, or 805 MB


def check_size(height: int, width: int) -> None:
    if height * width == 0:
        raise ValueError(f"the picture is empty ({width}x{height}): check the crop or the capture that made it")
    if height * width > MAX_PIXELS:
        raise ValueError(f"the picture has {width}x{height} pixels, and the limit is {MAX_PIXELS:,}: scale it down")


def check_channels(channels: str) -> None:
    if channels not in ("bgr", "rgb"):
        raise ValueError(f'channels must be "bgr" or "rgb", not {channels!r}')


def from_array(array: Array, channels: str = "bgr", bits: int | None = None) -> Array:
    """The picture in a grey or colour array, with or without alpha. One that needs no change is not copied."""
    array = np.asarray(array)
    _check_shape(array.shape)
    array = _to_bytes(np.atleast_3d(array), bits)
    if array.shape[2] == 3 and array.strides[1:] == (3, 1) and channels == "bgr":
        return np.ascontiguousarray(array)
    planes = (0, 0, 0) if array.shape[2] < 3 else (0, 1, 2) if channels == "bgr" else (2, 1, 0)
    picture = np.empty((*array.shape[:2], 3), np.uint8)
    for channel, plane in enumerate(planes):  # NumPy copies whole planes faster than runs of three bytes.
        picture[..., channel] = array[..., plane]
    return picture


def _check_shape(shape: tuple[int, ...]) -> None:
    if 0 in shape:
        raise ValueError(f"the array is empty (shape {shape}): check the crop or the capture that made it")
    if len(shape) == 3 and shape[0] <= 4 < shape[2]:
        raise ValueError(
            f"a picture of shape {shape} has its channels first: transpose it by (1, 2, 0), or a batch by (0, 2, 3, 1)"
        )
    if len(shape) not in (2, 3) or (len(shape) == 3 and shape[2] > 4):
        hint = ": for the contents of a picture file, pass array.tobytes()" if len(shape) == 1 else ""
        raise ValueError(f"a picture has the shape (height, width) or (height, width, 1 to 4), not {shape}{hint}")
    check_size(*shape[:2])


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
    top = int(array[..., : 3 if array.shape[2] > 2 else 1].max())
    if bits is None and 0 < top < 1 << 12:
        likely = next(bits for bits in (8, 10, 12) if top < 1 << bits)
        raise ValueError(
            f"its 16-bit values reach only {top}, so it would be black: say how many bits it uses, "
            f"such as bits={likely} (--bits), or bits=16 if it is that dark"
        )
    if bits is not None and top >> bits:
        raise ValueError(f"its values reach {top}, which is more than bits={bits} can hold")
    return bits or 16


def from_tensor(tensor: Any) -> Array:
    """A torch tensor of RGB pictures in 0..1 as a float32 array (N, channels, height, width)."""
    shape = tuple(tensor.shape)
    if len(shape) not in (3, 4) or shape[-3] not in (1, 3) or 0 in shape:
        raise ValueError(f"a tensor must have the shape (N, 3, height, width), not {shape}: see tensor.permute")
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
    return from_array(np.rint(planes.clip(0, 1) * 255).astype(np.uint8).transpose(1, 2, 0), "rgb")
