"""Every check that protects the kernels, which check nothing. A graph passes here whichever front end made it."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.graph import ops
from npyolo.graph.network import Head, Layer, Network
from npyolo.graph.ops import Op, in_order, map_sizes
from npyolo_convert import ModelError, limits
from npyolo_kernels.activations import KINDS

_BINARY = ops.Add, ops.Multiply
_WINDOW, _PADDING = set(range(1, limits.MAX_WINDOW + 1)), set(range(limits.MAX_WINDOW + 1))


def validate(network: Network, sound: Container[Op] = ()) -> Network:
    """The network with its true `stride`, if it is within the limits. The `sound` ops have passed `problems`."""
    picture, layers, heads = network.input, network.layers, [head for head in (network.head, network.one2one) if head]
    own = {layer: [op for op in in_order(layer.outputs, layer.inputs) if op not in layer.inputs] for layer in layers}
    for layer, op in ((layer, op) for layer, found in own.items() for op in found if op not in sound):
        for problem in problems(op):
            raise _error(layer, f"at {op.name}, {problem}")
    for problem in (problem for head in heads for problem in _head_problems(head)):
        raise _error(layers[-1], problem)
    for problem in _grid_problems(picture):
        raise _error(layers[0], problem)
    sizes = _follow_sizes(picture, own, probe := (limits.PROBE, limits.PROBE))
    _check_cost(own, sizes)
    _check_strides(layers[-1], heads, sizes, probe)
    if network.head.task == "classify":
        return replace(network, stride=1)
    # A pooled side has one length whatever the picture's is, so only the sides that grow with the picture count.
    doubled = _follow_sizes(picture, own, (2 * limits.PROBE, 2 * limits.PROBE))
    pairs = {(size, doubled[op]) for op, size in sizes.items()}
    stride = limits.PROBE // min(size[axis] for size, grown in pairs for axis in (0, 1) if size[axis] != grown[axis])
    small = stride * math.lcm(*(op.areas for op in sizes if isinstance(op, ops.Attention))), 3 * stride
    _check_strides(layers[-1], heads, _follow_sizes(picture, own, small), small)
    return replace(network, stride=stride)


def problems(op: Op) -> Iterator[str]:
    """What is wrong with one op, given that its inputs are sound. Only the first is sure to make sense."""
    if not 1 <= op.channels <= limits.MAX_CHANNELS:
        yield f"it makes {op.channels:,} channels, and the limit is {limits.MAX_CHANNELS:,}"
    if not op.inputs or (len(op.inputs) != 1 + isinstance(op, _BINARY) and not isinstance(op, ops.Concat | ops.Python)):
        yield f"it cannot take {len(op.inputs)} maps"
    gets = op.inputs[0].channels
    match op:
        case ops.Conv():
            if op.groups < 1 or gets % op.groups or op.channels % op.groups:
                yield f"its {op.groups} groups do not divide its {op.channels} filters, or the {gets} channels it gets"
            yield from _filter_problems(op, (op.channels, gets // op.groups))
            yield from _window_problems((*op.stride, *op.dilation), op.padding)
        case ops.ConvTranspose():
            yield from _filter_problems(op, (gets, op.channels))
        case ops.Attention():
            if (
                min(op.heads, op.key_dim) < 1
                or op.channels % op.heads
                or gets != op.channels + 2 * op.heads * op.key_dim
            ):
                yield f"{op.heads} heads with keys of {op.key_dim} channels do not fit the {gets} channels of qkv"
            if not 1 <= op.areas <= limits.MAX_WINDOW:
                yield f"it has {op.areas} areas, and the limit is {limits.MAX_WINDOW}"
        case ops.Multiply() if sorted(source.channels for source in op.inputs) == [1, op.channels]:
            pass
        case ops.Python():
            pass  # Each of its results is checked.
        case ops.ChannelMax():
            if op.channels != 1:
                yield f"it makes one channel, not {op.channels}"
        case ops.Slice():
            if not 0 <= op.start <= gets - op.channels:
                yield f"it takes channels {op.start} to {op.start + op.channels} of {gets}"
        case ops.Concat():
            if sum(part.channels for part in op.inputs) != op.channels:
                yield f"its parts do not make {op.channels} channels"
        case _ if not gets == op.inputs[-1].channels == op.channels:
            yield f"it takes maps of {' and '.join(str(source.channels) for source in op.inputs)} channels"
        case ops.BatchNorm():
            yield from _vector_problems(op, op.weight, op.bias, op.mean, op.var)
            if not (least := op.var.item(op.var.argmin()) + op.eps) > 1e-30:
                yield f"its running_var plus eps must be positive, but is {least:g}"
        case ops.MaxPool():
            yield from _window_problems((*op.size, *op.stride), op.padding)
            if 2 * op.padding[0] > op.size[0] or 2 * op.padding[1] > op.size[1]:
                yield f"its padding {op.padding} is more than half of its window {op.size}"
        case ops.Shuffle() if op.groups < 1 or op.channels % op.groups:
            yield f"its {op.groups} groups do not divide its {op.channels} channels"
        case ops.Upsample():
            yield from _window_problems([op.factor])
        case ops.Activate() if op.function.kind not in KINDS:
            yield "its activation is unknown"
    yield from _grid_problems(op)


def _grid_problems(op: Op) -> Iterator[str]:
    if grid := op.grid:
        yield from _vector_problems(op, grid.step, grid.zero)
        if grid.step.dtype != np.float32 or grid.zero.dtype != np.uint8 or not grid.step[grid.step.argmin()] > 1e-30:
            yield "its steps must be positive float32, and its zero points bytes"


def _filter_problems(op: ops.Conv | ops.ConvTranspose, channels: Pair) -> Iterator[str]:
    if op.weight.ndim != 4 or op.weight.shape[:2] != channels:
        yield f"its weight has the shape {op.weight.shape}, but it needs {channels} and a window"
    yield from _vector_problems(op, op.bias, op.scale)
    if op.scale is not None:
        if op.weight.dtype != np.int8 or op.weight.min(initial=0) < -127 or not op.inputs[0].grid:
            yield "a filter with scales must be int8 from -127 to 127, and read a map of bytes"
        if not fits_int8(op):
            yield "its filter is depthwise, or so deep that a sum could overflow, and cannot be int8"
    yield from _window_problems(op.weight.shape[2:])


def fits_int8(op: ops.Conv | ops.ConvTranspose) -> bool:
    is_depthwise = isinstance(op, ops.Conv) and 1 < op.groups == op.channels == op.inputs[0].channels
    return not is_depthwise and op.weight.size // op.channels * 127 * 255 < 2**31


def _vector_problems(op: Op, *vectors: Array | None) -> Iterator[str]:
    for vector in vectors:
        if vector is not None and vector.shape != (op.channels,):
            yield f"it lacks a number for each of its {op.channels} channels"


def _window_problems(sizes: Sequence[int], padding: Pair = (0, 0)) -> Iterator[str]:
    if not (_WINDOW.issuperset(sizes) and _PADDING.issuperset(padding)):
        yield f"its window's size, stride, padding and dilation must be at most {limits.MAX_WINDOW}"


def _head_problems(head: Head) -> Iterator[str]:
    if head.levels:
        points = head.kpt_shape[0] * head.kpt_shape[1] if head.kpt_shape else 0
        extra = head.protos.channels if head.protos else 1 if head.task == "obb" else points
        for level in head.levels:
            found = [op.channels if op else 0 for op in (level.box, level.cls, level.extra)]
            if found != [4 * head.reg_max, head.nc, extra]:
                yield f"its maps at stride {level.stride} have {found} channels, which its settings do not fit"
    elif head.logits is None or head.logits.channels != head.nc:
        yield f"it does not score its {head.nc} classes"


def check_memory(needed: int, size: Pair) -> None:
    """For a plan, at the real size of its input."""
    if needed > limits.MAX_PLAN_BYTES:
        raise ValueError(
            f"at {size[0]}x{size[1]} this network needs {needed / 2**30:.1f} GiB of memory for one picture, and the "
            f"limit is {limits.MAX_PLAN_BYTES >> 30} GiB: choose a smaller imgsz, with tile= if the objects are small"
        )


def _follow_sizes(picture: Op, own: Mapping[Layer, list[Op]], size: Pair) -> dict[Op, Pair]:
    """Every map's size, for a picture of this size. Maps that are joined must be equal."""
    sizes = {picture: size}
    for layer, found in own.items():
        try:
            for op in found:
                height, width = sizes[op] = op.size_from([sizes[source] for source in op.inputs])
                if height < 1 or width < 1:
                    map_sizes([op], {source: sizes[source] for source in op.inputs})  # It words the error.
        except ValueError as error:
            problem = error if isinstance(op, ops.Python) else str(error).partition(":")[0]  # The rest is advice.
            raise _error(layer, f"for a {size[0]}x{size[1]} picture, {problem}") from error.__cause__
    return sizes


def _check_strides(last: Layer, heads: Sequence[Head], sizes: Mapping[Op, Pair], size: Pair) -> None:
    """Decoding places the anchors by the strides that the head states."""
    for head in heads:
        expected = [(op, level.stride) for level in head.levels for op in (level.box, level.cls, level.extra) if op]
        if head.protos is not None:
            expected.append((head.protos, head.levels[0].stride // 2))
        if head.logits is not None:
            expected.append((head.logits, size[0]))
        for op, stride in expected:
            height, width = sizes[op]
            if (height * stride, width * stride) != size:
                found = f"{op.name} is {height}x{width} for a {size[0]}x{size[1]} picture"
                raise _error(last, f"{found}, which does not agree with its stride of {stride}")


def _check_cost(own: Mapping[Layer, list[Op]], sizes: Mapping[Op, Pair]) -> None:
    """A few bytes of padding or upsampling can ask for terabytes."""
    work = total = 0
    for layer, op in ((layer, op) for layer, found in own.items() for op in found):
        pixels = math.prod(size := sizes[op])
        values = pixels * (max(op.channels, pixels // op.areas) if isinstance(op, ops.Attention) else op.channels)
        total += values
        work += values * op.size[0] * op.size[1] if isinstance(op, ops.MaxPool) else op.flops(size)
        if values > limits.MAX_MAP_VALUES or total > limits.MAX_TOTAL_VALUES or work > limits.MAX_FLOPS:
            need = "arithmetic" if work > limits.MAX_FLOPS else "memory"
            raise _error(layer, f"at {op.name}, the network passes the limit on {need} for one picture")


def _error(layer: Layer, problem: str) -> ModelError:
    return ModelError(f"layer {layer.index} ({layer.module.kind[:80]}): {problem}")
