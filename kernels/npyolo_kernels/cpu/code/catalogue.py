"""Every kernel that a target's library holds, by name, with the constants that it is compiled for."""

from collections.abc import Callable
from typing import Any

from npyolo_kernels.cpu.code import conv, depthwise, marks, moves, pool, softmax, stem, vision, winograd
from npyolo_kernels.cpu.schemes import SCHEMES
from npyolo_kernels.cpu.target import Shape, Target


def kernels(target: Target) -> dict[str, tuple[Callable[..., None], tuple[Any, ...]]]:
    vector, square = target.shape(1, 1), target.shape(target.lanes, 1)
    plain: list[tuple[Callable[..., None], tuple[Any, ...]]] = [
        (conv.peak, (target.tiles()[0],)),
        (depthwise.depthwise, (target.shape(6, 1),)),
        (pool.max_pool, (target.pool_tile,)),
        (pool.mean, (vector,)),
        (softmax.softmax, (vector,)),
        (softmax.attend, (target.attention_tile,)),
        (moves.copy, (vector,)),
        (moves.load_picture, ()),
        (moves.load_planes, (square,)),
        (moves.store_planes, (square,)),
        (marks.mark, (vector,)),
        (marks.choose, ()),
        (vision.resize, (Shape(1, 1, 4),)),
        (vision.suppress, ()),
    ]
    found = {function.__name__: (function, constants) for function, constants in plain}
    for tile in target.tiles():
        found[f"convolve_{tile}"] = conv.convolve, (tile,)
    for tile in target.stem_tiles:
        found[f"stem_{tile}"] = stem.stem, (tile,)
    for scheme in SCHEMES:
        found[f"winograd_weights_{scheme.name}"] = winograd.winograd_weights, (target.shape(3, 1), scheme)
        sides = target.shape(scheme.patch, 1), target.shape(scheme.side, 1)
        for tile in target.tiles(winograd=True):
            found[f"winograd_{scheme.name}_{tile}"] = winograd.winograd, (tile, *sides, scheme)
    return found
