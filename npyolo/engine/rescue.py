"""A quantised network's second try at a picture whose values do not fit its grids: the same weights, float32 maps."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

from npyolo.engine.planner import Planner
from npyolo.engine.requests import Request
from npyolo.graph.levels import float_twins
from npyolo.graph.ops import Op, in_order


class Rescue:
    """Nothing is built until a picture needs it."""

    def __init__(self, whole: tuple[Op, ...]) -> None:
        self._whole, self._has_warned = whole, False

    @cached_property
    def _plain(self) -> dict[Op, Op]:
        return float_twins(in_order(self._whole))

    @cached_property
    def planner(self) -> Planner:
        return Planner(self._plain[op] for op in self._whole)

    def __call__(self, request: Request) -> Request:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                "a picture's values did not fit this int8 model's ranges, so it was run again with float32 maps, as "
                "any such picture will be. That is right but slow: quantize with data= (--data) to cure it",
                stacklevel=1,
            )
        new: dict[Op, Any] = float_twins(in_order(request.outputs, request.feeds), self._plain)
        feeds = {new[op]: array for op, array in request.feeds.items()}
        return replace(request, feeds=feeds, outputs=tuple(new[op] for op in request.outputs))
