"""Train the detector of `npyolo demo` from scratch on generated shapes, and convert it.

    python scripts/train_demo.py

It needs the `test` extra (torch and Ultralytics are the trainer) and some minutes on one core.
"""

import argparse
import os
import tempfile
from pathlib import Path

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false")

import numpy as np
import torch
from ultralytics.cfg import get_cfg
from ultralytics.nn.tasks import DetectionModel, yaml_model_load

from npyolo.demo import MODEL, NAMES, make_scene
from npyolo_convert import convert

FIRST_SEED = 1_000_000  # Smaller seeds are left for the demo and the tests.
IMGSZ = 320  # At this size, the shapes of a default scene are as large as they are in training.


def build_network() -> DetectionModel:
    """YOLOv8 at half the width of yolov8n, with at most 32 channels in a layer."""
    config = yaml_model_load("yolov8n.yaml") | {"scales": {"n": [0.33, 0.125, 256]}}
    network = DetectionModel(config, nc=len(NAMES), verbose=False)
    network.names = dict(enumerate(NAMES))
    return network


def make_batch(step: int) -> dict[str, torch.Tensor]:
    """Small pictures are cheap. Every third batch has larger ones, so that the network meets open space too."""
    side, size, most = (256, 4, 16) if step % 3 == 0 else (128, 16, 6)
    rng = np.random.default_rng(step)
    seeds = FIRST_SEED + 16 * step + np.arange(size)
    scenes = [make_scene(seed, (side, side), rng.integers(1, most + 1), scale=1, gap=0) for seed in seeds]
    pictures = np.stack([scene.image[..., ::-1] for scene in scenes]).astype(np.float32)
    pictures += rng.standard_normal(pictures.shape, np.float32) * rng.uniform(0, 4)
    for picture, scene in zip(pictures, scenes, strict=True):  # The letterbox's grey, where it hides no shape.
        picture[: int(rng.random() * scene.boxes[:, 1].min(initial=16))] = 114
        picture[side - int(rng.random() * (side - scene.boxes[:, 3].max(initial=side - 16))) :] = 114
    corners = np.concatenate([scene.boxes for scene in scenes]) / side
    return {
        "img": torch.from_numpy(pictures / 255).permute(0, 3, 1, 2),
        "bboxes": torch.from_numpy(np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])),
        "cls": torch.from_numpy(np.concatenate([scene.classes for scene in scenes])).float(),
        "batch_idx": torch.from_numpy(np.repeat(np.arange(size), [len(scene.classes) for scene in scenes])).float(),
    }


def train(network: DetectionModel, steps: int) -> None:
    network.args = get_cfg()
    network.train().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=1e-2, total_steps=steps, pct_start=0.1)
    for step in range(steps):
        loss, terms = network.loss(make_batch(step))
        optimizer.zero_grad()
        loss.sum().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 10.0)
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            print(f"step {step} of {steps}: {terms}", flush=True)
    del network.args, network.criterion


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=1200)
    parser.add_argument("--out", type=Path, default=MODEL)
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    network = build_network()
    train(network, args.steps)
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder, "shapes.pt")
        torch.save({"model": network.eval().half(), "train_args": {"imgsz": IMGSZ}}, checkpoint)
        print("wrote", convert(checkpoint, args.out))


if __name__ == "__main__":
    main()
