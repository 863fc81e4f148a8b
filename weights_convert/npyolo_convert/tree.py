"""A network as plain data: what a checkpoint, a converted model and a YAML all turn into."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray


class ModelError(ValueError):
    """A model is damaged, is of another kind, or holds something that we do not run."""


@dataclass(eq=False)
class Module:
    """One torch module, without torch.

    kind:     the class's own name for one of torch's or Ultralytics' ("Conv2d", "C2f"), and its whole
              dotted path for any other, so that a user's `my.Conv` is never taken for ours.
    attrs:    its public settings as JSON values: None, bool, int, float, str, list, dict with str keys.
              Tuples are lists.
    children: its sub-modules in order; a Sequential's are "0", "1", ... One that is None is left out.
    arrays:   its parameters, buffers and tensor attributes, in the stored precision (often float16).
    """

    kind: str
    attrs: dict[str, Any] = field(default_factory=dict)
    children: dict[str, "Module"] = field(default_factory=dict)
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)


@dataclass(eq=False)
class Checkpoint:
    """A network and what inference needs to know about its training.

    network: the root module. Its child "model" holds the layers, each with attrs "i" and "f".
    names:   class names by index.
    imgsz:   the (height, width) that it was trained at.
    """

    network: Module
    names: dict[int, str]
    imgsz: tuple[int, int] = (640, 640)
