"""One picture and what was found in it, as data. `Results` adds the ways to show and save that."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import copy, deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.results.containers import OBB, Boxes, Keypoints, Masks, Objects, Probs
from npyolo.results.tensor import OnHost

if TYPE_CHECKING:
    from typing_extensions import Self

    from npyolo.media.frame import VideoInfo
    from npyolo.results.tally import Roster, Tally

_CONTAINERS = {"boxes": Boxes, "masks": Masks, "probs": Probs, "keypoints": Keypoints, "obb": OBB}


class Found(OnHost):
    """`boxes`, `masks`, `probs`, `keypoints` and `obb` are None where the task has none.

    Indexing picks objects, from all of them alike.
    """

    depth = semantic_mask = None  # Parts of tasks that only Ultralytics has.

    def __init__(
        self,
        orig_img: Array,
        path: str,
        names: Mapping[int, str],
        boxes: Any = None,
        masks: Any = None,
        probs: Any = None,
        keypoints: Any = None,
        obb: Any = None,
        speed: dict[str, float] | None = None,
        video: VideoInfo | None = None,
    ) -> None:
        self.orig_img = orig_img
        self.orig_shape: Pair = (orig_img.shape[0], orig_img.shape[1])
        self.path = path
        self.names = names
        self.speed: dict[str, Any] = speed or dict.fromkeys(("preprocess", "inference", "postprocess"))
        self.video = video
        self.save_dir: str | None = None
        self.trails: dict[int, Array] = {}  # For each track id, the (P, 2) points that it came by.
        self.roster: Roster | None = None  # The tracks that are alive, which lines and zones follow.
        self.source = 0  # Which of the call's pictures, videos and cameras it is from.
        self.events: list[dict[str, Any]] = []  # The crossings that lines and zones have seen in this frame.
        self.tallies: list[Tally] = []  # And their counts so far.
        self.boxes: Boxes | None = None
        self.masks: Masks | None = None
        self.probs: Probs | None = None
        self.keypoints: Keypoints | None = None
        self.obb: OBB | None = None
        self._hold(boxes=boxes, masks=masks, probs=probs, keypoints=keypoints, obb=obb)

    def _hold(self, **parts: Any) -> None:
        for name, part in parts.items():
            if part is not None:
                container = _CONTAINERS[name]
                setattr(self, name, part if isinstance(part, container) else container(part, self.orig_shape))

    def update(
        self, boxes: Any = None, masks: Any = None, probs: Any = None, obb: Any = None, keypoints: Any = None
    ) -> None:
        """Replace the parts that are given. Boxes are clipped to the picture."""
        self._hold(boxes=boxes, masks=masks, probs=probs, keypoints=keypoints, obb=obb)
        if boxes is not None and self.boxes is not None:
            self.boxes = self.boxes[:]
            self.boxes.xyxy[:] = np.clip(self.boxes.xyxy, 0, self.orig_shape[::-1] * 2)

    @property
    def frame(self) -> int | None:
        """The frame's number in its video, from 0."""
        return self.video.index if self.video else None

    @property
    def time(self) -> float | None:
        """The seconds from the start of the video."""
        return self.video.time if self.video else None

    @property
    def objects(self) -> Objects | None:
        """`obb` or `boxes`, whichever the task has."""
        return self.boxes if self.obb is None else self.obb

    def class_name(self, index: float) -> str:
        """A class's name, or its number if it has none."""
        try:
            return str(self.names[int(index)])
        except LookupError:
            return str(int(index))

    def _parts(self) -> dict[str, Any]:
        return {name: part for name in _CONTAINERS if (part := getattr(self, name)) is not None}

    def __len__(self) -> int:
        return next(map(len, self._parts().values()), 0)

    def __getitem__(self, index: Any) -> Self:
        chosen = self.new()
        chosen._hold(**{name: part[index] for name, part in self._parts().items()})
        return chosen

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def new(self) -> Self:
        """Results of the same picture with nothing found."""
        empty = copy(self)
        empty.boxes = empty.masks = empty.probs = empty.keypoints = empty.obb = None
        return empty

    def snapshot(self) -> Self:
        """A copy that no later edit of this result can change."""
        twin: Self = deepcopy(self, {id(self.names): copy(self.names)})
        return twin

    def numpy(self) -> Self:
        twin = copy(self)
        twin._hold(**{name: part.numpy() for name, part in self._parts().items()})
        return twin

    def to(self, *args: Any, **options: Any) -> Self:
        return self
