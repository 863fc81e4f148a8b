"""How the head's numbers at one anchor become a box."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.head import grid
from npyolo.engine.requests import for_head
from npyolo.engine.runner import Runner
from npyolo.graph.anchors import decode
from npyolo.graph.network import Head
from npyolo.graph.ops import Op
from npyolo.page.markup import Content, Markup, chart, percent, section, table, tag
from npyolo.page.pictures import photo
from npyolo.vision.nms import Rule
from npyolo_kernels.reference import softmax

SIDES = {"left": (-1, 0), "top": (0, -1), "right": (1, 0), "bottom": (0, 1)}  # In the head's order.


@dataclass(frozen=True)
class Detection:
    """In the pixels of the network's input."""

    label: int
    score: float
    anchor: tuple[float, float]
    stride: float
    distances: Array  # (4,), in strides, along the box's own sides
    chances: Array  # (4, bins)
    centre: tuple[float, float]
    degrees: float


def best_detection(head: Head, maps: Mapping[Op, Array]) -> Detection | None:
    """The anchor with the highest score, which NMS always keeps, if `predict` would report it."""
    ((values,), *_), request = Runner().ask(for_head, {op: maps[op] for op in head.maps}, head, False)
    scores = np.where(np.isfinite(values).all(axis=0), values[4 : 4 + head.nc], 0)
    label, best = np.unravel_index(scores.argmax(), scores.shape)
    if scores[label, best] <= Rule().conf:
        return None
    points, strides = grid(head, request)
    logits = np.concatenate([maps[level.box].reshape(4, head.reg_max, -1) for level in head.levels], axis=2)
    box = decode(head, values.copy(), points, strides)[:, best].tolist()
    return Detection(
        label=int(label),
        score=float(scores[label, best]),
        anchor=tuple((points[:, best] * strides[best]).tolist()),
        stride=float(strides[best]),
        distances=values[:4, best],
        chances=softmax(logits[:, :, best], 1),
        centre=(box[0], box[1]),
        degrees=np.degrees(box[-1]) if head.task == "obb" else 0,
    )


def detection_section(head: Head, names: Mapping[int, str], x: Array, maps: Mapping[Op, Array]) -> Markup:
    """x is the input (C, H, W), and `maps` has the head's, each (1, C, H, W)."""
    if head.logits:
        chances = softmax(maps[head.logits].ravel(), 0)
        rows = ((names[int(label)], f"{chances[label]:.1%}") for label in np.argsort(-chances)[:5])
        lead = "A classifier draws no box, so it has no DFL distributions. Its one softmax is over the classes."
        return section("answer", "The answer", lead, tag("div", table(("class", "probability"), rows), class_="narrow"))
    found = best_detection(head, maps)
    if found is None:
        lead = f"Nothing in this picture scores above {Rule().conf}, so there is no detection to take apart."
        return section("answer", "One detection", lead)
    lead = (
        f"The best detection, “{names[found.label]}” at {found.score:.2f}, comes from one anchor: the dot, a pixel of "
        f"the map at stride {found.stride:g}. Its box is four distances from there. "
    )
    if head.reg_max > 1:
        lead += (
            f"For each side the head gives {head.reg_max} logits, a softmax turns them into the chances of 0 to "
            f"{head.reg_max - 1} strides, and their mean is the distance. That is DFL. A narrow peak is an edge that "
            "the network is sure of."
        )
    else:
        lead += "This model has no DFL: its head gives each distance as one number, with no distribution."
    sides = tag("div", _sides(found), class_="sides")
    return section("answer", "One detection", lead, tag("div", _close_up(found, x), sides, class_="beside even"))


def _close_up(found: Detection, x: Array) -> Markup:
    reach = (found.distances * found.stride).tolist()
    left, top, right, bottom = reach
    view = 1.3 * max(left + right, top + bottom, 4 * found.stride) * (1.2 if found.degrees else 1)
    corner = [centre - view / 2 for centre in found.centre]
    cell = tag("path", d=f"M0,{found.stride}V0H{found.stride}", stroke_width=view / 500, class_="cell")
    rays = (
        tag("line", x2=dx * length, y2=dy * length, class_=f"ray {side}")
        for (side, (dx, dy)), length in zip(SIDES.items(), reach, strict=True)
    )
    outline = f"M{-left:.1f},{-top:.1f}H{right:.1f}V{bottom:.1f}H{-left:.1f}z"
    around = f"M{-2 * view:.0f},{-2 * view:.0f}h{4 * view:.0f}v{4 * view:.0f}h{-4 * view:.0f}z"
    height, width = x.shape[1:]
    drawing = tag(
        "svg",
        tag("pattern", cell, id="cells", width=found.stride, height=found.stride, patternUnits="userSpaceOnUse"),
        tag("image", href=photo(x, 800), width=width, height=height, preserveAspectRatio="none"),
        tag("rect", width=width, height=height, fill="url(#cells)"),
        tag(
            "g",
            tag("path", d=around + outline, class_="shade"),
            tag("path", d=outline, class_="outline"),
            rays,
            tag("circle", r=view / 70),
            transform="translate({:g},{:g}) rotate({:.2f})".format(*found.anchor, found.degrees),
        ),
        viewBox=f"{corner[0]:.1f} {corner[1]:.1f} {view:.1f} {view:.1f}",
        role="img",
        aria_label="The detection's anchor, distances and box",
        class_="close-up",
    )
    return tag("figure", drawing, tag("figcaption", "Each cell of the grid is one anchor.", class_="note"))


def _sides(found: Detection) -> Iterator[Markup]:
    for side, distance, chances in zip(SIDES, found.distances.tolist(), found.chances.tolist(), strict=True):
        length = tag("span", f"{distance:.2f} × {found.stride:g} = {distance * found.stride:.1f} px")
        bars = chart(f"The chances of each distance: {side}", 130, _bars(chances, distance)) if chances[1:] else None
        yield tag("figure", tag("figcaption", tag("b", side), length), bars, class_=side)


def _bars(chances: list[float], mean: float) -> Iterator[Content]:
    bins = len(chances)
    yield tag("line", x2="100%", y1="100%", y2="100%", class_="span")
    for n, chance in enumerate(chances):
        place = {"x": (n + 0.08) / bins, "y": 1 - chance, "width": 0.84 / bins, "height": chance}
        yield tag("rect", tag("title", f"{n} strides: {chance:.1%}"), **{key: percent(v) for key, v in place.items()})
        if n % -(-bins // 6) == 0:
            yield tag("text", n, x=percent((n + 0.5) / bins), y="100%", dy=15, class_="faint middle")
    x = percent((mean + 0.5) / bins)
    yield tag("line", x1=x, x2=x, y2="100%", class_="mean")
