"""A port that we simulate: the reference's ops, with each dumped map rounded to the port's type before it is used."""

from dataclasses import replace

import numpy as np

from npyolo.engine.runner import Runner
from npyolo.graph.ops import Activate, Add, Conv, MaxPool, in_order


def rounded(values, kind):
    """What the port stores, and what that means."""
    if kind != "uint8":
        return values.astype(kind), values.astype(kind).astype(np.float32)
    low = min(values.min(), 0)
    step = (max(values.max(), 0) - low) / 255
    levels = (np.rint(values / step) + np.rint(-low / step)).clip(0, 255)
    return levels.astype(np.uint8), (levels - np.rint(-low / step)) * step


def port_maps(model, x, kind, flipped=(), ops=None):
    """By our names. Each convolution in `flipped` has that filter, or slice of filters, turned by half a turn."""
    network, runner = model.network, Runner(ops=ops)
    maps, dumped = {network.input: x}, {}
    for op in in_order(network.head.maps)[1:]:
        theirs = op
        if op.name in flipped:
            theirs = replace(op, weight=np.array(op.weight))
            theirs.weight[flipped[op.name]] = op.weight[flipped[op.name], :, ::-1, ::-1]
        [maps[op]] = runner.run({source: maps[source] for source in op.inputs}, [theirs])
        if isinstance(op, Activate | Add | MaxPool) or op in network.head.maps:
            dumped[op.name], maps[op] = rounded(maps[op], kind)
    return dumped


def scrambled(maps):
    """Flat, with the channels last, in another order and under other names. Also the true name of each."""
    names = {f"t{index}": str(name) for index, name in enumerate(np.random.default_rng(0).permutation(list(maps)))}
    return {new: np.moveaxis(maps[old], 1, -1).ravel() for new, old in names.items()}, names


def ten_places(model, x):
    """Convolutions with a window, from the first layer to the head, each with the filter whose map varies most.

    A flip in a filter that hardly responds moves its map by about one step of 8 bits, which nothing could tell.
    """
    ops, maps = in_order(model.network.head.maps), model.trace(x, ops=True)
    names = [op.name for op in ops if isinstance(op, Conv) and op.weight.shape[2] > 1 and op.groups == 1]
    chosen = [names[index] for index in np.linspace(0, len(names) - 1, 10).astype(int)]
    return {name: maps[name.removesuffix("conv") + "act"].std(axis=(0, 2, 3)).argmax() for name in chosen}
