"""From a frame to its Results: letterbox, network, decode, NMS, and back to the picture's pixels."""

from collections.abc import Sequence
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from npyolo.arrays import Array
from npyolo.engine.head import candidates, forward
from npyolo.media.frame import Frame
from npyolo.media.sources import Frames
from npyolo.predict.loaded import Loaded
from npyolo.predict.options import Options, class_indices
from npyolo.predict.postprocess import choose, in_picture
from npyolo.results.results import Results
from npyolo.vision.letterbox import LEAST_STRIDE, Letterbox, for_channels, image_size, network_input
from npyolo.vision.nms import Rule
from npyolo_kernels import reference
from npyolo_kernels.cpu.backend import CpuBackend

if TYPE_CHECKING:
    from npyolo.engine.fixed.camera import Camera

STAGES = "preprocess", "inference", "postprocess"
SMALL_PIXELS = 1 << 18


class Predictor:
    """One model with one call's options. It keeps nothing between frames: a fixed camera's frames bring their own."""

    def __init__(self, model: Loaded, options: Options) -> None:
        self.options, self.names, self.network = options, model.names, model.network
        network = self.network
        self.bands = network.input.channels
        self.stride = max(network.stride, LEAST_STRIDE)
        self.size = image_size(model.checkpoint.imgsz if options.imgsz is None else options.imgsz, self.stride)
        self.head = network.head_for(options.nms)
        one2one = self.head is network.one2one
        classes = class_indices(options.classes, self.names)
        # An object is merged from its pieces in several tiles, which need not be the best that each tile has.
        max_det = max(options.max_det, Options.max_det) if options.tile else options.max_det
        self.rule = Rule(options.conf, options.iou, max_det, classes, options.agnostic_nms, one2one=one2one)
        self.recipe = None
        if self.head.task == "classify":
            from npyolo.vision.crop import Recipe

            self.recipe = Recipe.of(model.checkpoint)
        if options.tile:
            if self.recipe:
                raise ValueError("tile= merges boxes, and a classifier gives none: leave it out")
            from npyolo.predict.tiling import plan_views

            plan_views((1, 1), options.tile, options.overlap)  # Refuses bad settings before any picture is read.
        if options.fixed_camera and model.device.startswith("cuda"):
            raise ValueError('fixed_camera runs on the CPU only: use device="cpu", or leave it out')
        self.runner = model.runner
        self.tools = tools = self.runner.backend if isinstance(self.runner.backend, CpuBackend) else reference
        # A picture for each thread, or so many small ones that they share each pass over the weights.
        each = min(max(SMALL_PIXELS // (self.size[0] * self.size[1]), 1), 32)
        self.best_batch = each * tools.threads if isinstance(tools, CpuBackend) and not options.fixed_camera else 1

    def predict(self, frames: Sequence[Frame], whole: bool = False) -> list[Results]:
        """Frames whose inputs have one size run together, and each gets the result that it would get alone.

        With `tile=`, each frame is cut into views, which come back here to be taken `whole`.
        """
        if self.options.tile is not None and not whole:
            from npyolo.predict.tiling import predict_tiled

            views, o = partial(self.predict, whole=True), self.options
            settings = self.options.tile, o.overlap, o.iou, o.max_det, o.agnostic_nms
            return [predict_tiled(views, self.best_batch, frame, *settings) for frame in frames]
        alike: dict[object, list[int]] = {}
        for index, frame in enumerate(frames):
            kind = (self._letterbox(frame).canvas, self._is_ready(frame)) if frame.held is None else index
            alike.setdefault(kind, []).append(index)
        results: dict[int, Results] = {}
        for indices in alike.values():
            some, clock = [frames[index] for index in indices], [perf_counter()]
            camera = self._camera(some[0])
            found = (self._classify if self.recipe else self._detect)(some, clock, camera)
            milliseconds = np.diff([*clock, perf_counter()]) * 1000 / len(some)
            for index, frame, parts in zip(indices, some, found, strict=True):
                speed = dict(zip(STAGES, milliseconds.tolist(), strict=True)) | (
                    {"work": camera.work} if camera else {}
                )
                results[index] = Results(frame.image, frame.path, self.names, speed=speed, video=frame.video, **parts)
        return [results[index] for index in range(len(frames))]

    def preprocess(self, pictures: Any) -> Array:
        """`YOLO.preprocess`."""
        frames = Frames(pictures, channels=self.options.channels, bands=self.bands, bits=self.options.bits)
        inputs = [self.input([frame]) for frame in frames]
        if len({x.shape for x in inputs}) != 1:
            raise ValueError("these pictures give inputs of different sizes: pass rect=False to make one batch")
        return np.concatenate(inputs)

    def input(self, frames: Sequence[Frame]) -> Array:
        """The network's float32 input (N, C, H, W), for frames whose inputs have one size."""
        if self._is_ready(frames[0]):
            return np.stack([np.asarray(frame.tensor) for frame in frames])
        if self.recipe is None:
            return network_input(self._canvases(frames, [self._letterbox(frame) for frame in frames]))
        crops = [self.recipe.crop(self._picture(frame), self.size, self.tools) for frame in frames]
        return self.recipe.normalise(network_input(np.stack(crops)))

    def _camera(self, frame: Frame) -> "Camera | None":
        if frame.held is None:
            return None
        from npyolo.predict.fixed import camera_of

        return camera_of(frame, (self.options.tile, self.options.overlap))

    def _classify(self, frames: Sequence[Frame], clock: list[float], camera: "Camera | None") -> list[dict[str, Any]]:
        x = self.input(frames)
        clock.append(perf_counter())
        probabilities = forward(
            camera.behind(self.runner) if camera else self.runner, {self.network.input: x}, self.head
        )
        if camera:
            camera.see(None)
        clock.append(perf_counter())
        return [{"probs": row} for row in probabilities]

    def _detect(self, frames: Sequence[Frame], clock: list[float], camera: "Camera | None") -> list[dict[str, Any]]:
        letterboxes = [self._letterbox(frame) for frame in frames]
        x = self.input(frames) if self._is_ready(frames[0]) else self._canvases(frames, letterboxes)
        clock.append(perf_counter())
        if camera:
            from npyolo.predict.fixed import watch

            batch = watch(camera, self.runner, self.network.input, self.head, x, self.rule.conf)
        else:
            batch = candidates(self.runner, self.network.input, self.head, x, self.rule.conf)
        clock.append(perf_counter())
        retina = self.options.retina_masks
        return [
            in_picture(choose(self.head, some, self.rule, self.tools), self.head, letterbox, retina, self.tools)
            for some, letterbox in zip(batch, letterboxes, strict=True)
        ]

    def _is_ready(self, frame: Frame) -> bool:
        """Whether the frame is a tensor that the network can take as it is, as in Ultralytics."""
        if frame.tensor is None:
            return False
        channels, height, width = frame.tensor.shape
        return channels == self.network.input.channels and not (height % self.stride or width % self.stride)

    def _letterbox(self, frame: Frame) -> Letterbox:
        shape = frame.image.shape
        if self._is_ready(frame):
            return Letterbox.fit(shape, image_size(shape[:2], self.stride, "a tensor's size"))
        return Letterbox.fit(shape, self.size, self.stride if self.options.rect and not self.recipe else None)

    def _picture(self, frame: Frame) -> Array:
        return for_channels(frame.image, self.network.input.channels)

    def _canvases(self, frames: Sequence[Frame], letterboxes: Sequence[Letterbox]) -> Array:
        canvases = np.empty((len(frames), *letterboxes[0].canvas, self.network.input.channels), dtype=np.uint8)
        for frame, letterbox, canvas in zip(frames, letterboxes, canvases, strict=True):
            letterbox.paint(self._picture(frame), canvas, self.tools.resize)
        return canvases
