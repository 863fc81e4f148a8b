"""The CPU as a `steps.Backend`, with the two kernels that run outside a plan."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels.cpu import arguments
from npyolo_kernels.cpu.library import Library, load_library
from npyolo_kernels.cpu.lowering import Lowering, Scratch
from npyolo_kernels.cpu.packing import Packer
from npyolo_kernels.cpu.table import Call, Table, Workspaces
from npyolo_kernels.cpu.target import Target
from npyolo_kernels.reference.pictures import taps
from npyolo_kernels.steps import Floats, Step, pieces
from npyolo_kernels.system import SETUP

RESIZE_BLOCK = 32  # Rows in a chunk.
FIRST, SECOND, THIRD, FOURTH, FIFTH = (arguments.address(arguments.SLOTS + slot, 0) for slot in range(5))


class CpuBackend:
    """Owns the packed weights and the memory of one model. Kernels are loaded when first needed."""

    def __init__(self, threads: int = 1, target: Target | None = None) -> None:
        self.threads, self.target = threads, target
        self.arenas, self.small_spaces = Workspaces(), Workspaces()
        self._packer: Packer | None = None

    @property
    def packer(self) -> Packer:
        if self._packer is None:
            with SETUP:
                self._packer = self._packer or Packer(load_library(self.target))
        return self._packer

    @property
    def library(self) -> Library:
        return self.packer.library

    def prepare(self, steps: Sequence[Step], arena: int) -> Table:
        with SETUP:
            lowering = Lowering(self.packer, self.threads, arena)
            calls = [call for step in steps for call in lowering.calls(step)]
            self.packer.fill(self.threads)
            return Table(self.library, calls, lowering.arena, self.threads, self.arenas, lowering.owned)

    def call(self, call: Call, *arrays: NDArray[Any]) -> None:
        """Run one kernel on the caller's arrays, which are its slots."""
        table = Table(self.library, [call], 0, min(self.threads, call.chunks), self.small_spaces)
        table.run([array[None] for array in arrays], [])

    def resize(self, picture: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
        """`reference.pictures.resize`. Rows may have gaps between them."""
        height, width, channels = out.shape
        if picture.dtype != np.uint8 or picture.shape[2:] != (channels,) or not picture.size:
            raise ValueError(f"cannot resize {picture.dtype} {picture.shape} into {out.dtype} {out.shape}")
        src, dst = _in_rows(picture), _in_rows(out)
        down, columns, weights, whole = _resize_tables(src.shape, out.shape)
        scratch = Scratch()
        row = arguments.Resize(
            *(FIRST, src.strides[0], SECOND, dst.strides[0], height, width, channels),
            *(THIRD, FOURTH, FIFTH, whole, RESIZE_BLOCK),
            staged=scratch.take(2 * (width * channels + 4)),
        )
        self.call(Call("resize", row, pieces(height, RESIZE_BLOCK), scratch.size), src, dst, down, columns, weights)
        if dst is not out:
            out[...] = dst

    def suppress(self, boxes: Floats, groups: NDArray[Any], iou: float, limit: int) -> NDArray[np.intp]:
        """`reference.boxes.suppress`."""
        if boxes.shape != (len(groups), 4):
            raise ValueError(f"expected boxes of shape ({len(groups)}, 4), not {boxes.shape}")
        limit = max(0, min(limit, len(boxes)))
        kept = np.zeros(1 + limit, np.int64)
        call = Call("suppress", arguments.Suppress(FIRST, SECOND, len(boxes), float(iou), limit, THIRD), 1)
        self.call(call, np.ascontiguousarray(boxes, np.float32), np.ascontiguousarray(groups, np.int64), kept)
        return kept[1 : 1 + kept[0]]


@lru_cache(16)
def _resize_tables(src: tuple[int, ...], dst: tuple[int, ...]) -> tuple[NDArray[Any], NDArray[Any], Floats, int]:
    channels, across = src[2], taps(src[1], dst[1], horizontal=True)
    columns = across[:, :2].astype(np.int64) * channels
    whole = int(np.sum(columns[:, 1] + 4 <= src[1] * channels)) if channels <= 4 else 0
    return taps(src[0], dst[0], horizontal=False), columns, across[:, 2:].astype(np.float32), whole


def _in_rows(picture: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The picture itself if each of its rows is a run of bytes, else a copy."""
    return picture if picture.dtype == np.uint8 and picture[0].flags.c_contiguous else picture.astype(np.uint8, "C")
