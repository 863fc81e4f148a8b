"""A model as tables of calls for the C shell, and the memory that they use.

An address lies in the constants of the library's file, in the handle's block, in a thread's scratch, or in one of
the few places that the shell names. The plan's own arena and slots are moved into the block.
"""

import warnings
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from npyolo.arrays import Array
from npyolo.clib import ends
from npyolo.clib.weights import Widened, compact, from_compact
from npyolo.engine.head import grid
from npyolo.engine.passes.place import Plan
from npyolo.engine.requests import Request, for_head, for_maps
from npyolo.engine.runner import Runner
from npyolo.predict.native_boxes import RIVAL, SINGLE, table_of
from npyolo.predict.native_masks import protos_of
from npyolo.predict.predictor import Predictor
from npyolo.vision.nms import MAX_CANDIDATES
from npyolo_convert import ModelError
from npyolo_kernels import steps
from npyolo_kernels.cpu.calls import ABSOLUTE, ALONE, ARENA, SLOTS, Address, Call, Scratch
from npyolo_kernels.cpu.choice import calls_for
from npyolo_kernels.cpu.compiling.every_kernel import idle_library
from npyolo_kernels.cpu.families import resize, softmax
from npyolo_kernels.cpu.families.lowering import Lowering
from npyolo_kernels.cpu.families.maps import Map
from npyolo_kernels.cpu.running.memory import PackedWeights
from npyolo_kernels.cpu.target import Target, variants
from npyolo_kernels.steps import LINE, pieces, round_up

PLACES = "GIVEN_AT LIMITS_AT CLIPS_AT PIXELS_AT U_AT V_AT"  # The regions that follow the scratch.
GIVEN_AT, LIMITS_AT, CLIPS_AT, PIXELS_AT, U_AT, V_AT = range(SLOTS, SLOTS + 6)
MOST_SIDE = 1 << 18  # Of a picture. Scratch for its rows is set aside when a handle is opened.
THREADS = 4  # The work is cut as for so many. Any number can share it, and the cut changes no bit.


class OnlyPlans:
    """A backend that compiles and packs nothing."""

    def prepare(self, *_: Any) -> Any:
        return None


class Layout:
    """`plans` has, for each variant of the target, the calls that prepare a handle and those that do a picture.

    `shared` has the tables that use only the base's kernels. `constants` is what the file holds.
    """

    def __init__(self, predictor: Predictor, base: Target) -> None:
        self.predictor, self.base, self.block, self.constants = predictor, base, Scratch(), bytearray()
        self._weights, self._lowerings = PackedWeights(), list[Lowering]()
        self._own = self._lowering(base, 0)  # For the constants of the calls around the network.
        self.request, network, in_floats = _plans(predictor)
        self._slots = self._take_slots()
        first, last, mask = self._classifier() if predictor.recipe else self._detector()

        # The widened filters lie in the arena, since nothing else does while they are needed.
        self._arena, arena = self.take(0, "uint8"), max(plan.arena for plan in (network, in_floats) if plan)
        filters = [step.filter for step in network.steps if isinstance(step, steps.Convolve)]
        widened = 4 * sum(prod(filter.shape) for filter in filters if filter.scale is not None)
        handover = (
            16 * prod(predictor.size) + 2 * LINE
        )  # More than `Lowering` adds: an integer for each pixel of a map.
        self.take(max(arena + handover, widened), "uint8")
        known = Widened(self._arena._replace(dtype="float32"))

        self.plans: dict[Target, tuple[list[Call], list[Call]]] = {}
        for target in variants(base) if predictor.network.is_int8 else [base]:
            prepare, calls = self._network(network, target, Widened(known.start), known if target is base else None)
            self.plans[target] = prepare, [*first, *calls, *last]
        self.shared = {"prepare_rescue": [], "rescue": [], "masking": mask}
        if in_floats:
            prepare, calls = self._network(in_floats, base, known, None)
            self.shared |= {"prepare_rescue": [*known.calls, *prepare], "rescue": [*calls, *last]}
        assert all(plan.arena <= arena + handover for plan in self._lowerings)
        self._store_constants()

    def take(self, count: int, dtype: str = "float32") -> Address:
        return self.block.take(count, dtype)._replace(region=ARENA)

    def _lowering(self, target: Target, arena: int) -> Lowering:
        self._lowerings.append(Lowering(idle_library(target, {}), self._weights, THREADS, arena, ALONE))
        return self._lowerings[-1]

    def _take_slots(self) -> list[Address]:
        """The plan's inputs, its results, and int8's counters, which the shell holds."""
        values = self.predictor.network.input.channels * prod(self.predictor.size)
        inputs = [self.take(values)] if self.predictor.recipe else [self.take(values, "uint8"), self.take(1)]
        return [*inputs, *(self.take(prod(shape)) for shape in self.request.shapes), Address(CLIPS_AT, 0, "int64")]

    def _canvas(self, data: Address, scratch: Scratch) -> ends.Canvas:
        pixels, u, v = (Address(region, 0, "uint8") for region in (PIXELS_AT, U_AT, V_AT))
        line, (height, width) = scratch.take(3 * (MOST_SIDE + 2), "uint8"), self.predictor.size
        return ends.Canvas(Address(GIVEN_AT, 0, "int64"), pixels, u, v, line, data, height, width, self.predictor.bands)

    def _detector(self) -> tuple[list[Call], list[Call], list[Call]]:
        """The calls before the network, those after it, and those for a mask."""
        head, shapes, (picture, threshold, values, protos, *_) = self.predictor.head, self.request.shapes, self._slots
        canvas, limits = self._canvas(picture, scratch := Scratch()), Address(LIMITS_AT, 0, "float64")
        painting = ends.Paint(canvas, resize.staging(scratch, canvas.width, canvas.channels), limits, threshold)
        paint = Call(ends.paint, resize.QUAD, painting, pieces(canvas.height, resize.BLOCK), scratch.size)

        table = table_of(head, values, shapes[0], *map(self._own.constant, grid(head, self.request)))
        most, width, scratch = min(table.anchors, MAX_CANDIDATES), 6 + table.columns.extra, Scratch()
        self.answer = self.take(most * ends.OBJECT)
        shape, widest = (shapes[1], MOST_SIDE) if head.protos else ((0, 0, 0), 0)
        row = ends.Report(
            canvas=canvas,
            limits=limits,
            table=table,
            is_one2one=self.predictor.rule.one2one,
            keys=self.take(2 * table.anchors, "int64"),
            rivals=self.take(RIVAL * most),
            rows=self.take((most + 1) * width),
            placed=self.take(most * width),
            protos=protos_of(protos._replace(dtype="float32"), shape, widest, scratch),
            patch=self.take(canvas.height * canvas.width if head.protos else 0, "uint8"),
            objects=self.answer,
            classes=self.answer._replace(dtype="int32"),
            pointers=self.answer._replace(dtype="int64"),
        )
        mask = Call(ends.draw_mask, None, ends.DrawMask(canvas.given, row.protos, row.placed, canvas.pixels), 1)
        report = Call(ends.report, SINGLE, row, 1, scratch.size)
        return [paint], [report], [mask._replace(scratch=scratch.size)] if head.protos else []

    def _classifier(self) -> tuple[list[Call], list[Call], list[Call]]:
        recipe, size, bands, nc = (
            self.predictor.recipe,
            self.predictor.size,
            self.predictor.bands,
            self.predictor.head.nc,
        )
        assert recipe
        canvas = self._canvas(self.take(bands * prod(size), "uint8"), scratch := Scratch())
        if recipe.square:
            square = ends.CutSquare(canvas, resize.staging(scratch, size[1], bands))
            cut = Call(ends.cut_square, resize.QUAD, square, pieces(size[0], resize.BLOCK))
        else:
            centre = ends.CutCentre(canvas, resize.tenting(scratch, (MOST_SIDE,) * 2, size, bands), recipe.stretch)
            cut = Call(ends.cut_centre, resize.QUAD.of("int32"), centre, pieces(size[0], resize.TALL_BLOCK))
        mean, std = map(self._own.constant, (recipe.mean, recipe.std))
        normalise = Call(ends.normalise, None, ends.Normalise(canvas, mean, std, self._slots[0]), bands)
        self.answer = self.take(nc)
        logits, probabilities = (Map(data, 1, nc, 1, 1, nc) for data in (self._slots[1], self.answer))
        return [cut._replace(scratch=scratch.size), normalise], [softmax.between(logits, probabilities, self.base)], []

    def _network(
        self, plan: Plan, target: Target, known: Widened, learn: Widened | None
    ) -> tuple[list[Call], list[Call]]:
        """The calls that make its weights, and its own. They may use floats that are `known`, or add to `learn`."""
        lowering, prepare, calls = self._lowering(target, plan.arena), list[Call](), list[Call]()
        for step in plan.steps:
            for call in (_moved(call, self._into_block) for call in calls_for(step, lowering)):
                if isinstance(step, steps.Convolve) and hasattr(call.row, "weights"):
                    if learn and isinstance(step.src, steps.View) and step.src.grid:
                        weights, width = compact(step, call, lowering)
                        learn.add(step.filter, step.src.grid.step, weights.bytes, width, lowering)
                    *making, call = from_compact(step, call, lowering, self.take, known)
                    prepare += making
                calls.append(call)
        return prepare, calls

    def _into_block(self, address: Address) -> Address:
        if address.region != ARENA and address.region < SLOTS:
            return address
        start = self._arena if address.region == ARENA else self._slots[address.region - SLOTS]
        return Address(start.region, start.offset + address.offset, address.dtype)

    def _store_constants(self) -> None:
        """Move each array that a call points to into `constants`. Equal ones are stored once."""
        self._weights.fill_all(1)
        arrays: dict[int, Array] = {x.ctypes.data: x for plan in self._lowerings for x in plan.owned}
        offsets: dict[bytes, int] = {}

        def stored(address: Address) -> Address:
            if address.region != ABSOLUTE or not address.offset:
                return address
            if (content := arrays[address.offset].tobytes()) not in offsets:
                offsets[content] = len(self.constants)
                self.constants += content.ljust(round_up(len(content), LINE), b"\0")
            return address._replace(offset=offsets[content])

        for calls in self.tables:
            calls[:] = [_moved(call, stored) for call in calls]

    @property
    def tables(self) -> list[list[Call]]:
        return [*(calls for pair in self.plans.values() for calls in pair), *self.shared.values()]


def _plans(predictor: Predictor) -> tuple[Request, Plan, Plan | None]:
    """The request that `predict(rect=False)` makes, its plan, and for int8 the plan of its guard."""
    network, head = predictor.network, predictor.head
    if predictor.bands not in (1, 3):
        raise ModelError(f"a C library takes colour or grey pictures, and this model takes {predictor.bands} bands")
    runner, given = (
        Runner(OnlyPlans(), network.layers[-1].outputs, predictor.runner.ops),
        ((network.input, predictor.size),),
    )
    prepared = (
        runner.prepare(for_maps, given, (head.logits,)) if head.logits else runner.prepare(for_head, given, head, True)
    )
    assert prepared.plan
    _refuse_python(prepared.plan.steps)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "a picture's values did not fit")  # None has been seen.
        return prepared.request, prepared.plan, prepared.in_floats().plan if prepared.in_floats else None


def _refuse_python(listed: Sequence[steps.Step]) -> None:
    if names := [step.name for step in listed if isinstance(step, steps.Python)]:
        more = f" and {len(names) - 1} more" * (len(names) > 1)
        raise ModelError(
            f"a C library cannot hold a step that runs in Python, as {names[0]}{more} does: export a bundle"
        )


def _moved(call: Call, move: Callable[[Address], Address]) -> Call:
    """The call with each Address in its row moved."""

    def visit(field: Any) -> Any:
        if isinstance(field, Address):
            return move(field)
        return type(field)(*map(visit, field)) if isinstance(field, tuple) else field

    return call._replace(row=visit(call.row))
