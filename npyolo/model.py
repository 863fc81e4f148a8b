"""The YOLO class: a network, the device that runs it, and all that can be asked of the two."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, overload

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.checks import StrPath, check_flag, suggestion
from npyolo.engine.head import forward, raw_maps
from npyolo.engine.runner import Runner
from npyolo.graph.network import Task
from npyolo.hub import find_model
from npyolo.media.sources import Frames, OnError
from npyolo.net.opening import network_of
from npyolo.predict.callbacks import Callbacks
from npyolo.predict.folders import Runs
from npyolo.predict.forward import checked_input, embeddings, trace
from npyolo.predict.idioms import Device, PredictorView, check_task
from npyolo.predict.job import Job
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import DECLARED, Options, is_argument
from npyolo.predict.predictor import Predictor
from npyolo.results.results import Results
from npyolo.results.tensor import as_tensor
from npyolo.track.tracks import TrackStore
from npyolo.vision.letterbox import GREY, image_size
from npyolo_convert import Checkpoint, load, save
from npyolo_convert.archive import Source, contents, name_of
from npyolo_convert.npz import QUANTIZED
from npyolo_kernels.devices import device_name

if TYPE_CHECKING:
    from typing_extensions import Self

    from npyolo.engine.reference import Functions
    from npyolo.parity.report import Report

NOT_SETTINGS = ("name", "project", "data", "split")  # Arguments whose names people also use for notes of their own.
LIKE_SETTINGS = {name.partition("_")[0] for name in DECLARED["track"]} | {"confidence", "multi", "args", "trackers"}


class YOLO:
    """A YOLO model, used as Ultralytics' is. Any number of threads may share one.

    model:   a .pt or .npz file, a bundle's folder, an official name such as "yolov8n.pt", or a YAML; or a model
             file's contents, as bytes or a binary file object.
    task:    has no effect, because the network knows its own.
    verbose: whether `predict` prints a line for each picture, unless a call says otherwise.
    device:  "cpu" (the kernels), "numpy" (the plain reference), "cuda" or "cuda:N".
    threads: how many the CPU kernels use; by default one for each core that the process may use.
    nc:      the class count of a network that is built from a YAML.
    ops:     your own functions for all ops of a kind, as in {"conv2d": mine}, or for one, by its checkpoint path.
    """

    device: Device
    threads: int | None
    ops: Functions | None
    metrics: Any = None  # The report of the latest `val`.

    def __init__(
        self,
        model: Source = "yolov8n.pt",
        task: str | None = None,
        verbose: bool = True,
        *,
        device: object = None,
        threads: int | None = None,
        nc: int | None = None,
        ops: Functions | None = None,
    ) -> None:
        data = None if isinstance(model, str | os.PathLike) else contents(model)
        model = name_of(model)
        vars(self).update(device=Device(device_name(device)), threads=threads, ops=ops)
        self.overrides: dict[str, Any] = {"verbose": verbose}  # Defaults for each call's arguments.
        self._said_float32 = False
        self.runs, self.tracks, self.callbacks = Runs(), TrackStore(), Callbacks()
        self.trained = Path(model).suffix.lower() not in (".yaml", ".yml")
        if not self.trained:
            from npyolo.net.config import from_yaml

            self.path = Path(model)
            self._adopt(from_yaml(self.path, nc))
        elif nc is not None:
            raise ValueError(f"nc= is for a network that is built from a YAML, and {model} has its own classes")
        else:
            self.path = find_model(model) if data is None else Path(model)
            self._adopt(load(self.path if data is None else data))
        self.weights_file: Path | None = self.path  # Where the weights are from. None for a state dict.
        check_task(task, self.task, self.path)
        self.overrides["task"] = self.task
        self.runner_for(None)  # Refuse a bad setting now.

    def _adopt(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.network, self.names = checkpoint, network_of(checkpoint), dict(checkpoint.names)
        self._runners: dict[str, Runner] = {}
        self._int8: YOLO | None = None  # For calls with int8=True.

    @property
    def task(self) -> Task:
        return self.network.head.task

    @property
    def is_int8(self) -> bool:
        return self.checkpoint.network.kind == QUANTIZED

    @property
    def runner(self) -> Runner:
        return self.runner_for(None)

    def runner_for(self, device: object) -> Runner:
        """The runner for a device, or for the model's own. Threads that race to make one all get the same."""
        name = self.device if device is None else device_name(device)
        return self._runners.get(name) or self._runners.setdefault(name, self._make_runner(name))

    def _make_runner(self, device: str, **changes: Any) -> Runner:
        if self.is_int8 and device.startswith("cuda"):
            raise ValueError('int8 runs on the CPU only: use device="cpu", or the float32 model on CUDA')
        settings = {"threads": self.threads, "ops": self.ops, **changes}
        return Runner.on(device, self.network.layers[-1].outputs, **settings)

    def loaded(self, device: object = None, int8: bool = False) -> Loaded:
        name, files = device_name(self.device if device is None else device), (self.path, self.weights_file)
        model = self
        if int8 and not self.is_int8:
            model = self._int8 = self._int8 or self.quantize_on([], "cpu")
        return Loaded(model.checkpoint, model.network, self.names, model.runner_for(name), name, *files, self.trained)

    # Pictures in, Results out.

    @overload
    def predict(self, source: Any = None, stream: Literal[False] = False, **arguments: Any) -> list[Results]: ...
    @overload
    def predict(self, source: Any = None, *, stream: Literal[True], **arguments: Any) -> Iterator[Results]: ...
    def predict(self, source: Any = None, stream: bool = False, **arguments: Any) -> Any:
        """One Results for each picture or frame of the source: a list, or with `stream` a lazy generator.

        The source is a file, folder, pattern, URL, camera index, BGR array, Pillow image, torch tensor, or a list.
        The arguments are the fields of `npyolo.predict.options.Options`: conf, iou, imgsz, classes, save and more.
        """
        check_flag("stream", stream)
        return self.callbacks.results(self, self.job("predict", source, arguments), stream)

    __call__ = predict

    def track(
        self, source: Any = None, stream: bool = False, persist: bool | str | None = None, **arguments: Any
    ) -> Any:
        """As `predict`, with `boxes.id` following each object. `persist` keeps the tracks from call to call.

        With several cameras, give each a name: `persist="door"`.
        """
        check_flag("stream", stream)
        return self.callbacks.results(self, self.job("track", source, {"persist": persist, **arguments}), stream)

    def embed(self, source: Any = None, stream: bool = False, embed: Any = None, **arguments: Any) -> Any:
        """A vector for each picture: the mean of each channel of the layers `embed`, or of the last before the head."""
        check_flag("stream", stream)
        vectors = embeddings(self.job("predict", source, arguments), embed)
        return vectors if stream else list(vectors)

    def add_callback(self, event: str, func: Callable[[Any], object]) -> None:
        """Call `func(predictor)` at an event of `predict` and `track`, such as "on_predict_batch_end"."""
        self.callbacks.add(event, func)

    def clear_callback(self, event: str) -> None:
        self.callbacks[event].clear()

    def reset_callbacks(self) -> None:
        self.callbacks = Callbacks()

    def job(self, command: str, source: Any, arguments: Mapping[str, Any], on_error: OnError | None = None) -> Job:
        """A call of `predict` or `track`, checked and ready to run."""
        options = self.options(arguments, command)
        follower = None
        if command == "track":
            from npyolo.track.follower import Follower

            follower = Follower(self.task, self.tracks, options)
        return Job(
            self.loaded(options.device, options.int8),
            self.runs,
            source,
            follower.options if follower else options,
            on_error,
            follower,
        )

    def val(self, data: StrPath | None = None, **arguments: Any) -> Any:
        """Precision, recall and mAP, or a classifier's accuracy, on the data set that `data=` names."""
        from npyolo.measure.val import measure

        options = self.options({"data": data, **arguments}, "val")
        self.metrics = report = measure(self.loaded(options.device, options.int8), options)
        if options.verbose:
            print(report)
        return report

    def options(self, arguments: Mapping[str, Any], command: str = "predict") -> Options:
        """One call's arguments, checked, on top of `overrides`."""
        options = Options.parse(arguments, command, self.overrides)
        if options.half and not self._said_float32:
            self._said_float32 = True
            warnings.warn("half=True has no effect: npyolo runs in float32, or with int8=True in int8", stacklevel=4)
        return options

    def _predictor(self, arguments: Mapping[str, Any]) -> Predictor:
        options = self.options(arguments)
        return Predictor(self.loaded(options.device, options.int8), options)

    def warmup(self, shape: int | Pair | None = None, **arguments: Any) -> Self:
        """Pay a first call's costs now, for frames of that (height, width) and with those arguments of `predict`."""
        predictor = self._predictor(arguments)
        height, width = (shape, shape) if isinstance(shape, int) else (shape or predictor.size)[:2]
        picture = np.full((height, width, predictor.bands), GREY, dtype=np.uint8)
        predictor.predict(list(Frames([picture] * predictor.options.batch, bands=predictor.bands)))
        return self

    # Arrays in, arrays out.

    def preprocess(self, picture: Any, imgsz: int | Sequence[int] | None = None, **arguments: Any) -> Array:
        """The input (1, C, H, W) that `predict` would give the network: float32 RGB in 0..1.

        Several pictures make a batch, if their inputs have one size, as they have with `rect=False`.
        """
        return self._predictor({"imgsz": imgsz, **arguments}).preprocess(picture)

    def forward(self, x: Any, raw: bool = False, *, nms: bool = True) -> Any:
        """What torch's model gives for x, (N, C, H, W) in 0..1: (N, 4 + nc + extra, anchors) of cx, cy, w, h, scores.

        A segmenter gives that and its prototypes, and a classifier gives probabilities (N, nc).
        raw: the head's maps before decoding instead, one (N, 4 * reg_max + nc, H, W) a level, or logits.
        nms: False selects the branches of YOLOv10 or 26 that need no NMS.
        """
        check_flag("raw", raw)
        check_flag("nms", nms)
        feeds = {self.network.input: checked_input(self.network, x)}
        return (raw_maps if raw else forward)(self.runner, feeds, self.network.head_for(nms))

    def trace(self, x: Any, ops: bool = False) -> dict[Any, Array]:
        """The NCHW output of each layer before the head, by index. With `ops`, every op's, by checkpoint path."""
        runner = self.runner.bare() if self.is_int8 else self.runner
        return trace(runner, self.network, checked_input(self.network, x), ops)

    @property
    def layers(self) -> Sequence[Callable[..., Any]]:
        """Each layer as a function of its input, or of the list of its inputs."""
        from npyolo.net.callables import layer_callables

        return layer_callables(self.network, self.runner)

    # The model itself.

    def load(self, weights: Source | Mapping[str, Any]) -> Self:
        """Take the weights of a checkpoint, a converted model or a torch state dict. Every key and shape must fit."""
        from npyolo.net.weights import load_weights

        if self.is_int8:
            raise ValueError("an int8 model takes no other weights: load them into the float32 one, and quantize again")
        file = find_model(weights) if isinstance(weights, str | os.PathLike) else None
        given = file or (weights if isinstance(weights, Mapping) else contents(weights))
        self._adopt(load_weights(self.checkpoint, given))
        self.trained, self.weights_file = True, file
        return self

    def quantize(self, data: Any = None) -> Self:
        """A copy that runs in int8. `data` gives pictures to measure its ranges on: a folder, a data.yaml or a list."""
        from npyolo.quantize.calibration import inputs_from

        return self.quantize_on([] if data is None else inputs_from(self.loaded(), data)[0])

    def quantize_on(self, inputs: Sequence[Array], device: object = None) -> Self:
        """The same for network inputs that are ready, as `preprocess` gives them."""
        from npyolo.quantize.calibration import measure_ranges
        from npyolo.quantize.recipe import quantize

        if self.is_int8 and len(inputs):
            raise ValueError(f"{self.path} is int8 already: to measure new ranges, quantize the float32 model")
        fast, exact = copy.copy(self), self.loaded()
        if not self.is_int8:
            fast._adopt(quantize(exact, measure_ranges(exact, inputs) if len(inputs) else None))
        vars(fast).update(overrides=dict(self.overrides), names=dict(self.names), tracks=TrackStore())
        fast.callbacks = Callbacks()
        fast.callbacks.update({event: list(functions) for event, functions in self.callbacks.items()})
        return fast.to(device or self.device)

    def save(self, filename: str | os.PathLike[str] = "saved_model.npz") -> None:
        """Write the model, with its present class names, as a .npz. Only an earlier .npz is ever replaced."""
        if Path(filename).suffix.lower() == ".pt":
            raise ValueError(f"npyolo saves its own format, which torch cannot open: name it {Path(filename).stem}.npz")
        Path(filename).parent.mkdir(parents=True, exist_ok=True)
        save(self._stored(), filename)

    def _stored(self) -> Checkpoint:
        self.loaded().check_trained()
        return replace(self.checkpoint, names={index: str(name) for index, name in self.names.items()})

    def info(self, detailed: bool = False, verbose: bool = True, imgsz: int | Sequence[int] | None = None) -> Any:
        """The layers with their shapes, parameters and GFLOPs. It prints the totals, or every layer if `detailed`."""
        from npyolo.net.info import describe

        description = describe(
            self.network, image_size(self.options({"imgsz": imgsz}).imgsz or self.checkpoint.imgsz, self.network.stride)
        )
        if verbose:
            print(description if detailed else str(description).splitlines()[-1])
        return description

    def export(
        self,
        out: str | os.PathLike[str] | None = None,
        target: str | None = None,
        cc: str | None = None,
        data: Any = None,
        imgsz: int | Sequence[int] | None = None,
        *,
        format: str = "bundle",
        name: str | None = None,
        **others: Any,
    ) -> str:
        """Write a bundle that runs on NumPy alone, or with `format="c"` a C library, into `out`, and return `out`."""
        from npyolo.bundle import export, named_target

        if out is None or format not in ("bundle", "c") or others.keys() - {"int8", "quantize", "nms"}:
            raise NotImplementedError(
                'npyolo runs a .pt as it is, and exports only its own bundle or a C library: model.export(out="DIR"), '
                "or `npyolo export MODEL --out DIR [--format c]`. For ONNX and other formats, use Ultralytics"
            )
        if format != "c" and (name is not None or others.get("nms") is not None):
            raise ValueError('name and nms are for a C library: add format="c" (--format c), or leave them out')
        model = self.quantize(data) if Options.parse(others).int8 or data is not None else self
        checkpoint, options = model._stored(), self.options({"imgsz": imgsz, "nms": others.get("nms")})
        if format == "c":
            from npyolo import clib

            clib.export(Predictor(model.loaded("cpu"), options), out, named_target(target), cc, name)
        else:
            size = checkpoint.imgsz if imgsz is None else image_size(options.imgsz, self.network.stride)
            export(replace(checkpoint, imgsz=size), out, target, cc)
        return os.fspath(out)

    def to(self, device: object) -> Self:
        """Run on that device from now on."""
        name = device_name(device)
        self.runner_for(name)
        vars(self)["device"] = Device(name)
        return self

    def __repr__(self) -> str:
        return f"YOLO({str(self.path)!r}, task={self.task!r}, device={self.device!r}){' in int8' * self.is_int8}"

    def __getstate__(self) -> dict[str, Any]:
        """The weights travel, so the other process needs no file. Graphs, plans and threads are made again there."""
        stays = ("network", "_runners", "_int8", "runs", "metrics")
        return {key: value for key, value in vars(self).items() if key not in stays} | {"runs": Runs()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._adopt(state["checkpoint"])
        vars(self).update(state)

    def __setattr__(self, name: str, value: Any) -> None:
        """What looks like a setting either takes effect or is refused. A subclass's own attributes are its business."""
        if name == "device":
            self.to(value)
        elif name in ("threads", "ops"):
            self._make_runner(self.device, **{name: value})
            vars(self).update({name: value, "_runners": {}, "_int8": None})
        elif name == "names":
            names = value if isinstance(value, dict) else dict(enumerate(value))
            if set(names) != set(range(self.network.head.nc)):
                raise ValueError(f"names must name each of the classes 0 to {self.network.head.nc - 1}")
            vars(self)[name] = names
        elif type(self) is not YOLO or name in NOT_SETTINGS:
            super().__setattr__(name, value)
        elif is_argument(name) and (name == "half" or not hasattr(YOLO, name)):
            Options.parse({}, "track", {name: value})
            self.overrides[name] = value
        elif name.partition("_")[0] in LIKE_SETTINGS and not callable(value):
            raise AttributeError(
                f"a model has no setting {name!r}: pass it to the call{suggestion(name, DECLARED['track'])}"
            )
        else:
            super().__setattr__(name, value)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            overrides = vars(self).get("overrides", {})
            if name in overrides:
                return overrides[name]
            if hasattr(type(self), name):  # A property has failed, and its own error is the one to see.
                return object.__getattribute__(self, name)
            raise AttributeError(f"a model has no {name!r}: docs/ultralytics.md says what npyolo has in its place")

    # What scripts for Ultralytics also ask of a model.

    @property
    def predictor(self) -> PredictorView:
        """For `model.predictor.trackers[0].reset()`. Setting it to None resets all tracks."""
        return PredictorView(self.tracks.every(), self.runs.latest)

    @predictor.setter
    def predictor(self, nothing: None) -> None:
        if nothing is not None:
            raise TypeError("npyolo has no predictor classes: model.predictor can only be set to None")
        self.tracks.reset()

    @property
    def model(self) -> Self:
        """For `model.model.names`."""
        return self

    @property
    def stride(self) -> Array:
        """The stride of each of the head's levels."""
        return as_tensor(np.array([level.stride for level in self.network.head.levels] or [1], np.float32))

    @property
    def ckpt_path(self) -> str:
        return str(self.path)

    def fuse(self, verbose: bool = True) -> Self:
        """Nothing is left to do: every plan folds BatchNorm."""
        return self

    def eval(self) -> Self:
        return self

    float = eval

    def half(self) -> Self:
        self.options({"half": True})  # It says that this has no effect.
        return self

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: object = 0) -> Self:
        return self.to(device)

    def train(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("npyolo does not train: train with Ultralytics, and open its best.pt here")


def compare(
    model: YOLO | StrPath,
    picture: Any = None,
    against: StrPath | Mapping[str, Any] = "torch",
    imgsz: int | tuple[int, int] | None = None,
    tolerance: float | None = None,
    rect: bool = True,
    int8: bool = False,
    threads: int | None = None,
    **arguments: Any,
) -> Report:
    """Compare a model, on its own device, with a reference that runs in float64.

    picture:   anything that `model.preprocess` takes, or the NCHW float input itself. None is a seeded pattern.
    against:   "torch" or "numpy"; or what is to be judged: an .onnx file, or a port's files or dict of arrays.
    tolerance: one limit on every relative error, in place of the defaults.
    rect:      False pads the picture to the whole of `imgsz`, as a port with a fixed input does.
    int8:      quantise the model, and show each layer's noise against float32 and its share of clipped values.
    Also predict's `device` and `bits`, and for a port's detections its `conf`, `iou` and the other settings of NMS.
    """
    from npyolo.parity.compare import ARGUMENTS, compare

    if unknown := sorted(arguments.keys() - ARGUMENTS):
        raise TypeError(f"compare has no argument {unknown[0]!r}{suggestion(unknown[0], ARGUMENTS)}")
    model = model if isinstance(model, YOLO) else YOLO(model)
    if threads is not None:
        model = copy.copy(model)
        model.threads = threads
    options = model.options({"imgsz": imgsz, "rect": rect, "int8": int8, **arguments})
    return compare(model.loaded(options.device, options.int8), model.network, picture, options, against, tolerance)
