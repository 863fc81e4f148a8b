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

# Each run says where its regions are, so a table is never rewritten.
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
    is_for_all: bool = False  # It does all the pictures of a group. Any other is repeated for each.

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


def for_integers(helper: Callable[..., Any], argument: int = 0) -> Callable[[Helper], Helper]:
    """Make a function what `helper` means wherever that argument is, or points to, integers."""

    def register(other: Helper) -> Helper:
        helper.for_integers = argument, other  # type: ignore[attr-defined]
        return other

    return register


def outline(helper: Helper) -> Helper:
    """Kernels' helpers are inlined, so that tiles stay in registers. This one is worth a call, and compiles once."""
    helper.is_outlined = True  # type: ignore[attr-defined]
    return helper
