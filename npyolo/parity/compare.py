"""Hold a model to a reference, layer by layer, and name the first place where it goes wrong."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from npyolo.arrays import Array
from npyolo.checks import StrPath
from npyolo.engine.head import candidates
from npyolo.engine.requests import for_head
from npyolo.engine.runner import Runner
from npyolo.graph.network import Layer, Network
from npyolo.graph.ops import Op, in_order
from npyolo.parity.dump import judge_dump
from npyolo.parity.int8 import judge_int8
from npyolo.parity.onnx.export import judge_onnx
from npyolo.parity.references import Outcome, input_for, outcome, run_ops
from npyolo.parity.report import (
    ABSOLUTE,
    FLOAT64,
    LOCAL,
    Check,
    Measure,
    Report,
    Scale,
    decoded_parts,
    relative_error,
    worst,
)
from npyolo.parity.torch_reference import TorchReference
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import Options
from npyolo.web.address import quoted

ARGUMENTS = ("device", "imgsz", "rect", "bits", "int8", "conf", "iou", "max_det", "classes", "agnostic_nms", "nms")
SAMPLED_ANCHORS = 50  # How many anchors pass the threshold at which `predict`'s own plan is checked.


def compare(
    model: Loaded,
    original: Network,
    picture: Any,
    options: Options,
    against: StrPath | Mapping[str, Any],
    tolerance: float | None,
) -> Report:
    """`npyolo.compare`. `original` is the network that the model was quantised from, or else its own."""
    if tolerance is not None and not 0 < tolerance < math.inf:
        raise ValueError(f"tolerance must be a positive number such as 1e-2, not {tolerance!r}")
    if isinstance(against, Mapping):
        return judge_dump(model, against, picture, options, tolerance)
    if against not in ("torch", "numpy") and not Path(against).exists():
        raise ValueError(f"against must be torch, numpy, or a port's file or folder: there is no {quoted(against)}")
    if Path(against).suffix.lower() == ".onnx" and not Path(against).is_dir():
        if model.network.is_int8:
            raise ValueError("an ONNX export is held to the float32 model: give that, and leave out --int8")
        return judge_onnx(model, Path(against), picture, options, tolerance)
    if against not in ("torch", "numpy"):
        return judge_dump(model, Path(against), picture, options, tolerance)
    x = input_for(model, picture, options)
    if model.network.is_int8:
        return judge_int8(model, None if original.is_int8 else original, x, tolerance)
    return _Comparison(model, TorchReference.of(model) if against == "torch" else None, x, tolerance).report()


class _Comparison:
    """One input through the model and through torch, or else NumPy, in both precisions where that means something."""

    def __init__(self, model: Loaded, torch: TorchReference | None, x: Array, tolerance: float | None) -> None:
        self.model, self.torch, self.tolerance = model, torch, tolerance
        self.x = x
        self.local_limit = LOCAL if tolerance is None else tolerance
        self.ours = outcome(model.runner, model.network, x)
        reference = torch.run if torch else partial(outcome, Runner(), model.network)
        self.exact, self.rounded = reference(x.astype(np.float64)), reference(x)
        # A reader's own kernel need only work in float32, and NumPy against itself in float64 would prove nothing.
        plain = model.device == "numpy" and not model.runner.ops and torch
        self.ours64 = outcome(model.runner, model.network, x.astype(np.float64)) if plain else None

    def report(self) -> Report:
        layers = self.model.network.layers
        checks = [self._check_layer(layer) for layer in layers]
        wrong = next((layer for layer, check in zip(layers, checks, strict=True) if not check.passed), None)
        return Report(
            subject=f"{(self.model.weights_file or self.model.path).name} on {self.model.device}",
            against="torch" if self.torch else "numpy",
            shape=self.x.shape,
            checks=(*checks, *self._check_forward(), *self._check_predict()),
            first_wrong_op=self._first_wrong_op(wrong) if wrong else self._wrong_decoding_op(),
        )

    def _check_layer(self, layer: Layer) -> Check:
        def error(maps: Mapping[Op, Array]) -> float:
            return worst(relative_error(maps[op], self.exact.maps[op]) for op in layer.outputs)

        yardstick = error(self.rounded.maps)
        return Check(
            name=f"model.{layer.index}",
            kind=layer.module.kind,
            layer=layer.index,
            accumulated=Scale.of("relative", self.tolerance).measure(error(self.ours.maps), yardstick),
            yardstick=yardstick,
            local=Measure(error(self._run_alone(layer.inputs, layer.outputs, self.exact.maps)), self.local_limit),
            float64=Measure(error(self.ours64.maps), FLOAT64) if self.ours64 else None,
        )

    def _run_alone(self, inputs: Sequence[Op], outputs: Sequence[Op], maps: Mapping[Op, Array]) -> dict[Op, Array]:
        """A piece of the graph on the model's device, fed the reference's maps."""
        return run_ops(self.model.runner, {op: maps[op].astype(np.float32) for op in inputs}, outputs)

    def _first_wrong_op(self, layer: Layer) -> str | None:
        """Open up a layer that fails. None means that each op is right, and that only their fusion or sum is not."""
        ops = [op for op in in_order(layer.outputs, layer.inputs) if op not in layer.inputs]
        feeds = {op: self.exact.maps[op] for op in layer.inputs}
        plain = run_ops(Runner(), feeds, ops)
        theirs = self.torch.inside(layer, self.exact.maps) if self.torch else {}  # NumPy fills in the rest.
        ours = self._run_alone(layer.inputs, ops, feeds)
        for op, expected in plain.items():
            if not relative_error(ours[op], theirs.get(op.name, expected)) <= self.local_limit:
                return op.name
        return None

    def _wrong_decoding_op(self) -> str | None:
        """A reader's softmax and sigmoid run after the head's maps, so no layer shows their faults."""
        network, own = self.model.network, self.model.runner.ops
        for name, rows in (("softmax", slice(4)), ("sigmoid", slice(4, 4 + network.head.nc))):
            if name in own and network.head.levels:
                maps = {op: self.exact.maps[op].astype(np.float32) for op in network.head.maps}
                runners = Runner(ops={name: own[name]}), Runner()
                ours, plain = (runner.ask(for_head, maps, network.head, False)[0][0] for runner in runners)
                if not relative_error(ours[:, rows], plain[:, rows]) <= self.local_limit:
                    return f"model.{network.layers[-1].index}.{name}"
        return None

    def _check_forward(self) -> Iterator[Check]:
        """The decoded result of the plan that `forward` runs, in which no map is kept from fusion for our sake."""
        ours, exact, rounded = map(self._parts, (self.ours, self.exact, self.rounded))
        ours64 = self._parts(self.ours64) if self.ours64 else None
        for (name, kind), theirs in exact.items():
            scale = Scale.of(kind, self.tolerance)
            check = scale.check(f"forward: {name}", kind, ours[name, kind], theirs, rounded[name, kind])
            float64 = Measure(relative_error(ours64[name, kind], theirs), FLOAT64) if ours64 else None
            yield replace(check, float64=float64)

    def _parts(self, found: Outcome) -> dict[tuple[str, str], Array]:
        parts = decoded_parts(self.model.network.head, found.output)
        return parts if found.protos is None else {**parts, ("prototypes", "relative"): found.protos}

    def _check_predict(self) -> Iterator[Check]:
        """The plan that `predict` runs, which reads bytes and computes only what the best anchors need."""
        network, head = self.model.network, self.model.network.head
        levels = np.rint(self.x * 255).clip(0, 255)
        if head.task == "classify" or not np.array_equal(levels / np.float32(255), self.x):
            return
        best = self.exact.output[:, 4 : 4 + head.nc].max(axis=1)
        conf = float(np.sort(best)[:, -SAMPLED_ANCHORS:].min())
        bgr = np.ascontiguousarray(levels.astype(np.uint8).transpose(0, 2, 3, 1)[..., ::-1])
        # An anchor that should pass and is missing keeps its zeros, and so fails.
        output = np.zeros_like(self.ours.output)
        due = self.ours.output[:, 4 : 4 + head.nc].max(axis=1) > conf + ABSOLUTE["scores"]
        for index, chosen in enumerate(candidates(self.model.runner, network.input, head, bgr, conf)):
            output[index][:, chosen.anchors], due[index, chosen.anchors] = chosen.values, True
        ours = decoded_parts(head, np.where(due[:, None], output, self.exact.output))
        exact, rounded = (decoded_parts(head, found.output) for found in (self.exact, self.rounded))
        for (name, kind), theirs in exact.items():
            check = Scale.of(kind, self.tolerance).check(
                f"predict: {name}", kind, ours[name, kind], theirs, rounded[name, kind]
            )
            yield replace(check, note=f"{due.sum()} anchors")
