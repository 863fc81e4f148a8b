"""Checkpoints built by Ultralytics, with seeded weights that behave like trained ones."""

from pathlib import Path

import torch
from ultralytics.nn import tasks

MODELS = {
    "detect": tasks.DetectionModel,
    "segment": tasks.SegmentationModel,
    "pose": tasks.PoseModel,
    "obb": tasks.OBBModel,
    "classify": tasks.ClassificationModel,
}


def seeded_model(config, nc=None, width=None, ch=3, seed=0, **settings):
    """Ultralytics' network for a config such as "yolo11n-seg" or a YAML's path, in float32 and eval mode.

    `width` replaces the scale's own. `settings` replace keys of the YAML, such as kpt_shape or activation.
    """
    cfg = tasks.yaml_model_load(str(config).removesuffix(".yaml") + ".yaml") | settings
    if width is not None:
        cfg["scale"] = cfg["scale"] or next(iter(cfg["scales"]))
        depth, _, cap = cfg["scales"][cfg["scale"]]
        cfg["scales"] = {cfg["scale"]: [depth, width, cap]}
    default_activation = tasks.Conv.default_act  # A YAML's `activation` changes it for the whole process.
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        try:
            model = MODELS[tasks.guess_model_task(cfg)](cfg, ch=ch, nc=nc, verbose=False)
        finally:
            tasks.Conv.default_act = default_activation
        imitate_training(model, ch)
    return model.eval()


def seeded_checkpoint(config, folder, nc=None, width=None, ch=3, seed=0, imgsz=64, fused=False, **settings):
    """Save `seeded_model` in `folder` as the trainer would, in float16, and return the file's path."""
    model = seeded_model(config, nc, width, ch, seed, **settings)
    if fused:
        model.fuse(verbose=False)
    path = Path(folder) / f"{Path(config).stem}-seeded.pt"
    task = tasks.guess_model_task(model)
    torch.save({"model": model.half(), "train_args": {"imgsz": imgsz, "task": task}}, path)
    return path


@torch.no_grad()
def imitate_training(model, channels):
    """Give every BatchNorm the statistics of its real input, and a scale and shift of its own.

    With torch's initial ones the signal dies out within a few layers, and any implementation would pass.
    """
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.weight.uniform_(0.4, 0.9)
        norm.bias.normal_(0.2, 0.3)
        norm.momentum = 1.0
    coarse = torch.nn.functional.interpolate(torch.rand(2, channels, 6, 6), size=128, mode="bilinear")
    model.train()((coarse + torch.rand(2, channels, 128, 128)) / 2)
    for norm in norms:
        norm.running_mean += 0.1 * norm.running_var.sqrt() * torch.randn_like(norm.running_mean)
        norm.running_var *= torch.empty_like(norm.running_var).uniform_(1.0, 1.5)
    for name in ("cv3", "one2one_cv3"):  # Scores around the usual thresholds, not all near zero.
        for level in getattr(model.model[-1], name, ()):
            level[-1].weight *= 4
            level[-1].bias.normal_(-3.0, 0.5)
