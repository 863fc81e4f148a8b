"""Tables that are made at export, so that a bundle runs its first picture without planning.

A table's integers are stored with its kernels' names in place of their addresses. Each address in a row is stored as an
offset into one of the model's packed filters, or into one block of constants that all the tables share.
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

FOLDER, CONSTANTS = PREBUILT.with_name("tables"), "constants"
THREADS = 4  # That the steps are cut for, as most boards have. Any other number gives the same bits.


def read(
    name: str, filters: Sequence[NDArray[Any]], library: Library, threads: int, spaces: Workspaces
) -> Table | None:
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
    owned = [constants, *filters]
    integers[facts["places"]] += np.array([array.ctypes.data for array in owned])[facts["owners"]] << REGION_BITS
    addresses = {symbol: library.find(None, symbol) for symbol in set(facts["symbols"])}
    integers[driver.KERNEL : steps * driver.HEADER : driver.HEADER] = [addresses[name] for name in facts["symbols"]]
    table = Table(library, integers, (steps, facts["arena"], facts["scratch"], ALONE), threads, spaces)
    table.owned = owned
    return table
