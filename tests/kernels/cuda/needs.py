"""What the CUDA tests need, and what becomes of them without it."""

import os
from importlib.util import find_spec

import pytest

from npyolo_kernels import cuda

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


def need_extra():
    if not find_spec("numba_cuda"):
        (pytest.fail if os.environ.get("NPYOLO_REQUIRE_ALL") else pytest.skip)("needs the cuda extra")


def need_backend():
    """A backend on the GPU or the simulator. Without one a test skips, even in CI, unless NPYOLO_REQUIRE_GPU is set."""
    try:
        return cuda.backend(0)
    except (ImportError, OSError) as error:
        (pytest.fail if os.environ.get("NPYOLO_REQUIRE_GPU") else pytest.skip)(str(error))
