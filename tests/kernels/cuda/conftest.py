import sys

import pytest

from tests.kernels.cuda.needs import SIMULATED


@pytest.fixture(autouse=SIMULATED)
def small_blocks(monkeypatch):
    """The simulator starts a thread for each of a block's, so blocks shrink unless a test asks for a shipped tile."""
    from npyolo_kernels.cuda import convolve, launches

    def choose_tile(product, channels, processors):
        return convolve.Tile(8, 8, 4, convolve.PARTS if product.pixels < 8 else 1)

    monkeypatch.setattr(convolve, "choose_tile", choose_tile)
    monkeypatch.setattr(launches, "THREADS", 16)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # It also polls those threads, and each would wait 5 ms for its turn.
    yield
    sys.setswitchinterval(interval)
