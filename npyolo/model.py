"""The YOLO class: a network, the device that runs it, and all that can be asked of the two."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Self, overload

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
from npyolo.vision.results.results import Results
from npyolo.vision.results.tensor import as_tensor
from npyolo_convert import Checkpoint, ModelError, load

if TYPE_CHECKING:
    from npyolo.vision.outputs.output import Runs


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
        self.device, self.threads, self.ops = device_name(device), threads, ops
        self.overrides: dict[str, Any] = {"verbose": verbose}  # Defaults for each call's arguments.
        self._said_float32 = False
        self.tracking: Any = None  # The latest `track` call's tracks, which `persist=True` goes on with.
        self.runs: Runs = {}  # The folders that its calls have saved into.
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
        results = Job(self, source, self.options(arguments)).results(stream)
        return results if stream else list(results)

    __call__ = predict

    def track(self, source: Any = None, stream: bool = False, persist: bool = False, **arguments: Any) -> Any:
        """As `predict`, with `boxes.id` following each object. `persist` keeps the tracks from call to call."""
        from npyolo.vision.tracking.track import track

        return track(self, source, stream=stream, persist=persist, **arguments)

    def val(self, data: str | os.PathLike[str] | None = None, **arguments: Any) -> Any:
        """Precision, recall and mAP, or a classifier's accuracy, on the data set that `data=` names."""
        from npyolo.measure.val import validate

        return validate(self, data=data, **arguments)

    def options(self, arguments: Mapping[str, Any]) -> Options:
        """One call's arguments, checked, on top of `overrides`."""
        options = Options.parse({**self.overrides, **arguments})
        if options.half and not self._said_float32:
            self._said_float32 = True
            warnings.warn("half=True has no effect: npyolo runs in float32", stacklevel=3)
        return options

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
        frames = Frames(picture, channels=options.channels, grey=predictor.grey)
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

        self._adopt(load_weights(self.checkpoint, weights if isinstance(weights, Mapping) else find_model(weights)))
        self.trained = True
        return self

    def info(self, detailed: bool = False, verbose: bool = True, imgsz: int | Sequence[int] | None = None) -> Any:
        """The layers with their shapes, parameters and GFLOPs. It prints the totals, or every layer if `detailed`."""
        from npyolo.measure.info import describe

        description = describe(self.network, image_size(imgsz or self.checkpoint.imgsz, self.network.stride))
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
        self.device = name
        return self

    def __repr__(self) -> str:
        return f"YOLO({str(self.path)!r}, task={self.task!r}, device={self.device!r})"

    def __getstate__(self) -> dict[str, Any]:
        """The weights travel, so the other process needs no file. Graphs, plans and threads are made again there."""
        return {key: value for key, value in vars(self).items() if key not in ("network", "_runners")} | {"runs": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._adopt(state["checkpoint"])
        vars(self).update(state)

    # What scripts for Ultralytics also ask of a model.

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
