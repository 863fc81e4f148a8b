import runpy
import subprocess
import sys
from pathlib import Path

from tests.kernels.cuda.needs import need_extra

LADDER = Path(__file__).parents[3] / "kernels" / "study" / "conv_cuda.py"


def test_the_ladder_checks_every_rung():
    need_extra()
    done = subprocess.run([sys.executable, LADDER, "--small"], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count(" error ") == 4, done.stdout + done.stderr


def test_the_rungs_compile_to_float32_in_registers():
    need_extra()
    from numba import cuda, float32

    ladder = runpy.run_path(str(LADDER))
    signatures = dict.fromkeys(
        ["thread_per_output", "shared_memory", "register_tile"], (float32[:, :, ::1], float32[:, ::1], float32[:, ::1])
    )
    for name, signature in (signatures | {"arithmetic_alone": (float32[::1],)}).items():
        ptx, _ = cuda.compile_ptx(ladder[name].py_func, signature, cc=(7, 5))
        assert "fma.rn.f32" in ptx and ".f64" not in ptx and ".local" not in ptx, name
