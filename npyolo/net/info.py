"""A network's layers with their shapes, parameters and arithmetic. Nothing is run."""

from dataclasses import dataclass
from math import prod

from npyolo.arrays import Pair
from npyolo.graph.network import Layer, Network
from npyolo.graph.ops import in_order, map_sizes
from npyolo.net.weights import walk
from npyolo.text import aligned
from npyolo_convert import Module


@dataclass(frozen=True)
class LayerInfo:
    index: int
    inputs: tuple[int, ...]  # Layers by index; -1 is the picture.
    module: str
    shape: tuple[int, ...]  # (channels, height, width); for the head, what `forward` gives for one picture
    parameters: int
    gflops: float


@dataclass(frozen=True, repr=False)
class Description:
    """Printing it gives the table."""

    task: str
    nc: int
    imgsz: Pair
    layers: tuple[LayerInfo, ...]
    parameters: int
    folded_parameters: int  # Once each BatchNorm has become its convolution's bias.
    gflops: float  # Twice the multiply-adds of the convolutions and of attention, for one picture.

    def __repr__(self) -> str:
        rows = [("layer", "inputs", "module", "output", "parameters", "GFLOPs")]
        for layer in self.layers:
            inputs = ", ".join("picture" if source < 0 else str(source) for source in layer.inputs)
            shape = "x".join(map(str, layer.shape))
            rows.append((str(layer.index), inputs, layer.module, shape, f"{layer.parameters:,}", f"{layer.gflops:.2f}"))
        totals = (
            f"{self.task}, {self.nc} {'class' if self.nc == 1 else 'classes'}: {len(self.layers)} layers, "
            f"{self.parameters:,} parameters ({self.folded_parameters:,} with BatchNorm folded), "
            f"{self.gflops:.2f} GFLOPs at {self.imgsz[0]}x{self.imgsz[1]}"
        )
        return "\n".join([*aligned(rows, "><<<>"), totals])


def describe(network: Network, imgsz: int | Pair = 640) -> Description:
    size = (imgsz, imgsz) if isinstance(imgsz, int) else imgsz
    head = network.head
    sizes = map_sizes([op for layer in network.layers for op in layer.outputs], {network.input: size})

    def info(layer: Layer) -> LayerInfo:
        shape: tuple[int, ...]
        outputs = head.maps if layer is network.layers[-1] else layer.outputs
        if layer is not network.layers[-1]:
            shape = (outputs[0].channels, *sizes[outputs[0]])
        elif head.levels:
            extra = head.levels[0].extra
            anchors = sum(sizes[level.box][0] * sizes[level.box][1] for level in head.levels)
            shape = (4 + head.nc + (extra.channels if extra else 0), anchors)
        else:
            shape = (head.nc,)
        work = sum(op.flops(sizes[op]) for op in in_order(outputs, layer.inputs) if op not in layer.inputs)
        return LayerInfo(layer.index, layer.sources, layer.module.kind, shape, _parameters(layer.module), work / 1e9)

    layers = tuple(map(info, network.layers))
    parameters = sum(layer.parameters for layer in layers)
    # Folding trades a BatchNorm's weight and bias for one bias.
    norms = [module for layer in network.layers for _, module in walk(layer.module) if "running_var" in module.arrays]
    folded = parameters - sum(norm.arrays["running_var"].size for norm in norms)
    return Description(head.task, head.nc, size, layers, parameters, folded, sum(layer.gflops for layer in layers))


def _parameters(root: Module) -> int:
    """As torch counts them: BatchNorm's statistics are no parameters. A bundle's packed filter counts unpadded."""
    modules = [module for _, module in walk(root)]
    plain = sum(module.arrays[name].size for module in modules for name in ("weight", "bias") if name in module.arrays)
    return plain + sum(prod(module.attrs["shape"]) for module in modules if "panels" in module.arrays)
