"""For people who port a model: every map and weight as a .npy file."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.filters import fold
from npyolo.engine.runner import Runner
from npyolo.graph.network import Network
from npyolo.graph.ops import Activate, BatchNorm, Conv, ConvTranspose, Op
from npyolo.parity.references import decoded_from, input_for, run_ops
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import Options
from npyolo_convert.atomic import atomic_write

INDEX = "trace.json"


def write_trace(model: Loaded, folder: Path, picture: Any, options: Options) -> int:
    """Write the input, every op's output, the folded weights and the decoded result. Returns how many arrays."""
    if folder.exists() and any(folder.iterdir()) and not (folder / INDEX).is_file():
        raise FileExistsError(f"{folder} holds files that are not a trace: name a new or an empty folder")
    network = model.network
    x = input_for(model, picture, options)
    ops = network.ops
    maps = run_ops(model.runner.bare(), {network.input: x}, ops) | {network.input: x}
    output, _ = decoded_from(Runner(), {op: maps[op] for op in network.head.maps}, network.head)
    arrays = {op.name: maps[op] for op in (network.input, *ops)} | {"output": output}
    arrays |= {f"{op.name}.levels": op.grid.levels(maps[op])[0] for op in maps if op.grid}
    for constants in constants_of(network).values():
        arrays.update(constants)
    folder.mkdir(parents=True, exist_ok=True)
    # The index goes first, so that an interrupted trace can be run again.
    with atomic_write(folder / INDEX) as file:
        file.write(json.dumps([_describe(op, maps[op]) for op in ops], indent=1).encode())
    for name, array in arrays.items():
        with atomic_write(folder / file_of(name)) as file:
            np.save(file, np.ascontiguousarray(array))
    return len(arrays)


def file_of(name: str) -> str:
    """The file for a name. Names come from the checkpoint, so they must not be able to spell a path."""
    return quote(name, safe="") + ".npy"


def norms_of(ops: list[Op]) -> dict[Op, BatchNorm]:
    """The BatchNorm that follows each convolution, where one does."""
    return {op.inputs[0]: op for op in ops if isinstance(op, BatchNorm) and isinstance(op.inputs[0], Conv)}


def constants_of(network: Network) -> dict[Op, dict[str, Array]]:
    """Each op's folded weights, and in int8 its scales and its grid."""
    ops, norms = [network.input, *network.ops], norms_of(network.ops)
    weights: dict[Op, dict[str, Array]] = {
        op: {f"{op.name}.step": op.grid.step, f"{op.name}.zero": op.grid.zero} if op.grid else {} for op in ops
    }
    for op in ops:
        if isinstance(op, Conv):
            weight, bias = fold(op, norms.get(op))
            weight = np.asarray(weight)
        elif isinstance(op, ConvTranspose):
            weight = op.weight.astype(np.float32) if op.scale is None else op.weight
            bias = np.zeros(op.channels, np.float32) if op.bias is None else op.bias.astype(np.float32)
        else:
            continue
        weights[op] |= {f"{op.name}.weight": weight, f"{op.name}.bias": bias}
        if op.scale is not None:
            weights[op][f"{op.name}.scale"] = op.scale
    return weights


def _describe(op: Op, output: Array) -> dict[str, Any]:
    values = {field.name: getattr(op, field.name) for field in fields(op) if field.name not in ("name", "inputs")}
    settings: dict[str, Any] = {key: value for key, value in values.items() if isinstance(value, int | float | tuple)}
    if isinstance(op, Activate):
        settings |= {"function": op.function.kind, "slope": op.function.slope}
    stored = {"stored": "uint8"} if op.grid else {}
    inputs = [source.name for source in op.inputs]
    return {"name": op.name, "op": type(op).__name__, "inputs": inputs, "shape": output.shape, **settings, **stored}
