"""Judge a port by its maps, wherever they come from: an ONNX export, a folder of files or a dict of arrays.

A stretch is the ops between one of the port's maps and the nearest ones before it. We run each stretch on the port's
own maps, so only a faulty one fails. To learn what rounding alone does there, we run it again with random errors the
size of the port's own, in its inputs, its weights and every map on the way. Those runs are the trials.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.runner import Runner
from npyolo.graph.folding import scale_and_shift
from npyolo.graph.network import Network
from npyolo.graph.ops import Attention, BatchNorm, Conv, ConvTranspose, Op, Selection, in_order
from npyolo.parity.maps import FLOAT32, INT8, LOST, Map, Precision, saturated, step_in
from npyolo.parity.report import ABSOLUTE, ACCUMULATED, HEADROOM, Check, Measure, Scale, check_map, noise, peak

TRIALS = 3  # In int8. One is enough for floats, whose limits are far from their errors.
INT8_HEADROOM = 4
ROUNDINGS: dict[type[Op], int] = {Attention: 16}  # It also rounds its logits and each of its many probabilities.
QUIET = 0.1  # Of the limit. Ports that round every map typically reach 0.13 to 0.25.
LONG = 24  # Over so many convolutions, int8's noise is as large as the harm of a whole wrong layer.
RESULT_NOISE = 0.7  # The most in a decoded result.


@dataclass(eq=False)
class Runs:
    """What we make of one map, or of one part of the decoded result."""

    exact: Array  # From the picture, in float64.
    rounded: Array  # From the picture, in the port's float type.
    local: Array  # From the port's nearest maps, in float64.
    trials: list[Array]
    stretch: tuple[Op, ...] = ()  # The convolutions since those maps.
    is_spoiled: bool = False  # Whether a map before it has failed.

    @property
    def arrays(self) -> list[Array]:
        return [self.exact, self.rounded, self.local, *self.trials]


def tightened(checks: Sequence[Check]) -> list[Check]:
    """Halve the limits of an int8 port's convolutions if nearly all are far within them.

    Such a port does not round the maps between a convolution and its activation, as the trials do.
    """
    locals_ = {index: c.local for index, c in enumerate(checks) if c.local and c.since and c.local.limit}
    shares = [local.error / local.limit for local in locals_.values()]
    if len(shares) < 10 or not np.median(shares) < QUIET:
        return list(checks)
    halved = {index: Measure(local.error, local.limit / 2) for index, local in locals_.items()}
    return [replace(check, local=halved.get(index, check.local)) for index, check in enumerate(checks)]


def unfolded(theirs: Array, norm: Op | None) -> Array:
    """A port's filters, which have the BatchNorm folded in, as they would be before it."""
    gain = scale_and_shift(norm)[0][:, None, None, None] if isinstance(norm, BatchNorm) else np.ones(1)
    return np.asarray(np.divide(theirs, gain, out=np.zeros(theirs.shape), where=gain != 0))


class Judge:
    """`maps` may have several for one op.

    An export also shows what its convolutions were given once it was rounded: their `weights`, and what each `reads`.
    """

    def __init__(
        self,
        network: Network,
        maps: Mapping[Op, Sequence[Map]],
        tolerance: float | None,
        weights: Mapping[Op, Array] = {},
        reads: Mapping[Op, Array] = {},
    ) -> None:
        self.network, self.maps, self.tolerance, self.weights, self.reads = network, maps, tolerance, weights, reads
        self.runner, self.random = Runner().bare(), np.random.default_rng(0)
        self.runs: dict[Op, Runs] = {}
        self.precisions: dict[Op, Precision] = {}
        self.coarsest = FLOAT32
        self._is_int8 = network.is_int8
        self._too_long: dict[Op, int] = {}  # The ends of stretches in which a wrong layer could hide.

    @property
    def unjudged(self) -> list[str]:
        """What the walk could not judge, for a report."""
        return [
            f"{op.name} ends {count} convolutions in 8 bits, whose noise can hide a wrong layer: give maps between them"
            for op, count in self._too_long.items()
        ]

    def walk(self, x: Array, ends: Sequence[Op], last: Precision = FLOAT32) -> Iterator[tuple[Op, Check]]:
        """A row for each map, in running order. Only the runs of `ends` are kept, and `last` is what reads those."""
        ops = in_order([*(op for op in self.network.ops if op in self.maps), *self.maps, *ends])
        self.precisions = self._precisions(ops, dict.fromkeys(ends, last))
        self.coarsest = max([last, *self.precisions.values()])
        last_reader = {source: op for op in ops for source in op.inputs}
        for op in ops:
            runs = self.runs[op] = self._run(op) if op.inputs else self._start(x)
            checks = [self._check(op, theirs, runs) for theirs in self.maps.get(op, ())]
            is_coarse = self.precisions[op] is INT8 and not (self._is_int8 or self.tolerance)
            if is_coarse and (checks or op in ends) and len(runs.stretch) > LONG:
                self._too_long[op] = len(runs.stretch)
            if checks:
                self._adopt(op, runs, all(check.passed for check in checks))
            yield from ((op, check) for check in checks)
            for source in {op, *op.inputs}:
                if last_reader.get(source, op) is op and source not in ends:
                    del self.runs[source]

    def accumulated(self, name: str, kind: str, found: Array, runs: Runs) -> Check:
        """After a map that has failed it has no limit, since the error is not its own."""
        if self.coarsest.noise and not self.tolerance:
            # Scores are held to a signal of at least 1, or a picture with nothing in it would be all noise.
            error = partial(noise, least=kind == "scores")
            limit = min(max(self.coarsest.noise, HEADROOM * error(runs.rounded, runs.exact)), LOST)
            limit = min(limit, RESULT_NOISE) if kind in (*ABSOLUTE, "relative") else limit
            check = check_map(name, kind, found, runs.exact, Scale(error, limit, 0))
        else:
            check = check_map(name, kind, found, runs.exact, Scale.of(kind, self.tolerance), runs.rounded)
        return replace(check, accumulated=Measure(check.accumulated.error, math.inf)) if runs.is_spoiled else check

    def local(self, kind: str, found: Array, runs: Runs, precision: Precision, share: float) -> Measure:
        """The largest error. In int8 that would drown a faulty filter, so it is the worst channel's root mean square.

        `share` of the largest value is the least limit.
        """
        largest = peak(runs.local)
        unit = 1 if kind in ABSOLUTE else largest
        least = max(share * largest, ABSOLUTE.get(kind, 0)) / unit
        with np.errstate(all="ignore"):
            error, *trials = (np.abs(array - runs.local) / unit for array in (found, *runs.trials))
        if self.tolerance:
            return Measure(float(error.max()), self.tolerance * largest / unit)
        if precision is not INT8 or kind == "scores":
            headroom = INT8_HEADROOM if precision is INT8 else HEADROOM
            return Measure(float(error.max()), max(least, headroom * float(np.max(trials))))
        axes = tuple(axis for axis in range(error.ndim) if axis != 1)
        error, expected = (np.sqrt(np.square(some).mean(axes)) for some in (error, np.concatenate(trials)))
        limit = np.maximum(INT8_HEADROOM * np.maximum(expected, expected.mean()), least)
        channel = (error / limit).argmax()
        return Measure(float(error[channel]), float(limit[channel]))

    def shaken(self, values: Array, precision: Precision, step: Array | float | None = None) -> Array:
        """The values in float32, each moved at random by up to a little over half a step."""
        values = values.astype(np.float32)
        if precision is FLOAT32:
            return values
        with np.errstate(all="ignore"):
            if step is None:
                step = precision.spacing * (np.ptp(values) if precision is INT8 else values)
            moves = (self.random.random(values.shape, np.float32) - 0.5) * 1.2
            return np.asarray(values + moves * step, np.float32)

    def _precisions(self, ops: list[Op], ends: dict[Op, Precision]) -> dict[Op, Precision]:
        """Each op is taken to compute in the coarsest type at either end of its stretch.

        The input does not count: a picture's bytes are exact, whatever computes with them.
        """
        given = {op: max(one.precision for one in maps) for op, maps in self.maps.items() if op.inputs}
        before: dict[Op, Precision] = {}
        for op in ops:
            before[op] = max((given.get(source, before[source]) for source in op.inputs), default=FLOAT32)
        after = {op: given.get(op, ends.get(op, FLOAT32)) for op in ops}
        for op in reversed(ops):
            after |= {source: max(after[source], after[op]) for source in op.inputs if source not in given}
        return {op: max(before[op], after[op]) if op.inputs else FLOAT32 for op in ops}

    def _start(self, x: Array) -> Runs:
        exact = x.astype(np.float64)
        return Runs(exact, x, exact, [x] * (TRIALS if self.coarsest is INT8 else 1))

    def _run(self, op: Op) -> Runs:
        sources, precision = [self.runs[source] for source in op.inputs], self.precisions[op]
        if op in self.reads and self.reads[op].shape == sources[0].local.shape:
            x = self.reads[op].astype(np.float64)
            sources = [replace(sources[0], local=x, trials=[self.shaken(x, FLOAT32)] * TRIALS)]
        theirs = replace(op, weight=self.weights[op]) if op in self.weights else op  # type: ignore[call-arg]
        versions = [
            op,
            op if precision is INT8 else self._shaken_op(op, precision),
            theirs,
            *(self._shaken_op(theirs, precision) for _ in sources[0].trials),
        ]
        exact, rounded, local, *trials = (
            self.runner.run(dict(zip(op.inputs, inputs, strict=True)), [version])[0]
            for version, *inputs in zip(versions, *(source.arrays for source in sources), strict=True)
        )
        for _ in range(0 if op in self.maps else ROUNDINGS.get(type(op), not isinstance(op, Selection))):
            trials = [self.shaken(trial, precision, self._step(op)) for trial in trials]
        if precision is not INT8:
            rounded = self.shaken(rounded, precision)
        stretch = dict.fromkeys(conv for source in sources for conv in source.stretch)
        own = (op,) if isinstance(op, Conv | ConvTranspose) else ()
        return Runs(exact, rounded, local, trials, (*stretch, *own), any(source.is_spoiled for source in sources))

    def _shaken_op(self, op: Op, precision: Precision) -> Op:
        if not isinstance(op, Conv | ConvTranspose) or self._is_int8:
            return op
        weight = np.asarray(op.weight, np.float32)
        step = INT8.spacing * np.abs(weight).max(axis=(1, 2, 3), keepdims=True) if precision is INT8 else None
        return replace(op, weight=self.shaken(weight, precision, step))

    def _step(self, op: Op, theirs: Map | None = None) -> Array | float | None:
        """Our own int8 networks say which of their maps are rounded, and how."""
        if self._is_int8:
            return op.grid.step[:, None, None] if op.grid else 0
        if theirs is None:
            return None
        return step_in(theirs.stored) if theirs.step is None else theirs.step

    def _check(self, op: Op, theirs: Map, runs: Runs) -> Check:
        if theirs.stored.shape != runs.local.shape:
            return check_map(theirs.name, type(op).__name__, theirs.stored, runs.local, Scale.of("relative", None))
        found, step = theirs.values(), self._step(op, theirs)
        runs = replace(runs, trials=[self.shaken(trial, theirs.precision, step) for trial in runs.trials])
        if theirs.precision is INT8:
            cut = saturated(runs.local, found, INT8.spacing * np.ptp(found) if step is None else step)
            runs = replace(runs, local=cut, trials=[trial + (cut - runs.local) for trial in runs.trials])
        precision = max(self.precisions[op], theirs.precision)
        share = max(precision.local, min(FLOAT32.local * len(runs.stretch), ACCUMULATED))
        check = self.accumulated(theirs.name, type(op).__name__, found, runs)
        local = self.local(check.kind, found, runs, precision, share)
        since = runs.stretch[0].name if runs.stretch else None
        return replace(check, local=local, note=theirs.note, file=theirs.file, since=since)

    def _adopt(self, op: Op, runs: Runs, passed: bool) -> None:
        """Go on from the port's map. It may have been rounded only for the dump, so the trials shake it too."""
        theirs = self.maps[op][0]
        runs.is_spoiled |= not passed
        if theirs.stored.shape != runs.local.shape:
            return
        runs.local, runs.stretch = theirs.values(), ()
        precision = theirs.precision if op.inputs else FLOAT32
        runs.trials = [self.shaken(runs.local, precision, self._step(op, theirs)) for _ in runs.trials]
