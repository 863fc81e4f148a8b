"""A small labelled data set for the demo's detector."""

import numpy as np
from PIL import Image

from npyolo.demo import NAMES, make_scene


def write_dataset(folder, count=6):
    """Write images/val, labels/val and data.yaml, and return the last. The labels are a few pixels off."""
    rng = np.random.default_rng(0)
    for kind in ("images", "labels"):
        (folder / kind / "val").mkdir(parents=True)
    for seed in range(count):
        height, width = (128, 160) if seed % 2 else (160, 128)
        scene = make_scene(seed, (height, width), count=3, scale=1.0, gap=5.0)
        Image.fromarray(scene.image[..., ::-1]).save(folder / "images" / "val" / f"{seed}.png")
        low, high = np.split(scene.boxes + rng.normal(0, 1.5, scene.boxes.shape), 2, axis=1)
        boxes = np.hstack([(low + high) / 2, high - low]) / [width, height, width, height]
        lines = [
            f"{kind} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for kind, (x, y, w, h) in zip(scene.classes, boxes, strict=True)
        ]
        (folder / "labels" / "val" / f"{seed}.txt").write_text("".join(lines))
    (folder / "data.yaml").write_text(f"val: images/val\nnames: [{', '.join(NAMES)}]\n")
    return folder / "data.yaml"
