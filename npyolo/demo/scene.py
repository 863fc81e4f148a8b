"""Seeded pictures of coloured shapes, with their true boxes."""

import colorsys
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]

NAMES = ("circle", "square", "triangle", "star")

# Each shape as a star: its points, and how far out the outline is midway between two of them.
_STARS = ((64, math.cos(math.pi / 64)), (4, math.cos(math.pi / 4)), (3, math.cos(math.pi / 3)), (5, 0.5))


@dataclass(frozen=True, eq=False)
class Scene:
    image: NDArray[np.uint8]  # (H, W, 3), BGR
    boxes: NDArray[np.float32]  # (N, 4): x1, y1, x2, y2 in pixels
    classes: NDArray[np.int64]  # (N,): indices into NAMES


@dataclass(frozen=True)
class _Shape:
    kind: int
    x: float
    y: float
    radius: float
    turn: float  # radians

    def box(self) -> tuple[float, float, float, float]:
        points = _STARS[self.kind][0]
        angles = self.turn + 2 * np.pi * np.arange(points) / points
        xs, ys = self.x + self.radius * np.cos(angles), self.y + self.radius * np.sin(angles)
        return xs.min(), ys.min(), xs.max(), ys.max()

    def distance(self, x: Floats, y: Floats) -> Floats:
        """How far outside the outline each point is. By symmetry, one edge serves for all."""
        points, waist = _STARS[self.kind]
        half = math.pi / points
        length = np.hypot(x - self.x, y - self.y)
        angle = np.abs((np.arctan2(y - self.y, x - self.x) - self.turn + half) % (2 * half) - half)
        normal = math.atan2(1 - waist * math.cos(half), waist * math.sin(half))
        distance: Floats = length * np.cos(angle - normal) - self.radius * math.cos(normal)
        return distance


def make_scene(
    seed: int, shape: tuple[int, int] = (640, 960), count: int = 12, scale: float = 3.0, gap: float = 14.0
) -> Scene:
    """Up to `count` shapes on a (height, width) picture.

    At `scale` 1 their radii are 12 to 28 pixels, which is what the detector knows, and their
    circles lie at least `gap` pixels from one another and from the border.
    """
    rng = np.random.default_rng(seed)
    canvas = _background(rng, shape, scale)
    shapes = _scatter(rng, shape, count, scale, gap * scale)
    for placed in shapes:
        _paint(canvas, placed, _colour(rng.random(), rng.uniform(0.55, 0.9), rng.uniform(0.8, 1.0)), scale)
    return Scene(
        image=np.rint(canvas.clip(0, 255)).astype(np.uint8),
        boxes=np.array([placed.box() for placed in shapes], np.float32).reshape(-1, 4),
        classes=np.array([placed.kind for placed in shapes], np.int64),
    )


def _colour(hue: float, saturation: float, value: float) -> Floats:
    return 255 * np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value)[::-1], np.float32)


def _background(rng: np.random.Generator, shape: tuple[int, int], scale: float) -> Floats:
    """A dark or a pale gradient with a faint grid."""
    y, x = np.indices(shape, np.float32, sparse=True)
    hue, (saturation, value) = rng.random(), ((0.5, 0.25), (0.1, 0.92))[rng.integers(2)]
    first, last = (_colour(hue + shift, saturation, value * rng.uniform(0.8, 1.08)) for shift in (0, 0.15))
    blend = (x + y)[..., None] / sum(shape)
    pitch = round(rng.uniform(10, 20) * scale)
    grid = (x % pitch == pitch // 2) | (y % pitch == pitch // 2)
    canvas: Floats = first + (last - first) * blend + np.float32(7) * grid[..., None]
    return canvas


def _scatter(rng: np.random.Generator, shape: tuple[int, int], count: int, scale: float, gap: float) -> list[_Shape]:
    shapes: list[_Shape] = []
    first_kind = int(rng.integers(len(NAMES)))
    for _ in range(40 * count):
        radius = rng.uniform(12, 28) * scale
        y, x = (rng.random() * side for side in shape)
        room = [x, y, shape[1] - x, shape[0] - y, *(math.hypot(x - s.x, y - s.y) - s.radius for s in shapes)]
        if len(shapes) < count and min(room) >= radius + gap:
            shapes.append(_Shape((first_kind + len(shapes)) % len(NAMES), x, y, radius, rng.uniform(0, 2 * math.pi)))
    return shapes


def _paint(canvas: Floats, shape: _Shape, colour: Floats, scale: float) -> None:
    """Draw a soft shadow, then the shape, lit from the top left."""
    reach = shape.radius + 12 * scale
    top, left = max(int(shape.y - reach), 0), max(int(shape.x - reach), 0)
    patch = canvas[top : int(shape.y + reach), left : int(shape.x + reach)]
    rows, columns = np.indices((patch.shape[0], patch.shape[1]), np.float32, sparse=True)
    x, y = (left + 0.5 + columns)[..., None], (top + 0.5 + rows)[..., None]
    shadow = (0.5 - shape.distance(x - 1.5 * scale, y - 2 * scale) / (4 * scale)).clip(0, 1)
    patch *= 1 - 0.3 * shadow**2
    light = 0.92 - 0.12 * (x - shape.x + y - shape.y) / shape.radius
    cover = (0.5 - shape.distance(x, y) / (0.4 * scale)).clip(0, 1)  # Edges as sharp as the letterbox leaves them.
    patch += cover * (colour * light - patch)
