"""The graph run op by op in plain NumPy: nothing fused, nothing planned. Every other device answers to this."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from npyolo.engine.runner import Candidates, Runner
from npyolo.net import graph
from npyolo.net.anchors import anchor_values
from npyolo.net.build import head_maps
from npyolo.net.graph import Array, Op, map_sizes
from npyolo.net.limits import check_memory
from npyolo.net.network import Head
from npyolo_kernels import reference

REPLACEABLE = (
    "conv2d",
    "conv_transpose2d",
    "batch_norm",
    "max_pool2d",
    "avg_pool",
    "upsample_nearest",
    "attention",
    "silu",
    "sigmoid",
    "softmax",
)


class ReferenceRunner(Runner):
    """Computes in float64 if the input is float64, and else in float32.

    `ops` puts your own functions in place of those in `npyolo_kernels.reference`, by name. They are called
    with the same arguments, by position, and with weights of the input's type.
    """

    def __init__(self, ops: Mapping[str, Callable[..., Array]] | None = None) -> None:
        self.ops = dict(ops or {})
        for name, function in self.ops.items():
            if name not in REPLACEABLE:
                raise ValueError(f"ops has no {name!r} to replace: choose from {', '.join(REPLACEABLE)}")
            if not callable(function):
                raise TypeError(f"ops[{name!r}] must be a function, not {type(function).__name__}")
        self._functions: dict[str, Callable[..., Array]] = {name: getattr(reference, name) for name in REPLACEABLE}
        self._functions.update(self.ops)

    def run(self, feeds: Mapping[Op, Array], outputs: Sequence[Op]) -> list[Array]:
        dtype = np.float64 if any(x.dtype == np.float64 for x in feeds.values()) else np.float32
        sizes = map_sizes(outputs, {op: (x.shape[2], x.shape[3]) for op, x in feeds.items()})
        todo = [op for op in sizes if op not in feeds]
        last_reader = {source: op for op in todo for source in op.inputs}
        kept = set(outputs)
        alive = most = 0
        for op in sizes:
            most = max(most, alive := alive + op.channels * math.prod(sizes[op]))
            done = (source for source in set(op.inputs) - kept if last_reader.get(source) is op)
            alive -= sum(source.channels * math.prod(sizes[source]) for source in done)
        check_memory(most * np.dtype(dtype).itemsize, max(x.shape[2:] for x in feeds.values()))
        maps = {op: np.array(x, dtype) for op, x in feeds.items()}
        for op in todo:
            inputs = [maps[source] for source in op.inputs]
            for x in inputs:
                x.flags.writeable = False  # So a replaced function cannot spoil a map that others read too.
            maps[op] = self._checked(op, inputs, (len(inputs[0]), op.channels, *sizes[op]))
            for source in set(op.inputs) - kept:
                if last_reader[source] is op:
                    del maps[source]
        return [maps[op].copy() for op in outputs]

    def _checked(self, op: Op, inputs: Sequence[Array], shape: tuple[int, ...]) -> Array:
        """A replaced function may do anything, and its author should hear at which op it did."""
        try:
            result = np.asarray(self._compute(op, inputs), inputs[0].dtype)
        except Exception as error:
            if not self.ops:
                raise
            raise ValueError(f"{op.name} failed: {type(error).__name__}: {error}") from error
        if result.shape != shape:
            raise ValueError(f"{op.name} must give a map of shape {shape}, but its function gave {result.shape}")
        return result.copy() if self.ops else result  # It may use one buffer for every call.

    def _compute(self, op: Op, inputs: Sequence[Array]) -> Array:
        f, x = self._functions, inputs[0]

        def widened(*arrays: Array | None) -> list[Array | None]:
            return [None if array is None else array.astype(x.dtype) for array in arrays]

        match op:
            case graph.Conv():
                return f["conv2d"](x, *widened(op.weight, op.bias), op.stride, op.padding, op.dilation, op.groups)
            case graph.ConvTranspose():
                return f["conv_transpose2d"](x, *widened(op.weight, op.bias))
            case graph.BatchNorm():
                return f["batch_norm"](x, *widened(op.mean, op.var, op.weight, op.bias), op.eps)
            case graph.Activate():
                return f[op.function.kind](x) if op.function.kind in f else reference.activate(x, op.function)
            case graph.MaxPool():
                return f["max_pool2d"](x, op.size, op.stride, op.padding)
            case graph.AvgPool():
                return f["avg_pool"](x)
            case graph.Upsample():
                return f["upsample_nearest"](x, (x.shape[2] * op.factor, x.shape[3] * op.factor))
            case graph.Attention():
                return f["attention"](x, op.heads, op.key_dim, op.scale)
            case graph.Add():
                with np.errstate(all="ignore"):
                    return np.asarray(x + inputs[1])
            case graph.Slice():
                return x[:, op.start : op.start + op.channels]
            case graph.Concat():
                return np.concatenate(inputs, axis=1)
        raise TypeError(f"the reference cannot compute {op!r}")

    def predictions(self, source: Op, head: Head, x: Array) -> tuple[Array, Array | None]:
        outputs = head_maps(head)
        maps = dict(zip(outputs, self.run({source: x}, outputs), strict=True))
        values = anchor_values(head, maps, self._functions["softmax"], self._functions["sigmoid"])
        return values, None if head.protos is None else maps[head.protos]

    def candidates(self, source: Op, head: Head, pictures: Array, conf: float) -> list[Candidates]:
        found = []
        for picture in pictures:
            x = picture[None, :, :, ::-1].transpose(0, 3, 1, 2).astype(np.float32) / np.float32(255)
            (values,), protos = self.predictions(source, head, x)
            anchors = np.flatnonzero(~(values[4 : 4 + head.nc].max(axis=0) < conf))  # A NaN stays in sight.
            found.append(Candidates(anchors, values[:, anchors], None if protos is None else protos[0]))
        return found
