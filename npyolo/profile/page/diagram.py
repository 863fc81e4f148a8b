"""The network as boxes and arrows: a band for each size of map, and a column for each pass through the sizes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod

from npyolo.graph.network import Head
from npyolo.net.info import Description, LayerInfo
from npyolo.page.markup import Markup, section, shape, tag
from npyolo.profile.timing import Profile

WIDTH, HEIGHT = 74, 30  # Of a box.
ACROSS, DOWN = 102, 40  # From one box to the next.
LEFT, ZOOM = 6, 1.6
ROLES = {"Input": "plain", "Conv": "conv", "Upsample": "route", "Concat": "route"}  # Any other layer is a "block".
NOTES = {
    "Conv": "A convolution, BatchNorm and an activation. At stride 2 it halves the map's sides.",
    "C2f": "Splits the channels in two, chains bottlenecks on one half, and mixes every stage.",
    "C2": "Splits the channels in two, chains bottlenecks on one half, and mixes the ends.",
    "C3": "Chains bottlenecks on one of two branches, and mixes their ends.",
    "C3k2": "A C2f whose units may be small C3 blocks.",
    "SPPF": "Max-pools three times in a row, so each stage sees a wider window.",
    "C2PSA": "Self-attention on half of the channels: every pixel looks at every other.",
    "Upsample": "Repeats each pixel, to bring coarse features back to a finer map.",
    "Concat": "Joins channels. Its inputs are usually written side by side, so it takes no time.",
}


@dataclass(eq=False)
class Box:
    layer: LayerInfo
    sources: tuple[int, ...]
    shape: tuple[int, ...]
    band: tuple[int, ...]  # A map's height and width.
    column: int
    role: str
    y: float = 0

    @property
    def x(self) -> int:
        return LEFT + self.column * ACROSS


def network_section(description: Description, head: Head, channels: int, timings: Profile) -> Markup:
    boxes = _boxes(description, head, channels)
    roles = {box.layer.module: box.role for box in boxes}
    last = "Averages each channel over the picture, and scores the classes."
    if head.levels:
        last = f"At each of {description.layers[-1].shape[1]:,} anchors, one a pixel: class scores and a box."
    notes = {kind: NOTES[kind] for kind in roles if kind in NOTES} | {description.layers[-1].module: last}
    glossary = ((tag("dt", kind, class_=roles[kind]), tag("dd", note)) for kind, note in notes.items())
    return section(
        "network",
        "The network",
        "Each box is a layer, with its output as channels × height × width. Further down, the maps are smaller "
        "and each pixel sees more of the picture. The line at the foot of a box is its time.",
        tag("div", _drawing(boxes, timings), tag("dl", glossary), class_="beside"),
    )


def _boxes(description: Description, head: Head, channels: int) -> list[Box]:
    """Even columns run down to smaller maps, and odd ones back up. The head has a box for each of its inputs."""
    *body, last = description.layers
    picture = LayerInfo(-1, (), "Input", (channels, *description.imgsz), 0, 0)
    boxes: list[Box] = []
    column, before = 0, picture.shape[1:]
    for layer in (picture, *body):
        band = layer.shape[1:]
        column += band < before if column % 2 else band > before
        boxes.append(Box(layer, layer.inputs, layer.shape, band, column, ROLES.get(layer.module, "block")))
        before = band
    for source in last.inputs:
        band = boxes[source + 1].band
        output = (last.shape[0] + 4 * (head.reg_max - 1), *band) if head.levels else last.shape
        boxes.append(Box(last, (source,), output, band, column + 1, "head"))
    return boxes


def _drawing(boxes: Sequence[Box], timings: Profile) -> Markup:
    counts = Counter((box.band, box.column) for box in boxes)
    bands = sorted({box.band for box in boxes}, reverse=True)
    depths = {band: DOWN * max(n for (other, _), n in counts.items() if other == band) for band in bands}
    tops = dict(zip(bands, accumulate(depths.values(), initial=0), strict=False))
    for band, column in counts:
        stack = [box for box in boxes if (box.band, box.column) == (band, column)]
        for row, box in enumerate(stack[::-1] if column % 2 else stack):
            box.y = tops[band] + (depths[band] - DOWN * len(stack)) / 2 + DOWN * row + (DOWN - HEIGHT) / 2
    width, height = boxes[-1].x + WIDTH + LEFT, sum(depths.values())
    stripes = (
        (
            tag("rect", y=tops[band] + 1, width=width, height=depths[band] - 2, rx=5, class_="band"),
            tag("text", f"stride {bands[0][0] / band[0]:.3g}", x=width - 5, y=tops[band] + 12, class_="faint end"),
        )
        for band in bands
    )
    seconds = _seconds(boxes, timings)
    tip = tag("path", d="M0,0L4,2L0,4z")
    drawing = tag(
        "svg",
        tag("marker", tip, id="tip", markerWidth=4, markerHeight=4, refX=4, refY=2, orient="auto"),
        stripes,
        (_arrow(boxes[source + 1], box) for box in boxes for source in box.sources),
        (_box(box, seconds[box], max(seconds.values())) for box in boxes),
        viewBox=f"0 0 {width} {height}",
        style=f"min-width:{0.8 * width:.0f}px",
        class_="diagram",
    )
    return tag("div", drawing, class_="scroll", style=f"flex:0 1 {ZOOM * width:.0f}px")


def _seconds(boxes: Sequence[Box], timings: Profile) -> dict[Box, float]:
    """Each step counts for one box of its layer: in the head, for the one whose maps are nearest to its own in size."""
    seconds = dict.fromkeys(boxes, 0.0)
    for step in timings.steps:
        gaps = {box: abs(prod(box.band) - prod(step.shape[1:])) for box in boxes if box.layer.index == step.layer}
        if gaps:
            seconds[min(gaps, key=gaps.__getitem__)] += step.seconds
    return seconds


def _arrow(source: Box, target: Box) -> Markup:
    """To the next box of a column, straight. To any other, from the right side."""
    right, start, end = source.x + WIDTH, source.y + HEIGHT / 2, target.y + HEIGHT / 2
    if source.column != target.column:
        bend = target.x - (ACROSS - WIDTH)
        path = f"M{right},{start}H{bend}C{bend + 18},{start} {bend + 4},{end} {target.x - 5},{end}h5"
    elif target.layer.index == source.layer.index + 1:
        half = HEIGHT / 2 if end > start else -HEIGHT / 2
        path = f"M{source.x + WIDTH / 2},{start + half}V{end - half}"
    else:
        path = f"M{right},{start}C{right + 20},{start} {right + 20},{end} {right},{end}"
    return tag("path", d=path, class_="arrow")


def _box(box: Box, seconds: float, longest: float) -> Markup:
    layer = box.layer
    name = f"{layer.index} {layer.module}" if layer.index >= 0 else layer.module
    size = f"{layer.parameters:,} parameters, {layer.gflops:.2f} GFLOPs"
    size += " in the whole head; this level takes" if box.role == "head" and len(layer.inputs) > 1 else ","
    return tag(
        "g",
        tag("title", f"{name}: {size} {seconds * 1e3:.2f} ms"),
        tag("rect", width=WIDTH, height=HEIGHT, rx=4),
        _lines(name, shape(box.shape)),
        tag("rect", x=3, y=HEIGHT - 4, width=(WIDTH - 6) * (seconds / longest), height=2, class_="time"),
        transform=f"translate({box.x},{box.y})",
        class_=f"box {box.role}",
    )


def _lines(name: str, output: str) -> Iterator[Markup]:
    for text, y, style in ((name, 12, "name"), (output, 23, "output")):
        squeeze = {"textLength": str(WIDTH - 6), "lengthAdjust": "spacingAndGlyphs"} if len(text) > 11 else {}
        yield tag("text", text, x=WIDTH / 2, y=y, class_=style, **squeeze)
