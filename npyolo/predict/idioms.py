"""Small things that scripts for Ultralytics expect of a model."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from npyolo.web.address import quoted


class Device(str):
    """A device's name that also answers as torch's device does."""

    @property
    def type(self) -> str:
        return "cuda" if self.startswith("cuda") else "cpu"


@dataclass(frozen=True)
class PredictorView:
    """What scripts look for in `model.predictor`. Nothing in it can be set."""

    trackers: tuple[Any, ...]
    save_dir: Path | None  # Where the model last saved.


def check_task(asked: object, task: str, path: Path) -> None:
    """A checkpoint knows its own task. Tutorials pass "v8" here, which once was the model's type."""
    if asked not in (None, "v8", task):
        warnings.warn(f"{path} is a {task} model, so task={quoted(asked)} has no effect", stacklevel=3)
