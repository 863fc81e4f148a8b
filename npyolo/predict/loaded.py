"""A model as everything below `YOLO` sees it."""

from dataclasses import dataclass
from pathlib import Path

from npyolo.engine.runner import Runner
from npyolo.graph.network import Network
from npyolo_convert import Checkpoint, ModelError


@dataclass(frozen=True, eq=False)
class Loaded:
    checkpoint: Checkpoint
    network: Network
    names: dict[int, str]
    runner: Runner
    device: str
    path: Path  # What was opened.
    weights_file: Path | None  # Where the weights are from. None for a state dict.
    trained: bool

    def check_trained(self) -> None:
        if not self.trained:
            raise ModelError(f"{self.path} was built from a YAML and is untrained: call .load('weights.pt') first")
