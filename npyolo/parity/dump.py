"""For people who port a model: every map and weight as .npy files, and a verdict on their files of the same names."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.filters import fold
from npyolo.engine.runner import Runner
from npyolo.graph.network import Network
from npyolo.graph.ops import Activate, BatchNorm, Conv, ConvTranspose, Op
from npyolo.parity.references import decoded, input_for, run_ops
from npyolo.parity.report import Check, Report, Scale, cosine, decoded_parts, relative_error
from npyolo.predict.forward import checked_input
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import Options
from npyolo_convert.atomic import atomic_write

INDEX = "trace.json"
PRECISIONS = (np.float64, np.float32)  # The reference, and its yardstick.


def write_dump(model: Loaded, folder: Path, picture: Any, options: Options) -> int:
    """Write the input, every op's output, the folded weights and the decoded result. Returns how many arrays."""
    if folder.exists() and any(folder.iterdir()) and not (folder / INDEX).is_file():
        raise FileExistsError(f"{folder} holds files that are not a trace: name a new or an empty folder")
    network = model.network
    x = input_for(model, picture, options)
    ops = network.ops
    runner = model.runner.bare()
    maps = run_ops(runner, {network.input: x}, ops) | {network.input: x}
    arrays = {op.name: maps[op] for op in (network.input, *ops)} | {"output": decoded(runner, network, x)[0]}
    for op in maps:
        if grid := op.grid:
            parts: dict[str, Array] = {"levels": grid.levels(maps[op])[0], "step": grid.step, "zero": grid.zero}
            arrays |= {f"{op.name}.{part}": array for part, array in parts.items()}
    for weights in _weights(ops).values():
        arrays.update(weights)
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
    for file in list(files) if network.is_int8 else ():  # A port is judged by its values.
        if file.removesuffix(".npy").endswith((".levels", ".step", ".zero", ".weight", ".scale")):
            del files[file]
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

    ops = network.ops
    norms, weights = _norms(ops), _weights(ops)
    names = {op: [name for name in found if file_of(name) in files] for op, found in _names(network, ops).items()}
    dumped = [op for op in ops if names[op]]
    wanted = [*dumped, *(norms[op] for op in dumped if op in norms)]
    exact, rounded = (run_ops(Runner().bare(), {network.input: x.astype(dtype)}, wanted) for dtype in PRECISIONS)

    def judge(name: str, kind: str, readings: Mapping[str, tuple[Array, Array]]) -> Iterator[Check]:
        if path := files.pop(file_of(name), None):
            yield _judge(name, kind, _open(path), readings, Scale.of("relative", tolerance))

    checks = list(judge("input", "Input", {"": (x, x)}))
    for op in ops:
        for name, array in weights.get(op, {}).items():
            checks += judge(name, "folded weights", {"": (array, array)})
        for name in names[op]:
            readings = {"": (exact[op], rounded[op])}
            if op in norms:
                readings["with BatchNorm folded in"] = (exact[norms[op]], rounded[norms[op]])
            checks += judge(name, type(op).__name__, readings)
    if path := files.pop("output.npy", None):
        checks += _judge_output(network, x, _open(path), tolerance)
    wrong = next((check.name for check in checks if not check.passed), None)
    return Report(str(folder), "numpy", x.shape, tuple(checks), wrong, unmatched=tuple(files))


def _norms(ops: list[Op]) -> dict[Op, BatchNorm]:
    """The BatchNorm that follows each convolution, where one does."""
    return {op.inputs[0]: op for op in ops if isinstance(op, BatchNorm) and isinstance(op.inputs[0], Conv)}


def _weights(ops: list[Op]) -> dict[Op, dict[str, Array]]:
    norms = _norms(ops)
    weights: dict[Op, dict[str, Array]] = {}
    for op in ops:
        if isinstance(op, Conv):
            weight, bias = fold(op, norms.get(op))
            weight = np.asarray(weight)
        elif isinstance(op, ConvTranspose):
            weight = op.weight.astype(np.float32) if op.scale is None else op.weight
            bias = np.zeros(op.channels, np.float32) if op.bias is None else op.bias.astype(np.float32)
        else:
            continue
        weights[op] = {f"{op.name}.weight": weight, f"{op.name}.bias": bias}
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
    if array.dtype.kind != "f":
        raise ValueError(f"{path} holds {array.dtype}: save real values as floats, dequantised if need be")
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


def _judge(name: str, kind: str, array: Array, readings: Mapping[str, tuple[Array, Array]], scale: Scale) -> Check:
    """The best of the ways to read an array: the shape of an 80x80 map with 80 channels does not tell its layout."""
    checks = []
    for reading, (exact, rounded) in readings.items():
        for layout, theirs in _layouts(array, exact.shape).items():
            check, note = scale.check(name, kind, theirs, exact, rounded), ", ".join(filter(None, (layout, reading)))
            checks.append(replace(check, cosine=cosine(theirs, exact), note=note))
    if checks:
        return min(checks, key=lambda check: check.accumulated.error)
    return replace(
        scale.check(name, kind, array, exact, rounded), note=f"its shape is {array.shape}, not {exact.shape}"
    )


def _judge_output(network: Network, x: Array, array: Array, tolerance: float | None) -> Iterator[Check]:
    exact, rounded = (decoded(Runner().bare(), network, x.astype(dtype))[0] for dtype in PRECISIONS)
    theirs = min(_layouts(array, exact.shape).values(), key=lambda a: relative_error(a, exact), default=None)
    if theirs is None:
        yield _judge("output", "decoded", array, {"": (exact, rounded)}, Scale.of("relative", tolerance))
        return
    parts, exact_parts, rounded_parts = (decoded_parts(network.head, output) for output in (theirs, exact, rounded))
    for (name, kind), part in parts.items():
        readings = {"": (exact_parts[name, kind], rounded_parts[name, kind])}
        yield _judge(f"output: {name}", kind, part, readings, Scale.of(kind, tolerance))
