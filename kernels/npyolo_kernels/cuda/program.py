"""The backend: weights that stay on the device, and recorded batches that are used again."""

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels.cuda import layers
from npyolo_kernels.cuda.device import Device, Memory
from npyolo_kernels.cuda.launches import Batch, pack, scratch_floats
from npyolo_kernels.steps import Convolve, Depthwise, Filter, Floats, Step, round_up

ELEMENTS = 2**31 - 2**24  # In one array: kernels index with 32 bits, and their last threads count past the end.
PICTURES = 1024  # In one launch.
IDLE = 8  # Workspaces that a backend keeps for later calls.

T = TypeVar("T")
Shape = tuple[int, ...]


class Columns(NamedTuple):
    """What is left of one picture's (rows, columns) table."""

    indices: NDArray[np.intp]  # rising
    values: Floats  # (rows - 1, len(indices))


@dataclass(frozen=True, eq=False)
class Workspace:
    """The arena, the outside arrays and the recorded launches of a program at one batch size. One call has it."""

    key: Hashable
    batch: Batch
    chosen: Sequence[Memory]  # If it selects: the indices and the values of the chosen columns.
    replay: Callable[[], None]


class CudaBackend:
    """A `steps.Backend`."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._weights: WeakKeyDictionary[Filter, Memory] = WeakKeyDictionary()
        self._idle: deque[Workspace] = deque(maxlen=IDLE)

    def prepare(self, steps: Sequence[Step], arena: int) -> "CudaProgram":
        weights = {step.filter: self._packed(step) for step in steps if isinstance(step, Convolve | Depthwise)}
        return CudaProgram(self, tuple(steps), arena, weights)

    @contextmanager
    def workspace(self, key: Hashable, make: Callable[[], Workspace]) -> Iterator[Workspace]:
        """An idle workspace with this key, or a new one. It is kept unless the call fails."""
        space = self._take(key) or self._with_room(make)
        yield space
        self._idle.append(space)

    def _take(self, key: Hashable) -> Workspace | None:
        for space in reversed(self._idle.copy()):
            if space.key == key:
                with suppress(ValueError):  # Another thread was quicker.
                    self._idle.remove(space)
                    return space
        return None

    def _with_room(self, make: Callable[[], T]) -> T:
        """Try again without the idle workspaces. The error is raised anew, as its frames hold device memory."""
        for _ in range(2):
            try:
                return make()
            except MemoryError as error:
                reason = str(error)
            self._idle.clear()
        raise MemoryError(reason)

    def _packed(self, step: Convolve | Depthwise) -> Memory:
        if step.filter not in self._weights:
            packed = pack(step)
            _check_size(packed.size)
            memory = self._with_room(lambda: self.device.allocate(packed.size, np.float32))
            self.device.upload(memory, packed)
            self._weights[step.filter] = memory
        return self._weights[step.filter]


class CudaProgram:
    """A `steps.Program`."""

    def __init__(
        self, backend: CudaBackend, steps: tuple[Step, ...], arena: int, weights: dict[Filter, Memory]
    ) -> None:
        self._backend, self._device, self._steps, self._weights = backend, backend.device, steps, weights
        self._scratch = round_up(arena, 16) // 4
        self._floats = self._scratch + scratch_floats(steps)
        self._name = object()  # In keys, where the program itself would make a cycle that delays freeing.

    def run(self, inputs: Sequence[NDArray[Any]], outputs: Sequence[Floats]) -> None:
        self._run(inputs, None, outputs)

    def select(self, inputs: Sequence[NDArray[Any]], table: Shape, outputs: Sequence[Floats]) -> list[Columns]:
        """Like `run`, with one more output before the others, of shape `table`, that stays on the device.

        Only its columns whose last row is not 0 come back, for each picture, without that row.
        """
        return self._run(inputs, table, outputs)

    def _run(self, inputs: Sequence[NDArray[Any]], table: Shape | None, outputs: Sequence[Floats]) -> list[Columns]:
        kinds = [(array.shape[1:], array.dtype) for array in (*inputs, *outputs)]
        if table:
            kinds.insert(len(inputs), (table, np.dtype(np.float32)))
        largest = max(self._floats, *(math.prod(shape) for shape, _ in kinds), 1)
        _check_size(largest)
        total, most = len((*inputs, *outputs)[0]), min(PICTURES, ELEMENTS // largest)
        found: list[Columns] = []
        for first in range(0, total, most):
            count = min(most, total - first)
            key = self._name, count, tuple(kinds), table
            make = partial(self._workspace, key, count, kinds, len(inputs) if table else None)
            with self._backend.workspace(key, make) as space:
                slots = space.batch.slots
                for memory, array in zip(slots, inputs, strict=False):
                    self._device.upload(memory, array[first : first + count])
                if table:
                    self._device.upload(space.chosen[0], np.zeros(1, np.int32))
                space.replay()
                for memory, array in zip(slots[len(slots) - len(outputs) :], outputs, strict=True):
                    self._device.download(memory, array[first : first + count])
                if table:
                    found += self._chosen(space, *table)
        return found

    def _workspace(
        self, key: Hashable, count: int, kinds: Sequence[tuple[Shape, np.dtype[Any]]], table_slot: int | None
    ) -> Workspace:
        device = self._device
        arena = device.allocate(count * self._floats, np.float32)
        items = [math.prod(shape) for shape, _ in kinds]
        slots = [device.allocate(count * item, dtype) for item, (_, dtype) in zip(items, kinds, strict=True)]
        batch = Batch(count, arena, self._floats, self._scratch, slots, items, self._weights, device.processors)
        launches = [launch for step in self._steps for launch in batch.launches(step) if all(launch.grid)]
        chosen = []
        if table_slot is not None:
            tables, (rows, columns) = slots[table_slot], kinds[table_slot][0]
            chosen = [
                device.allocate(1 + count * columns, np.int32),
                device.allocate(count * rows * columns, np.float32),
            ]
            launches.append(batch.spread(layers.select, columns, tables, chosen[0], rows, columns))
            launches.append(batch.spread(layers.gather, columns, tables, *chosen, rows, columns))
        return Workspace(key, batch, chosen, device.record(launches))

    def _chosen(self, space: Workspace, rows: int, columns: int) -> Iterator[Columns]:
        count = np.empty(1, np.int32)
        self._device.download(space.chosen[0], count)
        listed, values = np.empty(1 + count[0], np.int32), np.empty((count[0], rows), np.float32)
        self._device.download(space.chosen[0], listed)
        self._device.download(space.chosen[1], values)
        order = np.argsort(listed[1:])
        pictures, indices = np.divmod(listed[1:][order].astype(np.intp), columns)
        bounds = np.searchsorted(pictures, np.arange(space.batch.pictures + 1))
        for start, stop in pairwise(bounds):
            yield Columns(indices[start:stop], np.ascontiguousarray(values[order[start:stop], :-1].T))


def _check_size(elements: int) -> None:
    if elements > ELEMENTS:
        raise ValueError(f"one picture or filter needs an array of {elements:,} values; the GPU takes {ELEMENTS:,}")
