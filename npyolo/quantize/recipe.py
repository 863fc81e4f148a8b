"""Which filters become int8, which maps become bytes, and the network that results."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npyolo.graph import ops
from npyolo.graph.folding import foldings
from npyolo.graph.network import Network
from npyolo.graph.ops import Op, in_order, map_sizes
from npyolo.graph.validate import fits_int8
from npyolo.net.quantized import as_tree, rewired
from npyolo.predict.loaded import Loaded
from npyolo.quantize.ranges import Range, guess_ranges
from npyolo.quantize.rounding import FINEST, grid_for, int8_filter
from npyolo.vision.crop import Recipe
from npyolo_convert import Checkpoint, ModelError
from npyolo_kernels.grid import Grid

SIGMAS = 10  # Real tails are far longer than a normal distribution's.
SIGMAS_BESIDE_PICTURES, HEADROOM = 6, 1.2
FEWEST_LEVELS = 128


def quantize(model: Loaded, measured: Mapping[Op, Range] | None = None) -> Checkpoint:
    """`measured` has the range that `maps_to_measure` had on some pictures."""
    network = model.network
    listed, picture = [network.input, *network.ops], _picture_grid(model)
    black, white, grey = picture.values(np.repeat([[[0, 255, 115]]], network.input.channels, axis=1))[0].T
    sigmas = SIGMAS_BESIDE_PICTURES if measured else SIGMAS
    guessed = guess_ranges(listed, Range(black, white, grey, (white - black) / 4), sigmas)
    if not measured and 2 * len(choose(network, guessed)[0]) < len(choose(network)[0]):
        raise ModelError(
            f"{model.path} has no BatchNorm to tell the ranges of most of its maps, as when it was saved fused. "
            'Give some pictures to measure them on: quantize(data="photos/"), or `npyolo quantize --data photos/`'
        )
    ranges = guessed | {op: _covering(seen, guessed.get(op)) for op, seen in (measured or {}).items()}
    filters, maps = choose(network, _roundable(listed, ranges, _long_tailed(network)))
    readers = Counter(source for op in listed for source in op.inputs)
    readers.update(op for layer in network.layers for op in layer.outputs)
    folded = foldings(listed, lambda op: readers[op] == 1 and op not in maps)
    new: dict[Op, Any] = {}
    for op in listed:
        source = folded[op].conv if op in folded else op
        made = source.rewired(new)
        if op in folded and len(folded[op].names) > 1:
            weight, bias = folded[op].weights()
            made = replace(made, weight=weight, bias=bias)  # type: ignore[call-arg]
        if source in filters and (op in folded or isinstance(op, ops.ConvTranspose)):
            made = int8_filter(made, made.inputs[0].grid, ranges[source.inputs[0]].mean)  # type: ignore[type-var,arg-type]
        if op in maps:
            made = replace(made, grid=picture if op is network.input else grid_for(ranges[op], _ends_in_silu(op)))
        new[op] = made
    tree = as_tree(rewired(network, new), model.checkpoint.network.attrs)
    return Checkpoint(tree, dict(model.names), model.checkpoint.imgsz)


def choose(network: Network, known: Container[Op] | None = None) -> tuple[set[Op], set[Op]]:
    """The filters to make int8, and the maps to round so that they read bytes. Only `known` maps can be rounded.

    The head's last convolutions stay float32, because their inputs have the heaviest tails. So do depthwise
    filters and attention, which bytes would not speed up.
    """
    last, filters, wanted = set(network.layers[-1].outputs), set[Op](), set[Op]()
    for op in reversed(network.ops):
        if isinstance(op, ops.Conv | ops.ConvTranspose) and fits_int8(op) and op not in last:
            if known is None or op.inputs[0] in known:
                filters.add(op)
                wanted.add(op.inputs[0])
        elif isinstance(op, ops.Selection) and op in wanted:
            wanted.update(op.inputs)
    return filters, {op for op in wanted if not isinstance(op, ops.Selection)}


def _roundable(listed: Sequence[Op], ranges: Mapping[Op, Range], left_out: Container[Op]) -> set[Op]:
    """The maps whose ranges are known, but for a SiLU's that is so faint that it would span few levels."""
    found = set[Op]()
    for op in (op for op in listed if op in ranges and op not in left_out):
        is_faint = _ends_in_silu(op) and (ranges[op].high - ranges[op].low).max() < FEWEST_LEVELS * FINEST
        if found.issuperset(op.inputs) if isinstance(op, ops.Selection) else not is_faint:
            found.add(op)
    return found


def _long_tailed(network: Network) -> set[Op]:
    """The maps that no range suits: a small vivid object goes far past one that is fine enough for the rest.

    They are that of the second convolution, which answers to sharp edges and pure colours, and those of the head's
    depthwise filters, whose few weights average nothing out. Both feed 1x1 convolutions, which cost little in float32.
    Nor is a pooled map rounded: among so few values, a single clipped one would raise the alarm.
    """
    head = network.layers[-1]
    in_head, found, depths = set(in_order(head.outputs, head.inputs)) - set(head.inputs), set[Op](), {network.input: 0}
    for op in network.ops:
        depths[op] = max(depths[source] for source in op.inputs) + isinstance(op, ops.Conv)
        if isinstance(op, ops.Conv):
            found |= {op} if depths[op] == 2 or (op in in_head and op.groups > 1) else set()
        elif isinstance(op, ops.BatchNorm | ops.Activate) and op.inputs[0] in found:
            found.add(op)
    sizes = map_sizes(network.ops, {network.input: (8 * max(network.stride, 32),) * 2})
    return found | {op for op, size in sizes.items() if 1 in size}


def maps_to_measure(network: Network) -> list[Op]:
    filters, maps = choose(network)
    return [op for op in in_order((op.inputs[0] for op in filters), maps) if op is not network.input]


def _picture_grid(model: Loaded) -> Grid:
    """A picture's bytes are its levels, also where a classifier normalises them."""
    grid = Grid.of_picture(channels := model.network.input.channels)
    if model.network.head.task != "classify" or channels > 3:
        return grid
    recipe = Recipe.of(model.checkpoint)
    mean, deviation = recipe.mean.ravel()[:channels], recipe.std.ravel()[:channels]
    return Grid((grid.step / deviation).astype(np.float32), np.rint(255 * mean).clip(0, 255).astype(np.uint8))


def _covering(seen: Range, guessed: Range | None) -> Range:
    """A few pictures never show a rare channel at its largest, so BatchNorm still has its say, where there is one."""
    low, high = HEADROOM * seen.low, HEADROOM * seen.high
    if guessed:
        return seen._replace(low=np.minimum(low, guessed.low), high=np.maximum(high, guessed.high))
    return seen._replace(low=np.minimum(low, np.median(low)), high=np.maximum(high, np.median(high)))


def _ends_in_silu(op: Op) -> bool:
    last = op.inputs if isinstance(op, ops.Add) else [op]
    return any(isinstance(each, ops.Activate) and each.function.kind == "silu" for each in last)
