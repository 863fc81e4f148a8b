"""The YOLO class: a network, the device that runs it, and all that can be asked of the two."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NoReturn, overload

import numpy as np

from npyolo.engine.devices import device_name, make_runner
from npyolo.engine.runner import Runner
from npyolo.hub import find_model
from npyolo.net.build import build_network
from npyolo.net.graph import Array, Pair
from npyolo.net.network import Task
from npyolo.predict.forward import checked_input, forward, raw_maps, trace
from npyolo.predict.job import Job
from npyolo.predict.options import Options
from npyolo.predict.predictor import Predictor
from npyolo.vision.inputs.sources import Frames
from npyolo.vision.letterbox import GREY, image_size
from npyolo.vision.nms import check_flag
from npyolo.vision.outputs.folders import Runs
from npyolo.vision.results.results import Results
from npyolo.vision.results.tensor import as_tensor
from npyolo_convert import Checkpoint, ModelError, load

if TYPE_CHECKING:
    from typing_extensions import Self

    from npyolo.vision.tracking.tracks import TrackStore


TRACKING = ("tracker", "persist")
# The arguments that change a result. `model.conf = 0.5` means `model.overrides["conf"] = 0.5`.
SETTINGS = (
    *("conf", "iou", "max_det", "classes", "agnostic_nms", "nms", "end2end", "retina_masks", "imgsz", "rect", "tile"),
    *("overlap", "batch", "half", "augment", "channels", "bits", "vid_stride", "stream_buffer", "verbose", *TRACKING),
)
LIKE_SETTINGS = {name.partition("_")[0] for name in SETTINGS} | {"confidence", "multi", "args", "trackers", "tracking"}


class PredictorView(NamedTuple):
    """What scripts look for in `model.predictor`. Nothing in it can be set."""

    trackers: tuple[Any, ...]


class YOLO:
    """A YOLO model, used as Ultralytics' is. Any number of threads may share one.

    model:   a .pt or .npz file, a bundle's folder, an official name such as "yolov8n.pt", or a YAML.
    task:    only checked, because the network knows its own.
    verbose: whether `predict` prints a line for each picture, unless a call says otherwise.
    device:  "cpu" (the kernels), "numpy" (the plain reference), "cuda" or "cuda:N".
    threads: how many the CPU kernels use; by default one for each core that the process may use.
    nc:      the class count of a network that is built from a YAML.
    ops:     with device="numpy", your own functions in place of the reference's, such as {"conv2d": mine}.
    """

    device: str
    threads: int | None
    ops: Mapping[str, Callable[..., Array]] | None

    def __init__(
        self,
        model: str | os.PathLike[str] = "yolov8n.pt",
        task: str | None = None,
        verbose: bool = True,
        *,
        device: object = None,
        threads: int | None = None,
        nc: int | None = None,
        ops: Mapping[str, Callable[..., Array]] | None = None,
    ) -> None:
        if not isinstance(model, str | os.PathLike):
            raise TypeError(f"YOLO() takes a model's path or name, not {type(model).__name__}")
        vars(self).update(device=device_name(device), threads=threads, ops=ops)
        self.overrides: dict[str, Any] = {"verbose": verbose}  # Defaults for each call's arguments.
        self._said_float32 = False
        self.runs = Runs()
        self.trained = Path(model).suffix.lower() not in (".yaml", ".yml")
        if not self.trained:
            from npyolo.net.config import from_yaml

            self.path = Path(model)
            self._adopt(from_yaml(self.path, nc))
        elif nc is not None:
            raise ValueError(f"nc= is for a network that is built from a YAML, and {model} has its own classes")
        else:
            self.path = find_model(model)
            self._adopt(load(self.path))
        self.weights_file: Path | None = self.path  # Where the weights are from. None for a state dict.
        if task not in (None, self.task):
            raise ValueError(f"{self.path} is a {self.task} model, so it cannot do task={task!r}")
        if self.device != "cpu" or threads is not None or ops:
            self.runner_for(None)  # Refuse a bad setting now. The default can wait: `info` needs no kernels.

    def _adopt(self, checkpoint: Checkpoint) -> None:
        network = build_network(checkpoint.network)
        if len(checkpoint.names) != network.head.nc:
            raise ModelError(f"the model scores {network.head.nc} classes, but has {len(checkpoint.names)} names")
        self.checkpoint, self.network, self.names = checkpoint, network, dict(checkpoint.names)
        self._runners: dict[str, Runner] = {}

    @property
    def task(self) -> Task:
        return self.network.head.task

    @property
    def runner(self) -> Runner:
        return self.runner_for(None)

    def runner_for(self, device: object) -> Runner:
        """The runner for a device, or for the model's own. Threads that race to make one all get the same."""
        name = self.device if device is None else device_name(device)
        return self._runners.get(name) or self._runners.setdefault(name, make_runner(name, self.threads, self.ops))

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
        results = Job(self, source, self.options(arguments)).results(stream)
        return results if stream else list(results)

    __call__ = predict

    def track(
        self, source: Any = None, stream: bool = False, persist: bool | str | None = None, **arguments: Any
    ) -> Any:
        """As `predict`, with `boxes.id` following each object. `persist` keeps the tracks from call to call.

        With several cameras, give each a name: `persist="door"`.
        """
        from npyolo.vision.tracking.track import track

        check_flag("stream", stream)
        return track(self, source, stream, {"persist": persist, **arguments})

    @property
    def tracks(self) -> TrackStore:
        from npyolo.vision.tracking.tracks import TrackStore

        store: TrackStore = vars(self).get("_tracks") or vars(self).setdefault("_tracks", TrackStore())
        return store

    def val(self, data: str | os.PathLike[str] | None = None, **arguments: Any) -> Any:
        """Precision, recall and mAP, or a classifier's accuracy, on the data set that `data=` names."""
        from npyolo.measure.val import validate

        return validate(self, data=data, **arguments)

    def options(self, arguments: Mapping[str, Any]) -> Options:
        """One call's arguments, checked, on top of `overrides`."""
        options = Options.parse(self._on_overrides(arguments))
        if options.half and not self._said_float32:
            self._said_float32 = True
            warnings.warn("half=True has no effect: npyolo runs in float32", stacklevel=3)
        return options

    def _on_overrides(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The call's own come last, and so win under any spelling. None stands for no value."""
        given = {key: value for key, value in arguments.items() if value is not None or key not in self.overrides}
        return {key: value for key, value in self.overrides.items() if key not in (*given, *TRACKING)} | given

    @property
    def imgsz(self) -> Any:
        """The size of a call that names none."""
        return self.overrides.get("imgsz") or self.checkpoint.imgsz

    def warmup(self, shape: int | Pair | None = None, **arguments: Any) -> Self:
        """Pay a first call's costs now, for frames of that (height, width) and with those arguments of `predict`."""
        predictor = Predictor(self, self.options(arguments))
        height, width = (shape, shape) if isinstance(shape, int) else (shape or predictor.size)[:2]
        picture = np.full((height, width, 3), GREY, dtype=np.uint8)
        predictor.batch(list(Frames([picture] * predictor.options.batch)))
        return self

    # Arrays in, arrays out.

    def preprocess(self, picture: Any, imgsz: int | Sequence[int] | None = None, **arguments: Any) -> Array:
        """The input (1, C, H, W) that `predict` would give the network: float32 RGB in 0..1.

        Several pictures make a batch, if their inputs have one size, as they have with `rect=False`.
        """
        options = self.options({"imgsz": imgsz, **arguments})
        predictor = Predictor(self, options)
        frames = Frames(picture, channels=options.channels, grey=predictor.grey, bits=options.bits)
        inputs = [predictor.input([frame]) for frame in frames]
        if len({x.shape for x in inputs}) != 1:
            raise ValueError("these pictures give inputs of different sizes: pass rect=False to make one batch")
        return np.concatenate(inputs)

    def forward(self, x: Any, raw: bool = False, *, nms: bool = True) -> Any:
        """What torch's model gives for x, (N, C, H, W) in 0..1: (N, 4 + nc + extra, anchors) of cx, cy, w, h, scores.

        A segmenter gives that and its prototypes, and a classifier gives probabilities (N, nc).
        raw: the head's maps before decoding instead, one (N, 4 * reg_max + nc, H, W) a level, or logits.
        nms: False selects the branches of YOLO26 that need no NMS.
        """
        check_flag("raw", raw)
        check_flag("nms", nms)
        network = self.network
        head = network.head if nms else network.one2one or network.head
        return (raw_maps if raw else forward)(self.runner, network, checked_input(network, x), head)

    def trace(self, x: Any, ops: bool = False) -> dict[Any, Array]:
        """The NCHW output of each layer before the head, by index. With `ops`, every op's, by checkpoint path."""
        return trace(self.runner, self.network, checked_input(self.network, x), ops)

    @property
    def layers(self) -> Sequence[Callable[..., Any]]:
        """Each layer as a function of its input, or of the list of its inputs."""
        from npyolo.net import layer_callables

        return layer_callables(self.network, self.runner)

    # The model itself.

    def load(self, weights: str | os.PathLike[str] | Mapping[str, Any]) -> Self:
        """Take the weights of a checkpoint, a converted model or a torch state dict. Every key and shape must fit."""
        from npyolo.net.weights import load_weights

        file = None if isinstance(weights, Mapping) else find_model(weights)
        self._adopt(load_weights(self.checkpoint, weights if file is None else file))
        self.trained, self.weights_file = True, file
        return self

    def info(self, detailed: bool = False, verbose: bool = True, imgsz: int | Sequence[int] | None = None) -> Any:
        """The layers with their shapes, parameters and GFLOPs. It prints the totals, or every layer if `detailed`."""
        from npyolo.measure.info import describe

        description = describe(self.network, image_size(imgsz or self.imgsz, self.network.stride))
        if verbose:
            print(description if detailed else str(description).splitlines()[-1])
        return description

    def export(
        self, out: str | os.PathLike[str] | None = None, target: str | None = None, cc: str | None = None, **others: Any
    ) -> str:
        """Write a bundle that runs on NumPy alone into the folder `out`, as `npyolo export` does, and return `out`."""
        from npyolo.bundle import export

        if out is None or others:
            raise NotImplementedError(
                'npyolo runs a .pt as it is, and exports only its own bundle: model.export(out="DIR"), or '
                "`npyolo export MODEL --out DIR`. For ONNX and other formats, use Ultralytics"
            )
        self.check_trained()
        export(self.checkpoint, out, target, cc)
        return os.fspath(out)

    def check_trained(self) -> None:
        if not self.trained:
            raise ValueError(f"{self.path} was built from a YAML and is untrained: call .load('weights.pt') first")

    def to(self, device: object) -> Self:
        """Run on that device from now on."""
        name = device_name(device)
        self.runner_for(name)
        vars(self)["device"] = name
        return self

    def __repr__(self) -> str:
        return f"YOLO({str(self.path)!r}, task={self.task!r}, device={self.device!r})"

    def __getstate__(self) -> dict[str, Any]:
        """The weights travel, so the other process needs no file. Graphs, plans and threads are made again there."""
        return {key: value for key, value in vars(self).items() if key not in ("network", "_runners")} | {
            "runs": Runs()
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._adopt(state["checkpoint"])
        vars(self).update(state)

    def __setattr__(self, name: str, value: Any) -> None:
        """What looks like a setting either takes effect or is refused. A subclass's own attributes are its business."""
        if name == "device":
            self.to(value)
        elif name in ("threads", "ops"):
            make_runner(self.device, **{"threads": self.threads, "ops": self.ops, name: value})
            vars(self).update({name: value, "_runners": {}})
        elif name == "names":
            names = value if isinstance(value, dict) else dict(enumerate(value))
            if set(names) != set(range(self.network.head.nc)):
                raise ValueError(f"names must name each of the classes 0 to {self.network.head.nc - 1}")
            vars(self)[name] = names
        elif type(self) is not YOLO and name != "imgsz":
            super().__setattr__(name, value)
        elif name in SETTINGS:
            Options.parse({} if name in TRACKING else {name: value})
            self.overrides[name] = value
        elif name not in vars(self) and name.partition("_")[0] in LIKE_SETTINGS:
            raise AttributeError(f"a model has no setting {name!r}: it has {', '.join(SETTINGS)}")
        else:
            super().__setattr__(name, value)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name in SETTINGS and name in vars(self).get("overrides", ()):
                return self.overrides[name]
            return object.__getattribute__(self, name)

    # What scripts for Ultralytics also ask of a model.

    @property
    def predictor(self) -> PredictorView:
        """For `model.predictor.trackers[0].reset()`. Setting it to None resets all tracks."""
        return PredictorView(self.tracks.every())

    @predictor.setter
    def predictor(self, nothing: None) -> None:
        if nothing is not None:
            raise TypeError("npyolo has no predictor classes: model.predictor can only be set to None")
        for tracks in self.tracks.every():
            tracks.reset()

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

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: object = 0) -> Self:
        return self.to(device)

    def train(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("npyolo does not train: train with Ultralytics, and open its best.pt here")
