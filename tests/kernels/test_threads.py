import ctypes
import sys
import threading
import time

import numpy as np
import pytest

from npyolo_kernels import operator_steps, operators
from npyolo_kernels.activations import Activation
from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.cpu.running import driver, program
from npyolo_kernels.cpu.running.threads import for_each


def test_after_a_call_the_workers_end_up_waiting_on_their_queue():
    operator_steps.activate(CpuBackend(4), np.ones(1_000_000), Activation("silu"))
    workers = [thread.ident for thread in threading.enumerate() if thread.name == "npyolo-worker"]
    assert len(workers) >= 3
    for _ in range(3000):
        if all(sys._current_frames()[worker].f_code.co_name == "serve" for worker in workers):
            return
        time.sleep(0.01)
    pytest.fail("a worker is still in a job")


def test_a_thread_yields_its_core_but_no_more_than_once_in_a_turn(monkeypatch):
    """However short the chunks are. A slow machine only raises the limit, which allows for a clock twice too fast."""
    yields, x = [], np.ones((1, 1, 300_000, 8), np.float32)
    give_way = ctypes.CFUNCTYPE(None)(lambda: yields.append(None))
    monkeypatch.setattr(program, "give_way", lambda: ctypes.cast(give_way, ctypes.c_void_p).value)
    monkeypatch.setattr(operators, "backend_for", lambda *_: CpuBackend(2))
    operators.max_pool2d(x[:, :, :9], 3, 1, 1)  # Compile it first.
    start = time.perf_counter()
    operators.max_pool2d(x, 3, 1, 1)
    turns = (time.perf_counter() - start) * 1e6 / driver.TURN
    assert 0 < len(yields) <= 2 * 2 * turns


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_for_each_does_every_item_once_before_it_returns(threads):
    done = []
    for_each(lambda item: (time.sleep(0.001), done.append(item)), range(50), threads)
    assert sorted(done) == list(range(50))


@pytest.mark.parametrize("threads", [1, 4])
def test_for_each_hands_a_failure_to_the_caller(threads):
    with pytest.raises(ZeroDivisionError):
        for_each(lambda item: 1 / (item - 7), range(20), threads)
