"""Makes and writes the tables that `stored` reads."""

import hashlib
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from npyolo_kernels import steps
from npyolo_kernels.cpu import driver, stored
from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.cpu.calls import ABSOLUTE, REGION_BITS, Address
from npyolo_kernels.cpu.library import Library
from npyolo_kernels.cpu.table import Table
from npyolo_kernels.cpu.target import Target
from npyolo_kernels.packed import Packed

Plans = Mapping[str, tuple[Sequence[steps.Step], int]]  # By name: the steps, and the bytes of their arena.


def write(plans: Plans, filters: Sequence[Any], targets: Sequence[Target], checksum: int, folder: Path) -> None:
    """`checksum` is that of the libraries. The targets' kernels need not run on this machine.

    Nothing is written for a model whose weights would go into the constants, as float32 and RepConv's sums would.
    """
    constants, tables, symbols = bytearray(), {}, list[str]()

    def number(_: object, symbol: str) -> int:
        symbols.append(symbol)
        return len(symbols) - 1

    widths = {tile.width for tile in targets[0].tiles()}
    kinds = [(i, width) for i, one in enumerate(filters) for width in ({0} if isinstance(one, Packed) else widths)]
    known = {_digest(stored.panels_of([(filters[i], width)], 1)[0]): (i, width) for i, width in kinds}
    room = max(sum(one.size for one in filters) // 4, 1 << 18)
    for target in targets:
        backend = CpuBackend(stored.THREADS, library=Library(target, number, checksum, can_run=False))
        for name, plan in plans.items():
            table = backend.prepare(*plan)
            if sum(array.nbytes for array in table.owned if _digest(array) not in known) > room:
                return
            tables[f"{name}-{target.name}"] = _facts(table, known, constants, symbols)
    files = {
        name: json.dumps(
            facts | {"constants": zlib.crc32(constants), "kernels": checksum}, separators=(",", ":")
        ).encode()
        for name, facts in tables.items()
    }
    (folder / stored.FOLDER.name).mkdir()
    for name, data in (files | {stored.CONSTANTS: bytes(constants)}).items():
        (folder / stored.FOLDER.name / name).write_bytes(zlib.compress(data, 9))


def _digest(array: NDArray[Any]) -> bytes:
    return hashlib.sha256(array.data).digest()


def _facts(table: Table, known: Mapping[bytes, steps.Pair], constants: bytearray, symbols: list[str]) -> dict[str, Any]:
    """Arrays that are no `known` panels are added to `constants`, unless the same bytes are there already."""
    integers, first = table.integers.tolist(), len(table.calls) * driver.HEADER
    homes, filters = {}, list[steps.Pair]()
    for array in (array for array in table.owned if array.size):
        if kind := known.get(_digest(array)):
            filters.append(kind)
            homes[array.ctypes.data] = len(filters), 0
            continue
        piece = array.tobytes().ljust(steps.round_up(array.nbytes, steps.LINE), b"\0")
        if (offset := constants.find(piece)) % steps.LINE:
            offset = len(constants)
            constants += piece
        homes[array.ctypes.data] = 0, offset
    places, owners = [], []
    for place, field in enumerate(_fields([call.row for call in table.calls]), first):
        if isinstance(field, Address) and field.region == ABSOLUTE and field.offset:
            owner, offset = homes[field.offset]
            integers[place] = offset << REGION_BITS
            places.append(place)
            owners.append(owner)
    kernels = [symbols[number] for number in integers[driver.KERNEL : first : driver.HEADER]]
    sizes = {"arena": table.arena, "scratch": table.scratch}
    return {"integers": integers, "symbols": kernels, "filters": filters, "places": places, "owners": owners, **sizes}


def _fields(row: Sequence[Any]) -> Iterator[Any]:
    for field in row:
        yield from _fields(field) if isinstance(field, tuple) and not isinstance(field, Address) else [field]
