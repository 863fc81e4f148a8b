"""The pictures that show most of what goes wrong, with their objects drawn."""

import heapq
import math
from collections.abc import Iterator

from npyolo.arrays import Array
from npyolo.measure.confusion import Picture
from npyolo.measure.val.report import Report
from npyolo.measure.val.side_by_side import SHOWN, SideBySide
from npyolo.media.arrays import visible
from npyolo.media.pictures import read_picture
from npyolo.page.markup import Content, Markup, legend, section, tag
from npyolo.page.pictures import thumbnail

WORST = 12
SIDE, PIXELS = 500, 720  # A picture's long side, in the drawing's units and as it is stored.
MOST_CAPTIONS = 12  # More would hide the picture. Pointing at a box names it anyway.
KINDS = {"correct": "right", "missed": "missed", "false": "false", "mistaken": "of the wrong class"}


def worst_section(report: Report) -> Markup:
    conf = report.best_conf

    def badness(picture: Picture) -> tuple[int, float]:
        verdict = picture.verdict(conf)
        return verdict.errors, float(verdict.mistaken["score"].sum() + verdict.false["score"].sum())

    worst = [one for one in heapq.nlargest(WORST, report.confusion_matrix.pictures, badness) if badness(one)[0]]
    lead = f"Those with the most errors at conf={conf:.3f}." if report.metrics else "The most confident wrong answers."
    lead += " Where the model is right and the label is not, mend the label."
    shots = [_shot(picture, picture.path.name, report, conf) for picture in worst]
    grid = tag("div", shots, class_="pairs" if report.metrics else "pairs small")
    key = legend(KINDS) if report.metrics else None
    return section("pictures", "The worst pictures", lead if worst else "No picture has an error.", key, grid)


def disagreements_section(both: SideBySide, anchor: str = "pictures") -> Markup:
    rows = []
    for _, a, b in both.disagreements[:SHOWN]:
        shots = _shot(a, both.titles[0], both.first, both.conf), _shot(b, both.titles[1], both.second, both.conf)
        rows += [tag("h3", a.path.name), tag("div", shots, class_="pairs")]
    lead = "The pictures with the most labels that only one model gets right, or false objects that only one finds."
    lead = lead if both.disagreements else "The two get the same labels right in every picture."
    return section(anchor, "Where they disagree most", lead, legend(KINDS) if both.first.metrics else None, rows)


def _shot(picture: Picture, title: str, report: Report, conf: float) -> Markup:
    verdict, name = picture.verdict(conf), report.confusion_matrix.name
    objects = [("missed", one["box"], name(int(one["class"]))) for one in verdict.missed]
    for kind in ("false", "mistaken", "correct"):
        for one in getattr(verdict, kind):
            text = f"{name(int(one['class']))} {one['score']:.2f}"
            if kind == "mistaken":
                text += f", labelled {name(int(picture.labels['class'][one['label']]))}"
            objects.append((kind, one["box"], text))
    if report.metrics:
        summary = ", ".join(
            f"{len(getattr(verdict, k))} {text}" for k, text in KINDS.items() if len(getattr(verdict, k))
        )
    else:
        summary, objects = objects[0][2], []
    bgr = visible(read_picture(picture.path, bands=report.bands, bits=report.bits))
    height, width = (SIDE * side / max(bgr.shape[:2]) for side in bgr.shape[:2])
    drawing = tag(
        "svg",
        tag("image", href=thumbnail(bgr, PIXELS), width=width, height=height, preserveAspectRatio="none"),
        # Small boxes lie on top, so that each can be pointed at.
        (_outline(*one) for one in sorted(objects, key=lambda one: -math.prod(one[1][2:4].tolist()))),
        _captions([one for one in objects if one[0] != "correct"], width),
        viewBox=f"0 0 {width:.2f} {height:.2f}",
        role="img",
        aria_label=f"{picture.path.name}: {summary}",
    )
    caption = tag("figcaption", tag("b", title, title=str(picture.path)), tag("span", summary))
    return tag("figure", caption, drawing, class_="shot")


def _outline(kind: str, box: Array, text: str) -> Markup:
    x, y, width, height = (SIDE * value for value in box[:4].tolist())
    turn = f"rotate({math.degrees(box[4]):.1f} {x:.1f} {y:.1f})"
    rect = tag("rect", x=x - width / 2, y=y - height / 2, width=width, height=height, transform=turn)
    return tag("g", tag("title", f"{KINDS[kind]}: {text}"), rect, class_=kind)


def _captions(objects: list[tuple[str, Array, str]], room: float) -> Iterator[Content]:
    """Above their boxes, but for those that would lie on an earlier one."""
    taken: list[tuple[float, float, float]] = []
    for kind, box, text in objects:
        x, y, width, height, angle = box.tolist()
        cos, sin, length = abs(math.cos(angle)), abs(math.sin(angle)), 8.5 * len(text)
        left = max(min(SIDE * (x - (width * cos + height * sin) / 2), room - length), 2)
        top = max(SIDE * (y - (width * sin + height * cos) / 2) - 4, 13)
        if len(taken) < MOST_CAPTIONS and not any(
            abs(top - t) < 14 and left < b and a < left + length for a, b, t in taken
        ):
            taken.append((left, left + length, top))
            yield tag("text", text, x=left, y=top, class_=kind)
