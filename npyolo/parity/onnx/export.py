"""Judge a user's ONNX export, op by op, against the NumPy reference of the checkpoint that it was made from."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.filters import fold
from npyolo.graph.network import Head, Network
from npyolo.graph.ops import BatchNorm, Conv, ConvTranspose, Op, in_order
from npyolo.parity.judge import Judge, unfolded
from npyolo.parity.maps import Map
from npyolo.parity.onnx.file import OnnxFile
from npyolo.parity.onnx.pairing import Pair, pair_ops
from npyolo.parity.references import input_for
from npyolo.parity.report import ROUNDED_WEIGHTS, Measure, Report, relative_error
from npyolo.parity.results import Decoder
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import Options
from npyolo.predict.predictor import Predictor
from npyolo.vision.letterbox import image_size


def judge_onnx(model: Loaded, path: Path, picture: Any, options: Options, tolerance: float | None) -> Report:
    file, network = OnnxFile(path), model.network
    if picture is None and file.precision.name == "int8":
        raise ValueError(f"{path.name} is int8, so its ranges suit only pictures like its own: name one to compare on")
    x = _input(model, file, picture, options)
    pairs = pair_ops(network, file.graph)
    head = _exported_head(network, pairs)
    ops = in_order(head.maps)[1:]
    fused = file.outputs(x)
    tensors = file.tensors(x, {*fused, *(name for pair in pairs.values() for name in pair.tensors)})
    pairs = {op: pair for op, pair in pairs.items() if op in ops and pair.stored in tensors}
    covered = {one for op, pair in pairs.items() for one in (op, pair.first)}

    maps = {op: [Map(pair.first.name, _as_map(tensors[pair.stored]), file.precision)] for op, pair in pairs.items()}
    weights = {op: tensors[pair.weights] for op, pair in pairs.items() if pair.weights in tensors}
    reads = {pair.first: _as_map(tensors[pair.reads]) for pair in pairs.values() if pair.reads in tensors}
    filters = {op: _folded(pairs[op].first, op) for op in weights}
    rounded = {pairs[op].first: unfolded(w, op) for op, w in weights.items() if w.shape == filters[op].shape}
    judge = Judge(network, maps, tolerance, rounded, reads)
    checks = []
    for op, check in judge.walk(x, head.maps):
        check = replace(check, kind=type(pairs[op].first).__name__)
        if op in weights:
            error = relative_error(weights[op], filters[op])
            check = replace(check, weights=Measure(error, tolerance or ROUNDED_WEIGHTS))
        checks.append(check if check.passed else replace(check, note=pairs[op].output))

    precision = file.precision_after([pairs[op].stored for op in head.maps if op in maps and op is not head.protos])
    decoder, unmatched = Decoder(judge, head, precision, is_exact=True), list[str]()
    whole, judged = decoder.results[0].shape, {file.graph.origin(pairs[op].stored): op for op in maps}
    rule = replace(Predictor(model, options).rule, one2one=head is network.one2one)
    for name, array in fused.items():
        found, known = tensors.get(name, array), judged.get(file.graph.origin(name))
        if head.protos and array.shape == judge.runs[head.protos].exact.shape:
            known = head.protos
        if known and known in judge.runs and _as_map(array).shape == judge.runs[known].exact.shape:
            runs, title = judge.runs[known], f"{name}: {'prototypes' if known is head.protos else known.name}"
            local = judge.local("relative", _as_map(found), runs, file.precision, file.precision.local)
            checks.append(replace(judge.accumulated(title, "relative", _as_map(array), runs), local=local))
        elif array.shape == whole:
            checks += decoder.all_anchors(name, found, array)
        elif array.ndim == 3 and array.swapaxes(1, 2).shape == whole:
            checks += decoder.all_anchors(name, found.swapaxes(1, 2), array.swapaxes(1, 2))
        elif decoder.takes_as_detections(array):
            checks += decoder.detections(name, found, array, rule)
        elif known is None:
            unmatched.append(f"The output {name}, of {array.shape}, is no map, decoded result or list of detections")
    missing = [op.name for op in ops if op not in covered]
    notes = [f"Not paired: {', '.join(missing[:6])}{', ...' * (len(missing) > 6)}"]
    return Report(
        subject=f"{path.name} ({file.precision.name})",
        against="numpy",
        shape=x.shape,
        checks=tuple(checks),
        first_wrong_op=next((check.name for check in checks if not check.passed), None),
        unmatched=(*unmatched, *judge.unjudged),
        paired=(len(covered), len(ops)),
        notes=tuple(notes) if missing and covered else (),
    )


def _input(model: Loaded, file: OnnxFile, picture: Any, options: Options) -> Array:
    """The pictures at the size that the file fixes, if it does. Shifted copies fill a fixed batch."""
    batch, channels, height, width = file.shape
    if channels not in (None, model.network.input.channels):
        raise ValueError(f"{file.path.name} takes {file.shape}, not NCHW with {model.network.input.channels} channels")
    if height or width:
        size = image_size(options.imgsz or model.checkpoint.imgsz, model.network.stride)
        fixed = height or size[0], width or size[1]
        if options.imgsz is not None and size != fixed:
            raise ValueError(f"{file.path.name} takes only {fixed[0]}x{fixed[1]}: leave out imgsz")
        options = replace(options, imgsz=fixed, rect=False)
    x = input_for(model, picture, options)
    if len(x) > (batch or len(x)):
        raise ValueError(f"{file.path.name} takes a batch of {batch}, not {len(x)}: compare the pictures in turn")
    return np.stack([np.roll(x[slot % len(x)], slot // len(x), axis=2) for slot in range(batch or len(x))])


def _exported_head(network: Network, pairs: Mapping[Op, Pair]) -> Head:
    """YOLO26 has two sets of branches, and an export keeps one."""
    other = network.one2one
    return other if other and any(level.cls in pairs for level in other.levels) else network.head


def _folded(conv: Op, last: Op) -> Array:
    assert isinstance(conv, Conv | ConvTranspose)
    return np.asarray(fold(conv, last)[0] if isinstance(conv, Conv) and isinstance(last, BatchNorm) else conv.weight)


def _as_map(tensor: Array) -> Array:
    """A classifier's logits have no height and width."""
    return tensor[:, :, None, None] if tensor.ndim == 2 else tensor
