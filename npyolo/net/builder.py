"""Records the ops of blocks as they are called, and gives each op its name."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from npyolo.arrays import Array
from npyolo.graph.ops import Add, Concat, Op, Slice
from npyolo.graph.validate import problems
from npyolo.net.scope import Scope
from npyolo_convert.foreign import WHAT_WE_RUN
from npyolo_convert.limits import MAX_DEPTH, MAX_OPS, MAX_PARAMETERS

Recorder = Callable[["GraphBuilder", Scope, Op], Op]
X = TypeVar("X")
Y = TypeVar("Y")


class GraphBuilder:
    """The `g` of every block. Nothing is computed: each call returns an op that stands for a map."""

    def __init__(self, recorders: Mapping[str, Recorder]) -> None:
        self._recorders = recorders
        self._open: list[Scope] = []  # The blocks being recorded, outermost first.
        self._names: Counter[str] = Counter()
        self._modules = 0
        self._parameters = 0

    def run(self, w: Scope, x: Op) -> Op:
        """Pass x through the module w, whichever kind it is."""
        if w.module.kind not in self._recorders:
            raise w.error(f"this block is not supported here; {WHAT_WE_RUN}")
        return self.call(self._recorders[w.module.kind], w, x)

    def call(self, recorder: Callable[["GraphBuilder", Scope, X], Y], w: Scope, x: X) -> Y:
        """Record the module w with a given function, which must use all of its parts."""
        self._open.append(w)
        if len(self._open) > MAX_DEPTH:
            raise w.error(f"modules are nested more than {MAX_DEPTH} deep, or in a cycle")
        self.spend(modules=1)
        result = recorder(self, w, x)
        w.check_all_read()
        self._open.pop()
        return result

    def op(self, kind: type[Op], inputs: Sequence[Op], channels: int, *settings: Any, suffix: str = "") -> Op:
        """A new op, checked at once, so that the error can name its block."""
        op = kind(self.name(suffix), tuple(inputs), channels, *settings)
        for problem in problems(op):
            raise self._open[-1].error(problem)
        return op

    def add(self, a: Op, b: Op) -> Op:
        return self.op(Add, (a, b), a.channels, suffix=".add")

    def concat(self, parts: Sequence[Op], suffix: str = ".cat") -> Op:
        self.spend(modules=len(parts))
        return self.op(Concat, parts, sum(part.channels for part in parts), suffix=suffix)

    def slice(self, x: Op, start: int, stop: int, suffix: str = ".slice") -> Op:
        return self.op(Slice, [x], stop - start, start, suffix=suffix)

    def halves(self, x: Op) -> list[Op]:
        half, odd = divmod(x.channels, 2)
        if odd:
            raise self._open[-1].error(f"it cannot split {x.channels} channels in half")
        return [self.slice(x, 0, half, ".first"), self.slice(x, half, x.channels, ".second")]

    def name(self, suffix: str = "") -> str:
        """A new op's name: the current module's path. If that repeats, as SPPF's pool does, _2, _3 follow it."""
        self.spend(modules=1)
        name = self._open[-1].path + suffix
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}_{self._names[name]}"

    def spend(self, *weights: Array, modules: int = 0) -> None:
        """Count towards the limits. A small file can use one module or array any number of times."""
        self._modules += modules
        self._parameters += sum(weight.size for weight in weights)
        if self._modules > MAX_OPS:
            raise self._open[-1].error(f"the network passes the limit of {MAX_OPS:,} modules and ops")
        if self._parameters > MAX_PARAMETERS:
            raise self._open[-1].error(f"the network passes the limit of {MAX_PARAMETERS:,} parameters")
