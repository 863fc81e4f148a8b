"""Which parts of each level of the network a fixed camera's frames compute again."""

from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.engine.fixed.plans import KernelMaps
from npyolo.page.markup import Markup, section, shape, tag
from npyolo.page.pictures import heat, photo
from npyolo.predict.fixed import frames_of
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import Options
from npyolo.predict.predictor import Predictor

MOST_FRAMES = 300
SIDE = 320  # The most pixels a side that a picture keeps.
Levels = dict[
    Pair, Array
]  # By the maps' size: for each pixel, the share of that level's convolutions that computed it.


@dataclass(frozen=True, eq=False)
class Changes:
    frames: int
    work: float  # The mean share of the multiply-adds, with the frames that were computed whole.
    mean: Levels  # Over the other frames.
    x: Array  # The input of the busiest of those,
    busiest: Levels  # and what it computed.

    def facts(self) -> dict[str, Any]:
        levels = {shape(size): float(level.mean()) for size, level in self.mean.items()}
        return {"frames": self.frames, "work": self.work, "levels": levels}

    def __str__(self) -> str:
        levels = "".join(f"; {size} maps {share:.0%}" for size, share in self.facts()["levels"].items())
        return f"as a fixed camera, {self.frames} frames did {self.work:.0%} of the work{levels}"


def follow(model: Loaded, source: Any, options: Options) -> Changes:
    predictor, held, works = Predictor(model, options), dict[Any, Any](), []
    sums: dict[Pair, Any] = defaultdict(float)
    updates, most, busiest, x = 0, -1.0, Levels(), None
    with closing(frames_of(predictor, source)) as frames:
        for frame in islice(frames, MOST_FRAMES):
            works.append(work := predictor.predict([replace(frame, held=held)])[0].speed["work"])
            x = predictor.input([frame]) if x is None else x
            if 0 < work < 1:
                levels, updates = _levels(held["cameras"][()].maps), updates + 1
                for size, level in levels.items():
                    sums[size] += level
                if work > most:
                    most, busiest, x = work, levels, predictor.input([frame])
    if x is None or len(works) < 2:
        raise ValueError("--fixed-camera looks at the frames of a video, a camera or a folder, not at one picture")
    return Changes(len(works), float(np.mean(works)), {size: sums[size] / updates for size in busiest}, x, busiest)


def _levels(maps: KernelMaps) -> Levels:
    by_size = defaultdict(list)
    for marks in maps.computed.values():
        by_size[marks.shape].append(marks != 0)
    return {size: np.mean(by_size[size], axis=0) for size in sorted(by_size, reverse=True)}


def changes_section(changes: Changes) -> Markup:
    def card(title: str, detail: str, url: str) -> Markup:
        caption = tag("figcaption", tag("b", title), tag("span", detail))
        return tag("figure", caption, tag("img", src=url, alt=title, class_="level"))

    def cards(levels: Levels) -> list[Markup]:
        return [card(f"{shape(size)} maps", f"{x.mean():.0%}", heat(x, SIDE, (0, 1))) for size, x in levels.items()]

    lead = (
        f"As a fixed camera, the first {changes.frames} frames did {changes.work:.0%} of the work. A pixel is bright "
        "if all of its level's convolutions computed it again, and dark if none did."
    )
    if not changes.busiest:
        return section(
            "changes", "What was computed again", lead, tag("p", "Every frame was a repeat, or computed whole.")
        )
    return section(
        "changes",
        "What was computed again",
        lead,
        tag("h3", "The busiest frame that was not computed whole"),
        tag(
            "div",
            card("Input", shape(changes.x.shape[2:]), photo(changes.x[0], SIDE)),
            cards(changes.busiest),
            class_="cards",
        ),
        tag("h3", "On average"),
        tag("div", cards(changes.mean), class_="cards"),
    )
