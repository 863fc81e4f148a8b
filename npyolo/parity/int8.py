"""What int8 costs, layer by layer: its noise against float32, what it clips, and whether its kernels are right."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from npyolo.arrays import Array
from npyolo.engine.agreement import disagreements
from npyolo.engine.requests import for_maps
from npyolo.engine.runner import Runner
from npyolo.graph.network import Network
from npyolo.graph.ops import in_order
from npyolo.net.quantized import with_float_maps
from npyolo.parity.references import outcome
from npyolo.parity.report import Check, Measure, Report, Scale, check_map, decoded_parts, noise, worst
from npyolo.predict.loaded import Loaded

NOISE = 0.5  # Sound models reach a third in their deepest layers.


def judge_int8(fast: Loaded, original: Network | None, x: Array, tolerance: float | None) -> Report:
    """Without the original, the yardstick is the int8 model's own weights with float32 maps."""
    network, runner, plain = fast.network, fast.runner.bare(), original or with_float_maps(fast.network)
    ours, exact = outcome(runner, network, x), outcome(Runner(), plain, x)
    errors = dict(disagreements(runner, network, x))
    prepared = runner.prepare(for_maps, ((network.input, x.shape[2:]),), network.layers[-1].outputs)
    alarms, shares = prepared.clipping(x)
    clipped = {op: float(share.max()) for op, share in shares.items()}

    def row(name: str, kind: str, found: Array, expected: Array) -> Check:
        scale = Scale(partial(noise, least=kind == "scores"), tolerance or NOISE, 0)
        return check_map(name, kind, found, expected, scale)

    def checks() -> Iterator[Check]:
        for layer, theirs in zip(network.layers, plain.layers, strict=True):
            pairs = zip(layer.outputs, theirs.outputs, strict=True)
            rows = (row(f"model.{layer.index}", layer.module.kind, ours.maps[a], exact.maps[b]) for a, b in pairs)
            own = [op for op in in_order(layer.outputs, layer.inputs) if op not in layer.inputs]
            local = Measure(worst([0, *(errors.get(op, 0) for op in own)]), 1)
            share = max((clipped.get(op, 0) for op in own), default=0)
            yield replace(
                max(rows, key=lambda one: one.accumulated.error), layer=layer.index, local=local, clipped=share
            )
        found, expected = (decoded_parts(network.head, each.output) for each in (ours, exact))
        for name, kind in expected:
            yield row(f"forward: {name}", kind, found[name, kind], expected[name, kind])

    notes = [
        "Local is the kernels' error against the integer reference, where 1 is one level. Accumulated is the noise as "
        "a share of the signal. Clipped is the share of the layer's worst map."
    ]
    if alarms.any():
        notes.append("This picture clips so much that predict would run it again with float32 maps: data= cures that.")
    subject, against = f"{fast.path.name} in int8 on {fast.device}", "numpy" if original else "its own weights"
    wrong = next((op.name for op, error in errors.items() if not error <= 1), None)
    return Report(subject, against, x.shape, tuple(checks()), wrong, notes=tuple(notes), precision="float32")
