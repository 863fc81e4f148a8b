"""`npyolo export`: a folder that needs NumPy and Pillow alone."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import PIL.Image
import pytest

from npyolo import YOLO
from npyolo.cli import main
from npyolo.demo import MODEL, make_scene
from npyolo_kernels.cpu.target import TARGETS
from tests.needs import need

LIBRARY = "npyolo_kernels/cpu/kernels.so"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    need(shutil.which("cc"), "a C compiler to link with")
    folder = tmp_path_factory.mktemp("export") / "my bundle"
    assert main(["export", str(MODEL), "--out", str(folder)]) == 0
    return folder


def on_device(bundle, folder, code):
    """Run code in a Python that can import the bundle, NumPy and Pillow, and no other package."""
    site = folder / "site"
    site.mkdir(exist_ok=True)
    for package in (np, PIL):
        for path in Path(package.__file__).parents[1].iterdir():
            if path.name.lower().startswith(("numpy", "pil")) and not (site / path.name).exists():
                (site / path.name).symlink_to(path)
    environment = {"PYTHONPATH": f"{bundle}{os.pathsep}{site}"}
    command = [sys.executable, "-S", "-c", f"from npyolo import YOLO; model = YOLO({str(bundle)!r}); {code}"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_it_predicts_and_tracks_as_the_package_does_and_writes_nothing(bundle, tmp_path):
    picture = tmp_path / "scene.png"
    PIL.Image.fromarray(make_scene(0).image).save(picture)
    before = files(bundle)
    calls = "model('scene.png'), model('scene.png', imgsz=(96, 160), conf=0.01), model.track('scene.png')"
    done = on_device(bundle, tmp_path, f"print(*(r[0].to_json() for r in ({calls})), sep='\\n')")
    assert done.returncode == 0, done.stderr
    model = YOLO(MODEL)
    expected = model(picture), model(picture, imgsz=(96, 160), conf=0.01), model.track(picture)
    assert all(len(results[0]) for results in expected)
    assert done.stdout.splitlines() == [results[0].to_json() for results in expected]
    assert files(bundle) == before


def test_the_library_needs_no_symbol_of_numba_or_python(bundle):
    listed = subprocess.run(["nm", "-u", bundle / LIBRARY], capture_output=True, text=True, check=True).stdout
    assert {line.split()[-1].lstrip("_") for line in listed.splitlines()} <= {"memset", "bzero"}


def test_the_wrong_cpu_gets_a_clear_error(bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "copy")
    foreign = next(name for name, target in TARGETS.items() if not target.runs_here())
    facts = (copy / LIBRARY).with_suffix(".json")
    facts.write_text(json.dumps({**json.loads(facts.read_text()), "target": foreign}))
    done = on_device(copy, tmp_path, "model.warmup()")
    assert done.returncode == 1 and f"this bundle is for {foreign}" in done.stderr and "--target" in done.stderr


def test_a_half_copied_library_gets_a_clear_error(bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "copy")
    os.truncate(copy / LIBRARY, 50_000)
    done = on_device(copy, tmp_path, "model.warmup()")
    assert done.returncode == 1 and "was not copied whole" in done.stderr


def test_exporting_again_keeps_the_users_own_files(bundle, tmp_path, monkeypatch):
    monkeypatch.setattr("npyolo_kernels.cpu.link.link", lambda *a: shutil.copy(bundle / LIBRARY, a[-1]))
    copy = shutil.copytree(bundle, tmp_path / "copy")
    (copy / "count.py").write_text("mine")
    (copy / "npyolo" / "stale.py").touch()
    assert main(["export", str(copy), "--out", str(copy)]) == 0
    assert (copy / "count.py").read_text() == "mine" and not (copy / "npyolo" / "stale.py").exists()
    assert YOLO(copy).names == YOLO(MODEL).names


@pytest.mark.parametrize("content", ["notes.txt", "model.npz", "npyolo/__init__.py"])
def test_any_other_folder_is_left_alone(tmp_path, capsys, content):
    (tmp_path / content).parent.mkdir(exist_ok=True)
    (tmp_path / content).write_text("mine")
    before = files(tmp_path)
    for out in (tmp_path, tmp_path / content):
        assert main(["export", str(MODEL), "--out", str(out)]) == 1
        assert "not a bundle" in capsys.readouterr().err
    assert files(tmp_path) == before


@pytest.mark.parametrize(
    "cc, cause",
    [("no-such-cc", "needs no-such-cc"), ("cc '", "not a command"), ("false", "cannot link"), ("true", "no library")],
)
def test_a_failed_link_leaves_nothing(tmp_path, capsys, monkeypatch, cc, cause):
    monkeypatch.setattr("npyolo_kernels.cpu.link.compile_module", lambda *_: llvm.parse_assembly(""))
    assert main(["export", str(MODEL), "--out", str(tmp_path / "out"), "--cc", cc]) == 1
    assert cause in capsys.readouterr().err and not list(tmp_path.iterdir())
