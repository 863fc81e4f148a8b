"""Judge what a port has dumped: its maps and weights under any names, its decoded result, and its detections."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.graph.network import Head, Network
from npyolo.graph.ops import Activate, Concat, Conv, ConvTranspose, Op, in_order, map_sizes
from npyolo.parity.arrays import Dumped, open_dump, with_stated_scales
from npyolo.parity.detections import judge_detections
from npyolo.parity.judge import Judge, tightened, unfolded
from npyolo.parity.maps import FLOAT32, INT8, Map, Precision, precision_of
from npyolo.parity.pairing import CLOSE, Pairing, Target
from npyolo.parity.references import input_for, pictures_of
from npyolo.parity.report import (
    ACCUMULATED,
    ROUNDED_WEIGHTS,
    Check,
    Measure,
    Report,
    Scale,
    check_map,
    peak,
    relative_error,
)
from npyolo.parity.results import Decoder
from npyolo.parity.trace import constants_of, norms_of
from npyolo.predict.forward import checked_input
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import Options
from npyolo.predict.predictor import Predictor
from npyolo.vision.letterbox import Letterbox
from npyolo_kernels.activations import Activation

SIDES = range(32, 2049, 32)  # Those that are tried for a port's input.


def judge_dump(
    model: Loaded, source: Path | Mapping[str, Any], picture: Any, options: Options, tolerance: float | None
) -> Report:
    subject, dump = str(source) if isinstance(source, Path) else "the arrays", open_dump(source)
    if not dump.arrays and not dump.detections:
        raise ValueError(f"{subject}: there is no .npy, .npz, .bin or .raw file to judge, and no detections")
    report, decoder = Report(subject, "numpy", (), (), unmatched=tuple(dump.unread)), None
    if dump.arrays:
        report, decoder = _Port(model, dump.arrays, picture, options, tolerance).judged(report)
    for path in dump.detections:
        report = judge_detections(model, path, picture, options, tolerance, report, decoder)
    return replace(report, first_wrong_op=report.first_failure.name if report.first_failure else None)


class _Port:
    def __init__(
        self, model: Loaded, arrays: list[Dumped], picture: Any, options: Options, tolerance: float | None
    ) -> None:
        self.model, self.options, self.tolerance = model, options, tolerance
        network = self.network = model.network
        self.heads = list(dict.fromkeys(filter(None, (network.head_for(options.nms), network.head, network.one2one))))
        self.ops = [network.input, *network.ops, *(op for head in self.heads for op in _usual_outputs(head))]
        self.constants = {
            name: (op, array) for op, some in constants_of(network).items() for name, array in some.items()
        }
        self.arrays = with_stated_scales(arrays, self.constants)
        given = next((one for one in self.arrays if one.name == "input"), None)
        if picture is None:
            self.arrays = [one for one in self.arrays if one is not given]
            self.pairing = self._pair(_their_input(network, given))
        else:
            self.pairing = self._pair_at_their_size(picture)
        if not self.arrays:
            raise ValueError("there is only the input, and no map to judge: `npyolo trace` shows what a port may give")
        self.pairing.settle()

    def judged(self, report: Report) -> tuple[Report, Decoder | None]:
        """The report with a row for each array, and a decoder of the port's own head maps, if it gave them."""
        pairing, maps, outputs = self.pairing, dict[Op, list[Map]](), dict[Head, list[Map]]()
        rows: dict[Op | None, list[Check]] = {op: [] for op in (*self.ops, None)}
        for seeker, target in pairing.pairs.items():
            theirs = pairing.map_of(seeker, target)
            if isinstance(target, str):
                op, ours = self.constants[target]
                rows[op].append(_check_constant(theirs, ours, self.tolerance))
            elif isinstance(target, Head):
                outputs.setdefault(target, []).append(theirs)
            else:
                maps.setdefault(target, []).append(replace(theirs, precision=INT8) if target.grid else theirs)
        head = max(self.heads, key=lambda one: sum(op in maps for op in in_order(one.maps)))
        lists, unmatched = [], []
        for seeker, problem in pairing.problems():
            name, array = seeker.dumped.name, seeker.dumped.readings[0]
            if (found := _as_detections(seeker.dumped, head, len(pairing.x))) is not None:
                lists.append((name, found))
            elif seeker.named:
                first = seeker.named[0]
                where = self.constants[first][0] if isinstance(first, str) else first if isinstance(first, Op) else None
                note = f"its shape is {array.shape}, not {pairing.shapes[first]}"
                rows[where].append(Check(name, "shape", Measure(math.inf, 0), None, note=note, file=name))
            else:
                unmatched.append(f"{name}, of {array.shape}, {problem}")

        has_head = all(op in maps for op in head.maps)
        ends = [op for one in (*outputs, *[head] * (has_head or bool(lists))) for op in one.maps]
        types = [one.precision for some in outputs.values() for one in some] + [precision_of(a) for _, a in lists]
        judge, checked = self._walk(maps, ends, max(types, default=FLOAT32))
        checks = [check for _, check in checked]
        if all(one.precision is INT8 for op in maps if op.inputs for one in maps[op]) and not self.tolerance:
            checks = tightened(checks)
        for (op, _), check in zip(checked, checks, strict=True):
            rows[op].append(check)
        for one, theirs in ((one, theirs) for one, some in outputs.items() for theirs in some):
            parts = Decoder(judge, one, theirs.precision).all_anchors(theirs.name, theirs.values())
            rows[None] += (replace(check, note=theirs.note, file=theirs.file) for check in parts)
        rule = replace(Predictor(self.model, self.options).rule, one2one=head is self.network.one2one)
        for name, found in lists:
            parts = Decoder(judge, head, precision_of(found)).detections(name, found, found, rule)
            rows[None] += (replace(check, file=name) for check in parts)
        report = replace(
            report,
            subject=f"{report.subject} ({judge.coarsest.name})",
            shape=pairing.x.shape,
            checks=tuple(check for some in rows.values() for check in some),
            unmatched=(*report.unmatched, *unmatched, *judge.unjudged),
        )
        return report, Decoder(judge, head, FLOAT32) if has_head and head.levels else None

    def _walk(
        self, maps: Mapping[Op, list[Map]], ends: list[Op], last: Precision
    ) -> tuple[Judge, list[tuple[Op, Check]]]:
        """The limits allow for a scale for each filter. A port with one for each convolution gets those weights."""
        judge = Judge(self.network, maps, self.tolerance)
        checked = list(judge.walk(self.pairing.x, ends, last))
        if judge.coarsest is not INT8 or self.network.is_int8 or all(check.passed for _, check in checked):
            return judge, checked
        norms, weights = norms_of(self.network.ops), dict[Op, Array]()
        for op in (op for op, precision in judge.precisions.items() if precision is INT8):
            if isinstance(op, Conv | ConvTranspose):
                _, folded = self.constants[f"{op.name}.weight"]
                step = peak(folded) / 127
                weights[op] = unfolded(np.rint(folded / step) * step, norms.get(op))
        other = Judge(self.network, maps, self.tolerance, weights)
        tries = (judge, checked), (other, list(other.walk(self.pairing.x, ends, last)))
        return min(tries, key=lambda one: sum(check.local.error for _, check in one[1] if check.local))

    def _pair(self, x: Array) -> Pairing:
        constants = {name: array for name, (_, array) in self.constants.items()}
        names: dict[str, Sequence[Target]] = {name: [name] for name in constants}
        return Pairing(
            self.arrays, names | _names(self.network) | {"output": self.heads}, self.ops, self.heads, constants, x
        )

    def _pair_at_their_size(self, picture: Any) -> Pairing:
        """Flat bytes of float32 at one size are as many as of int8 at twice that, so only the values can decide."""
        tried = []
        for x in self._inputs(picture):
            tried.append(pairing := self._pair(x))
            if _typical_distance(pairing) < CLOSE:
                break
        return min(tried, key=_typical_distance)

    def _inputs(self, picture: Any) -> Iterator[Array]:
        """The picture at each size under which the most arrays are as large as some map. The one asked for is first."""
        options, x = self.options, input_for(self.model, picture, self.options)
        if isinstance(picture, np.ndarray) and picture.ndim == 4 and picture.dtype.kind == "f":
            yield x
            return
        predictor = Predictor(self.model, options)
        shape = pictures_of(predictor, picture)[0].shape
        choices: dict[Pair, Options] = {x.shape[2:]: options}
        targets = [predictor.size] if options.imgsz else [predictor.size, *((side, side) for side in SIDES)]
        for one in self.arrays:  # An input of any shape states its own size.
            if (given := _as_input(self.network, one.readings[0])) is not None and max(given.shape[2:]) <= SIDES[-1]:
                targets += [given.shape[2:], (max(given.shape[2:]),) * 2]
        for target in (one for one in targets if not (one[0] % predictor.stride or one[1] % predictor.stride)):
            choices.setdefault(target, replace(options, imgsz=target, rect=False))
            canvas = Letterbox.fit(shape, target, predictor.stride).canvas
            choices.setdefault(canvas, replace(options, imgsz=target, rect=True))
        votes = {size: self._fitting(len(x), size) for size in choices}
        for size in [size for size in choices if votes[size] == max(votes.values())][:4]:
            yield x if choices[size] is options else input_for(self.model, picture, choices[size])

    def _fitting(self, batch: int, size: Pair) -> int:
        with contextlib.suppress(ValueError):  # The network cannot run at this size.
            sizes = map_sizes(self.ops, {self.network.input: size})
            counts = {batch * op.channels * math.prod(sides) for op, sides in sizes.items()}
            for head in (head for head in self.heads if head.levels):
                rows = 4 + head.nc + (head.levels[0].extra.channels if head.levels[0].extra else 0)
                counts.add(batch * rows * sum(math.prod(sizes[level.cls]) for level in head.levels))
            return sum(any(array.size in counts for array in one.readings) for one in self.arrays)
        return -1


def _typical_distance(pairing: Pairing) -> float:
    """That of the best quarter of the arrays which depend on the picture. The others may come after a fault."""
    seekers = [one for one in pairing.seekers if not isinstance(pairing.pairs.get(one), str)]
    return float(np.quantile([min(one.distance, 2) for one in seekers] or [0], 0.25))


def _usual_outputs(head: Head) -> Iterator[Op]:
    """What ports that leave the decoding to the CPU often end with, though we have no such ops."""
    for level in head.levels:
        yield Concat(f"{level.box.name}+{level.cls.name}", (level.box, level.cls), level.box.channels + head.nc)
        yield Activate(f"{level.cls.name}.sigmoid", (level.cls,), head.nc, Activation("sigmoid"))


def _names(network: Network) -> dict[str, Sequence[Target]]:
    """Each op's own name, and that of any Conv block or layer that ends with it, as a hook in torch would call it.

    A convolution may have its BatchNorm folded in.
    """
    ops, norms = [network.input, *network.ops], norms_of(network.ops)
    owners: dict[str, Op] = {op.name.removesuffix(".act"): op for op in ops if isinstance(op, Activate)}
    owners |= {f"model.{layer.index}": layer.outputs[0] for layer in network.layers[:-1]}
    owners |= {name: op for op in ops for name in (op.name, f"{op.name}.levels")}
    return {name: [op, norms[op]] if op in norms else [op] for name, op in owners.items()}


def _check_constant(theirs: Map, ours: Array, tolerance: float | None) -> Check:
    """Where ours are integers, the port's must be the same."""
    found, limit = theirs.stored.astype(np.float64), max(theirs.precision.local, ACCUMULATED)
    if ours.dtype.kind != "f":
        theirs, limit = replace(theirs, note=""), 0
    elif theirs.precision is INT8:
        found, limit = theirs.values(), ROUNDED_WEIGHTS
    check = check_map(theirs.name, "constant", found, ours, Scale(relative_error, tolerance or limit, 0))
    return replace(check, note=theirs.note, file=theirs.file)


def _as_detections(dumped: Dumped, head: Head, batch: int) -> Array | None:
    """The array as rows of a box, a score, a class and any extras, if it can be that."""
    width = 6 + (head.levels[0].extra.channels if head.levels and head.levels[0].extra else 0)
    for array in dumped.readings if head.levels else ():
        if array.dtype.kind == "f" and array.size and not array.size % (batch * width):
            rows = array.reshape(batch, -1, width)
            with np.errstate(all="ignore"):
                is_plausible = ((rows[..., 4] >= 0) & (rows[..., 4] <= 1) & (rows[..., 5] % 1 == 0)).all()
            if is_plausible and (array.shape[-1] == width or (array.ndim == 1 and array.any())):
                return rows
    return None


def _as_input(network: Network, array: Array) -> Array | None:
    x = array[None] if array.ndim == 3 else array
    if x.ndim != 4 or network.input.channels not in (x.shape[1], x.shape[3]):
        return None
    return x if x.shape[1] == network.input.channels else x.transpose(0, 3, 1, 2)


def _their_input(network: Network, given: Dumped | None) -> Array:
    if given is None:
        raise ValueError("there is no input.npy: add it, or name the picture that the port was run on")
    if (x := _as_input(network, array := given.readings[0])) is None or x.dtype.kind != "f":
        raise ValueError(
            f"the input must be floats, NCHW or NHWC with {network.input.channels} channels, not {array.dtype} of "
            f"{array.shape}: or name the picture that the port was run on"
        )
    return np.array(checked_input(network, x), np.float32)
