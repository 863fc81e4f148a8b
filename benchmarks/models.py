"""The models that are timed, and the peers' exports of them. Both are made once and kept in the cache folder."""

import os
import runpy
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from benchmarks.harness import QUIET_PEERS

# By its path, since some packages install a `tests` of their own, which would hide ours.
SEEDED = Path(__file__).parents[1] / "tests" / "against_torch" / "seeded.py"
TRAINED = {
    "yolov8n": "yolov8n.pt",
    "yolov8n-pose": "yolov8n-pose-dequantised.pt",
    "yolo11n": "yolo11n-dequantised.pt",
    "yolo26n": "yolo26n.pt",
    "yolo26n-seg": "yolo26n-seg.pt",
}


def origin(name: str) -> str:
    """The rebuilt ones come from int8 exports of the released weights."""
    return "seeded" if name not in TRAINED else "rebuilt" if "dequantised" in TRAINED[name] else "released"


@dataclass(frozen=True)
class Models:
    shared: Path
    cache: Path

    def checkpoint(self, name: str) -> Path:
        """The trained weights where we have them, else seeded ones."""
        if name in TRAINED:
            return self.shared / "models" / TRAINED[name]
        path = self.cache / f"{name}-seeded.pt"
        if not path.exists():
            with self._scratch() as folder:
                runpy.run_path(str(SEEDED))["seeded_checkpoint"](f"{name}.yaml", Path(folder)).replace(path)
        return path

    def export(self, name: str, size: tuple[int, int], form: str) -> Path:
        """Ultralytics' own float32 export to "onnx" (a file) or "ncnn" (a folder), for one input size."""
        checkpoint = self.checkpoint(name)
        path = self.cache / f"{checkpoint.stem}-{size[0]}x{size[1]}.{form}"
        if not path.exists():
            with self._scratch() as folder:
                import torch
                from ultralytics import YOLO

                copy = shutil.copyfile(checkpoint, Path(folder, "model.pt"))  # It exports next to the checkpoint.
                # ncnn's converter calls torch.jit.trace, which newer torch has only under its private name.
                with mock.patch.object(torch.jit, "trace", torch.jit._trace.trace, create=True):
                    Path(YOLO(copy).export(format=form, imgsz=list(size), device="cpu")).replace(path)
        return path

    def photo(self) -> NDArray[np.uint8]:
        """bus.jpg as a BGR array."""
        return np.array(Image.open(self.shared / "images" / "bus.jpg"))[..., ::-1].copy()

    def input(self, size: tuple[int, int]) -> NDArray[np.float32]:
        """The same photo stretched to an NCHW input."""
        rgb = np.array(Image.fromarray(self.photo()[..., ::-1]).resize(size[::-1]))
        return np.ascontiguousarray(rgb.transpose(2, 0, 1)[None] / 255, np.float32)

    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        os.environ.update(QUIET_PEERS, YOLO_VERBOSE="false")
        self.cache.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(dir=self.cache)
