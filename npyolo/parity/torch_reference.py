"""Ultralytics' own modules as the reference. This is the one place where the product imports torch."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from npyolo.arrays import Array
from npyolo.graph.network import Layer, Network
from npyolo.graph.ops import Op
from npyolo.net.weights import state_dict
from npyolo.parity.references import Outcome
from npyolo.predict.loaded import Loaded
from npyolo_convert import ModelError, load

INSTEAD = "use --against numpy"


class TorchReference:
    @staticmethod
    def of(model: Loaded) -> "TorchReference":
        """Torch's own reading of the file that the weights are from. Bare weights go into the file that was opened."""
        if model.weights_file == model.path or (model.weights_file and _is_checkpoint(model.weights_file)):
            return TorchReference(load_restricted(model.weights_file), model.network)
        import torch

        theirs = load_restricted(model.path)
        state = {key: torch.tensor(array) for key, array in state_dict(model.checkpoint.network).items()}
        if unknown := theirs.load_state_dict(state, strict=False).unexpected_keys:
            raise ModelError(f"{model.path.name} has no place for the loaded weights' {unknown[0]}: {INSTEAD}")
        return TorchReference(theirs, model.network)

    def __init__(self, model: Any, network: Network) -> None:
        self.network, self.model = network, model
        self.head = self.model.model[-1]
        if network.head is network.one2one:  # Fused to its NMS-free branches: decode those the ordinary way.
            for name, branch in list(self.head.named_children()):
                setattr(self.head, name.removeprefix("one2one_"), branch)
        self.head.end2end = False

    def run(self, x: Array) -> Outcome:
        """The whole network, in the precision of x."""
        modules = self._modules_by_op()
        self.head.shape = None  # Or it would reuse anchors of another type.
        with _recording(modules) as calls:
            output = self._call(self.model, [x])[0]
        maps = {op: found[0].reshape(*found[0].shape[:2], *found[0].shape[2:] or (1, 1)) for op, found in calls.items()}
        protos = self.network.head.protos
        decoded = (output.numpy(), None) if protos is None else (output[0].numpy(), maps[protos])
        return Outcome({self.network.input: x, **maps}, *decoded)

    def inside(self, layer: Layer, maps: Mapping[Op, Array]) -> dict[str, Array]:
        """Given the `maps` of a run, what torch can show of one layer's ops, by name."""
        module = self.model.model[layer.index]
        # By torch's own wiring, since ours may be the fault.
        earlier = [before.outputs[0] for before in self.network.layers[: layer.index]] or [self.network.input]
        inputs = [maps[earlier[source]] for source in (module.f if isinstance(module.f, list) else [module.f])]
        self.head.shape = None
        with _recording(dict(module.named_modules(prefix=f"model.{layer.index}"))) as calls:
            self._call(module, inputs, as_list=isinstance(module.f, list))
        # A module that runs twice, as the shared SiLU does, has no one output.
        return {name: found[0] for name, found in calls.items() if len(found) == 1 and found[0].ndim == 4}

    def _call(self, module: Any, inputs: list[Array], as_list: bool = False) -> Any:
        import torch

        tensors: list[Any] = [torch.tensor(x) for x in inputs]
        if type(module).__name__ == "CBFuse":
            tensors[:-1] = [x.split(self.model.model[f].c2s, 1) for x, f in zip(tensors[:-1], module.f, strict=False)]
        with torch.no_grad():
            return module.to(tensors[-1].dtype)(tensors if as_list else tensors[0])

    def _modules_by_op(self) -> dict[Op, Any]:
        """For each map that a layer of ours gives, the torch module that gives it."""
        modules = {layer.outputs[0]: self.model.model[layer.index] for layer in self.network.layers[:-1]}
        modules |= {op: module.conv for op, module in modules.items() if hasattr(module, "c2s")}  # CBLinear splits it.
        for prefix, head in (("", self.network.head), ("one2one_", self.network.one2one)):
            if head is None:
                continue
            extra = "cv4_kpts" if head.plain_extra and head.task == "pose" else "cv4"
            for index, level in enumerate(head.levels):
                for op, branch in ((level.box, "cv2"), (level.cls, "cv3"), (level.extra, extra)):
                    if op is not None:
                        modules[op] = getattr(self.head, prefix + branch)[index]
            if head.protos is not None:
                modules[head.protos] = self.head.proto
            if head.logits is not None:
                modules[head.logits] = self.head.linear
        return modules


def _is_checkpoint(path: Path) -> bool:
    with contextlib.suppress(ModelError):
        return path.suffix.lower() != ".npz" and bool(load(path))
    return False


def load_restricted(path: Path) -> Any:
    """The checkpoint's network in eval mode, opened with torch's list of allowed classes and never without."""
    if not path.is_file() or path.suffix.lower() in (".npz", ".yaml", ".yml"):
        raise ModelError(f"torch needs the .pt checkpoint and cannot open {path.name}: give that, or {INSTEAD}")
    tasks = _import_ultralytics()
    with tempfile.TemporaryDirectory() as folder:
        # Ultralytics rewrites some file names, and then downloads what it does not find.
        copy = shutil.copyfile(path, Path(folder, "checkpoint.pt"))
        try:
            checkpoint, _ = tasks.torch_safe_load(copy, safe_only=True)
            network = (checkpoint.get("ema") or checkpoint["model"]).float().eval()
        except Exception as error:
            raise ModelError(f"torch's restricted loader refuses {path.name}: {INSTEAD}") from error
    network = getattr(network, "student_model", network)  # Of a distillation run.
    if not isinstance(network, tasks.BaseModel):
        raise ModelError(f"Ultralytics finds no network in {path.name}, which it did not save itself: {INSTEAD}")
    return network


def _import_ultralytics() -> Any:
    """Ultralytics' loader, imported with no use of the network and no trace in the environment or on stdout."""
    try:
        with (
            mock.patch.dict(os.environ, YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false"),
            contextlib.redirect_stdout(sys.stderr),
        ):
            from ultralytics.nn import tasks
    except ImportError as error:
        raise ImportError(f"comparing with torch needs `pip install ultralytics==8.4.190`; or {INSTEAD}") from error
    # Without this support, `safe_only=True` silently runs an unrestricted pickle.
    if not getattr(getattr(tasks, "_SafeLoad", None), "SUPPORTED", False):
        raise ImportError(f"restricted loading needs torch 2.6 or later and ultralytics 8.4.190; or {INSTEAD}")
    return tasks


@contextlib.contextmanager
def _recording(modules: Mapping[Any, Any]) -> Iterator[dict[Any, list[Array]]]:
    """Every tensor that the modules return meanwhile, copied before an in-place activation can change it."""
    calls: dict[Any, list[Array]] = defaultdict(list)

    def record(key: Any, module: Any, inputs: Any, output: Any) -> None:
        if hasattr(output, "numpy"):
            calls[key].append(output.numpy().copy())

    with contextlib.ExitStack() as hooks:
        for key, module in modules.items():
            hooks.enter_context(module.register_forward_hook(partial(record, key)))
        yield calls
