"""A quantised network as a module tree, so that it is saved, opened and pickled as any other is.

Blocks no longer describe it, so each layer holds its ops, in running order. docs/models.md has the layout.
A Python op's function is code, which no file holds. So a layer that has one also keeps its block, under "blocks", and
the function comes from recording that block again.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import cache
from typing import Any, TypeVar, get_args

import numpy as np

from npyolo.arrays import Array, Pair
from npyolo.graph import ops
from npyolo.graph.levels import float_twins
from npyolo.graph.network import Head, Layer, Level, Network, Task
from npyolo.graph.ops import Op, in_order
from npyolo.graph.validate import problems, validate
from npyolo_convert import ModelError, Module, limits
from npyolo_convert.npz import BLOCKS, QUANTIZED
from npyolo_kernels.activations import Activation
from npyolo_kernels.grid import Grid

T = TypeVar("T")
_FORMS: dict[Any, Any] = {Op | None: Op, Grid | None: Grid, tuple["Op", ...]: "ops"}
_FORMS |= {Pair: "pair", Pair | None: "pair", Array: "array", Array | None: "array"}


def as_tree(network: Network, attrs: dict[str, Any]) -> Module:
    """Ops are numbered through the whole network, from 0 for its input."""
    numbers, layers, blocks = {network.input: 0}, {}, {}
    for layer in network.layers:
        own = [op for op in in_order(layer.outputs, numbers) if op not in numbers]
        numbers |= {op: number for number, op in enumerate(own, len(numbers))}
        facts = {"sources": list(layer.sources), "outputs": [numbers[op] for op in layer.outputs]}
        layers[str(layer.index)] = Module(
            layer.module.kind, facts, {str(numbers[op]): _module(op, numbers) for op in own}
        )
        if any(isinstance(op, ops.Python) for op in own):
            blocks[str(layer.index)] = layer.module
    heads = {"head": network.head, "one2one": network.one2one}
    children = {name: _module(head, numbers) for name, head in heads.items() if head}
    children |= {"input": _module(network.input, numbers), "model": Module("Sequential", children=layers)}
    return Module(QUANTIZED, attrs, children | ({BLOCKS: Module("ModuleDict", children=blocks)} if blocks else {}))


def _module(thing: Op | Head | Level, numbers: dict[Op, int]) -> Module:
    def plain(value: Any) -> Any:
        if isinstance(value, Activation):
            return [value.kind, value.slope]
        return (
            list(map(plain, value)) if isinstance(value, tuple) else numbers[value] if isinstance(value, Op) else value
        )

    module = Module(type(thing).__name__)
    for name, value in ((field.name, getattr(thing, field.name)) for field in fields(thing)):
        if isinstance(value, np.ndarray):
            module.arrays[name] = value
        elif isinstance(value, Grid):
            module.arrays |= {} if isinstance(thing, ops.Selection) else {"step": value.step, "zero": value.zero}
        elif name == "levels":
            module.children = {str(index): _module(level, numbers) for index, level in enumerate(value)}
        elif value is not None and not callable(value):
            module.attrs[name] = plain(value)
    return module


def from_tree(root: Module) -> Network:
    """What comes out is safe to hand to kernels that check nothing."""
    try:
        return _network(root)
    except ModelError:
        raise
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise ModelError(f"the quantised model is damaged: {type(error).__name__}: {str(error)[:200]}") from None


def _network(root: Module) -> Network:
    made: list[Op] = [_made(ops.Input, root.children["input"], [])]
    kinds = {name: kind for name, kind in vars(ops).items() if isinstance(kind, type) and issubclass(kind, Op)}
    kinds = {name: kind for name, kind in kinds.items() if kind not in (Op, ops.Selection, ops.Input)}
    layers: list[Layer] = []
    maps, blocks = {-1: made[0]}, root.children[BLOCKS].children if BLOCKS in root.children else {}
    for index, module in enumerate(root.children["model"].children.values()):
        first, sources = len(made), tuple(map(_whole, module.attrs["sources"]))
        inputs = tuple(maps[source] for source in sources)
        calls = _python_ops(blocks[str(index)], index, inputs) if str(index) in blocks else {}
        for child in module.children.values():
            kind = kinds[child.kind]
            made.append(_with_function(child, made, calls) if kind is ops.Python else _made(kind, child, made))
            for problem in problems(made[-1]):  # At once, since the next op trusts its inputs.
                raise ValueError(f"at {made[-1].name}, {problem}")
        outputs = _value("ops", module.attrs["outputs"], made)
        if set(in_order(outputs, inputs)) - set(inputs) != set(made[first:]):
            raise ValueError(f"the ops of layer {index} do not lead from its inputs to its outputs")
        layers.append(Layer(index, module, sources, inputs, outputs))
        maps[index] = outputs[0]
    heads = {name: _made(Head, root.children[name], made) for name in ("head", "one2one") if name in root.children}
    if len({op.name for op in made}) != len(made) or len(made) > limits.MAX_OPS or made[0].inputs:
        raise ValueError("its ops are too many, or two have one name")
    if not all(set(head.maps) <= set(layers[-1].outputs) and _is_whole(head) for head in heads.values()):
        raise ValueError("its head does not fit its last layer")
    head, one2one = heads["head"], heads.get("one2one")
    one2one = head if one2one and one2one.maps == head.maps else one2one
    return validate(Network(made[0], tuple(layers), head, 0, one2one), set(made[1:]))


def _python_ops(block: Module, index: int, inputs: Sequence[Op]) -> dict[str, ops.Python]:
    """By name, as this process's own blocks record them. Other quantised models never load the blocks at all."""
    from npyolo.net.build import record_layer

    return {op.name: op for op in in_order(record_layer(block, index, inputs), inputs) if isinstance(op, ops.Python)}


def _with_function(module: Module, made: Sequence[Op], calls: Mapping[str, ops.Python]) -> Op:
    stored = _made(Op, module, made)
    op = calls.get(stored.name)
    if not op or [x.channels for x in (op, *op.inputs)] != [x.channels for x in (stored, *stored.inputs)]:
        raise ModelError(
            f"the model was quantised with a function at {stored.name[:200]!r}, but the blocks that are loaded have "
            "none there for such maps: load the same blocks, or quantize again"
        )
    return replace(op, inputs=stored.inputs, grid=stored.grid)


def _is_whole(head: Head) -> bool:
    has = bool(head.logits), not head.levels, bool(head.protos), bool(head.kpt_shape)
    needs = [head.task == task for task in ("classify", "classify", "segment", "pose")]
    sizes = head.nc, head.reg_max, *(head.kpt_shape or ()), *(level.stride for level in head.levels)
    return list(has) == needs and min(sizes) > 0 and head.reg_max <= limits.MAX_BINS


def _made(kind: type[T], module: Module, made: Sequence[Op]) -> T:
    """The record, with each field checked against its annotation."""
    given: dict[str, Any] = {**module.attrs, **module.arrays}
    if "step" in given:
        given["grid"] = Grid(given.pop("step"), given.pop("zero"))
    if "panels" in given and kind is ops.Conv and "scale" in given and given.get("groups") == 1:
        given["weight"] = _unpacked(module.arrays["panels"], *map(_whole, given.pop("shape")))
        del given["panels"], given["sums"]
    forms = _forms(kind)  # type: ignore[arg-type]
    values = {name: _value(forms[name], value, made) for name, value in given.items()}
    if kind is Head:
        values["levels"] = tuple(_made(Level, child, made) for child in module.children.values())
    return kind(**values)


def _unpacked(panels: Array, outputs: int, channels: int, rows: int, columns: int) -> Array:
    """A filter that is stored as (outputs / width, taps, channels / 4, width, 4), padded with zeros."""
    count, taps, quads, width, four = panels.shape
    if (count, taps, quads, four) != (-(-outputs // width), rows * columns, -(-channels // 4), 4):
        raise ValueError("a filter's panels do not fit its shape")
    padded = panels.transpose(0, 3, 2, 4, 1).reshape(count * width, 4 * quads, rows, columns)
    return padded[:outputs, :channels]


@cache
def _forms(kind: Any) -> dict[str, Any]:
    """Comparing annotations is slow, so it is done once for each class."""
    return {field.name: _FORMS.get(field.type, field.type) for field in fields(kind)}


def _value(form: Any, value: Any, made: Sequence[Op]) -> Any:
    if form is Op:
        return made[range(len(made)).index(_whole(value))]
    if form == "ops":
        return tuple([_value(Op, number, made) for number in value])
    if form == "pair":
        first, second = map(_whole, value)
        return first, second
    if form is Activation:
        return Activation(str(value[0]), float(value[1]))
    if form == "array":
        is_right = isinstance(value, np.ndarray) and value.dtype.kind in "fi"
    elif form is Grid:
        is_right = isinstance(value, Grid) and isinstance(value.step, np.ndarray) and isinstance(value.zero, np.ndarray)
    else:
        is_right = value in get_args(Task) if form is Task else type(value) is form
    if not is_right:
        raise TypeError(f"a {type(value).__name__} stands where it cannot")
    return value


def _whole(value: Any) -> int:
    if type(value) is not int:
        raise TypeError(f"a {type(value).__name__} stands for a whole number")
    return value


def rewired(network: Network, new: Mapping[Op, Op]) -> Network:
    def swapped(holder: Any, *names: str) -> Any:
        return replace(holder, **{name: new[op] for name in names if (op := getattr(holder, name))})

    def head(old: Head) -> Any:
        levels = tuple(swapped(level, "box", "cls", "extra") for level in old.levels)
        return swapped(replace(old, levels=levels), "protos", "logits")

    layers = tuple(
        replace(layer, inputs=tuple(new[op] for op in layer.inputs), outputs=tuple(new[op] for op in layer.outputs))
        for layer in network.layers
    )
    one2one = network.one2one and head(network.one2one)
    return Network(new[network.input], layers, head(network.head), network.stride, one2one)


def with_float_maps(network: Network) -> Network:
    """The same rounded weights, as floats, and no map rounded."""
    return rewired(network, float_twins((network.input, *network.ops)))
