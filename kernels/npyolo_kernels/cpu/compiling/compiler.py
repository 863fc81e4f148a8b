"""From kernels' Python to an LLVM module, for this machine or another, that needs neither Numba nor Python.

Every kernel becomes a C function `void kernel(int64 *row, int64 *regions, int64 chunk)`.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import count
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba import types
from numba.core import registry
from numba.core.compiler_lock import global_compiler_lock

from npyolo_kernels.cpu.calls import REGION_BITS, Address
from npyolo_kernels.cpu.compiling.dialect.language import INTS, Constant, Modules, Pointer, align_stack, translate
from npyolo_kernels.cpu.running import driver
from npyolo_kernels.cpu.running.library import DRIVER, PREFIX, Family
from npyolo_kernels.cpu.target import Target

I64 = ir.IntType(64)


def compile_module(target: Target, machine: llvm.TargetMachine, families: Iterable[Family | None]) -> llvm.ModuleRef:
    """The optimised module of those families. None stands for the driver."""
    entries = Modules()
    entries.add_ir_module(ir.Module("entries"))
    with global_compiler_lock:
        for family in families:
            if family is None:
                kinds = INTS, types.int64, INTS, types.int64, INTS, INTS, *[types.int64] * 4
                b = _entry(entries, DRIVER, I64, *map(registry.cpu_target.target_context.get_value_type, kinds))
                b.ret(_call(entries, b, driver.drive, target.machine, kinds, b.function.args))
            for form in family.forms if family else ():
                _kernel_entry(entries, family, form)
        module = llvm.parse_assembly("")
        for part in _all_modules(entries, set()):
            part.triple, part.data_layout = machine.triple, str(machine.target_data)
            module.link_in(part)
        for symbol in (*module.functions, *module.global_variables):
            if not symbol.is_declaration and not symbol.name.startswith(PREFIX):
                symbol.linkage = "internal"
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_unrolling = options.loop_interleaving = False  # The tiles are the unrolling.
        passes = llvm.create_pass_builder(machine, options)
        passes.getModulePassManager().run(module, passes)
    return module


def _all_modules(library: Any, seen: set[Any]) -> Iterator[llvm.ModuleRef]:
    if library in seen:
        return
    seen.add(library)
    if isinstance(library, Modules):
        yield from (llvm.parse_assembly(str(module)) for module in library.own)
        for other in library.linked:
            yield from _all_modules(other, seen)
    else:  # One of Numba's own helpers.
        yield library._get_module_for_linking().clone()


def _entry(entries: Modules, name: str, result: ir.Type, *arguments: ir.Type) -> ir.IRBuilder:
    function = ir.Function(entries.own[0], ir.FunctionType(result, arguments), name)
    return ir.IRBuilder(align_stack(function).append_basic_block())


def _call(entries: Modules, b: ir.IRBuilder, function: Callable[..., Any], form: Any, kinds: Any, values: Any) -> Any:
    context = registry.cpu_target.target_context
    callee = translate(function, (Constant(form), *kinds))
    entries.add_linking_library(callee.library)
    return context.call_internal_no_propagate(b, callee.fndesc, callee.signature, [context.get_dummy_value(), *values])[
        1
    ]


def _kernel_entry(entries: Modules, family: Any, form: Any) -> None:
    b = _entry(entries, family.symbol(form), ir.VoidType(), I64.as_pointer(), I64.as_pointer(), I64)
    row, regions, chunk = b.function.args
    integers = (b.load(b.gep(row, [I64(index)])) for index in count())
    kind, value = _read_field(b, family.row, integers, regions)
    _call(entries, b, family.kernel, form, (kind, types.int64), (value, chunk))
    b.ret_void()


def _read_field(b: ir.IRBuilder, like: Any, integers: Iterator[ir.Value], regions: ir.Value) -> tuple[Any, Any]:
    """The Numba type and the value of a row like that one, or of one of its fields: the inverse of `flatten`."""
    context = registry.cpu_target.target_context
    if isinstance(like, Address):
        pointer, address = Pointer(getattr(types, like.dtype)), next(integers)
        base = b.load(b.gep(regions, [b.and_(address, I64(2**REGION_BITS - 1))]))
        return pointer, b.inttoptr(b.add(base, b.lshr(address, I64(REGION_BITS))), context.get_value_type(pointer))
    if isinstance(like, tuple):
        kinds, values = zip(*(_read_field(b, field, integers, regions) for field in like), strict=True)
        kind = types.BaseTuple.from_types(kinds, type(like))
        return kind, context.make_tuple(b, kind, values)
    if isinstance(like, float):
        return types.float32, b.bitcast(b.trunc(next(integers), ir.IntType(32)), ir.FloatType())
    return types.int64, next(integers)
