"""Kernels compile once, and no state of the cache stops a run or gives it the wrong code."""

import compileall
import itertools
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

import npyolo_kernels
from npyolo_kernels.cache import cached
from npyolo_kernels.cpu.compiling import jit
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


def test_the_key_holds_the_target_and_the_compilers_version(monkeypatch):
    keys = []

    def stop(label, key, *_):
        keys.append(key)
        raise InterruptedError

    monkeypatch.setattr(jit, "cached", stop)
    for target, version in ((host_target(), "1"), (host_target(), "2"), (replace(host_target(), lanes=2), "2")):
        monkeypatch.setattr(jit.llvmlite, "__version__", version)
        with pytest.raises(InterruptedError):
            jit.load(target)
    assert len(set(keys)) == 3


@pytest.fixture
def compile_(tmp_path, monkeypatch):
    """`cached`, for a compiler whose code is the number of times that it has run."""
    monkeypatch.setenv("NPYOLO_CACHE", str(tmp_path / "cache"))
    runs = itertools.count(1)
    return lambda key="": int(cached("kernels", key, lambda: b"%d" % next(runs), "compiling"))


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"7", lambda b: b"x" + b[1:]])
def test_a_damaged_file_is_replaced(compile_, tmp_path, damage):
    assert (compile_(), compile_()) == (1, 1)
    (file,) = (tmp_path / "cache").iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert (compile_(), compile_()) == (2, 2)


def test_code_for_another_cpu_is_never_used(compile_, tmp_path):
    assert (compile_("this"), compile_("other"), compile_("this")) == (1, 2, 1)
    first, second = (tmp_path / "cache").iterdir()
    first.rename(tmp_path / "held"), second.rename(first), (tmp_path / "held").rename(second)
    assert compile_("this") == 3


KEYS = """
from npyolo_kernels.cpu.compiling import every_kernel, jit
from npyolo_kernels.cpu.target import TARGETS
jit.cached = lambda label, key, *_: print(label.partition("-")[0], key)
for family in every_kernel.families(TARGETS["x86-64"], int8=True):
    jit.object_code(TARGETS["x86-64"], type("Machine", (), {"triple": ""}), family, "jit")
"""
EVERY = object()


@pytest.mark.parametrize(
    "frozen, file, old, new, compiled",
    [
        (False, "families/conv.py", "# Scratch for one pass", "# Room for one pass", set()),
        (False, "families/conv.py", "c += tile.dot", "c = c + tile.dot", {"convolve", "winograd", "attend"}),
        (False, "families/weights.py", "done = c * 4", "done = 4 * c", {"convolve", "winograd", "transform_weights"}),
        (False, "families/winograd.py", "PATCHES_AHEAD = 2", "PATCHES_AHEAD = 3", {"winograd"}),
        (False, "families/resize.py", "    staged: Staging\n", "    staged: Staging\n    more: int = 0\n", {"resize"}),
        (False, "running/driver.py", "TURN = 1_400", "TURN = 1_401", {"npyolo_drive"}),
        (True, "families/pool.py", "total += row", "total = row + total", {"mean"}),
        (True, "compiling/dialect/simd.py", "ir.Constant(integers, 23)", "ir.Constant(integers, 22)", EVERY),
    ],
)
def test_an_edit_compiles_just_the_kernels_that_it_touches(tmp_path, frozen, file, old, new, compiled):
    """Also in an app that has no source files."""

    def keys(edit):
        copy = tmp_path / str(edit) / "npyolo_kernels"
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(npyolo_kernels.__path__[0], copy, ignore=ignored, copy_function=shutil.copyfile)
        source = (copy / "cpu" / file).read_text()
        assert old in source
        (copy / "cpu" / file).write_text(source.replace(old, new) if edit else source)
        if frozen:
            compileall.compile_dir(copy, legacy=True, quiet=1)
            for path in list(copy.rglob("*.py")):
                path.unlink()
        return set(subprocess.check_output([sys.executable, "-c", KEYS], cwd=copy.parent, text=True).splitlines())

    before, after = keys(False), keys(True)
    assert len(before) > 30
    assert not before & after if compiled is EVERY else {key.split()[0] for key in after - before} == compiled


def test_no_writable_folder_only_costs_time(tmp_path):
    (tmp_path / "file").touch()  # Nobody, root included, can make a folder inside a file.
    out, err = start(
        NPYOLO_CACHE="", XDG_CACHE_HOME="", HOME=tmp_path / "file", LOCALAPPDATA=tmp_path / "file"
    ).communicate()
    assert out == COLD and "NPYOLO_CACHE" in err


def test_no_home_means_no_cache(compile_, monkeypatch):
    for name in ("NPYOLO_CACHE", "XDG_CACHE_HOME", "LOCALAPPDATA"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)
    assert (compile_(), compile_()) == (1, 2)


def test_a_target_that_this_cpu_cannot_run_is_refused(monkeypatch):
    monkeypatch.setenv("NPYOLO_TARGET", next(name for name, target in TARGETS.items() if not target.runs_here()))
    with pytest.raises(ValueError, match="this CPU runs only"):
        host_target()
