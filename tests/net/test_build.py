"""The builder is all that stands between a model file and kernels that check no bounds."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npyolo.engine.head import forward
from npyolo.engine.runner import Runner
from npyolo.graph.ops import in_order
from npyolo.net import makers
from npyolo.net.build import build_network
from npyolo.net.config import from_yaml
from npyolo.net.weights import walk
from npyolo_convert import ModelError, Module
from tests.net.trees import noise, part, write


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return from_yaml(write(tmp_path_factory.mktemp("tiny"))).network


@pytest.fixture
def root(original):
    return copy.deepcopy(original)


def refusal(root):
    with pytest.raises(ModelError) as caught:
        build_network(root)
    assert str(caught.value).isprintable()
    return str(caught.value)


def test_ops_are_named_by_unique_checkpoint_paths(root):
    network = build_network(root)
    names = [op.name for op in in_order(network.layers[-1].outputs)]
    assert len(names) == len(set(names))
    assert {"model.2.cv1.conv", "model.2.cv1.bn", "model.2.m.1.add", "model.4.m", "model.4.m_3", "model.7"} < set(names)
    assert (network.stride, [level.stride for level in network.head.levels]) == (8, [4, 8])


def test_weights_are_not_copied(root):
    stem = in_order(build_network(root).layers[0].outputs)[1]
    assert stem.weight is part(root, "model.0.conv").arrays["weight"]


@pytest.mark.parametrize(
    ("path", "name", "value", "cause"),
    [
        ("model.1.conv", "stride", [0, 2], "stride"),
        ("model.1.conv", "stride", [4, 4], "does not agree with its stride"),
        ("model.1.conv", "padding", [10**9, 1], "padding"),
        ("model.1.conv", "padding", [-1, 1], "padding"),
        ("model.1.conv", "padding", "same", "padding"),
        ("model.1.conv", "padding_mode", "reflect", "padding_mode is 'reflect'"),
        ("model.1.conv", "groups", 3, "groups"),
        ("model.1.conv", "kernel_size", [5, 5], "(16, 8, 3, 3)"),
        ("model.1.bn", "eps", -1.0, "must be positive"),
        ("model.1.bn", "eps", float("nan"), "eps"),
        ("model.2", "f", 2, "not among the layers before it"),
        ("model.2", "f", -7, "not among the layers before it"),
        ("model.2", "f", [0, 1], "one input"),
        ("model.2", "i", 5, "its i is 5"),
        ("model.2.m.0", "add", "yes", "add"),
        ("model.4", "n", 10**6, "its n is"),
        ("model.4.m", "ceil_mode", True, "ceil_mode"),
        ("model.4.m", "dilation", 2, "dilation"),
        ("model.4.m", "padding", 3, "more than half"),
        ("model.4.m", "padding", 1, "joins maps"),
        ("model.5.m.0.attn", "num_heads", 2, "heads"),
        ("model.6", "mode", "bilinear", "mode is 'bilinear'"),
        ("model.6", "scale_factor", 1.5, "scale_factor"),
        ("model.6", "size", [40, 40], "size"),
        ("model.7", "d", 2, "its d is 2"),
        ("model.8", "nc", 4, "need 4"),
        ("model.8", "reg_max", 8, "(1, 8, 1, 1)"),
        ("model.8.proto.upsample", "stride", [1, 1], "stride"),
    ],
)
def test_a_bad_setting_names_its_layer(root, path, name, value, cause):
    part(root, path).attrs[name] = value
    message = refusal(root)
    assert cause in message
    layer = path.split(".")[1] if "agree" not in cause else "8"
    assert message.startswith(f"layer {layer} ({part(root, f'model.{layer}').kind})")


@pytest.mark.parametrize(
    ("path", "name", "value", "cause"),
    [
        ("model.1.conv", "weight", np.ones((16, 9, 3, 3)), "(16, 9, 3, 3), but the layer needs (any, 8, 3, 3)"),
        ("model.1.conv", "weight", np.ones((0, 8, 3, 3)), "(0, 8, 3, 3)"),
        ("model.1.conv", "weight", np.ones((16, 8, 3, 3), np.int8), "int8"),
        ("model.1.conv", "bias", np.ones(15), "(15,)"),
        ("model.1.bn", "running_mean", np.ones(17), "(17,)"),
        ("model.1.bn", "running_var", -np.ones(16), "must be positive"),
        ("model.2", "gamma", np.ones(16), "'gamma'"),
        ("model.8", "stride", np.array([8.0, 16.0]), "does not agree"),
        ("model.8", "stride", np.array([4.0]), "stride"),
        ("model.8.dfl.conv", "weight", np.ones((1, 16, 1, 1)), "not 0 to 15"),
    ],
)
def test_a_bad_array_names_its_layer(root, path, name, value, cause):
    part(root, path).arrays[name] = value
    message = refusal(root)
    assert cause in message
    assert message.startswith(f"layer {path.split('.')[1]} ")


@pytest.mark.parametrize(
    ("path", "kind", "cause"),
    [
        ("model.0", "HGStem", "layer 0 (HGStem): this block is not supported. It has the parts conv (Conv2d), bn ("),
        ("model.0", "my.Stem", "@block('Stem'), and pass that file as --blocks FILE"),
        ("model.0", "my.Conv", "@block('my.Conv')"),
        ("model.2", "my.C2f", "layer 2 (my.C2f): this block is not supported"),
        ("model.2", "\x1b[2J", "layer 2 (\\x1b[2J)"),
        ("model.2.cv1.act", "Softsign", "layer 2 (C2f), model.2.cv1.act (Softsign)"),
        ("model.2.cv1.act", "Softsign", "ReLU6, Hardsigmoid, Hardswish, Sigmoid, Mish, GELU, ELU"),
        ("model.8", "C2f", "the last layer must be"),
    ],
)
def test_an_unknown_block_is_named(root, path, kind, cause):
    part(root, path).kind = kind
    assert cause in refusal(root)


def test_a_part_that_someone_added_or_removed_is_refused(root):
    children = part(root, "model.2").children
    children["attention"] = makers.identity()
    assert "a part 'attention' that the standard block lacks" in refusal(root)
    del children["cv2"]
    assert "'cv2' is missing" in refusal(root)
    del part(root, "model.0").children["bn"]
    assert "'bn' is missing" in refusal(root)


def test_a_cycle_is_refused(root):
    part(root, "model.2").children["cv1"] = part(root, "model.2")
    assert "cycle" in refusal(root)


def test_a_module_used_a_billion_times_is_refused(root):
    unit = makers.identity()
    for _ in range(9):
        unit = makers.sequential([unit] * 10)
    part(root, "model.1").children["act"] = unit
    assert "modules and ops" in refusal(root)


def test_weights_used_over_and_over_are_refused(root):
    units = [makers.conv2d(16, 4096), *[makers.conv2d(4096, 4096)] * 100]
    part(root, "model.1").children["act"] = makers.sequential(units)
    assert "parameters" in refusal(root)


def test_a_huge_map_in_the_middle_is_refused(root):
    part(root, "model.1").children["act"] = makers.sequential([makers.upsample(None, 64), makers.max_pool(1, 64)])
    assert "limit on memory" in refusal(root)


def test_endless_arithmetic_is_refused(root):
    part(root, "model.0").children["act"] = makers.sequential([makers.conv2d(8, 8, 63, p=31)] * 100)
    assert "limit on arithmetic" in refusal(root)


def test_a_tree_without_layers_is_refused():
    assert "0 layers" in refusal(Module("Linear"))


SCALARS = st.none() | st.booleans() | st.integers(-2, 9) | st.integers() | st.floats() | st.text(max_size=3)
VALUES = SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(st.text(max_size=1), SCALARS, max_size=1)


@settings(max_examples=200)
@given(data=st.data())
def test_a_damaged_tree_is_refused_or_runs(original, data):
    root = copy.deepcopy(original)
    modules = [module for _, module in walk(root)]
    module = data.draw(st.sampled_from(modules))
    match data.draw(
        st.sampled_from([name for name in ("attrs", "arrays", "children", "kind") if getattr(module, name)])
    ):
        case "kind":
            module.kind = data.draw(st.sampled_from(sorted({other.kind for other in modules})))
        case "attrs":
            module.attrs[data.draw(st.sampled_from(sorted(module.attrs)))] = data.draw(VALUES)
        case "arrays":
            shape = data.draw(st.lists(st.sampled_from([0, 1, 2, 3, 8, 16]), max_size=4))
            module.arrays[data.draw(st.sampled_from(sorted(module.arrays)))] = np.ones(shape, np.float16)
        case "children":
            module.children[data.draw(st.sampled_from(sorted(module.children)))] = data.draw(st.sampled_from(modules))
    try:
        network = build_network(root)
    except ModelError:
        return
    size = network.stride * 2, network.stride * 5
    values = forward(Runner(), {network.input: noise(1, network.input.channels, *size)}, network.head)
    values = values[0] if network.head.protos else values
    assert values.shape[2] == sum(size[0] * size[1] // level.stride**2 for level in network.head.levels)
