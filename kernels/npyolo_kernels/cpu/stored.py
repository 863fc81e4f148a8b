"""Tables that are made at export, so that a bundle runs its first picture without planning.

A table's integers are stored with its kernels' names in place of their addresses. Each address in a row is stored as an
offset into the panels of one of the model's filters, or into one block of constants that all the tables share.
"""

import json
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels.cpu import driver
from npyolo_kernels.cpu.calls import REGION_BITS
from npyolo_kernels.cpu.library import PREBUILT, Library
from npyolo_kernels.cpu.table import ALONE, Table, Workspaces, aligned
from npyolo_kernels.cpu.threads import for_each
from npyolo_kernels.packed import Packed, fill_panels
from npyolo_kernels.steps import LINE, round_up

FOLDER, CONSTANTS = PREBUILT.with_name("tables"), "constants"
THREADS = 4  # That the steps are cut for, as most boards have. Any other number gives the same bits.


def panels_of(wanted: Sequence[tuple[Any, int]], threads: int) -> list[NDArray[Any]]:
    """Of each filter at a width. Those of int8 are packed already, and those of float16 are packed here."""
    todo = {i: pair for i, pair in enumerate(wanted) if not isinstance(pair[0], Packed)}
    sizes = [round_up(len(weight), width) * weight[0].nbytes for weight, width in todo.values()]
    free, made = aligned(sum(sizes) + LINE * len(sizes)), {}
    for i, size in zip(todo, sizes, strict=True):
        made[i], free = free[:size], free[round_up(size, LINE) :]
    for_each(lambda i: fill_panels(*todo[i], made[i]), list(todo), threads)
    return [made[i] if i in todo else weight.panels for i, (weight, _) in enumerate(wanted)]


def read(name: str, filters: Sequence[Any], library: Library, threads: int, spaces: Workspaces) -> Table | None:
    """None if there is no such table or it is damaged, since the plan can always be made again."""
    try:
        facts = json.loads(zlib.decompress((FOLDER / f"{name}-{library.target.name}").read_bytes()))
        data = zlib.decompress((FOLDER / CONSTANTS).read_bytes())
    except (OSError, zlib.error):
        return None
    if facts["constants"] != zlib.crc32(data) or facts["kernels"] != library.checksum:  # Parts of two exports.
        return None
    constants, integers, steps = aligned(len(data)), np.array(facts["integers"], np.int64), len(facts["symbols"])
    constants[:] = np.frombuffer(data, np.uint8)
    owned = [constants, *panels_of([(filters[index], width) for index, width in facts["filters"]], threads)]
    integers[facts["places"]] += np.array([array.ctypes.data for array in owned])[facts["owners"]] << REGION_BITS
    addresses = {symbol: library.find(None, symbol) for symbol in set(facts["symbols"])}
    integers[driver.KERNEL : steps * driver.HEADER : driver.HEADER] = [addresses[name] for name in facts["symbols"]]
    table = Table(library, integers, (steps, facts["arena"], facts["scratch"], ALONE), threads, spaces)
    table.owned = owned
    return table
