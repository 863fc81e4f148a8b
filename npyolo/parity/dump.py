"""For people who port a model: every map and weight as .npy files, and a verdict on their files of the same names."""

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.filters import fold
from npyolo.engine.runner import Runner
from npyolo.graph.network import Network
from npyolo.graph.ops import Activate, BatchNorm, Conv, ConvTranspose, Op, map_sizes
from npyolo.parity.judge import Judge
from npyolo.parity.maps import FLOAT32, INT8, Map, precision_of
from npyolo.parity.references import decoded, decoded_from, input_for, run_ops
from npyolo.parity.report import ACCUMULATED, Check, Report, Scale, check_map, cosine, relative_error
from npyolo.parity.results import Decoder
from npyolo.predict.forward import checked_input
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import Options
from npyolo_convert.atomic import atomic_write

INDEX = "trace.json"


def write_dump(model: Loaded, folder: Path, picture: Any, options: Options) -> int:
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
    for constants in _constants(network).values():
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


def judge_dump(model: Loaded, folder: Path, picture: Any, options: Options, tolerance: float | None) -> Report:
    """Hold the .npy files of a folder to the NumPy reference in float64, in the order in which they are computed."""
    network = model.network
    files = {
        path.name: path for path in sorted(folder.iterdir()) if path.suffix.lower() == ".npy" and path.name[0] != "."
    }
    if picture is None:
        x = _their_input(network, files.pop("input.npy", None), folder)
    else:
        x = input_for(model, picture, options)
        if (
            "input.npy" in files
            and (size := _their_input(network, files["input.npy"], folder).shape[2:]) != x.shape[2:]
        ):
            x = _input_of_size(model, picture, options, size)
    if not files:
        raise ValueError(f"{folder} holds no .npy file to judge: `npyolo trace` shows their names")

    ops, norms = network.ops, _norms(network.ops)
    shapes = {op: (len(x), op.channels, *size) for op, size in map_sizes(ops, {network.input: x.shape[2:]}).items()}
    exact = run_ops(Runner().bare(), {network.input: x}, ops) | {network.input: x}
    exact_output = decoded(Runner().bare(), network, x)[0]
    rows: dict[Op | None, list[Check]] = {op: [] for op in (*shapes, None)}
    maps: dict[Op, list[Map]] = {}
    for op, constants in _constants(network).items():
        for name, ours in constants.items():
            if path := files.pop(file_of(name), None):
                rows[op].append(_check_constant(name, _open(path), ours, tolerance))
    for op, names in _names(network, [network.input, *ops]).items():
        for name in (*names, *([f"{op.name}.levels"] if op.grid else [])):
            if not (path := files.pop(file_of(name), None)):
                continue
            array, grid = _open(path), op.grid if name.endswith(".levels") else None
            if array.dtype.kind != "f" and not grid:
                raise ValueError(f"{path} holds {array.dtype}: save real values as floats, dequantised if need be")
            readings = [
                (one, stored, note)
                for one in (op, *([norms[op]] if op in norms else []))
                for note, stored in _layouts(array, shapes[op]).items()
            ]
            if not readings:
                maps.setdefault(op, []).append(Map(name, array, FLOAT32))
                continue
            one, stored, note = max(readings, key=lambda reading: cosine(reading[1], exact[reading[0]]))
            note = ", ".join(filter(None, [note, "with BatchNorm folded in" * (one is not op)]))
            step, zero = (grid.step[:, None, None], grid.zero[:, None, None]) if grid else (None, 0)
            maps.setdefault(one, []).append(
                Map(name, stored, INT8 if op.grid else precision_of(array), step, zero, note)
            )
    output = _open(files.pop("output.npy")) if "output.npy" in files else None
    last = FLOAT32 if output is None else precision_of(output)
    judge = Judge(network, maps, tolerance)
    for op, check in judge.walk(x, [] if output is None else network.head.maps, last):
        rows[op].append(check)
    if output is not None:
        layouts = _layouts(output, exact_output.shape).values()
        found = min(layouts, key=lambda one: relative_error(one, exact_output), default=None)
        if found is None:
            rows[None].append(check_map("output", "decoded", output, exact_output, Scale.of("relative", None)))
        else:
            rows[None] += Decoder(judge, network.head, last).all_anchors("output", found)
    checks = tuple(check for some in rows.values() for check in some)
    wrong = next((check.name for check in checks if not check.passed), None)
    unmatched = tuple(f"{name} matches no op, weight or result of this model" for name in files)
    return Report(str(folder), "numpy", x.shape, checks, wrong, unmatched)


def _check_constant(name: str, array: Array, ours: Array, tolerance: float | None) -> Check:
    """Integers must be ours exactly."""
    limit = 0 if ours.dtype.kind != "f" else max(precision_of(array).local, ACCUMULATED)
    scale = Scale(relative_error, tolerance or limit, 0)
    readings = _layouts(array, ours.shape) or {"": array}
    checks = [(check_map(name, "constant", theirs, ours, scale), note) for note, theirs in readings.items()]
    return min((replace(check, note=check.note or note) for check, note in checks), key=lambda c: c.accumulated.error)


def _norms(ops: list[Op]) -> dict[Op, BatchNorm]:
    """The BatchNorm that follows each convolution, where one does."""
    return {op.inputs[0]: op for op in ops if isinstance(op, BatchNorm) and isinstance(op.inputs[0], Conv)}


def _constants(network: Network) -> dict[Op, dict[str, Array]]:
    """Each op's folded weights, and in int8 its scales and its grid."""
    ops, norms = [network.input, *network.ops], _norms(network.ops)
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


def _names(network: Network, ops: list[Op]) -> dict[Op, list[str]]:
    """Each op's own name, and that of any Conv block or layer that ends with it, as a hook in torch would call it."""
    owners: dict[str, Op] = {op.name.removesuffix(".act"): op for op in ops if isinstance(op, Activate)}
    owners |= {f"model.{layer.index}": layer.outputs[0] for layer in network.layers[:-1]}
    owners |= {op.name: op for op in ops}
    names: dict[Op, list[str]] = {op: [] for op in ops}
    for name, op in owners.items():
        names.setdefault(op, []).append(name)
    return names


def _describe(op: Op, output: Array) -> dict[str, Any]:
    values = {field.name: getattr(op, field.name) for field in fields(op) if field.name not in ("name", "inputs")}
    settings: dict[str, Any] = {key: value for key, value in values.items() if isinstance(value, int | float | tuple)}
    if isinstance(op, Activate):
        settings |= {"function": op.function.kind, "slope": op.function.slope}
    stored = {"stored": "uint8"} if op.grid else {}
    inputs = [source.name for source in op.inputs]
    return {"name": op.name, "op": type(op).__name__, "inputs": inputs, "shape": output.shape, **settings, **stored}


def _open(path: Path) -> Array:
    """The file's numbers, mapped and not read, so that a header cannot ask for memory."""
    try:
        array: Array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"{path} is not a .npy file of numbers: {error}") from error
    if array.dtype.kind not in "fiu":
        raise ValueError(f"{path} holds {array.dtype}, not numbers")
    return array


def _their_input(network: Network, path: Path | None, folder: Path) -> Array:
    if path is None:
        raise ValueError(f"{folder} has no input.npy: add it, or name the picture that the port was run on")
    array = _open(path)
    x = array[None] if array.ndim == 3 else array
    if x.ndim != 4 or network.input.channels not in (x.shape[1], x.shape[3]):
        raise ValueError(f"{path} must be NCHW or NHWC with {network.input.channels} channels, not {array.shape}")
    return np.array(checked_input(network, x if x.shape[1] == network.input.channels else x.transpose(0, 3, 1, 2)))


def _input_of_size(model: Loaded, picture: Any, options: Options, size: tuple[int, ...]) -> Array:
    """The picture as `predict` gives it at some `imgsz`, or else padded to a fixed size, as an export takes it."""
    x = input_for(model, picture, replace(options, imgsz=max(size), rect=True))
    return x if x.shape[2:] == size else input_for(model, picture, replace(options, imgsz=size, rect=False))


def _layouts(array: Array, shape: tuple[int, ...]) -> dict[str, Array]:
    """Each way to read a port's array as one of `shape`, whose channels come first. Axes of length 1 are optional."""

    def fits(layout: tuple[int, ...]) -> bool:
        return [n for n in array.shape if n != 1] == [n for n in layout if n != 1]

    layouts = {"": array.reshape(shape)} if fits(shape) else {}
    if len(shape) > 2 and fits(last := (shape[0], *shape[2:], shape[1])):
        layouts["channels last"] = np.moveaxis(array.reshape(last), -1, 1)
    return layouts
