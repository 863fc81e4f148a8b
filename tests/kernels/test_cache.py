"""Kernels compile once, and no state of the cache stops a run or gives it the wrong code."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from npyolo_kernels.cpu import jit
from npyolo_kernels.cpu.target import TARGETS, host_target

PROGRAM = "import sys, npyolo_kernels as k; print(k.sigmoid([0.0])[0], 'numba' in sys.modules)"
COLD, WARM = "0.5 True\n", "0.5 False\n"


def start(program=PROGRAM, **variables):
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", program], env=environment, text=True, **pipes)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """A cache that two processes filled at the same time, and what they printed."""
    folder = tmp_path_factory.mktemp("kernels") / "new"
    racers = [start(NPYOLO_CACHE=folder) for _ in range(2)]
    return folder, [racer.communicate() for racer in racers]


def test_two_first_runs_say_that_they_compile_and_the_next_does_not(cache):
    folder, outputs = cache
    assert all(out == COLD and "compiling" in err for out, err in outputs)
    assert start(NPYOLO_CACHE=folder).communicate() == (WARM, "")


def test_a_damaged_cache_is_replaced(cache, tmp_path):
    (good,) = cache[0].iterdir()
    damaged, code = tmp_path / good.name, good.read_bytes()
    for content in (b"", code[:-1], code[:5000] + bytes([code[5000] ^ 1]) + code[5001:]):
        damaged.write_bytes(content)
        assert jit._read(damaged) is None
    assert start(NPYOLO_CACHE=tmp_path).communicate()[0] == COLD
    assert start(NPYOLO_CACHE=tmp_path).communicate() == (WARM, "")


def test_another_cpu_or_version_has_another_file(monkeypatch, tmp_path, cache):
    source = shutil.copytree(Path(jit.__file__).parent, tmp_path / "cpu")
    monkeypatch.setattr(jit, "__file__", str(source / "jit.py"))
    target = host_target()
    names = {jit.cache_file(other, "linux") for other in TARGETS.values()}
    names |= {jit.cache_file(target, "darwin"), jit.cache_file(replace(target, direct=((1, 1),)), "linux")}
    with open(source / "code" / "simd.py", "a") as helper:
        helper.write("# edited\n")
    names.add(jit.cache_file(target, "linux"))
    monkeypatch.setattr(jit.llvmlite, "__version__", "0")
    names.add(jit.cache_file(target, "linux"))
    assert len(names) == len(TARGETS) + 4

    (good,) = cache[0].iterdir()
    assert jit._read(good) and jit._read(Path(shutil.copy(good, tmp_path / "renamed.bin"))) is None


def test_no_writable_folder_only_costs_time(tmp_path):
    (tmp_path / "file").touch()  # Nobody, root included, can make a folder inside a file.
    out, err = start(NPYOLO_CACHE="", XDG_CACHE_HOME="", HOME=tmp_path / "file").communicate()
    assert out == COLD and "NPYOLO_CACHE" in err


def test_no_home_means_no_cache(monkeypatch):
    for name in ("NPYOLO_CACHE", "XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    assert jit.cache_file(host_target(), "linux") is None


def test_a_target_that_this_cpu_cannot_run_is_refused(monkeypatch):
    monkeypatch.setenv("NPYOLO_TARGET", next(name for name, target in TARGETS.items() if not target.runs_here()))
    with pytest.raises(ValueError, match="this CPU runs only"):
        host_target()
