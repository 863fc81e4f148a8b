"""New module trees, from the arguments of Ultralytics' constructors. This is where every block's sizes are.

c1 and c2 are the channels in and out; k, s, p, d and g are kernel size, stride, padding, dilation and groups;
n counts inner blocks, and e is the share of the channels that they work on. The weights are left as
placeholders that take no memory, so a tree can be checked before `weights.initialise` fills it.
"""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from npyolo.arrays import Array
from npyolo_convert.limits import MAX_CHANNELS
from npyolo_convert.tree import Module
from npyolo_kernels import autopad
from npyolo_kernels.activations import KINDS

Size = int | Sequence[int]  # For both axes, or (vertical, horizontal).


# torch's modules


def conv2d(c1: int, c2: int, k: Size = 1, s: Size = 1, p: Size = 0, g: int = 1, d: Size = 1) -> Module:
    """A plain convolution with a bias."""
    if not (1 <= c1 <= MAX_CHANNELS and 1 <= c2 <= MAX_CHANNELS):
        raise ValueError(
            f"it needs a convolution from {c1:,} to {c2:,} channels, and the range is 1 to {MAX_CHANNELS:,}"
        )
    if c1 % g or c2 % g:
        raise ValueError(f"it needs a convolution from {c1} to {c2} channels, which {g} groups do not divide")
    attrs = {"kernel_size": _pair(k), "stride": _pair(s), "padding": _pair(p), "dilation": _pair(d), "groups": g}
    return Module("Conv2d", attrs, arrays={"weight": blank(c2, c1 // g, *_pair(k)), "bias": blank(c2)})


def batch_norm(channels: int) -> Module:
    values = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}
    arrays = {name: blank(channels, value=value) for name, value in values.items()}
    return Module("BatchNorm2d", {"eps": 1e-5}, arrays=arrays)


def activation(act: object) -> Module:
    """True is SiLU and False is none. Anything else is read by its text, such as nn.LeakyReLU(0.1)."""
    if act in (True, False, None):
        return Module("SiLU" if act else "Identity")
    kinds = {kind.module: kind for kind in KINDS.values()}
    arguments = r"(?:\((?:(?:[a-z_]+=)?([0-9.][0-9.e-]*),?)?(?:(?:inplace=)?(?:True|False))?\))?"
    found = re.fullmatch(r"(?:torch\.)?(?:nn\.)?(\w+)" + arguments, str(act).replace(" ", ""))
    if not found or found[1] not in kinds:
        raise ValueError(f"the activation must be one of {', '.join(f'nn.{name}()' for name in kinds)}")
    kind = kinds[found[1]]
    if kind.module == "PReLU":  # It learns its slope, and its argument says how many it has.
        return Module(kind.module, arrays={"weight": blank(int(found[2] or 1), value=kind.default)})
    return Module(kind.module, {kind.setting: float(found[2] or kind.default)} if kind.setting else {})


def max_pool(k: Size, s: Size | None = None, p: Size = 0) -> Module:
    return Module("MaxPool2d", {"kernel_size": _pair(k), "stride": _pair(s or k), "padding": _pair(p)})


def upsample(size: Size | None = None, scale_factor: float | None = None, mode: str = "nearest") -> Module:
    return Module("Upsample", {"size": size, "scale_factor": scale_factor, "mode": mode})


def identity() -> Module:
    return Module("Identity")


def sequential(units: Iterable[Module], kind: str = "Sequential") -> Module:
    return Module(kind, children={str(index): unit for index, unit in enumerate(units)})


def module_list(units: Iterable[Module]) -> Module:
    return sequential(units, "ModuleList")


# Blocks


def conv(
    c1: int, c2: int, k: Size = 1, s: Size = 1, p: Size | None = None, g: int = 1, d: Size = 1, act: object = True
) -> Module:
    convolution = conv2d(c1, c2, k, s, autopad(k, p, d), g, d)
    del convolution.arrays["bias"]  # BatchNorm would subtract it again.
    return module("Conv", conv=convolution, bn=batch_norm(c2), act=activation(act))


def dw_conv(c1: int, c2: int, k: Size = 1, s: Size = 1, d: Size = 1, act: object = True) -> Module:
    return Module("DWConv", children=conv(c1, c2, k, s, g=math.gcd(c1, c2), d=d, act=act).children)


def bottleneck(
    c1: int, c2: int, shortcut: bool = True, g: int = 1, k: Sequence[Size] = (3, 3), e: float = 0.5
) -> Module:
    hidden = int(c2 * e)
    first, second = _pair(k)
    attrs = {"add": bool(shortcut) and c1 == c2}
    return module("Bottleneck", attrs, cv1=conv(c1, hidden, first), cv2=conv(hidden, c2, second, g=g))


def c2f(c1: int, c2: int, n: int = 1, shortcut: bool = False, g: int = 1, e: float = 0.5) -> Module:
    half = int(c2 * e)
    return _c2f("C2f", c1, c2, half, [bottleneck(half, half, shortcut, g, e=1) for _ in range(n)])


def c3k2(
    c1: int,
    c2: int,
    n: int = 1,
    c3k: bool = False,
    e: float = 0.5,
    attn: bool = False,
    g: int = 1,
    shortcut: bool = True,
) -> Module:
    half = int(c2 * e)

    def unit() -> Module:
        if attn:
            return sequential([bottleneck(half, half, shortcut, g), _psa_block(half)])
        if c3k:
            quarter = half // 2
            return _c3("C3k", half, half, quarter, [bottleneck(quarter, quarter, shortcut, g, e=1) for _ in range(2)])
        return bottleneck(half, half, shortcut, g)

    return _c2f("C3k2", c1, c2, half, [unit() for _ in range(n)])


def _c2f(kind: str, c1: int, c2: int, half: int, units: list[Module]) -> Module:
    return module(kind, cv1=conv(c1, 2 * half), cv2=conv((2 + len(units)) * half, c2), m=module_list(units))


def c2(c1: int, c2: int, n: int = 1, shortcut: bool = True, g: int = 1, e: float = 0.5) -> Module:
    half = int(c2 * e)
    units = sequential(bottleneck(half, half, shortcut, g, e=1) for _ in range(n))
    return module("C2", cv1=conv(c1, 2 * half), cv2=conv(2 * half, c2), m=units)


def c3(c1: int, c2: int, n: int = 1, shortcut: bool = True, g: int = 1, e: float = 0.5) -> Module:
    half = int(c2 * e)
    return _c3("C3", c1, c2, half, [bottleneck(half, half, shortcut, g, k=(1, 3), e=1) for _ in range(n)])


def c3_ghost(c1: int, c2: int, n: int = 1, shortcut: bool = True, g: int = 1, e: float = 0.5) -> Module:
    """It takes C3's arguments, but a GhostBottleneck has no use for `shortcut` and g."""
    half = int(c2 * e)
    return _c3("C3Ghost", c1, c2, half, [ghost_bottleneck(half, half) for _ in range(n)])


def _c3(kind: str, c1: int, c2: int, half: int, units: list[Module]) -> Module:
    return module(kind, cv1=conv(c1, half), cv2=conv(c1, half), cv3=conv(2 * half, c2), m=sequential(units))


def spp(c1: int, c2: int, k: Sequence[int] = (5, 9, 13)) -> Module:
    if not isinstance(k, Sequence):
        raise ValueError(f"k must list the pools' sizes, as in (5, 9, 13), not {k}")
    hidden = c1 // 2
    pools = module_list(_same_size_pool(size) for size in k)
    return module("SPP", cv1=conv(c1, hidden), cv2=conv(hidden * (len(k) + 1), c2), m=pools)


def sppf(c1: int, c2: int, k: int = 5, n: int | None = None, shortcut: bool | None = None) -> Module:
    """YOLOv8's. Given n, the number of pools, or `shortcut`, it is YOLO26's: its first Conv has no activation."""
    hidden, pools = c1 // 2, n or 3
    first, last = conv(c1, hidden, act=n is None and shortcut is None), conv(hidden * (pools + 1), c2)
    attrs = {"n": pools, "add": bool(shortcut) and c1 == c2}
    return module("SPPF", attrs, cv1=first, cv2=last, m=_same_size_pool(k))


def _same_size_pool(k: Size) -> Module:
    if not all(side % 2 for side in _pair(k)):
        raise ValueError(f"a pool of {k} would change the map's size: k must be odd")
    return max_pool(k, 1, autopad(k))


def concat(dimension: int = 1) -> Module:
    return Module("Concat", {"d": dimension})


def ghost_conv(c1: int, c2: int, k: Size = 1, s: Size = 1, g: int = 1, act: object = True) -> Module:
    half = c2 // 2
    return module("GhostConv", cv1=conv(c1, half, k, s, g=g, act=act), cv2=conv(half, half, 5, g=half, act=act))


def ghost_bottleneck(c1: int, c2: int, k: Size = 3, s: Size = 1) -> Module:
    half = c2 // 2
    middle, shortcut = identity(), identity()
    if s == 2:
        middle = dw_conv(half, half, k, s, act=False)
        shortcut = sequential([dw_conv(c1, c1, k, s, act=False), conv(c1, c2, act=False)])
    path = sequential([ghost_conv(c1, half), middle, ghost_conv(half, c2, act=False)])
    return module("GhostBottleneck", conv=path, shortcut=shortcut)


def c2psa(c1: int, c2: int, n: int = 1, e: float = 0.5) -> Module:
    half = int(c1 * e)
    units = sequential(_psa_block(half) for _ in range(n))
    return module("C2PSA", cv1=conv(c1, 2 * half), cv2=conv(2 * half, c2), m=units)


def _psa_block(c: int) -> Module:
    heads = max(c // 64, 1)
    key_dim = c // heads // 2
    attention = module(
        "Attention",
        {"num_heads": heads, "head_dim": c // heads, "key_dim": key_dim, "scale": max(key_dim, 1) ** -0.5},
        qkv=conv(c, c + 2 * heads * key_dim, act=False),
        proj=conv(c, c, act=False),
        pe=dw_conv(c, c, 3, act=False),
    )
    return module(
        "PSABlock", {"add": True}, attn=attention, ffn=sequential([conv(c, 2 * c), conv(2 * c, c, act=False)])
    )


def module(kind: str, attrs: dict[str, Any] | None = None, **children: Module) -> Module:
    return Module(kind, attrs or {}, children)


def _pair(size: Any) -> list[Any]:
    pair = list(size) if isinstance(size, list | tuple) else [size, size]
    if len(pair) != 2:
        raise ValueError(f"a size must be one number or two, not {size}")
    return pair


def blank(*shape: int, value: float = 0) -> Array:
    """A read-only placeholder for weights."""
    return np.broadcast_to(np.float32(value), shape)
