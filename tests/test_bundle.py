"""`npyolo export`: a folder that needs NumPy and Pillow alone."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from npyolo import YOLO
from npyolo.cli import main
from npyolo.demo import MODEL, make_scene
from npyolo.net.config import from_yaml
from npyolo_convert import save
from npyolo_kernels.cpu.target import TARGETS, host_target
from tests.needs import need
from tests.net.trees import TINY, write

LIBRARY = f"npyolo_kernels/cpu/{host_target().base}.so"
FACTS = "npyolo_kernels/cpu/kernels.json"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "my bundle"
    assert main(["export", str(MODEL), "--out", str(folder)]) == 0
    return folder


@pytest.fixture(scope="module")
def int8_bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "int8"
    assert main(["export", str(MODEL), "--out", str(folder), "--int8"]) == 0
    return folder


def on_device(bundle, folder, code, packages=(np, PIL)):
    """Run code in a Python that can import the bundle, NumPy and Pillow, and no other package."""
    site = folder / "site"
    site.mkdir(exist_ok=True)
    for package in packages:
        for path in Path(package.__file__).parents[1].iterdir():
            if path.name.lower().startswith(package.__name__.lower()) and not (site / path.name).exists():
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
    need(shutil.which("nm"), "binutils")
    listed = subprocess.run(["nm", "-Du", bundle / LIBRARY], capture_output=True, text=True, check=True).stdout
    assert {line.split()[-1].lstrip("_") for line in listed.splitlines()} <= {"memset", "bzero"}


def test_the_wrong_cpu_gets_a_clear_error(bundle, tmp_path):
    copy = shutil.copytree(bundle, tmp_path / "copy")
    foreign = next(name for name, target in TARGETS.items() if not target.runs_here())
    facts = copy / FACTS
    facts.write_text(json.dumps({**json.loads(facts.read_text()), "target": foreign}))
    done = on_device(copy, tmp_path, "model.warmup()")
    assert done.returncode == 1 and f"this bundle is for {foreign}" in done.stderr and "--target" in done.stderr


@pytest.mark.parametrize("file", [LIBRARY, FACTS])
@pytest.mark.parametrize("harm", [lambda path: os.truncate(path, 30), os.remove], ids=["cut", "missing"])
def test_a_half_copied_bundle_gets_a_clear_error(bundle, tmp_path, file, harm):
    copy = shutil.copytree(bundle, tmp_path / "copy")
    harm(copy / file)
    done = on_device(copy, tmp_path, "model.warmup()")
    assert done.returncode == 1 and f"{Path(file).name} is damaged or was not copied whole" in done.stderr


def test_overwriting_a_running_bundle_changes_nothing_until_an_import_which_says_so(int8_bundle, tmp_path):
    copy = shutil.copytree(int8_bundle, tmp_path / "copy")
    np.save(tmp_path / "scene.npy", make_scene(0).image)
    show = "print(model(numpy.load('scene.npy'))[0].to_json())"
    spoil = "[path.write_bytes(bytes(99)) for path in pathlib.Path('copy').rglob('*.*')]"
    done = on_device(copy, tmp_path, f"import numpy, pathlib; {show}; {spoil}; {show}; import npyolo.track.botsort")
    assert done.stdout.splitlines() == [YOLO(MODEL).quantize()(make_scene(0).image)[0].to_json()] * 2
    assert done.returncode == 1 and "was replaced while this program ran" in done.stderr


def test_exporting_again_keeps_the_users_own_files(bundle, tmp_path):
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
def test_a_failed_link_leaves_nothing(tmp_path, capsys, cc, cause):
    assert main(["export", str(MODEL), "--out", str(tmp_path / "out"), "--cc", cc]) == 1
    assert cause in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_an_int8_bundle_gives_the_packages_bits_at_every_run(int8_bundle, tmp_path):
    PIL.Image.fromarray(make_scene(0).image).save(tmp_path / "scene.png")
    code = "print(*(model('scene.png')[0].to_json() for _ in range(3)), sep='\\n')"
    done = on_device(int8_bundle, tmp_path, code)
    assert done.returncode == 0, done.stderr
    (expected,) = YOLO(MODEL).quantize()(tmp_path / "scene.png")
    assert len(expected) and done.stdout.splitlines() == [expected.to_json()] * 3
    assert YOLO(int8_bundle)(tmp_path / "scene.png")[0].to_json() == expected.to_json()


@pytest.mark.parametrize("precision", ["float32", "int8"])
@pytest.mark.parametrize(
    "head, parts",
    [
        ("[7, 5], 1, Detect, [nc]", ["boxes"]),
        ("[7, 5], 1, Segment, [nc, 4, 8]", ["boxes", "masks"]),
        ("[7, 5], 1, Pose, [nc, [5, 3]]", ["boxes", "keypoints"]),
        ("[7, 5], 1, OBB, [nc, 1]", ["obb"]),
        ("5, 1, Classify, [nc]", ["probs"]),
    ],
    ids=["detect", "segment", "pose", "obb", "classify"],
)
@pytest.mark.filterwarnings("error")  # Such as the one that int8 gave way to float32.
def test_each_task_gives_the_packages_bits(request, tmp_path, head, parts, precision):
    """Bundles of one precision differ only in their model, so this swaps that and exports no more of them."""
    copy = shutil.copytree(request.getfixturevalue("int8_bundle" if precision == "int8" else "bundle"), tmp_path / "b")
    (copy / "model.npz").unlink()
    save(from_yaml(write(tmp_path, TINY.replace("[7, 5], 1, Segment, [nc, 4, 8]", head))), tmp_path / "model.npz")
    np.save(tmp_path / "scene.npy", picture := make_scene(0).image)
    model, arguments = YOLO(tmp_path / "model.npz"), {"imgsz": 96, "conf": 1e-4, "max_det": 20}
    model = model.quantize_on([model.preprocess(picture, 96)]) if precision == "int8" else model
    model.save(copy / "model.npz")
    predict = f"import numpy; (result,) = model(numpy.load('scene.npy'), **{arguments})"
    keep = f"numpy.savez('got.npz', result.plot(), *(getattr(result, part).data for part in {parts}))"
    done = on_device(copy, tmp_path, f"{predict}; {keep}")
    assert done.returncode == 0, done.stderr
    (result,) = model(picture, **arguments)
    expected = [result.plot(), *(np.asarray(getattr(result, part).data) for part in parts)]
    with np.load(tmp_path / "got.npz") as got:
        for ours, theirs in zip(got.values(), expected, strict=True):
            assert theirs.any()
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_bundle_checks_and_times_itself(int8_bundle, tmp_path):
    words = ["benchmark", str(int8_bundle), "--json", "--imgsz", "64", "--threads", "1", "--seconds", "0"]
    done = on_device(int8_bundle, tmp_path, f"from npyolo.cli import main; raise SystemExit(main({words}))")
    assert done.returncode == 0, done.stderr
    rows = json.loads(done.stdout)["rows"]
    assert [(row["precision"], row["imgsz"], row["threads"]) for row in rows] == [("float32", 64, 1), ("int8", 64, 1)]
    assert all(row["ms"] * row["pictures a second"] == pytest.approx(1000) and row["peak MB"] > 10 for row in rows)


@pytest.mark.parametrize(
    "call", ["model.to('cuda')", "model.val('data.yaml')", "model.quantize()", "model.export('x')"]
)
def test_what_is_left_out_says_so(bundle, tmp_path, call):
    done = on_device(bundle, tmp_path, call)
    assert done.returncode == 1 and "a bundle only predicts and tracks" in done.stderr
    assert [path.name for path in bundle.rglob("*.npz")] == ["model.npz"]


def test_without_pillow_arrays_work_and_a_file_says_what_to_install(bundle, tmp_path):
    PIL.Image.fromarray(make_scene(0).image).save(tmp_path / "scene.png")
    code = "import numpy; print(len(model(numpy.zeros((64, 64, 3), 'u1')))); model('scene.png')"
    done = on_device(bundle, tmp_path, code, [np])
    assert done.stdout == "1\n" and "pip install pillow" in done.stderr


@pytest.mark.parametrize(
    "pretend, advice",
    [("sys.platform = 'darwin'", "is for linux, and this is darwin"), ("sys.maxsize = 2**31 - 1", "64-bit system")],
)
def test_the_wrong_system_gets_a_clear_error(bundle, tmp_path, pretend, advice):
    done = on_device(bundle, tmp_path, f"import sys; {pretend}; model.warmup()")
    assert done.returncode == 1 and advice in done.stderr


def test_a_c_compiler_can_link_too(tmp_path):
    need(shutil.which("cc"), "a C compiler")
    YOLO(MODEL).export(tmp_path / "out", cc="cc")
    assert on_device(tmp_path / "out", tmp_path, "model.warmup()").returncode == 0


def test_a_bundle_is_for_the_size_that_it_was_exported_at(tmp_path):
    assert main(["export", str(MODEL), "--out", str(tmp_path / "small"), "--int8", "--imgsz", "160"]) == 0
    PIL.Image.fromarray(make_scene(0).image).save(tmp_path / "scene.png")
    done = on_device(tmp_path / "small", tmp_path, "print(model('scene.png')[0].to_json())")
    expected = YOLO(MODEL).quantize()(tmp_path / "scene.png", imgsz=160)[0].to_json()
    assert done.stdout.splitlines() == [expected], done.stderr
