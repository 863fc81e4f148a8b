"""Each kernel against the meaning of its step, on a GPU. test_simulator.py runs these tests without one."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npyolo_kernels import steps
from npyolo_kernels.activations import KINDS, Activation
from npyolo_kernels.steps import Planes, View
from tests.kernels.cuda.cases import CASES, check, convolution, framed, outcome, random_inputs
from tests.kernels.cuda.needs import SIMULATED, need_backend
from tests.kernels.meaning import Meaning, window

pytestmark = pytest.mark.gpu


@pytest.fixture
def backend():
    return need_backend()


@pytest.mark.parametrize("name", CASES)
def test_step_does_what_it_means(backend, name):
    listed, floats = framed(CASES[name])
    check(backend, listed, floats, random_inputs(floats))


@pytest.mark.parametrize("name", ["conv fused", "pool", "largest", "softmax", "mark", *KINDS])
def test_nan_reaches_what_reads_it_and_huge_values_do_no_harm(backend, name):
    listed, floats = framed(CASES[name])
    inputs = random_inputs(floats, batch=1)
    src = window(listed[1].src, inputs[0][0], ())
    src[0, 0, 0] = np.nan
    if not name.startswith("conv"):
        src[1, 1, 1:3] = -3e38, 1e30
    check(backend, listed, floats, inputs)


def test_every_tile_and_batch_gives_the_same_bits(backend, monkeypatch):
    from npyolo_kernels.cuda import convolve

    listed, floats = framed(lambda arena: convolution(arena, (2, 3), 12, 68, (2, 3), fused=True))
    inputs = random_inputs(floats, batch=2)
    results = []
    for tile in convolve.TILES:
        monkeypatch.setattr(convolve, "choose_tile", lambda *_, tile=tile: tile)
        results.append(check(backend, listed, floats, inputs))
    alone = outcome(backend, listed, floats, [array[1:] for array in inputs])
    for result in results:
        np.testing.assert_array_equal(result, results[0])
    np.testing.assert_array_equal(alone[0], results[0][1])


@pytest.mark.parametrize("number", range(3))
def test_tiles_span_pictures(backend, monkeypatch, number):
    from npyolo_kernels.cuda import convolve

    tile = convolve.TILES[number]
    monkeypatch.setattr(convolve, "choose_tile", lambda *_: tile)
    listed, floats = framed(lambda arena: convolution(arena, (tile.pixels // 8 + 1, 3), 1, 2, gap=0))
    check(backend, listed, floats, random_inputs(floats, batch=3))


def pairs(largest):
    return st.tuples(st.integers(1, largest), st.integers(1, largest))


@settings(max_examples=4 if SIMULATED else 300)
@given(st.data())
def test_any_convolution(data):
    side, depth = (4, 6) if SIMULATED else (40, 150)
    shape = [data.draw(s) for s in (pairs(side), st.integers(1, depth), st.integers(1, depth))]
    geometry = [data.draw(s) for s in (pairs(3), pairs(3), pairs(2), st.sampled_from([0, 1, 4]))]
    listed, floats = framed(lambda arena: convolution(arena, *shape, *geometry))
    check(need_backend(), listed, floats, random_inputs(floats, data.draw(st.integers(1, 3))))


@pytest.mark.parametrize("bins, kind", [(1, "sigmoid"), (16, "identity")])
def test_store_decodes(backend, bins, kind):
    view = View.dense(0, 2, 3, 2 * bins)
    listed = [
        steps.Load(Planes(0, 2, 3, view.channels, 6), view),
        steps.Store(view, Planes(1, 2, 3, 2, 6), Activation(kind), bins),
    ]
    x = np.random.default_rng(0).normal(bins * 10 - 10, 3, (2, view.channels, 6)).astype(np.float32)
    ours, expected = np.empty((2, 2, 2, 6), np.float32)
    backend.prepare(listed, x[0].nbytes).run([x], [ours])
    Meaning().prepare(listed, x[0].nbytes).run([x], [expected])
    np.testing.assert_allclose(ours, expected, rtol=1e-5)


def echo(backend, rows=3, columns=7):
    """A program whose output is its input."""
    view = View.dense(0, 1, columns, rows)
    source, result = (Planes(slot, 1, columns, rows, columns) for slot in (0, 1))
    return backend.prepare([steps.Load(source, view), steps.Store(view, result)], view.end)


def check_echo(program, batch, seed=0):
    x = np.random.default_rng(seed).random((batch, 3, 7), np.float32)
    y = np.empty_like(x)
    program.run([x], [y])
    np.testing.assert_array_equal(y, x)


def test_select_brings_back_only_the_marked_columns(backend, monkeypatch):
    monkeypatch.setattr("npyolo_kernels.cuda.program.PICTURES", 2)  # So the batch also runs in pieces.
    program = echo(backend, 5, 140)
    tables = np.random.default_rng(0).random((3, 5, 140), np.float32)
    for shares in ([1, 0.9, 0.1], [0, 0.2, 0]):
        tables[:, -1] = tables[:, 0] < np.array(shares)[:, None]
        for table, (indices, values) in zip(tables, program.select([tables], (5, 140), []), strict=True):
            np.testing.assert_array_equal(indices, np.flatnonzero(table[-1]))
            np.testing.assert_array_equal(values, table[:-1, indices])


def test_threads_share_a_program(backend):
    program = echo(backend)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: check_echo(program, seed % 3, seed), range(9)))


def test_out_of_memory_frees_what_it_can_and_leaves_the_program_working(backend, monkeypatch):
    allocate, alive = backend.device.allocate, weakref.WeakKeyDictionary()

    def within_limit(count, dtype):
        if sum(alive.values()) + count > 200:
            raise MemoryError("the GPU is out of memory")
        memory = allocate(count, dtype)
        alive[memory] = count
        return memory

    monkeypatch.setattr(backend.device, "allocate", within_limit)
    program = echo(backend)  # It takes 66 floats for each picture.
    check_echo(program, 2)
    check_echo(program, 3)  # This fits only without the idle workspace.
    with pytest.raises(MemoryError, match="out of memory") as kept:
        check_echo(program, 4)
    assert kept.value and not alive
    check_echo(program, 3)


def test_a_picture_beyond_32_bit_indices_is_refused(backend):
    with pytest.raises(ValueError, match="2,147,483,648 values"):
        backend.prepare([], 4 * 2**31).run([np.zeros((1, 1), np.float32)], [])
