"""From a frame to its Results: letterbox, network, decode, NMS, and back to the picture's pixels."""

from collections.abc import Sequence
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from npyolo.engine.runner import Candidates
from npyolo.net.graph import Array, Pair
from npyolo.predict.options import Options, class_indices
from npyolo.vision.inputs.frame import Frame
from npyolo.vision.letterbox import LEAST_STRIDE, Letterbox, for_channels, image_size, network_input
from npyolo.vision.nms import Rule
from npyolo.vision.postprocess import choose, classify, in_picture
from npyolo.vision.results.results import Results

if TYPE_CHECKING:
    from npyolo.model import YOLO


class Predictor:
    """One model with one call's options. It keeps nothing between frames."""

    def __init__(self, model: "YOLO", options: Options) -> None:
        self.options, self.names, self.network = options, model.names, model.network
        network = self.network
        self.grey = network.input.channels == 1
        self.stride = max(network.stride, LEAST_STRIDE)
        self.size = image_size(model.checkpoint.imgsz if options.imgsz is None else options.imgsz, self.stride)
        self.head = network.head if options.nms else network.one2one or network.head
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
            from npyolo.vision.tiling import plan_views

            if self.recipe:
                raise ValueError("tile= merges boxes, and a classifier gives none: leave it out")
            plan_views((1, 1), options.tile, options.overlap)  # Refuses bad settings before any picture is read.
        self.runner = model.runner_for(options.device)

    def __call__(self, frame: Frame) -> Results:
        options = self.options
        if options.tile is None:
            return self._whole(frame)
        from npyolo.vision.tiling import predict_tiled

        return predict_tiled(
            self._whole, frame, options.tile, options.overlap, options.iou, options.max_det, options.agnostic_nms
        )

    def batch(self, frames: Sequence[Frame]) -> list[Results]:
        """Run together the frames whose inputs have one size. Each gets the result that it would get alone."""
        if len(frames) == 1 or self.options.tile is not None:
            return [self(frame) for frame in frames]
        alike: dict[tuple[Pair, bool], list[int]] = {}
        for index, frame in enumerate(frames):
            alike.setdefault((self._letterbox(frame).canvas, self._is_ready(frame)), []).append(index)
        results: dict[int, Results] = {}
        for indices in alike.values():
            results.update(zip(indices, self._run([frames[index] for index in indices]), strict=True))
        return [results[index] for index in range(len(frames))]

    def input(self, frames: Sequence[Frame]) -> Array:
        """The network's float32 input (N, C, H, W), for frames whose inputs have one size."""
        if self._is_ready(frames[0]):
            return np.stack([np.asarray(frame.tensor) for frame in frames])
        if self.recipe is None:
            return network_input(self._canvases(frames, [self._letterbox(frame) for frame in frames]))
        crops = [self.recipe.crop(self._picture(frame), self.size, self.runner.resize) for frame in frames]
        return self.recipe.normalise(network_input(np.stack(crops)))

    def _whole(self, frame: Frame) -> Results:
        return self._run([frame])[0]

    def _run(self, frames: Sequence[Frame]) -> list[Results]:
        clock = [perf_counter()]
        found = self._classify(frames, clock) if self.recipe else self._detect(frames, clock)
        clock.append(perf_counter())
        stages = zip(("preprocess", "inference", "postprocess"), clock, clock[1:], strict=False)
        speed = {stage: (stop - start) * 1000 / len(frames) for stage, start, stop in stages}
        return [
            Results(frame.image, frame.path, self.names, speed=dict(speed), video=frame.video, **parts)
            for frame, parts in zip(frames, found, strict=True)
        ]

    def _classify(self, frames: Sequence[Frame], clock: list[float]) -> list[dict[str, Any]]:
        x = self.input(frames)
        clock.append(perf_counter())
        probabilities = classify(self.runner, self.network, x)
        clock.append(perf_counter())
        return [{"probs": row} for row in probabilities]

    def _detect(self, frames: Sequence[Frame], clock: list[float]) -> list[dict[str, Any]]:
        letterboxes = [self._letterbox(frame) for frame in frames]
        ready = self._is_ready(frames[0])
        x = self.input(frames) if ready else self._canvases(frames, letterboxes)
        clock.append(perf_counter())
        if ready:
            values, protos = self.runner.predictions(self.network.input, self.head, x)
            anchors = np.arange(values.shape[2])
            batch = [Candidates(anchors, v, None if protos is None else protos[i]) for i, v in enumerate(values)]
        else:
            batch = self.runner.candidates(self.network.input, self.head, x, self.rule.conf)
        clock.append(perf_counter())
        parts = []
        for candidates, letterbox in zip(batch, letterboxes, strict=True):
            found = choose(self.runner, self.head, candidates, letterbox.canvas, self.rule)
            parts.append(in_picture(found, self.head, letterbox, self.options.retina_masks))
        return parts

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
            letterbox.paint(self._picture(frame), canvas, self.runner.resize)
        return canvases
