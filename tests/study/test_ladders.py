import runpy
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.cuda.needs import need_extra

STUDY = Path(__file__).parents[2] / "kernels" / "study"


@pytest.fixture
def study(monkeypatch):
    """Imports a ladder. All these tests share one copy, so its rungs compile once."""
    monkeypatch.syspath_prepend(STUDY)
    monkeypatch.setattr(sys, "argv", ["ladder", "--small"])
    return import_module


def rung_rows(output):
    first_table = output.split("\n\n")[1]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in first_table.splitlines()[2:]]


@pytest.mark.parametrize("name, rungs, wrong", [("conv", 10, 0), ("maxpool", 5, 1), ("silu", 5, 0), ("softmax", 4, 1)])
def test_a_ladder_times_the_rungs_that_are_right(name, rungs, wrong, study, capsys):
    study(name).main()
    rows = rung_rows(capsys.readouterr().out)
    assert len(rows) == rungs
    assert all(error.startswith("wrong") and not ms for _, error, ms, _ in rows[:wrong])
    assert all(float(error) < 2e-5 and float(ms) >= 0 and share.endswith("%") for _, error, ms, share in rows[wrong:])


@settings(max_examples=10)
@given(st.integers(1, 9), st.integers(1, 18), st.integers(1, 70), st.integers(1, 70))
def test_the_convolutions_take_any_shape(study, height, width, channels, filters):
    conv = study("conv")
    conv.climb("", conv.RUNGS, conv.exact, [conv.case(height, width, channels, filters)], None)


def test_the_polynomial_is_within_three_ulps_and_keeps_the_ends(study):
    silu = study("silu")
    assert max(silu.ulps(silu.RUNGS[2], low, high, 2**14) for low, high in silu.RANGES) < 3
    x = np.array([[[-1000, 1000, np.inf, np.nan]]], np.float32)
    np.testing.assert_allclose(silu.polynomial(x, np.zeros_like(x))(), [[[0, 1000, np.inf, np.nan]]], atol=1e-30)


@pytest.mark.parametrize(
    "spoil",
    [lambda x: x * 1.001, lambda x: np.where(x == 1, np.nan, x), lambda x: x[None], lambda x: x + (len(x) == 3)],
    ids=["inexact", "one NaN", "another shape", "only on the ragged case"],
)
def test_a_wrong_rung_stops_the_ladder_before_it_is_timed(spoil, study, capsys):
    ladder = study("ladder")
    rungs = [ladder.Rung("fine", lambda x: x.copy), ladder.Rung("spoilt", lambda x: lambda: spoil(x))]
    with pytest.raises(SystemExit, match=r"rung 2 \(spoilt\) is wrong"):
        ladder.climb("", rungs, np.copy, [[np.arange(3.0)], [np.arange(8.0)]], ladder.Limit("a limit", 1))
    assert [row[0] for row in rung_rows(capsys.readouterr().out)] == ["1. fine"]


def test_a_mistake_that_the_check_misses_stops_the_ladder(study):
    ladder = study("ladder")
    with pytest.raises(SystemExit, match="is right"):
        ladder.climb("", [ladder.Rung("mistake", lambda x: x.copy, wrong=True)], np.copy, [[np.ones(3)]], None)


def test_the_gpu_ladder_checks_every_rung():
    need_extra()
    done = subprocess.run([sys.executable, STUDY / "conv_cuda.py", "--small"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [float(row[1]) < 2e-5 for row in rung_rows(done.stdout)] == [True] * 4


@pytest.mark.usefixtures("study")
def test_the_gpu_rungs_compile_to_float32_in_registers():
    need_extra()
    from numba import cuda, float32

    ladder = runpy.run_path(str(STUDY / "conv_cuda.py"))
    signatures = dict.fromkeys(
        ["thread_per_output", "shared_memory", "register_tile"], (float32[:, :, ::1], float32[:, ::1], float32[:, ::1])
    )
    for name, signature in (signatures | {"arithmetic_alone": (float32[::1],)}).items():
        ptx, _ = cuda.compile_ptx(ladder[name].py_func, signature, cc=(7, 5))
        assert "fma.rn.f32" in ptx and ".f64" not in ptx and ".local" not in ptx, name


def test_each_way_of_rounding_beats_the_last_and_the_kernels_repeat_the_best(study, capsys):
    study("int8").main()
    accuracy, speed = capsys.readouterr().out.split("\n\nComputing")
    ratios = [float(ratio.removesuffix(" dB")) for _, ratio in rung_rows(accuracy)]
    assert len(ratios) == 4 and ratios == sorted(set(ratios))
    assert [float(row[1]) < 2e-5 for row in rung_rows(speed)] == [True] * 4
