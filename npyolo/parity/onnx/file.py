"""An ONNX file, run in ONNX Runtime on the CPU. This is the one place where the product imports either."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from npyolo.arrays import Array
from npyolo.parity.onnx.graph import Graph, Node

INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
INTEGER_NODES = ("Quantize", "Dequantize", "DynamicQuantize", "QLinear")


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
        integers = any(node.op_type.startswith(INTEGER_NODES) for node in self.graph.nodes)
        self.precision = "int8" if integers else "float16" if halves else "float32"

    def outputs(self, x: Array) -> dict[str, Array]:
        """What the file gives as its user runs it: untouched, and with ONNX Runtime's fusions."""
        with self._libraries():
            return {name: array[:1] for name, array in self._run(self._session, x).items()}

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
                tensors[name] = arrays[name]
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
        """A fixed batch is filled with copies of the picture."""
        batch = x.astype(INPUT_TYPES[self._input.type]).repeat(self.shape[0] or 1, axis=0)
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
