"""An ONNX file, run in ONNX Runtime on the CPU. This is the one place where the product imports either."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from npyolo.arrays import Array
from npyolo.parity.maps import FLOAT16, FLOAT32, INT8, Precision
from npyolo.parity.onnx.graph import Graph, Node

INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
ROUNDING_NODES = ("Quantize", "DynamicQuantize", "QLinear")


class OnnxFile:
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise FileNotFoundError(f"no such ONNX file: {path}")
        self.path = path
        with self._libraries() as (onnx, runtime):
            self._model = onnx.load(os.fspath(path), format="protobuf")
            self._session = self._start(runtime, self._model, optimised=True)  # It also refuses a graph with a cycle.
        inputs, graph = self._session.get_inputs(), self._model.graph
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in INPUT_TYPES:
            takes = " and ".join(f"{one.type} of {one.shape}" for one in inputs)
            raise ValueError(f"{path.name} takes {takes}: compare needs one float input, NCHW and in 0..1")
        self._input = inputs[0]
        self.shape = tuple(side if isinstance(side, int) and side > 0 else None for side in self._input.shape)
        self.graph = Graph(
            [Node(n.name, n.op_type, tuple(n.input), tuple(n.output)) for n in graph.node], self._input.name
        )
        halves = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in graph.initializer)
        self._floats = FLOAT16 if halves else FLOAT32
        integers = any(node.op_type.startswith((*ROUNDING_NODES, "Dequantize")) for node in self.graph.nodes)
        self.precision = INT8 if integers else self._floats

    def precision_after(self, tensors: Collection[str]) -> Precision:
        """That of what is computed from these tensors. Most int8 files decode in floats."""
        nodes = self.graph.after(tensors or [self.graph.input])
        return INT8 if any(node.op_type.startswith(ROUNDING_NODES) for node in nodes) else self._floats

    def outputs(self, x: Array) -> dict[str, Array]:
        """What the file gives as its user runs it: untouched, and with ONNX Runtime's fusions."""
        for output in self._session.get_outputs():
            if not output.type.startswith("tensor("):
                raise ValueError(f"{self.path.name} gives {output.name} as a {output.type}: compare judges tensors")
        with self._libraries():
            return {name: np.atleast_1d(array) for name, array in self._run(self._session, x).items()}

    def tensors(self, x: Array, names: Collection[str]) -> dict[str, Array]:
        """Tensors from inside the graph, as floats. An integer one whose scale is not known is left out."""
        wanted = {*names, *(extra for name in names for extra in self.graph.quantisation(name))}
        with self._libraries() as (onnx, runtime):
            opened = onnx.ModelProto()
            opened.CopyFrom(self._model)
            wanted -= {output.name for output in opened.graph.output}
            opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(wanted))
            arrays = self._run(self._start(runtime, opened, optimised=False), x)
        tensors = {}
        for name in names:
            if arrays[name].dtype.kind == "f":
                tensors[name] = np.atleast_1d(arrays[name])
            elif settings := self.graph.quantisation(name):
                scale, zero, *_ = *(arrays[setting] for setting in settings), 0
                tensors[name] = ((arrays[name].T.astype(np.float32) - zero) * scale).T  # Filters may each have a scale.
        return tensors

    def _start(self, runtime: Any, model: Any, optimised: bool) -> Any:
        settings = runtime.SessionOptions()
        settings.log_severity_level = 4  # An error is raised as well as logged.
        if not optimised:
            settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return runtime.InferenceSession(model.SerializeToString(), settings, providers=["CPUExecutionProvider"])

    def _run(self, session: Any, x: Array) -> dict[str, Array]:
        batch = x.astype(INPUT_TYPES[self._input.type])
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, {self._input.name: batch}), strict=True))

    @contextmanager
    def _libraries(self) -> Iterator[tuple[Any, Any]]:
        """The two, told to report nothing to their makers. Their errors share no class but Exception."""
        with mock.patch.dict(os.environ, ORT_DISABLE_TELEMETRY="1"):
            try:
                import onnx
                import onnxruntime
            except ImportError as error:
                raise ImportError("comparing with an ONNX file needs `pip install onnx onnxruntime`") from error
            try:
                yield onnx, onnxruntime
            except (MemoryError, OSError):
                raise
            except Exception as error:
                raise ValueError(f"ONNX Runtime cannot run {self.path}: {error}") from error
