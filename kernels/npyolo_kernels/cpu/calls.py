"""A call of a kernel: its row of arguments, its chunks and its scratch.

Python fills a row, which is a NamedTuple, with numbers and Addresses. The kernel gets the same tuple, with each
Address turned into a pointer of its element type. Sizes and strides in a row count elements.
"""

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from npyolo_kernels.steps import ITEM_BYTES, LINE, round_up

Pointer = Any  # An Address in Python, and a pointer in a kernel.
Helper = TypeVar("Helper", bound=Callable[..., Any])

# An Address is a region and an offset. Each run says where its regions start, so a table is never rewritten.
ABSOLUTE, ARENA, SCRATCH, SLOTS = range(4)  # Each thread has its own scratch; the caller's arrays start at SLOTS.
REGION_BITS = 15  # The rest of an int64 holds any 48-bit offset.


class Address(NamedTuple):
    region: int
    offset: int  # In bytes.
    dtype: str


def slot(number: int, dtype: str = "float32", element: int = 0) -> Address:
    """In the caller's array of that number."""
    if (SLOTS + number) >> REGION_BITS:
        raise ValueError(f"a plan has at most {2**REGION_BITS - SLOTS} inputs and outputs")
    return Address(SLOTS + number, element * ITEM_BYTES[dtype], dtype)


class Group(NamedTuple):
    """Small pictures that take each step together, so that the step's weights are read once for all of them."""

    pictures: int
    stride: int  # Bytes from one picture's arena to the next one's.


ALONE = Group(1, 0)


class Scratch:
    """Hands out parts of a thread's scratch, each on its own cache line."""

    def __init__(self) -> None:
        self.size = 0

    def take(self, count: int, dtype: str = "float32") -> Address:
        start, self.size = self.size, self.size + round_up(count * ITEM_BYTES[dtype], LINE)
        return Address(SCRATCH, start, dtype)


class Call(NamedTuple):
    """kernel(form, row, chunk) for each of `chunks`."""

    kernel: Callable[..., None]
    form: Any  # What is fixed when the kernel is compiled, such as its tile.
    row: tuple[Any, ...]
    chunks: int
    scratch: int = 0  # Bytes, for each thread.
    flops: int = 0  # The arithmetic that it really does, at two for a multiply-add.
    family: Sequence[Any] = ()  # The forms that are compiled together, if there are several.
    does_group: bool = False  # One call does all the pictures of a group. Other calls are repeated for each picture.

    @property
    def name(self) -> str:
        name = self.kernel.__name__ + ("" if self.multiplies == "float32" else "_int8")
        return f"{name}_{self.form}" if self.family else name

    @property
    def multiplies(self) -> str:
        """The type of its weights."""
        data = getattr(getattr(self.row, "weights", None), "data", None)
        return data.dtype if isinstance(data, Address) else "float32"


def flatten(row: tuple[Any, ...], integers: list[int], dtypes: list[str]) -> None:
    """Append the integers of a row, and the types of its pointers. A float travels as the bits of its float32."""
    for field in row:
        if type(field) is int:
            integers.append(field)
        elif type(field) is Address:
            integers.append(field.offset << REGION_BITS | field.region)
            dtypes.append(field.dtype)
        elif isinstance(field, tuple):
            flatten(field, integers, dtypes)
        else:
            integers.append(struct.unpack("i", struct.pack("f", field))[0] if isinstance(field, float) else int(field))


KERNELS: list[Callable[..., None]] = []


def kernel(function: Helper) -> Helper:
    """Marks a function that the driver calls as `function(form, row, chunk)`. Python itself never runs it.

    Numba compiles it, and every function that it calls. Only then are the dialect's words, such as `load` and `outer`,
    put among their globals. A family imports those words just for the type checker, so that a bundle needs no Numba.
    """
    KERNELS.append(function)
    return function


def for_integers(helper: Callable[..., Any], argument: int = 0) -> Callable[[Helper], Helper]:
    """Compile the decorated function in place of `helper` wherever that argument is, or points to, integers."""

    def register(other: Helper) -> Helper:
        helper.for_integers = argument, other  # type: ignore[attr-defined]
        return other

    return register


def outline(helper: Helper) -> Helper:
    """Compile this helper once, and call it. All others are inlined, so that their tiles can stay in registers."""
    helper.is_outlined = True  # type: ignore[attr-defined]
    return helper


def by_vector(helper: Helper) -> Helper:
    """Compile this elementwise helper for one vector, and loop over a tile's vectors. That is quicker to compile."""
    helper.is_by_vector = True  # type: ignore[attr-defined]
    return helper
