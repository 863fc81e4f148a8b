"""Find what each array of a port is, by the map of ours that it resembles among those of its size.

Resemblance is measured on a sample of the values, whatever their scale. After a fault, or deep in int8, a port's maps
drift away from ours. So pairing goes in rounds: each runs our ops on the maps that the last one paired.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.runner import Runner
from npyolo.graph.network import Head
from npyolo.graph.ops import Op, in_order
from npyolo.parity.arrays import Dumped
from npyolo.parity.maps import Map, precision_of
from npyolo.parity.references import decoded_from

Target = Op | Head | str  # A map, a head's decoded result, or the name of a weight.

SAMPLE = 8192
ROUNDS = 5
# Distances between two standardised samples: 0 is the same, and the square root of 2 is unrelated.
UNLIKE = 1.2  # A correlation of 0.28.
EXACT = 1e-3
CLOSE = 0.3  # A correlation of 0.955.


class Match(NamedTuple):
    """One way to read an array as one target."""

    distance: float
    reading: int
    is_last: bool  # Whether the channels come last.
    ours: Array  # Our sample, in that layout.


@dataclass(eq=False)
class Seeker:
    """An array, and its best match with each target of its size."""

    dumped: Dumped
    named: Sequence[Target]  # What its name allows it to be. If we do not know the name, it may be anything.
    matches: dict[Target, Match]

    @property
    def ranked(self) -> list[Target]:
        return sorted(self.matches, key=lambda target: self.matches[target].distance)

    @property
    def distance(self) -> float:
        return min((match.distance for match in self.matches.values()), default=math.inf)

    @property
    def best(self) -> list[Target]:
        """The best target, with any that only rounding tells from it, in running order."""
        least = self.distance
        limit = 1.1 * least + 1e-6 if least < CLOSE else least
        return [target for target, match in self.matches.items() if match.distance <= limit]


class Pairing:
    """`ops` and `heads` are all that an array may be, besides the `constants`."""

    def __init__(
        self,
        arrays: Iterable[Dumped],
        names: Mapping[str, Sequence[Target]],
        ops: Sequence[Op],
        heads: Sequence[Head],
        constants: Mapping[str, Array],
        x: Array,
    ) -> None:
        self.ops, self.heads, self.x = in_order(ops), heads, x
        self.seekers = [Seeker(one, names.get(one.name, ()), {}) for one in arrays]
        self.shapes: dict[Target, tuple[int, ...]] = {}
        self.pairs: dict[Seeker, Target] = {}
        self._by_size: dict[int, list[tuple[Seeker, int]]] = defaultdict(list)
        for seeker in self.seekers:
            for index, array in enumerate(seeker.dumped.readings):
                self._by_size[array.size].append((seeker, index))
        self._samples: dict[int, Samples] = {}
        for name, array in constants.items():
            self._measure(name, array)
        self._round()

    def settle(self) -> None:
        """More rounds, until one changes nothing. Arrays that the first round found exactly need none."""
        for _ in range(ROUNDS * any(seeker.distance > EXACT for seeker in self.seekers)):
            before = self.pairs
            self._round()
            if self.pairs == before:
                break

    def problems(self) -> Iterator[tuple[Seeker, str]]:
        """The arrays that have no pair, and why."""
        for seeker in self.seekers:
            if seeker not in self.pairs:
                if seeker.distance < CLOSE and len(seeker.best) > 1:
                    yield seeker, f"fits {' and '.join(map(name_of, seeker.best))} equally: name it after its op"
                else:
                    yield seeker, "resembles no map of its size" if seeker.matches else "has the size of no map"

    def map_of(self, seeker: Seeker, target: Target) -> Map:
        """The array as a map of that target, with a note on how it was read and how sure the pairing is."""
        match, dumped, shape = seeker.matches[target], seeker.dumped, self.shapes[target]
        array = dumped.readings[match.reading]
        stored = _channels_first(array, shape) if match.is_last else array.reshape(shape)
        notes = [str(array.dtype)] * (len(dumped.readings) > 1) + ["channels last"] * match.is_last
        step: Array | float | None = None
        zero: Array | float = 0
        if dumped.step is not None:
            step, zero = (_per_channel(dumped.name, part, shape) for part in (dumped.step, dumped.zero))
        elif isinstance(target, Op) and target.grid and array.dtype == np.uint8:
            step, zero = (_per_channel(dumped.name, part, shape) for part in (target.grid.step, target.grid.zero))
        elif array.dtype.kind != "f":
            step, zero = fit_scale(_sample(array), match.ours)
            notes.append(f"fitted step {step:.4g} and zero {zero:.1f}")
        if seeker.named and isinstance(target, Op) and target is not seeker.named[0]:
            notes.append("with BatchNorm folded in")
        if not seeker.named:
            others = [seeker.matches[other].distance for other in seeker.ranked if other is not target][:1]
            likeness = ", next ".join(f"{1 - distance**2 / 2:.4f}" for distance in (match.distance, *others))
            notes.insert(0, f"{dumped.name} (likeness {likeness})")
        title = dumped.name if seeker.named else name_of(target)
        return Map(title, stored, precision_of(array), step, zero, ", ".join(notes), dumped.name)

    def _round(self) -> None:
        runner, maps, held = (
            Runner().bare(),
            dict[Op, Array](),
            {target: s for s, target in reversed(self.pairs.items())},
        )
        last_reader = {source: op for op in self.ops for source in op.inputs}
        kept = {op for head in self.heads for op in head.maps}
        for op in self.ops:
            feeds = {source: maps[source] for source in op.inputs}
            ours = maps[op] = runner.run(feeds, [op])[0] if feeds else self.x
            # A pool of a small map may change nothing. An array then fits it as well as it fits its input, no better.
            self._measure(op, ours, like=next((one for one, x in feeds.items() if np.array_equal(x, ours)), None))
            if (seeker := held.get(op) or self._newcomer(op)) and op in seeker.matches:
                theirs = self.map_of(seeker, op).values().astype(np.float32)
                maps[op] = np.where(np.isfinite(theirs), theirs, ours)
            for source in {op, *op.inputs}:
                if last_reader.get(source, op) is op and source not in kept:
                    del maps[source]
        for head in self.heads:
            self._measure(head, decoded_from(runner, {op: maps[op] for op in head.maps}, head)[0])
        self._assign()

    def _newcomer(self, op: Op) -> Seeker | None:
        """An array that had no good pair, and has turned out to be this map. The first round takes none."""
        seekers = (seeker for seeker, _ in self._by_size.get(math.prod(self.shapes[op]), ()) if self.pairs)
        for seeker in seekers:
            if op in seeker.matches and seeker.matches[op].distance <= CLOSE / 3:
                former = seeker.matches[self.pairs[seeker]].distance if seeker in self.pairs else math.inf
                if former > CLOSE and op in seeker.best:
                    return seeker
        return None

    def _measure(self, target: Target, ours: Array, like: Op | None = None) -> None:
        self.shapes[target] = ours.shape
        if not (rivals := self._by_size.get(ours.size)):
            return
        if ours.size not in self._samples:
            self._samples[ours.size] = Samples([seeker.dumped.readings[index] for seeker, index in rivals])
        layouts = [ours, np.moveaxis(ours, 1, -1)] if ours.ndim > 2 else [ours]
        samples = np.array([_sample(layout) for layout in layouts])
        distances = self._samples[ours.size].distances(samples)
        closest = zip(rivals, distances.min(axis=1).tolist(), distances.argmin(axis=1).tolist(), strict=True)
        for (seeker, index), distance, layout in closest:
            if seeker.named and target not in seeker.named:
                continue
            former = seeker.matches.get(target)
            is_better = not former or distance < former.distance
            if former and former.reading != index and abs(distance - former.distance) < 1e-9 and distance < CLOSE:
                # Signed and unsigned bytes may differ only in a few large values, which the sample has missed.
                new, old = (seeker.dumped.readings[one] for one in (index, former.reading))
                whole = layouts[layout].ravel()
                is_better = bool(np.corrcoef(new, whole)[0, 1] > np.corrcoef(old, whole)[0, 1])
            if like and like in seeker.matches:
                seeker.matches[target] = seeker.matches[like]
            elif is_better:
                seeker.matches[target] = Match(distance, index, bool(layout), samples[layout])

    def _assign(self) -> None:
        """The closest first. Two arrays share a target only if they are about as close to it, as copies are."""
        pairs, holders = dict[Seeker, Target](), dict[Target, float]()
        usual = {type(one.best[0]) for one in self.seekers if one.distance < CLOSE / 3}
        for seeker in sorted(self.seekers, key=lambda one: (not one.named, one.distance)):
            if seeker.matches and (seeker.named or seeker.distance < UNLIKE):
                choices = seeker.best
                if seeker.distance >= CLOSE:  # A faulty map is about as unlike its op as the ops next to that.
                    choices = [one for one in seeker.ranked if seeker.matches[one].distance <= 1.4 * seeker.distance]
                    choices = [one for one in choices if seeker.matches[one].distance < UNLIKE] or seeker.best
                target = min(choices, key=lambda one: (one in holders, type(one) not in usual))
                if seeker.named or seeker.distance <= max(2 * holders.get(target, math.inf), CLOSE / 10):
                    pairs[seeker] = target
                    holders.setdefault(target, math.inf if seeker.named else seeker.distance)
        self.pairs = {
            s: target
            for s, target in pairs.items()
            if s.named or s.distance >= CLOSE or all(one in holders for one in s.best)
        }


class Samples:
    """The same places of several arrays of one size."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self.is_integer = np.array([array.dtype.kind != "f" for array in arrays])
        self.means, self.spreads, self.standard = _standardised(np.array([_sample(array) for array in arrays]))

    def distances(self, ours: Array) -> Array:
        """From each array to each row of `ours`. Floats also differ a little by their scale, which may be all that
        tells two maps apart."""
        means, spreads, standard = _standardised(ours)
        squared = np.maximum(2 - 2 * self.standard @ standard.T, 0)
        is_constant = (self.spreads == 0) | (spreads.T == 0)
        shape = np.where(is_constant, 2 * (self.spreads != spreads.T), np.sqrt(squared))  # Only like another constant.
        apart = np.hypot(self.means - means.T, self.spreads - spreads.T) / np.maximum(np.hypot(means, spreads).T, 1e-30)
        return np.asarray(shape + np.where(self.is_integer[:, None], 0, np.tanh(apart) / 20))


def fit_scale(levels: Array, values: Array) -> tuple[float, float]:
    """The step and zero that give the levels the values' mean and spread.

    The tenth that fit worst are left out, so that clipping or one faulty channel does not bend the fit.
    """
    kept = np.ones(len(levels), bool)
    for _ in range(4):
        step = float(values[kept].std() / (levels[kept].std() or 1)) or 1.0
        zero = float(levels[kept].mean() - values[kept].mean() / step)
        errors = np.abs((levels - zero) * step - values)
        kept = ~(errors > max(np.quantile(errors, 0.9), step))
    return step, zero


def name_of(target: Target) -> str:
    return target.name if isinstance(target, Op) else "output" if isinstance(target, Head) else target


@lru_cache(64)
def _places(size: int) -> Array:
    return np.arange(size) if size <= SAMPLE else np.sort(np.random.default_rng(0).integers(size, size=SAMPLE))


def _sample(array: Array) -> Array:
    """What is not finite counts as zero, since a map with a NaN must be paired to be blamed."""
    with np.errstate(all="ignore"):
        values = array.flat[_places(array.size)].astype(np.float64)
    return np.where(np.abs(values) < 1e30, values, 0)


def _standardised(rows: Array) -> tuple[Array, Array, Array]:
    """Each row's mean and deviation, and the row without them, at a length of 1."""
    means = rows.mean(axis=1, keepdims=True)
    spreads = rows.std(axis=1, keepdims=True) * (np.ptp(rows, axis=1, keepdims=True) > 0)
    return means, spreads, (rows - means) / np.where(spreads > 0, spreads * math.sqrt(rows.shape[1]), np.inf)


def _channels_first(array: Array, shape: tuple[int, ...]) -> Array:
    return np.moveaxis(array.reshape(shape[0], *shape[2:], shape[1]), -1, 1)


def _per_channel(name: str, numbers: Array | None, shape: tuple[int, ...]) -> Array:
    numbers = np.zeros(1) if numbers is None else numbers.astype(np.float64)
    if len(shape) < 2 or len(numbers) not in (1, shape[1]):
        raise ValueError(f"{name} needs one step and zero, or one for each channel of {shape}, not {len(numbers)}")
    return numbers.reshape(-1, *[1] * (len(shape) - 2))
