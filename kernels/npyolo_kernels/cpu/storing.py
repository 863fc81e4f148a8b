"""Makes and writes the tables that `stored` reads."""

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
from npyolo_kernels.cpu.schemes import SCHEMES
from npyolo_kernels.cpu.table import Table
from npyolo_kernels.cpu.target import Target

Plans = Mapping[str, tuple[Sequence[steps.Step], int]]  # By name: the steps, and the bytes of their arena.


def write(
    plans: Plans, filters: Sequence[NDArray[Any]], targets: Sequence[Target], checksum: int, folder: Path
) -> None:
    """`checksum` is that of the libraries. The target's kernels need not run on this machine."""
    if any(getattr(step, "algorithm", "") in SCHEMES for listed, _ in plans.values() for step in listed):
        return  # Such a filter of floats is packed by a kernel, and is too large to store so.
    constants, tables, symbols = bytearray(), {}, list[str]()

    def number(_: object, symbol: str) -> int:
        symbols.append(symbol)
        return len(symbols) - 1

    for target in targets:
        backend = CpuBackend(stored.THREADS, library=Library(target, number, checksum))
        for name, plan in plans.items():
            tables[f"{name}-{target.name}"] = _facts(backend.prepare(*plan), filters, constants, symbols)
    files = {
        name: json.dumps(facts | {"constants": zlib.crc32(constants), "kernels": checksum}).encode()
        for name, facts in tables.items()
    }
    (folder / stored.FOLDER.name).mkdir()
    for name, data in (files | {stored.CONSTANTS: bytes(constants)}).items():
        (folder / stored.FOLDER.name / name).write_bytes(zlib.compress(data, 9))


def _facts(table: Table, filters: Sequence[NDArray[Any]], constants: bytearray, symbols: list[str]) -> dict[str, Any]:
    """Arrays that are no filters are added to `constants`, unless the same bytes are there already."""
    integers, first = table.integers.tolist(), len(table.calls) * driver.HEADER
    homes = {array.ctypes.data: (number, 0) for number, array in enumerate(filters, 1)}
    for array in table.owned:
        if array.ctypes.data not in homes:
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
    return {"integers": integers, "symbols": kernels, "places": places, "owners": owners, **sizes}


def _fields(row: Sequence[Any]) -> Iterator[Any]:
    for field in row:
        yield from _fields(field) if isinstance(field, tuple) and not isinstance(field, Address) else [field]
