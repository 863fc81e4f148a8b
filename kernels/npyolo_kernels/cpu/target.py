"""The instruction sets that kernels are compiled for, and the register tiles that suit each."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numpy as np

from npyolo_kernels.steps import ITEM_BYTES, round_up


class Shape(NamedTuple):
    """A register tile: `rows` pixels by `vecs` vectors of `lanes` channels."""

    rows: int
    vecs: int
    lanes: int
    by_lane: bool = False  # The CPU can multiply a vector by one lane of another, so nothing is broadcast.
    dtype: str = "float32"
    # For the tile of a matrix product:
    dot: int = 1  # How many input channels one instruction takes.
    instruction: str = "fma"  # Its name in `dialect.products`.
    centred: bool = False  # The instruction takes signed bytes, so 128 is taken off each level.

    @property
    def width(self) -> int:
        return self.vecs * self.lanes

    @property
    def vector(self) -> "Shape":
        return self._replace(rows=1, vecs=1)

    @property
    def row(self) -> "Shape":
        return self._replace(rows=1)

    @property
    def column(self) -> "Shape":
        return self._replace(vecs=1)

    @property
    def short(self) -> "Shape":
        """A tile with fewer rows, for the last pixels of a block: eight sums still keep the multiply-add units busy.

        Tiles of integers have no such twin. Their loops are long, and a second one costs more than it saves.
        """
        return self._replace(rows=min(self.rows, -(-8 // self.vecs))) if self.dtype == "float32" else self

    @property
    def floats(self) -> "Shape":
        return self.of("float32")

    @property
    def bytes(self) -> "Shape":
        return self.of("uint8")

    @property
    def shorts(self) -> "Shape":
        return self.of("int16")

    def of(self, dtype: str) -> "Shape":
        """As many registers, filled with that type."""
        return Shape(
            self.rows, self.vecs, self.lanes * ITEM_BYTES[self.dtype] // ITEM_BYTES[dtype], self.by_lane, dtype
        )

    @property
    def run(self) -> int:
        """How many input channels one turn of the inner loop takes: a whole vector of NEON's, for `by_lane`."""
        return 4 * self.dot

    def __str__(self) -> str:
        return f"{self.rows}x{self.width}"


@dataclass(frozen=True)
class Target:
    """An instruction set: a base, and maybe some features.

    A tile of r rows and v vectors keeps r * v sums in registers, and needs v more for weights and one for
    an input value (r with `by_lane`). It does r * v multiply-adds for r + v loads, so larger and squarer is
    better, and at least eight sums are needed to hide the latency of two multiply-add units. Winograd's
    tiles have five rows where they can, because 20x20, 40x40 and 80x80 maps have 25, 100 and 400 patches.
    """

    name: str
    machine: str
    cpu: str  # LLVM's name for the oldest CPU that runs it.
    needs: tuple[str, ...]  # NumPy's names for the CPU features.
    lanes: int
    direct: tuple[tuple[int, int], ...]  # (rows, vecs) of each tile for direct convolution, the best first.
    winograd: tuple[tuple[int, int], ...]
    widening: tuple[tuple[int, int], ...]  # Smaller tiles, for integer instructions that need spare registers.
    by_lane: bool = False
    features: tuple[str, ...] = ()  # Those of FEATURES that it adds to its base.
    portable: bool = False  # Its integer instructions are spelled out, so that any CPU can test its tiles.

    @property
    def base(self) -> str:
        return self.name.partition("+")[0]

    @property
    def vector(self) -> Shape:
        return self.shape(1, 1)

    def shape(self, rows: int, vecs: int) -> Shape:
        return Shape(rows, vecs, self.lanes, self.by_lane)

    def tiles(self, winograd: bool = False, integers: bool = False) -> list[Shape]:
        """The tiles to choose from. With integers, direct ones multiply bytes and Winograd's 16-bit integers."""
        sizes = self.winograd if winograd else self.direct
        if not integers:
            return [self.shape(*size) for size in sizes]
        if not self.by_lane:
            dot, instruction = 2 if winograd else 4, "vnni" if self.features else "pmaddwd"
        else:  # LLVM finds NEON's instruction for 16 bits by itself.
            dot, instruction = (1, "portable") if winograd else (4, "sdot" if self.features else "smull")
        used, centred = "portable" if self.portable else instruction, self.by_lane and not winograd
        sizes = self.widening if instruction in ("pmaddwd", "smull") or dot == 2 else sizes
        return [Shape(rows, vecs, self.lanes, self.by_lane, "int32", dot, used, centred) for rows, vecs in sizes]

    def narrow_tiles(self, integers: bool = False) -> list[Shape]:
        return [tile for tile in self.tiles(integers=integers) if tile.vecs <= 2]

    def runs_here(self) -> bool:
        needs = (*self.needs, *(FEATURES[name].need for name in self.features))
        return self.machine == host_machine() and all(map(_cpu_has, needs))


def best_tile(channels: int, tiles: list[Shape]) -> Shape:
    """The tile that wastes the least on padding, allowing for the extra loads of a narrow one."""
    return min(tiles, key=lambda tile: round_up(channels, tile.width) * (1 + 0.15 / min(tile.vecs, 4)))


@dataclass(eq=False)
class Feature:
    base: str
    llvm: str
    need: str


FEATURES = {
    "vnni": Feature("x86-64-v4", "+avx512vnni,+fast-dpwssd", "AVX512VNNI"),
    "avxvnni": Feature("x86-64-v3", "+avxvnni,+fast-dpwssd", "avx_vnni"),
    "dotprod": Feature("aarch64", "+dotprod", "ASIMDDP"),
}
TARGETS = {
    target.name: target
    for target in (
        # AVX-512: 32 registers of 16 lanes.
        Target(
            "x86-64-v4", "x86_64", "x86-64-v4", ("AVX512_SKX",), 16,
            direct=((5, 4), (5, 5), (5, 3), (8, 2), (10, 1)),
            winograd=((5, 4), (5, 5), (5, 3), (5, 2), (10, 1)),
            widening=((5, 4), (4, 5), (5, 3), (5, 2), (10, 1)),
        ),
        # AVX2: 16 registers of 8 lanes.
        Target("x86-64-v3", "x86_64", "x86-64-v3", ("AVX2", "FMA3"), 8, ((6, 2), (8, 1)), ((5, 2), (10, 1)),
               ((5, 2), (10, 1))),
        # SSE2: 16 registers of 4 lanes, and one of them holds the product, since nothing fuses it with the sum.
        Target("x86-64", "x86_64", "x86-64", (), 4, ((5, 2),), ((5, 2),), ((5, 2),)),
        # NEON: 32 registers of 4 lanes.
        Target("aarch64", "aarch64", "cortex-a72", (), 4, ((5, 4), (8, 2)), ((5, 4),), ((3, 4), (5, 2)), by_lane=True),
    )
}  # fmt: skip


ELSEWHERE = 'install a 64-bit system and Python, or use device="numpy"'


@cache
def _cpu_has(name: str) -> bool:
    """By NumPy's table. That lacks AVX-VNNI, which Linux lists, and elsewhere LLVM if it is installed."""
    core = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
    known = import_module(f"{core}._multiarray_umath").__cpu_features__
    if name in known:
        return bool(known[name])
    with suppress(OSError):
        return name in Path("/proc/cpuinfo").read_text().split()
    with suppress(ImportError, OSError, RuntimeError):
        return bool(import_module("llvmlite.binding").get_host_cpu_features().get(name.replace("_", "")))
    return False


def variants(base: Target) -> Iterator[Target]:
    """The base with each of its features, and then alone."""
    for name, feature in FEATURES.items():
        if feature.base == base.name:
            yield replace(base, name=f"{base.name}+{name}", features=(name,))
    yield base


def host_machine() -> str:
    """The instruction set of this process, which need not be the computer's.

    An Arm laptop runs an x64 Python under emulation, and a Raspberry Pi may run a 32-bit one on a 64-bit kernel.
    """
    machine = platform.machine().lower()
    if sys.platform == "win32":
        import sysconfig

        machine = sysconfig.get_platform().removeprefix("win-")
    machine = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    return machine if sys.maxsize > 2**32 else f"32-bit {machine}"


def host_target() -> Target:
    """The best target that this CPU runs, or the one that the variable NPYOLO_TARGET names."""
    usable = {target.name: target for base in TARGETS.values() for target in variants(base) if target.runs_here()}
    if not usable:
        raise OSError(f"npyolo has kernels for x86-64 and 64-bit Arm, not {host_machine()}: {ELSEWHERE}")
    name = os.environ.get("NPYOLO_TARGET") or next(iter(usable))
    if name not in usable:
        raise ValueError(f"NPYOLO_TARGET is {name!r}, but this CPU runs only {', '.join(usable)}")
    return usable[name]
