"""The GPU's tests in Numba's simulator, which must be switched on before Numba is imported."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kernels.cuda.needs import need_extra


@pytest.mark.parametrize("file", ["test_steps.py", "test_tiny_network.py"])
def test_in_the_simulator(file):
    need_extra()
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).with_name(file)]
    settings = {"NUMBA_ENABLE_CUDASIM": "1", "NPYOLO_REQUIRE_GPU": "1", "PYTEST_ADDOPTS": ""}
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0 and re.search(r"^\d+ passed", done.stdout, re.MULTILINE), done.stdout + done.stderr
