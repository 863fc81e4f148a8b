"""The small dialect of Numba that kernels are written in: pointers, constants and helper functions.

Numba only translates here. Its LLVM modules are collected as they come, neither optimised nor turned
into code for this machine, so that `compiler` can do both for any target.
"""

import operator
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils, compiler, registry, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.extending import intrinsic as numba_intrinsic
from numba.extending import lower_builtin, lower_getattr_generic, models, register_model

WORDS: dict[str, Any] = {}  # By the name that a kernel uses.
I32 = ir.IntType(32)


def intrinsic(define: Callable[..., Any]) -> Callable[..., Any]:
    """A function that writes LLVM itself. `define` gets the argument types and returns (signature, emitter)."""
    return cast(Callable[..., Any], numba_intrinsic(define))


class Modules:
    """Stands where Numba expects a code library, and keeps what it is given."""

    def __init__(self) -> None:
        self.codegen = registry.cpu_target.target_context.codegen()
        self.own: list[ir.Module] = []
        self.linked: list[Any] = []
        self.recorded_timings = None
        self._reload_init: set[Any] = set()

    def create_ir_module(self, name: str) -> ir.Module:
        return ir.Module(name)

    def add_ir_module(self, module: ir.Module) -> None:
        self.own.append(module)

    def add_linking_library(self, library: Any) -> None:
        self.linked.append(library)


class Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    """Only those of Numba's passes that this dialect needs. The others, for arrays and closures, only cost time."""

    def define_pipelines(self) -> list[PassManager]:
        passes = PassManager("kernels")
        for stage in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            typed_passes.NopythonTypeInference,
            typed_passes.IRLegalization,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(stage)
        passes.finalize()
        return [passes]


@cache
def translate(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Numba's compilation result for the function on these types, whose `library` is a Modules."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt, flags.error_model = False, "numpy"  # No allocation and no exception, so no need of a runtime.
    flags.forceinline = inlined = not hasattr(function, "is_outlined")
    contexts = registry.cpu_target.typing_context, registry.cpu_target.target_context
    result = compiler.compile_extra(*contexts, _bound(function), arguments, None, flags, {}, Modules(), Pipeline)
    if not inlined:
        align_stack(result.library.own[0].get_global(result.fndesc.mangled_name)).attributes.add("noinline")
    return result


def align_stack(function: ir.Function) -> ir.Function:
    """Align the stack to a cache line. Otherwise a spilled register may straddle two pages, which is slow."""
    function.attributes.alignstack = 64
    return function


def _bound(function: Any) -> Callable[..., Any]:
    """A copy of the function whose globals hold the dialect's words, and a compilable twin of each helper it calls."""
    known = function.__globals__
    helpers = {
        name: _helper(known[name]) for name in function.__code__.co_names if type(known.get(name)) is FunctionType
    }
    return FunctionType(function.__code__, known | helpers | WORDS)


@cache
def _helper(function: Callable[..., Any]) -> Callable[..., Any]:
    def define(_: Any, *arguments: Any) -> Any:
        index, other = getattr(function, "for_integers", (0, None))
        chosen = other if other and str(arguments[index].dtype) != "float32" else function
        kinds = tuple(map(types.unliteral, arguments))
        if hasattr(function, "is_by_vector"):
            return _by_vector(chosen, *kinds)
        callee = translate(chosen, kinds)

        def emit(context: Any, b: ir.IRBuilder, signature: Any, packed: Any) -> ir.Value:
            context.add_linking_libs([callee.library])
            values = [b.extract_value(packed[0], i) for i in range(len(arguments))]
            return context.call_internal_no_propagate(b, callee.fndesc, callee.signature, values)[1]

        return callee.signature.return_type(types.StarArgTuple.from_types(callee.signature.args)), emit

    define.__name__ = function.__name__
    return intrinsic(define)


def _by_vector(function: Callable[..., Any], tile: Any, *others: Any) -> Any:
    """An elementwise helper on a tile, as a loop that takes one of its vectors at a time."""
    callee = translate(function, (type(tile)(tile.shape.vector), *others))

    def emit(context: Any, b: ir.IRBuilder, signature: Any, packed: Any) -> ir.Value:
        context.add_linking_libs([callee.library])
        whole, *rest = (b.extract_value(packed[0], i) for i in range(1 + len(others)))
        staged = cgutils.alloca_once_value(b, whole)
        vectors = b.bitcast(staged, ir.ArrayType(tile.vector, 1).as_pointer())
        with cgutils.for_range(b, I32(len(tile.cells))) as loop:
            one = b.gep(vectors, [loop.index])
            b.store(
                context.call_internal_no_propagate(b, callee.fndesc, callee.signature, [b.load(one), *rest])[1], one
            )
        return b.load(staged)

    return tile(types.StarArgTuple.from_types((tile, *others))), emit


def define_operator(symbol: Any, result: Callable[..., Any]) -> None:
    """Let Numba accept an operator wherever `result` gives a type for its operands' types."""

    class Template(AbstractTemplate):  # type: ignore[misc]
        def generic(self, operands: Any, _: Any) -> Any:
            found = result(*operands)
            return found(*map(types.unliteral, operands)) if found else None

    infer_global(symbol)(Template)


class Pointer(types.CPointer):  # type: ignore[misc]
    """As in C: `p[i]` reads or writes an element, and `p + n` points n elements further."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"Pointer({dtype})"


register_model(Pointer)(models.PointerModel)
INTS = Pointer(types.int64)

for _symbol in (operator.add, operator.iadd):
    define_operator(_symbol, lambda p, n: p if isinstance(p, Pointer) and isinstance(n, types.Integer) else None)
    lower_builtin(_symbol, Pointer, types.int64)(lambda context, builder, _, a: builder.gep(a[0], [a[1]]))


class Constant(types.Dummy):  # type: ignore[misc]
    """A Python value that is fixed when a kernel is compiled, like a template argument in C++.

    Its attributes are constants too, so a kernel can say `tile.rows` or `scheme.inputs`.
    """

    def __init__(self, value: object) -> None:
        self.value = value
        super().__init__(f"Constant({value!r})")

    @property
    def mangling_args(self) -> Any:
        return "Constant", (self._code,)


register_model(Constant)(models.OpaqueModel)


@infer_getattr
class _ConstantAttributes(AttributeTemplate):  # type: ignore[misc]
    key = Constant

    def generic_resolve(self, owner: Constant, name: str) -> Any:
        value = getattr(owner.value, name)
        return types.int64 if isinstance(value, int) else Constant(value)


def _constant_attribute(context: Any, builder: ir.IRBuilder, owner: Constant, _: Any, name: str) -> ir.Value:
    value = getattr(owner.value, name)
    return context.get_constant(types.int64, value) if isinstance(value, int) else context.get_dummy_value()


lower_getattr_generic(Constant)(_constant_attribute)


def _pick(comparison: str) -> Callable[..., Any]:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, a: Any) -> ir.Value:
        return builder.select(builder.icmp_signed(comparison, *a), *a)

    return intrinsic(lambda _, a, b: (types.int64(types.int64, types.int64), emit))


min_, max_ = _pick("<"), _pick(">")  # Of two integers.


@intrinsic
def divmod_(_: Any, number: Any, by: Any) -> Any:
    """divmod for what is not negative, without the corrections that Python's sign rule costs."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, a: Any) -> ir.Value:
        return context.make_tuple(builder, signature.return_type, [builder.udiv(*a), builder.urem(*a)])

    return types.UniTuple(types.int64, 2)(types.int64, types.int64), emit


@intrinsic
def pieces(_: Any, number: Any, size: Any) -> Any:
    """`steps.pieces` for numbers that are not negative."""
    return types.int64(types.int64, types.int64), lambda c, b, s, a: b.udiv(b.sub(b.add(*a), a[0].type(1)), a[1])
