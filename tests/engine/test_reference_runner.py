import tracemalloc

import numpy as np
import pytest

from npyolo.engine.head import candidates, forward
from npyolo.engine.runner import Runner
from npyolo.graph.ops import Activate, Input
from npyolo.net.build import build_network
from npyolo.net.config import from_yaml
from npyolo_kernels import reference
from npyolo_kernels.activations import Activation
from tests.net.trees import noise, write


@pytest.fixture
def network(tmp_path):
    return build_network(from_yaml(write(tmp_path)).network)


def predict(network, x, **ops):
    return forward(Runner(ops=ops), {network.input: x}, network.head)[0]


@pytest.mark.parametrize(("given", "used"), [("f2", "f4"), ("f4", "f4"), ("f8", "f8")])
def test_only_float64_input_is_computed_in_float64(network, given, used):
    assert predict(network, noise(1, 3, 16, 16).astype(given)).dtype == used


def test_a_result_does_not_depend_on_its_batch(network):
    x = noise(3, 3, 16, 24)
    np.testing.assert_array_equal(predict(network, x)[1:2], predict(network, x[1:2]))


def test_candidates_are_the_anchors_above_the_threshold(network):
    pictures = (noise(1, 16, 24, 3) * 255).astype(np.uint8)
    (values,) = predict(network, pictures[..., ::-1].transpose(0, 3, 1, 2) / np.float32(255))
    best = values[4:7].max(axis=0)
    (found,) = candidates(Runner(), network.input, network.head, pictures, float(np.median(best)))
    assert found.anchors.tolist() == np.flatnonzero(best >= np.median(best)).tolist()
    np.testing.assert_array_equal(found.values, values[:, found.anchors])


def test_maps_are_freed_after_their_last_use():
    op = source = Input("input", (), 4)
    for index in range(50):
        op = Activate(str(index), (op,), 4, Activation("relu"))
    x = noise(1, 4, 256, 256)
    tracemalloc.start()
    Runner().run({source: x}, [op])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * x.nbytes


def test_a_readers_own_function_runs_in_the_network(network):
    x = noise(1, 3, 16, 16)
    np.testing.assert_array_equal(predict(network, x, conv2d=lambda *a: reference.conv2d(*a)), predict(network, x))
    assert not np.array_equal(predict(network, x, silu=lambda x: np.maximum(x, 0)), predict(network, x))


@pytest.mark.parametrize(
    ("ops", "cause"),
    [
        ({"conv": print}, "no 'conv' to replace: choose from conv2d"),
        ({"conv2d": lambda x, *_: x}, r"model\.0\.conv must give a map of shape \(1, 8, 8, 8\)"),
        ({"max_pool2d": lambda *_: 1 / 0}, r"model\.4\.m failed: ZeroDivisionError"),
        ({"silu": lambda x: None}, r"model\.0\.act must give an array of floats, but its function gave NoneType"),
    ],
)
def test_a_readers_mistake_names_the_op(network, ops, cause):
    with pytest.raises(ValueError, match=cause):
        predict(network, noise(1, 3, 16, 16), **ops)
