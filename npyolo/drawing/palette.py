"""The colours of classes, and of COCO's skeleton. All are BGR."""

from itertools import pairwise
from typing import SupportsInt

import numpy as np

from npyolo.drawing.style import Colour

# Neighbours differ in both hue and lightness, since classes with close numbers are often seen together.
PALETTE: tuple[Colour, ...] = (
    (120, 200, 0),
    (0, 170, 255),
    (245, 100, 40),
    (110, 30, 225),
    (235, 205, 0),
    (235, 65, 135),
    (40, 225, 250),
    (30, 50, 215),
    (50, 225, 150),
    (200, 130, 255),
    (130, 125, 0),
    (60, 125, 255),
    (255, 185, 140),
    (190, 30, 175),
    (205, 245, 120),
    (30, 90, 150),
    (255, 160, 200),
    (40, 130, 40),
    (160, 195, 255),
)
PANEL: Colour = (32, 26, 24)

# COCO's 17 points: the nose, then left and right of eyes, ears, shoulders, elbows, wrists, hips, knees and ankles.
_MIDDLE, _LEFT, _RIGHT = PALETTE[6], PALETTE[4], PALETTE[11]
_CHAINS = (
    ((3, 1, 0, 2, 4), _MIDDLE),
    ((5, 6), _MIDDLE),
    ((11, 12), _MIDDLE),
    ((9, 7, 5, 11, 13, 15), _LEFT),
    ((10, 8, 6, 12, 14, 16), _RIGHT),
)
POINT_COLOURS = np.array([_MIDDLE, *(_LEFT, _RIGHT) * 8])
LIMBS = np.array([limb for chain, _ in _CHAINS for limb in pairwise(chain)])
LIMB_COLOURS = np.array([colour for chain, colour in _CHAINS for _ in chain[1:]])


def colour_of(number: float) -> Colour:
    """Class 0, which in COCO is the person that is seen with everything else, shares its colour with no other."""
    return PALETTE[1 + (int(number) - 1) % (len(PALETTE) - 1) if number else 0]


def colors(i: SupportsInt, bgr: bool = False) -> Colour:
    """The colour that `plot` gives to a class or a track id: RGB, or BGR for drawing on an array."""
    blue, green, red = colour_of(int(i))
    return (blue, green, red) if bgr else (red, green, blue)
