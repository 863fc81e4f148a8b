"""One fixed camera: for each frame, whether to update its held maps or to fill them afresh, and within which limits."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial, reduce
from typing import Any

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.fixed.plans import CELL, HeldPlans, KernelMaps
from npyolo.engine.fixed.rule import ReferenceMaps, with_holds
from npyolo.engine.requests import Request
from npyolo.engine.runner import Prepared, Runner
from npyolo.graph.ops import Attention, in_order
from npyolo.vision.letterbox import GREY
from npyolo_kernels.steps import pieces

NEAR, FAR = 0.11, 0.4  # The limits, as shares of a map's spread: where objects are or just were, and elsewhere.
WITH_ATTENTION = 0.73  # Attention hands each stale pixel on to all others, so such a network gets tighter limits.
FAINTEST = 0.03  # The lowest score of an object that gets the NEAR limit. One that fades in must reach it.
REGION = 32  # Pixels of the input that share one limit, down and across.
RECENT = 6  # Frames for which a region stays NEAR after an object has left it.
STALEST = 48  # After so many updates a frame is computed whole, so that nothing stays stale.
MOST_WORK = 0.75  # An update that does more than this share of the work takes longer than a whole run.
SAMPLED_ROWS = 24  # Of the picture, to tell how much of it has changed.


def held(make: Callable[..., Request], *details: Any) -> Request:
    return with_holds(make(*details))


class Camera:
    """A `steps.Program` for the frames of one camera, one after another. Another size or model starts it anew."""

    def __init__(self) -> None:
        self._key: object = None
        self._forget()
        self.work = 1.0  # The share of a whole run's multiply-adds that the last frame took.

    def behind(self, runner: Runner) -> Runner:
        """A twin of the runner that takes each picture as this camera's next frame."""
        twin = copy(runner)
        twin.prepare = partial(self._prepare, runner)  # type: ignore[assignment]
        return twin

    def _prepare(self, runner: Runner, *details: Any) -> Prepared:
        if (runner, details) != self._key:
            self._forget()
            self._prepared, self._key = runner.prepare(held, *details), (runner, details)
            self._size = max(self._prepared.request.sizes.values())
            self._last_seen = np.full([pieces(side, REGION) for side in self._size], -RECENT)  # An object, by region.
            self._frames, self._too_much = 0, [np.inf, np.inf]  # With no object in sight, and with some.
            has_attention = any(isinstance(op, Attention) for op in in_order(self._prepared.request.outputs))
            self._tightness = WITH_ATTENTION if has_attention else 1
        return Prepared(self._prepared.request, self, None)

    def _forget(self) -> None:
        self._all_maps: dict[Prepared, KernelMaps | ReferenceMaps] = {}  # In int8, float32 ones may be needed too.
        self.maps: KernelMaps | ReferenceMaps | None = None  # Those that are up to date.
        self._inputs: list[Array] = []
        self._repeated: list[Array] = []  # The result of a frame that came twice, and was computed whole.
        self._updates = 0  # Since the last whole run.

    @property
    def bytes(self) -> int:
        return sum(maps.bytes for maps in self._all_maps.values())

    def see(self, boxes: Array | None) -> None:
        """Note the last frame's objects: rows of x1, y1, x2, y2 in the input's pixels. None is all of the picture."""
        if boxes is None:
            self._last_seen[...] = self._frames
            return
        ends = [np.arange(count + 1) * REGION for count in self._last_seen.shape]
        rows, columns = (
            (boxes[:, low, None] <= at[1:]) & (boxes[:, low + 2, None] >= at[:-1])
            for low, at in zip((1, 0), ends, strict=True)
        )
        self._last_seen[rows.T @ columns] = self._frames

    def run(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        try:
            self._advance(inputs, outputs)
        except BaseException:  # Some maps are of this frame and some of the last, and a thread may still write to them.
            self._forget()
            raise

    def _advance(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        earlier, self._inputs, self.work = self._inputs, [_pixels(inputs[0]), *map(np.copy, inputs[1:])], 0.0
        self._frames += 1
        changed = _changed_cells(self._inputs[0], earlier[0]) if earlier else None
        is_repeat = changed is not None and not changed.any() and all(map(np.array_equal, earlier[1:], inputs[1:]))
        if is_repeat and self._repeated:
            for output, result in zip(outputs, self._repeated, strict=True):
                output[...] = result
            return
        is_exact = is_repeat and not self._updates
        if changed is not None and self._updates < STALEST and self._update(inputs, outputs, earlier[0], changed):
            self._updates += not is_exact
        else:
            self._fill(inputs, outputs)
        self._repeated = [output.copy() for output in outputs] if is_repeat and not self._updates else []

    def _update(self, inputs: Sequence[Array], outputs: Sequence[Array], earlier: Array, changed: Array) -> bool:
        """Try an update, and say whether it gave the result. Skip it if this much change has cost too much before."""
        assert self.maps
        is_near = self._frames - self._last_seen <= RECENT
        stir, state = _stir(*_sample(self._inputs[0], earlier)), int(is_near.any())
        self._too_much[state] *= 1.005  # The bar creeps up, so that an update is tried again every few seconds.
        if stir >= self._too_much[state]:
            return False
        limits = (np.where(is_near, NEAR, FAR) * self._tightness).astype(np.float32)
        arrays = self._arrays_for(self.maps, outputs)
        self.maps.update(inputs, arrays, changed, limits)
        self.work = self.maps.work
        if self.work > MOST_WORK:
            self._too_much[state] = 0.8 * stir or self._too_much[state]
        return self.work <= MOST_WORK and not self._has_alarm(arrays)

    def _fill(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        """As in any prediction, float32 maps take over where int8 raises its alarm."""
        prepared = self._prepared
        while True:
            if prepared not in self._all_maps:
                program: Any = prepared.program
                self._all_maps[prepared] = (KernelMaps if isinstance(program, HeldPlans) else ReferenceMaps)(program)
            self.maps = self._all_maps[prepared]
            self.maps.fill(inputs, arrays := self._arrays_for(self.maps, outputs))
            if not (prepared.in_floats and self._has_alarm(arrays)):
                break
            prepared = prepared.in_floats()
        self._updates, self.work = 0, self.work + 1

    def _arrays_for(self, maps: KernelMaps | ReferenceMaps, outputs: Sequence[Array]) -> Sequence[Array]:
        """The results' arrays, and for int8's maps also the counts of clipping, at zero."""
        results = outputs[: len(self._prepared.request.shapes)]
        return (
            [*results, *self._prepared.arrays(1)[len(results) :]] if maps is self._all_maps[self._prepared] else results
        )

    def _has_alarm(self, arrays: Sequence[Array]) -> bool:
        return len(arrays) > len(self._prepared.request.shapes) and bool(arrays[-1][0, 0])


def _pixels(x: Array) -> Array:
    """A copy of the input as (height, width, channels), padded to whole cells. It is bytes, or planes of floats."""
    x = x[0] if x.dtype == np.uint8 else x[0].transpose(1, 2, 0)
    missing = [(0, -len(x) % CELL), (0, -x.shape[1] % CELL), (0, 0)]
    return np.ascontiguousarray(np.pad(x, missing)) if missing != [(0, 0)] * 3 else x.copy()


def _sample(now: Array, before: Array) -> tuple[Array, Array]:
    """The same few hundred pixels of two frames, in levels of 255, without the letterbox's padding."""
    step, levels = max(len(now) // SAMPLED_ROWS, 1), 1 if now.dtype == np.uint8 else 255
    now, before = (one[::step, ::step].reshape(-1, one.shape[2]).astype(np.float32) * levels for one in (now, before))
    is_picture = ((now != GREY) | (before != GREY)).any(axis=1)
    return (now[is_picture], before[is_picture]) if is_picture.any() else (now, before)


def _stir(now: Array, before: Array) -> float:
    """How much of the picture has changed: the mean change in levels, each counted up to 6.

    After a cut it is infinite. That is when a third of the values have changed by much, for the spread that they have.
    """
    moved = np.abs(now - before)
    return np.inf if (moved > now.std() / 4).mean() > 1 / 3 else float(np.minimum(moved, 6).mean())


def _changed_cells(now: Array, before: Array) -> Array:
    """For each square of CELL pixels, whether any of its bits differs. They are compared four bytes at a time."""
    differs = now.reshape(len(now), -1).view(np.uint32) != before.reshape(len(now), -1).view(np.uint32)
    rows = differs.reshape(-1, CELL, differs.shape[1]).any(axis=1)
    words = rows.shape[1] * CELL // now.shape[1]  # In one row of a cell.
    return np.asarray(reduce(np.logical_or, (rows[:, word::words] for word in range(words))))
