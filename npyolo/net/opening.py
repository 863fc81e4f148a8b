"""From any checkpoint to its network."""

from npyolo.graph.network import Network
from npyolo_convert import Checkpoint, ModelError
from npyolo_convert.npz import QUANTIZED


def network_of(checkpoint: Checkpoint) -> Network:
    """Each kind of tree has its own reader, and a start loads only the one that it needs."""
    if checkpoint.network.kind == QUANTIZED:
        from npyolo.net.quantized import from_tree

        network = from_tree(checkpoint.network)
    else:
        from npyolo.net.build import build_network

        network = build_network(checkpoint.network)
    if len(checkpoint.names) != network.head.nc:
        raise ModelError(f"the model scores {network.head.nc} classes, but has {len(checkpoint.names)} names")
    return network
