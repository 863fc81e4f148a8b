"""Judge a user's ONNX export, op by op, against the NumPy reference of the checkpoint that it was made from."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.filters import fold
from npyolo.engine.runner import Runner
from npyolo.graph.network import Head, Network
from npyolo.graph.ops import BatchNorm, Conv, ConvTranspose, Op, in_order
from npyolo.parity.maps import LIMITS, Limits, check_map
from npyolo.parity.onnx.file import OnnxFile
from npyolo.parity.onnx.outputs import check_outputs
from npyolo.parity.onnx.pairing import Pair, pair_ops
from npyolo.parity.references import input_for
from npyolo.parity.report import Check, Measure, Report, relative_error
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import Options
from npyolo.vision.letterbox import image_size


def judge_onnx(model: Loaded, path: Path, picture: Any, options: Options, tolerance: float | None) -> Report:
    file, network = OnnxFile(path), model.network
    limits = LIMITS[file.precision].with_tolerance(tolerance)
    if picture is None and file.precision == "int8":
        raise ValueError(f"{path.name} is int8, so its ranges suit only pictures like its own: name one to compare on")
    x = _input(model, file, picture, options)
    pairs = pair_ops(network, file.graph)
    head = _exported_head(network, pairs)
    ops = in_order([*(op for layer in network.layers[:-1] for op in layer.outputs), *head.maps])[1:]
    pairs = {op: pairs[op] for op in ops if op in pairs}
    tensors = file.tensors(x, {tensor for pair in pairs.values() for tensor in pair.tensors})
    pairs = {op: pair for op, pair in pairs.items() if pair.output in tensors}

    walk = _Walk(network.input, x, tensors, limits)
    checks = list(walk.checks(ops, pairs, keep=head.maps))
    wrong = next((check.name for check in checks if not check.passed), None)
    results, unjudged = check_outputs(file.outputs(x), head, walk.exact, walk.rounded, limits)
    covered = {one for op, pair in pairs.items() for one in (op, pair.first)}
    missing = [op.name for op in ops if op not in covered]
    notes = [f"Not paired: {', '.join(missing[:6])}{', ...' * (len(missing) > 6)}"] if missing and covered else []
    return Report(
        subject=f"{path.name} ({file.precision})",
        against="numpy",
        shape=x.shape,
        checks=(*checks, *results),
        first_wrong_op=wrong,
        paired=(len(covered), len(ops)),
        notes=(*notes, *unjudged, str(limits)),
    )


def _input(model: Loaded, file: OnnxFile, picture: Any, options: Options) -> Array:
    """One picture, at the size that the file fixes, if it does."""
    _, channels, height, width = file.shape
    if channels not in (None, model.network.input.channels):
        raise ValueError(f"{file.path.name} takes {file.shape}, not NCHW with {model.network.input.channels} channels")
    if height or width:
        size = image_size(options.imgsz or model.checkpoint.imgsz, model.network.stride)
        fixed = height or size[0], width or size[1]
        if options.imgsz is not None and size != fixed:
            raise ValueError(f"{file.path.name} takes only {fixed[0]}x{fixed[1]}: leave out imgsz")
        options = replace(options, imgsz=fixed, rect=False)
    return input_for(model, picture, options)[:1]


def _exported_head(network: Network, pairs: Mapping[Op, Pair]) -> Head:
    """YOLO26 has two sets of branches, and an export keeps one."""
    other = network.one2one
    return other if other and any(level.cls in pairs for level in other.levels) else network.head


class _Walk:
    """The reference, one op at a time, so that only the maps that are still needed take memory."""

    def __init__(self, source: Op, x: Array, tensors: Mapping[str, Array], limits: Limits) -> None:
        self.tensors, self.limits, self.runner = tensors, limits, Runner()
        self.exact, self.rounded = {source: x.astype(np.float64)}, {source: x}
        self.theirs = dict(self.exact)  # The export's maps. Where it has none, what ours makes of its earlier ones.

    def checks(self, ops: list[Op], pairs: Mapping[Op, Pair], keep: list[Op]) -> Iterator[Check]:
        last_reader = {source: op for op in ops for source in op.inputs}
        inputs = {pair.first: pair.reads for pair in pairs.values()}
        feeds: dict[Op, Array] = {}
        for op in ops:
            for maps in (self.exact, self.rounded):
                [maps[op]] = self.runner.run({source: maps[source] for source in op.inputs}, [op])
            if op not in pairs or pairs[op].first is op:  # A folded BatchNorm comes right after its convolution.
                reads = inputs.get(op, {})
                feeds = {source: self._tensor(reads.get(source), self.theirs[source]) for source in op.inputs}
            if op in pairs:
                yield self._check(op, pairs[op], feeds)
            elif op not in inputs:
                [self.theirs[op]] = self.runner.run(feeds, [op])
            for source in {source for source in op.inputs if last_reader[source] is op and source not in keep}:
                for maps in (self.exact, self.rounded, self.theirs):
                    maps.pop(source, None)

    def _check(self, op: Op, pair: Pair, feeds: Mapping[Op, Array]) -> Check:
        first, limits = pair.first, self.limits
        computed, stored = (_as_map(self.tensors[name]) for name in (pair.output, pair.stored))
        check = check_map(first.name, type(first).__name__, stored, self.exact[op], limits, self.rounded[op])
        local = op
        if limits.weights and pair.weights and isinstance(first, Conv | ConvTranspose):
            # Rounded weights are judged by themselves and then used, or their rounding would hide other faults.
            weight, bias = (
                fold(first, op) if isinstance(first, Conv) and isinstance(op, BatchNorm) else (first.weight, first.bias)
            )
            theirs = self.tensors[pair.weights]
            check = replace(check, weights=Measure(relative_error(theirs, weight), limits.weights))
            local = replace(first, weight=theirs, bias=bias) if theirs.shape == weight.shape else op
        [alone] = self.runner.run(feeds, [local])
        alone = alone.clip(computed.min(), computed.max()) if pair.clips else alone  # That shows as accumulated noise.
        self.theirs[op] = self._tensor(pair.output, alone)
        check = replace(check, local=Measure(relative_error(computed, alone), limits.local))
        return check if check.passed else replace(check, note=", ".join(filter(None, (pair.output, check.note))))

    def _tensor(self, name: str | None, ours: Array) -> Array:
        """The export's map, unless it cannot take the place of ours."""
        theirs = _as_map(self.tensors.get(name or "", ours))
        return theirs.astype(np.float64) if theirs.shape == ours.shape else ours


def _as_map(tensor: Array) -> Array:
    """That of the batch's first picture. A classifier's logits have no height and width."""
    return tensor[:1, :, None, None] if tensor.ndim == 2 else tensor[:1]
