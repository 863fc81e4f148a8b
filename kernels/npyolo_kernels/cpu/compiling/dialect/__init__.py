"""The words that kernels are written in. Each is an intrinsic: a function that writes LLVM itself."""

from npyolo_kernels.cpu.compiling.dialect.atomics import (
    atomic_add,
    atomic_load,
    compare_and_swap,
    microseconds,
    pause,
    run_kernel,
)
from npyolo_kernels.cpu.compiling.dialect.language import WORDS, divmod_, max_, min_, pieces
from npyolo_kernels.cpu.compiling.dialect.memory import (
    a_line,
    address,
    listed,
    load,
    load_float16,
    load_quads,
    masked_load,
    masked_store,
    prefetch,
    prefetch_to_write,
    spaced,
    store,
)
from npyolo_kernels.cpu.compiling.dialect.products import outer, outer_run
from npyolo_kernels.cpu.compiling.dialect.rounding import to_levels
from npyolo_kernels.cpu.compiling.dialect.simd import (
    absolute,
    all_below,
    as_exponent,
    fma,
    full,
    lane_sum,
    maximum,
    mix,
    to_float,
    transpose,
    where_less,
)

__all__ = [
    "a_line", "absolute", "address", "all_below", "as_exponent", "atomic_add", "atomic_load", "compare_and_swap", "fma",
    "full", "lane_sum", "listed", "load", "load_float16", "load_quads", "masked_load", "masked_store", "maximum",
    "microseconds", "mix", "outer", "outer_run", "pause", "prefetch", "prefetch_to_write", "run_kernel", "spaced",
    "store", "to_float", "to_levels", "transpose", "where_less",
]  # fmt: skip
WORDS |= {name: globals()[name] for name in __all__} | {"min": min_, "max": max_, "divmod": divmod_, "pieces": pieces}
