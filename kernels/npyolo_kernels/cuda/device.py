"""The little that a backend needs of a GPU, and the simulator's version of it. driver.py has the real one."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numba import cuda
from numpy.typing import DTypeLike, NDArray


@dataclass(frozen=True, eq=False)
class Memory:
    """An array on the device, which is freed with this object."""

    dtype: np.dtype[Any]
    handle: Any  # Its address; in the simulator, its values.


class Launch(NamedTuple):
    """A kernel is compiled once, so all its launches have one name, block and types of arguments."""

    kernel: Callable[..., None]
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    arguments: tuple[Any, ...]  # Memory, int (32 bits), float (32 bits), and named tuples of numbers.


class Device(Protocol):
    """Each thread's calls take effect in the order that it makes them."""

    processors: int

    def allocate(self, count: int, dtype: DTypeLike) -> Memory:
        """Raises MemoryError when there is no room."""

    def upload(self, memory: Memory, array: NDArray[Any]) -> None:
        """Copy a C-contiguous array to the start of `memory`, and wait until it is there."""

    def download(self, memory: Memory, array: NDArray[Any]) -> None:
        """Fill a C-contiguous array from the start of `memory`, and wait until it is full."""

    def record(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """A function that starts the launches, one after another. The caller keeps their memory alive."""


class Checked:
    """A pointer for the simulator, which refuses the negative index that NumPy would wrap around."""

    def __init__(self, values: NDArray[Any]) -> None:
        self.values = values

    def __getitem__(self, at: int) -> Any:
        assert at >= 0
        return self.values[at]

    def __setitem__(self, at: int, value: Any) -> None:
        assert at >= 0
        self.values[at] = value


class Simulator:
    """Runs kernels as Python, a thread for each thread, when NUMBA_ENABLE_CUDASIM=1. For tiny shapes only."""

    processors = 2
    _one_at_a_time = threading.Lock()

    def allocate(self, count: int, dtype: DTypeLike) -> Memory:
        noise = np.full(count * np.dtype(dtype).itemsize, 255, np.uint8)  # NaN, so that reading it shows.
        return Memory(np.dtype(dtype), noise.view(dtype))

    def upload(self, memory: Memory, array: NDArray[Any]) -> None:
        memory.handle[: array.size] = array.reshape(-1)

    def download(self, memory: Memory, array: NDArray[Any]) -> None:
        array.reshape(-1)[:] = memory.handle[: array.size]

    def record(self, launches: Sequence[Launch]) -> Callable[[], None]:
        def replay() -> None:
            for kernel, grid, block, arguments in launches:
                given = [Checked(value.handle) if isinstance(value, Memory) else value for value in arguments]
                with self._one_at_a_time:
                    cuda.jit(kernel)[grid, block](*given)

        return replay
