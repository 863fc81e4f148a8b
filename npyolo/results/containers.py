"""What a model found in one picture: Boxes, OBB, Masks, Keypoints and Probs, with Ultralytics' members."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from npyolo.arrays import Array, Pair, as_array
from npyolo.results.tensor import OnHost, Tensor, TensorOfScalars, as_tensor, plain_index
from npyolo.vision.patches import Patches

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["OBB", "Boxes", "Keypoints", "Masks", "Objects", "Patches", "Probs"]


class _Container(OnHost):
    """An array `data` with a row for each object, and the (height, width) of the picture."""

    _kind = Tensor

    def __init__(self, data: Any, orig_shape: Pair) -> None:
        self.data = data
        self.orig_shape = orig_shape

    @property
    def data(self) -> Tensor:
        return self._view(self._data)

    @data.setter
    def data(self, data: Any) -> None:
        self._data = self._checked(as_array(data)).view(Tensor)

    def _view(self, values: Any) -> Tensor:
        return np.asarray(values).view(self._kind)

    def _checked(self, data: Array) -> Array:
        return data

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Self:
        chosen = copy(self)
        chosen.data = self.data.numpy()[plain_index(index)].copy()
        return chosen

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def numpy(self) -> Self:
        """The same arrays, whose elements are now NumPy's numbers."""
        twin = copy(self)
        twin._kind = TensorOfScalars
        return twin

    def to(self, *args: Any, **options: Any) -> Self:
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}({np.array2string(self.data.numpy(), precision=2, suppress_small=True)})"

    def _normalised(self, points: Array) -> Tensor:
        """Pairs of x and y, along the last axis, as fractions of the picture's width and height."""
        sides = np.array(self.orig_shape[::-1] * (points.shape[-1] // 2), np.float32)
        return self._view(points / sides)


class Objects(_Container, ABC):
    """Rows of a box's numbers, then a track id if there is one, the score and the class."""

    _box_numbers: int

    def _checked(self, data: Array) -> Array:
        width = self._box_numbers + 2
        data = data.reshape(0, width) if data.shape == (0,) else np.atleast_2d(data)
        if data.ndim != 2 or data.shape[1] not in (width, width + 1):
            raise ValueError(f"{type(self).__name__} need rows of {width} or {width + 1} numbers, not {data.shape}")
        return data.astype(np.float32, copy=False)

    @property
    @abstractmethod
    def xyxy(self) -> Tensor:
        """The left, top, right and bottom of each object."""

    @property
    def conf(self) -> Tensor:
        return self._view(self.data[:, -2])

    @property
    def cls(self) -> Tensor:
        return self._view(self.data[:, -1])

    @property
    def is_track(self) -> bool:
        return self.shape[1] == self._box_numbers + 3

    @property
    def id(self) -> Tensor | None:
        return self._view(self.data[:, -3]) if self.is_track else None


class Boxes(Objects):
    """Upright boxes: x1, y1, x2, y2 in the picture's pixels. A name that ends in n is normalised to 0..1."""

    _box_numbers = 4

    @property
    def xyxy(self) -> Tensor:
        return self._view(self.data[:, :4])

    @property
    def xywh(self) -> Tensor:
        """The centre and the size."""
        low, high = self.data[:, :2], self.data[:, 2:4]
        return self._view(np.concatenate([(low + high) / 2, high - low], axis=1))

    @property
    def xyxyn(self) -> Tensor:
        return self._normalised(self.xyxy)

    @property
    def xywhn(self) -> Tensor:
        return self._normalised(self.xywh)


class OBB(Objects):
    """Rotated boxes: the centre, the size, and the angle in radians."""

    _box_numbers = 5

    @property
    def xywhr(self) -> Tensor:
        return self._view(self.data[:, :5])

    @property
    def xyxyxyxy(self) -> Tensor:
        """The corners, (N, 4, 2)."""
        data = self.data.numpy()
        centre, cos, sin = data[:, :2], np.cos(data[:, 4]), np.sin(data[:, 4])
        along = data[:, 2:3] / 2 * np.stack([cos, sin], axis=1)
        across = data[:, 3:4] / 2 * np.stack([-sin, cos], axis=1)
        front, back = centre + along, centre - along
        return self._view(np.stack([front + across, front - across, back - across, back + across], axis=1))

    @property
    def xyxyxyxyn(self) -> Tensor:
        return self._normalised(self.xyxyxyxy)

    @property
    def xyxy(self) -> Tensor:
        """The upright box around each rotated one."""
        corners = self.xyxyxyxy.numpy()
        return self._view(np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1))


class Keypoints(_Container):
    """(N, K, 2 or 3): x and y in the picture's pixels, and a confidence if the model gives one."""

    def _checked(self, data: Array) -> Array:
        if data.ndim not in (2, 3) or data.shape[-1] not in (2, 3):
            raise ValueError(f"Keypoints need the shape (N, K, 2 or 3), not {data.shape}")
        return (data[None] if data.ndim == 2 else data).astype(np.float32, copy=False)

    @property
    def has_visible(self) -> bool:
        return self.shape[2] == 3

    @property
    def xy(self) -> Tensor:
        return self._view(self.data[..., :2])

    @property
    def xyn(self) -> Tensor:
        return self._normalised(self.xy)

    @property
    def conf(self) -> Tensor | None:
        return self._view(self.data[..., 2]) if self.has_visible else None


class Masks(_Container):
    """A mask for each object, on the letterboxed picture or the picture itself.

    They are held as patches until `data` is asked for. From then on that array, which the caller may change, counts.
    """

    _patches: Patches | None = None
    _polygons: list[Array] | None = None

    @property
    def data(self) -> Tensor:
        """(N, h, w) uint8, 1 inside the object."""
        if (patches := self._patches) is not None:
            self._data = patches.dense().view(Tensor)
            self._patches = None
        return self._view(self._data)

    @data.setter
    def data(self, data: Any) -> None:
        self._polygons = None
        if isinstance(data, Patches):
            self._patches = data
            return
        data = as_array(data)
        if data.ndim not in (2, 3):
            raise ValueError(f"Masks need the shape (N, height, width), not {data.shape}")
        self._data, self._patches = as_tensor(data[None] if data.ndim == 2 else data), None

    @property
    def patches(self) -> Patches:
        return Patches.from_dense(self._data.numpy()) if self._patches is None else self._patches

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._data.shape) if self._patches is None else (len(self._patches), *self._patches.shape)

    def __getitem__(self, index: Any) -> Self:
        if self._patches is None:
            return super().__getitem__(index)
        chosen = copy(self)
        chosen.data = self._patches.take(np.atleast_1d(np.arange(len(self))[plain_index(index)]))
        return chosen

    @property
    def xy(self) -> list[Array]:
        """Each mask's outline (P, 2), in the picture's pixels."""
        if self._polygons is None:
            self._polygons = self.patches.polygons(self.orig_shape)
        return self._polygons

    @property
    def xyn(self) -> list[Array]:
        return [self._normalised(polygon).numpy() for polygon in self.xy]

    def in_picture(self, index: int) -> tuple[int, int, Array]:
        """One mask in the picture's pixels: the left and top of a patch, and the patch, 1 inside the object."""
        left, top, coverage = self[index].patches.coverage(0, self.orig_shape)
        return left, top, coverage >> 7

    def __repr__(self) -> str:
        return f"Masks(shape={self.shape})"


class Probs(_Container):
    """A classifier's probability for each class."""

    def __init__(self, data: Any, orig_shape: Pair = (0, 0)) -> None:
        super().__init__(data, orig_shape)

    def _checked(self, data: Array) -> Array:
        return np.atleast_1d(data)

    @property
    def top1(self) -> int:
        return int(self.data.argmax())

    @property
    def top5(self) -> list[int]:
        """The five likeliest classes, best first. The lower class wins a tie."""
        return [int(index) for index in np.argsort(-self.data.numpy(), kind="stable")[:5]]

    @property
    def top1conf(self) -> Tensor:
        return self._view(self.data[self.top1])

    @property
    def top5conf(self) -> Tensor:
        return self._view(self.data[self.top5])
