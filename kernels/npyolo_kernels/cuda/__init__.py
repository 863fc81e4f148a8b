"""Steps on an NVIDIA GPU, with kernels written for numba.cuda.

convolve, layers, attend    the kernels; `primitives` and `arguments` hold what they share
launches, program           steps become launches, and launches a recorded batch
device, compiler, driver    the simulator, or machine code and the real GPU
"""

from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from npyolo_kernels.cuda.device import Device
    from npyolo_kernels.cuda.program import CudaBackend


def backend(index: int = 0) -> "CudaBackend":
    """A `steps.Backend` on GPU number `index`. The error says whether the extra, a driver or a GPU is missing."""
    if not find_spec("numba_cuda"):
        raise ImportError('device "cuda" needs the extra npyolo[cuda]: pip install "numba-cuda[cu13]<0.31" "numpy<2.5"')
    from npyolo_kernels.cuda.program import CudaBackend

    return CudaBackend(_device(index))


@cache
def _device(index: int) -> "Device":
    from npyolo_kernels.cuda.device import Simulator
    from npyolo_kernels.cuda.primitives import SIMULATED

    if SIMULATED:
        if index:
            raise ValueError(f"there is no GPU cuda:{index}: Numba's simulator has only cuda:0")
        return Simulator()
    from npyolo_kernels.cuda.driver import Gpu

    return Gpu(index)
