import sys
import threading
import time

import numpy as np
import pytest

from npyolo_kernels import operator_steps
from npyolo_kernels.activations import Activation
from npyolo_kernels.cpu.backend import CpuBackend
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


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_for_each_does_every_item_once_before_it_returns(threads):
    done = []
    for_each(lambda item: (time.sleep(0.001), done.append(item)), range(50), threads)
    assert sorted(done) == list(range(50))


@pytest.mark.parametrize("threads", [1, 4])
def test_for_each_hands_a_failure_to_the_caller(threads):
    with pytest.raises(ZeroDivisionError):
        for_each(lambda item: 1 / (item - 7), range(20), threads)
