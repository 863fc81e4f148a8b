"""Winograd's fast convolutions, derived from the points at which they evaluate polynomials.

For m outputs of a 3-tap filter g on inputs d, y = AT [(G g) * (BT d)], where * is elementwise. It takes
one multiplication a point instead of 3m. In two dimensions each matrix is applied down and then across.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npyolo_kernels.cpu.target import Shape

Matrix = tuple[tuple[float, ...], ...]
Product = tuple[Matrix, ...]  # Sparse factors, in the order in which they are applied.
Dense = NDArray[np.float64]


@dataclass(eq=False)
class Scheme:
    """One way to convolve a patch. Its matrices are worked out when they are first needed."""

    name: str
    stride: int
    points: tuple[float, ...]  # The finite ones.
    denominator: int = 1  # In a scheme of integers, G is this many times too large.

    def __repr__(self) -> str:
        return self.name

    @property
    def side(self) -> int:
        """The side of the output patch."""
        return len(self.points) - (self.stride == 1)

    @property
    def patch(self) -> int:
        """The side of the input patch. Its square is the number of products for each pair of channels."""
        return (self.side - 1) * self.stride + 3

    @property
    def distinct(self) -> int:
        """How many rows of G differ. At stride 2 its last rows all pick the middle tap, and so share their weights."""
        return self.patch if self.stride == 1 else len(self.points) + 2

    @cached_property
    def _matrices(self) -> tuple[Dense, Dense, Dense]:
        matrices = toom_cook(self.points, 3) if self.stride == 1 else strided(self.points)
        return matrices if self.denominator == 1 else _without_fractions(*matrices, self.denominator)

    @cached_property
    def inputs(self) -> Product:
        """BT"""
        return _frozen(*_butterflies(self._matrices[0], monic=True))

    @cached_property
    def weights(self) -> Product:
        """G, without its repeated rows."""
        return _frozen(*_butterflies(self._matrices[1][: self.distinct], monic=True))

    @cached_property
    def outputs(self) -> Product:
        """AT"""
        halves, signs = _butterflies(self._matrices[2].T, monic=False)
        return _frozen(signs.T, halves.T)

    @property
    def multiple(self) -> int:
        """A scheme of integers gives this many times the true result, since G is applied twice."""
        return self.denominator**2

    @property
    def gain(self) -> int:
        """The power of two in `multiple`. It is all that is left after multiplying by `inverse`."""
        return self.multiple & -self.multiple

    @property
    def inverse(self) -> int:
        """Multiplying by this divides by the odd part of `multiple`, exactly, as 32-bit integers wrap around."""
        return pow(self.multiple // self.gain, -1, 2**32)


class Form(NamedTuple):
    """What is fixed when a Winograd kernel is compiled: its scheme and tile, and the shapes that follow."""

    scheme: Scheme
    tile: Shape

    @property
    def sums(self) -> Shape:
        """One side of a patch of sums, with a vector of channels for each point."""
        return self.tile.vector.of(self.tile.dtype)._replace(rows=self.scheme.patch)

    @property
    def inputs(self) -> Shape:
        """One side of an input patch."""
        return self.sums.of("float32" if self.tile.dtype == "float32" else "int16")

    @property
    def taps(self) -> Shape:
        """One row of the filter."""
        return self.inputs._replace(rows=3)

    @property
    def outputs(self) -> Shape:
        """One side of an output patch."""
        return self.sums.floats._replace(rows=self.scheme.side)

    def __str__(self) -> str:
        return f"{self.scheme.name}_{self.tile}"


def toom_cook(points: tuple[float, ...], taps: int) -> tuple[Dense, Dense, Dense]:
    """BT, G and AT for the finite `points` and the point at infinity."""
    outputs = len(points) + 2 - taps
    others = [points[:index] + points[index + 1 :] for index in range(len(points))]
    bt = [[*_polynomial(roots), 0] for roots in others] + [_polynomial(points)]
    g = [p ** np.arange(taps) / prod(p - root for root in roots) for p, roots in zip(points, others, strict=True)]
    a = [point ** np.arange(outputs) for point in points]
    return np.array(bt), np.array([*g, np.eye(taps)[-1]]), np.array([*a, np.eye(outputs)[-1]]).T


def _polynomial(roots: tuple[float, ...]) -> Any:
    """Its coefficients, from the constant up."""
    return reduce(np.convolve, (np.array([-root, 1.0]) for root in roots))


def strided(points: tuple[float, ...]) -> tuple[Dense, Dense, Dense]:
    """At stride 2 the outer taps meet only even inputs, a 2-tap filter, and the middle tap only odd ones."""
    even_bt, even_g, even_at = toom_cook(points, 2)
    outputs, even = even_at.shape
    bt, g = np.zeros((even + outputs, even + outputs)), np.zeros((even + outputs, 3))
    bt[:even, ::2], bt[even:, 1::2] = even_bt, np.eye(outputs)
    g[:even, ::2], g[even:, 1] = even_g, 1
    return bt, g, np.hstack([even_at, np.eye(outputs)])


def _butterflies(matrix: Dense, monic: bool) -> tuple[Dense, Dense]:
    """matrix = signs @ halves. The rows of points p and -p are even + odd and even - odd: sum each half once.

    With `monic`, a common factor of the odd half moves to `signs`, where a multiply-add applies it for nothing.
    """
    halves, signs = matrix.copy(), np.eye(len(matrix))
    for i in range(len(matrix) - 1):
        even, odd = (matrix[i] + matrix[i + 1]) / 2, (matrix[i] - matrix[i + 1]) / 2
        if even.any() and odd.any() and not (even * odd).any():
            scale = odd[odd != 0][-1] if monic else 1
            halves[i : i + 2] = even, odd / scale
            signs[i : i + 2, i : i + 2] = (1, scale), (1, -scale)
    return halves, signs


def _frozen(*factors: Dense) -> Product:
    return tuple(tuple(map(tuple, factor.tolist())) for factor in factors)


def _without_fractions(bt: Dense, g: Dense, at: Dense, denominator: int) -> tuple[Dense, Dense, Dense]:
    """The matrices for integers. With whole points only G has fractions, so it is multiplied by their denominator.

    Transformed bytes and weights must fit 16 bits. So a row of G that would grow too large hands a factor of 4 on to
    AT. The 32-bit sums may wrap around on the way: only the final result has to fit.
    """
    g = np.rint(g * denominator)
    left = np.where(np.abs(g).sum(axis=1) > 16, 4, 1)
    return bt, g / left[:, None], at * left


SCHEMES = {
    scheme.name: scheme
    for scheme in (
        # Points near 1 keep rounding small, and these are exact in binary, as are their products.
        Scheme("f2", 1, (0.0, 1.0, -1.0)),
        Scheme("f4", 1, (0.0, 0.625, -0.625, 1.5, -1.5)),
        Scheme("f6", 1, (0.0, 0.5, -0.5, 1.0, -1.0, 2.0, -2.0)),
        Scheme("f4s2", 2, (0.0, 1.0, -1.0, 0.5)),
        Scheme("i4", 1, (0, 1, -1, 2, -2), 24),
        Scheme("i4s2", 2, (0, 1, -1, 2), 6),
    )
}
