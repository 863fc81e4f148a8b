"""Calls of kernels as a table of integers, which is all that the driver needs to run them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels.cpu.calls import ALONE, Call, Group, flatten
from npyolo_kernels.cpu.running import driver
from npyolo_kernels.cpu.running.library import Library
from npyolo_kernels.steps import LINE, Python, round_up


class Table:
    """`integers` starts with a header for each call, as `driver` describes, and the calls' rows follow.

    arena: the bytes of one picture's maps.
    owned: the arrays whose addresses stand in the rows. The table keeps them alive.
    alarm: the slot whose first int64 a kernel may set, to make the driver skip the rest of that picture.
    """

    def __init__(
        self,
        library: Library,
        calls: Sequence[Call],
        arena: int = 0,
        group: Group = ALONE,
        owned: Sequence[NDArray[Any]] = (),
        alarm: int | None = None,
    ) -> None:
        self.library, self.calls, self.group, self.owned, self.alarm = library, calls, group, owned, alarm
        self.arena = group.pictures * round_up(arena, LINE)
        self.scratch = round_up(max((call.scratch for call in calls), default=0), LINE)  # For each thread.
        self.ends = [0]  # Chunks are numbered through the whole table. Header i has those from ends[i] to ends[i + 1].
        self.in_python = [i for i, call in enumerate(calls) if isinstance(call.form, Python)]  # These have no kernel.
        repeats = [1 if call.does_group else group.pictures for call in calls]
        first_row, headers, rows = driver.HEADER * sum(repeats), list[int](), list[int]()
        for call, count in zip(calls, repeats, strict=True):
            row, dtypes = first_row + len(rows), list[str]()
            flatten(call.row, rows, dtypes)
            kernel = 0 if isinstance(call.form, Python) else library.address(call, tuple(dtypes))
            for picture in range(count):
                self.ends.append(self.ends[-1] + call.chunks)
                headers += kernel, row, picture, *self.ends[-2:]
        self.integers = np.array(headers + rows, np.int64)
