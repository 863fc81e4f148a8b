"""A layout as the C text that `shell.c` includes, and the kernels' object code that it names."""

from collections.abc import Iterator, Mapping
from functools import partial

from npyolo.clib import ends
from npyolo.clib.layout import MOST_SIDE, PLACES, Layout
from npyolo.media.frame import MAX_PIXELS
from npyolo_kernels.cpu.calls import ABSOLUTE, ARENA, SCRATCH, SLOTS, Call
from npyolo_kernels.cpu.compiling.jit import object_code
from npyolo_kernels.cpu.compiling.link import machine_ahead
from npyolo_kernels.cpu.running import driver
from npyolo_kernels.cpu.running.library import DRIVER, Family, Library
from npyolo_kernels.cpu.running.program import NAP
from npyolo_kernels.cpu.running.table import Table
from npyolo_kernels.cpu.target import Target
from npyolo_kernels.steps import LINE, round_up

CONSTANTS_FILE = "constants.bin"
# A kernel may read a vector past a constant's end, so a spare line follows the last.
EMBED = rf"""__asm__(".section .rodata\n.balign {LINE}\nconstants: .incbin \"{CONSTANTS_FILE}\"\n.zero {LINE}\n.text");
extern const char constants[] __attribute__((visibility("hidden")));"""


class Source:
    """`text` names kernels by their symbols, and `objects` compiles those."""

    def __init__(self, layout: Layout, names: Mapping[int, str]) -> None:
        self._layout, self._base = layout, layout.base
        self._families: dict[tuple[Target, Family | None], None] = {}
        self._symbols: list[str] = []
        self._arrays: list[str] = []
        tables = [
            f"static const struct table {name} = {self._table(calls, self._base)};"
            for name, calls in layout.shared.items()
        ]
        plans = [self._plan(target, *pair) for target, pair in layout.plans.items()]
        kernels = [f"void {symbol}(void);" for symbol in self._symbols if symbol != DRIVER]
        drive = f"int64 {DRIVER}(const int64 *, int64, int64 *, int64, int64 *, int64 *, int64, int64, int64, int64);"
        listed = f"static const struct plan plans[] = {{{', '.join(plans)}}};"
        self.text = "\n".join(
            [*self._numbers(), EMBED, drive, *kernels, *self._arrays, *tables, listed, *self._info(names), ""]
        )

    def objects(self) -> Iterator[bytes]:
        for target, family in self._families:
            code = object_code(target, machine_ahead(target), family, "ahead")
            for symbol in map(family.symbol, family.forms) if family else ():
                code = code.replace(symbol.encode() + b"\0", _own(symbol, target).encode() + b"\0")
            yield code

    def _number_of(self, target: Target, family: Family | None, symbol: str) -> int:
        """Stands for the kernel's address. Only kernels of integers differ between a base and its features."""
        target = target if family and family.is_int8 else self._base
        self._families.setdefault((target, family))
        if (symbol := _own(symbol, target)) not in self._symbols:
            self._symbols.append(symbol)
        return self._symbols.index(symbol)

    def _plan(self, target: Target, prepare: list[Call], detect: list[Call]) -> str:
        check = target.features[0] if target.features else target.name.replace("-", "_")
        return f"{{has_{check}, {self._table(prepare, target)}, {self._table(detect, target)}}}"

    def _table(self, calls: list[Call], target: Target) -> str:
        """Add an array of its integers, and return the initialiser of its struct."""
        integers = Table(Library(target, partial(self._number_of, target)), calls).integers.tolist()
        for at in range(driver.KERNEL, driver.HEADER * len(calls), driver.HEADER):
            integers[at] = f"(int64){self._symbols[integers[at]]}"
        name = f"integers{len(self._arrays)}"
        self._arrays.append(f"static const int64 {name}[] = {{{','.join(map(str, integers or [0]))}}};")
        return f"{{{name}, {len(calls)}}}"

    def _numbers(self) -> Iterator[str]:
        layout, given, places = self._layout, ends.GIVEN.split(), PLACES.split()
        numbers = {
            **{name: i for i, name in enumerate([*given, "GIVEN"])},
            **{name: i for i, name in enumerate([*places, "REGIONS"], SLOTS)},
            "CONSTANTS": ABSOLUTE,
            "BLOCK": ARENA,
            "SCRATCH": SCRATCH,
            "BLOCK_BYTES": layout.block.size,
            "SCRATCH_BYTES": round_up(max(call.scratch for calls in layout.tables for call in calls), LINE),
            "ANSWER_OFFSET": layout.answer.offset,
            "OBJECT_BYTES": 4 * ends.OBJECT,
            "IS_CLASSIFIER": int(bool(layout.predictor.recipe)),
            "CLIPS": len(layout.request.clips),
            "MOST_SIDE": MOST_SIDE,
            "MOST_PIXELS": MAX_PIXELS,
            "MOST_BYTES": 1 << 32,
            "LINE": LINE,
            "COUNTER": driver.COUNTER,
            "PATIENCE": driver.PATIENCE,
            "NAP_MICROSECONDS": round(NAP * 1e6),
        }
        yield from (f"#define {name} {value}L" for name, value in numbers.items())
        yield from (f"#define DRIVE {DRIVER}", f"#define TARGET {literal(self._base.name)}")

    def _info(self, names: Mapping[int, str]) -> Iterator[str]:
        head, (height, width) = self._layout.predictor.head, self._layout.predictor.size
        points, values = head.kpt_shape or (0, 0)
        yield f"static const char *const names[] = {{{', '.join(literal(names.get(i, i)) for i in range(head.nc))}}};"
        facts = literal(head.task), "TARGET", width, height, head.nc, "names", points, values
        yield f"static const facts info = {{{', '.join(map(str, facts))}}};"


def _own(symbol: str, target: Target) -> str:
    """A feature's kernels lie beside the base's, so they get other names: of equal length, to fit their objects."""
    return symbol.capitalize() if target.features else symbol


def literal(text: object) -> str:
    """A C string of the text's UTF-8, every byte escaped. A NUL would end it early, so it becomes U+FFFD."""
    return '"' + "".join(f"\\{byte:03o}" for byte in str(text).replace("\0", "\ufffd").encode(errors="replace")) + '"'
