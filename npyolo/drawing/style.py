"""What to draw, and how."""

from dataclasses import dataclass, fields
from typing import Any

from npyolo.arrays import as_array
from npyolo.checks import ANY, FLAG, PATH, PIXELS, StrPath, one_of, option

Colour = tuple[int, int, int]  # BGR


def as_colour(name: str, given: Any) -> Colour:
    """A user's three numbers. A fourth, the alpha, is left out."""
    levels = as_array(given)
    if (
        levels.shape not in ((3,), (4,))
        or levels.dtype.kind not in "fiu"
        or not 0 <= levels.min() <= levels.max() <= 255
    ):
        raise ValueError(f"{name} must be three numbers from 0 to 255, not {given!r}")
    return int(levels[0]), int(levels[1]), int(levels[2])


@dataclass(frozen=True)
class Style:
    """`plot` takes each of these, and `predict` those that name an argument. A size that is None suits the picture."""

    boxes: bool = option(True, FLAG, "draw the boxes", argument="show_boxes")
    labels: bool = option(True, FLAG, "draw the names", argument="show_labels")
    conf: bool = option(True, FLAG, "draw the scores", argument="show_conf")
    trails: bool = option(True, FLAG, "draw the way that each tracked object came", argument="show_trails")
    line_width: float | None = option(None, PIXELS, "(default: by the picture's size)", argument="line_width")
    font: StrPath | None = option(None, PATH, "a TrueType font, for names in other scripts", argument="font")
    masks: bool = option(True, FLAG, "draw the masks")
    probs: bool = option(True, FLAG, "write a classifier's best five")
    kpt_line: bool = option(True, FLAG, "join COCO's keypoints as a skeleton")
    kpt_radius: float | None = option(None, PIXELS, "of a keypoint")
    font_size: float | None = option(None, PIXELS, "of the labels")
    color_mode: str = option("class", one_of("class", "instance"), "instance: a colour for each track id or object")
    txt_color: Colour | None = option(None, ANY, "BGR (default: black or white, whichever is easier to read)")

    def __post_init__(self) -> None:
        for field in fields(self):
            if (given := getattr(self, field.name)) is not field.default:
                field.metadata["option"].kind.check(field.name, given)
