"""An int8 model as users meet it."""

import copy
import json
import pickle
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ImageEnhance

from npyolo import YOLO, ModelError, compare
from npyolo.cli import main
from npyolo.demo import MODEL, make_scene
from npyolo.engine.agreement import disagreements
from npyolo.engine.filters import fold
from npyolo.graph.ops import BatchNorm
from npyolo.net.quantized import from_tree
from npyolo.net.weights import state_dict, walk
from npyolo.quantize.calibration import drift
from npyolo.vision.overlap import box_iou
from npyolo_convert import save
from npyolo_kernels import reference
from npyolo_kernels.grid import Grid

SCENES = [make_scene(seed) for seed in range(6)]
PICTURES = [scene.image for scene in SCENES]


@pytest.fixture(scope="module")
def exact():
    return YOLO(MODEL, verbose=False)


@pytest.fixture(scope="module")
def fast(exact):
    return exact.quantize()


def boxes(model, picture=PICTURES[0], **arguments):
    return np.asarray(model(picture, **arguments)[0].boxes.data)


def assert_same_objects(ours, theirs):
    ours, theirs = ours[ours[:, 4] > 0.4], theirs[theirs[:, 4] > 0.6]
    overlaps = box_iou(theirs[:, None, :4], ours[None, :, :4])
    assert len(theirs) and (overlaps.max(1) > 0.85).all() and (ours[overlaps.argmax(1), 5] == theirs[:, 5]).all()


def version_of(path):
    return json.loads(np.load(path)["npyolo"].tobytes())["version"]


@pytest.mark.parametrize("arguments", [{}, {"device": "numpy"}, {"imgsz": (288, 416)}, {"tile": 512}], ids=str)
def test_it_finds_what_float32_finds(exact, fast, arguments):
    assert_same_objects(boxes(fast, **arguments), boxes(exact, **arguments))
    assert fast.is_int8 and not exact.is_int8


def test_every_way_to_ask_gives_the_same_bits(exact, fast, tmp_path):
    fast.save(tmp_path / "a.npz")
    assert main(["quantize", str(MODEL), "--out", str(tmp_path)]) == 0
    others = (
        pickle.loads(pickle.dumps(fast)),
        YOLO(tmp_path / "a.npz", threads=1),
        YOLO(tmp_path / f"{MODEL.stem}-int8.npz"),
    )
    found = [boxes(exact, int8=True), boxes(exact, quantize=8), boxes(fast.quantize()), *map(boxes, others)]
    found.append(fast(PICTURES[::-1], batch=6)[-1].boxes.data)
    assert all(np.array_equal(each, boxes(fast)) for each in found)
    assert not np.array_equal(boxes(exact), boxes(fast))


def test_only_int8_is_saved_as_version_2_and_names_are_kept(tmp_path):
    model = YOLO(MODEL)
    model.names[0] = "Würfel"
    model.save(tmp_path / "float.npz")
    model.quantize().save(tmp_path / "new" / "int8.npz")
    for path, version in (("float.npz", 1), ("new/int8.npz", 2)):
        assert version_of(tmp_path / path) == version and YOLO(tmp_path / path).names == model.names
    (tmp_path / "notes.npz").write_text("mine")
    with pytest.raises(FileExistsError, match="float32 model"):
        model.quantize().save(tmp_path / "float.npz")
    assert version_of(tmp_path / "float.npz") == 1
    for name, error in (("notes.npz", FileExistsError), ("best.pt", ValueError)):
        with pytest.raises(error):
            model.save(tmp_path / name)
    assert (tmp_path / "notes.npz").read_text() == "mine" and not (tmp_path / "best.pt").exists()


@pytest.mark.parametrize("name", ["version2.npz", "version2-bundle.npz"])
def test_a_stored_file_of_version_2_still_finds_the_shapes_that_were_drawn(name, fast, tmp_path):
    stored = YOLO(Path(__file__).with_name(name))
    found = boxes(stored)
    stored.save(tmp_path / "again.npz")
    np.testing.assert_array_equal(boxes(YOLO(tmp_path / "again.npz")), found)
    assert stored.info(verbose=False).parameters == fast.info(verbose=False).parameters
    drawn = np.c_[SCENES[0].boxes, np.ones(len(SCENES[0].boxes)), SCENES[0].classes]
    assert_same_objects(found, drawn)


def test_cuda_is_a_clear_error(exact, fast):
    for call in (
        lambda: fast.to("cuda"),
        lambda: fast(PICTURES[0], device=0),
        lambda: boxes(exact, int8=True, device=0),
    ):
        with pytest.raises(ValueError, match="int8 runs on the CPU only"):
            call()


def test_an_input_out_of_range_is_run_again_rather_than_clipped(exact):
    x = 3 * exact.preprocess(PICTURES[0]) - 1
    with pytest.warns(UserWarning, match="data="):
        ours = exact.quantize().forward(x)
    assert np.abs(ours - exact.forward(x))[0, 4:].max() < 0.1


@pytest.fixture(params=["", "model.9.cv2.bn"])
def fused(tmp_path, request):
    """The demo as Ultralytics' `fuse` would leave it, also where it does not know a block."""
    model = YOLO(MODEL)
    modules = dict(walk(model.checkpoint.network))
    for norm in (op for op in model.network.ops if isinstance(op, BatchNorm) and op.name != request.param):
        block = modules[norm.name.removesuffix("bn")]
        block.children["conv"].arrays.update(zip(("weight", "bias"), fold(norm.inputs[0], norm), strict=True))
        del block.children["bn"]
    save(model.checkpoint, tmp_path / "fused.npz")
    return tmp_path / "fused.npz"


def test_a_fused_model_needs_pictures_and_the_command_reports_the_drift(exact, fused, tmp_path, capsys):
    with pytest.raises(ModelError, match=r"no BatchNorm.*data="):
        YOLO(fused).quantize()
    (tmp_path / "photos" / "monday").mkdir(parents=True)
    for index, scene in enumerate(SCENES[1:]):
        PIL.Image.fromarray(scene.image[..., ::-1]).save(tmp_path / "photos" / "monday" / f"{index}.png")
    (tmp_path / "data.yaml").write_text("val: photos\nnames: [a]\n")
    for data in ("photos", "data.yaml"):
        assert main(["quantize", str(fused), "--data", str(tmp_path / data)]) == 0
        assert "measured on 4 pictures. On 1 held out, scores drift from float32 by 0.0" in capsys.readouterr().out
        assert_same_objects(boxes(YOLO(tmp_path / "fused-int8.npz")), boxes(exact))


def test_trace_writes_bytes_from_which_a_port_can_compute_the_next_map(tmp_path):
    PIL.Image.fromarray(SCENES[0].image).save(tmp_path / "a.png")
    assert (
        main(["trace", str(MODEL), str(tmp_path / "a.png"), "--int8", "--imgsz", "64", "--out", str(tmp_path / "t")])
        == 0
    )
    rest = "3.act.step", "3.act.zero", "3.act.levels"
    x, zero, weight, scale, bias, step, next_zero, expected = (
        np.load(tmp_path / "t" / f"model.{name}.npy")
        for name in ["2.cv2.act.levels", "2.cv2.act.zero", "3.conv.weight", "3.conv.scale", "3.conv.bias", *rest]
    )
    assert (x.dtype, weight.dtype) == (np.uint8, np.int8)
    y = scale * np.einsum("ocij,cij->o", weight.astype(int), x[0, :, 3:6, 3:6].astype(int) - zero[:, None, None]) + bias
    assert np.abs(y / (1 + np.exp(-y)) / step + next_zero - expected[0, :, 2, 2]).max() < 1.5


def test_profile_names_the_int8_kernels(capsys):
    assert main(["profile", str(MODEL), "--int8", "--imgsz", "64"]) == 0
    assert "stem_int8" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["yolov8n-obb", "yolov8n-cls", "yolov8n-seg"])
def test_each_step_of_each_task_is_within_one_level_of_the_reference(name):
    model = YOLO(f"{name}.yaml", nc=3)
    x = np.random.default_rng(0).random((1, 3, 64, 96), np.float32)
    fast = model.quantize()
    errors = dict(disagreements(fast.runner, fast.network, x))
    assert sum(bool(op.grid) for op in errors) > 20 and max(errors.values()) <= 1


@settings(max_examples=100)
@given(st.integers(0, 2**32 - 1))
def test_a_damaged_tree_is_refused_or_sound(fast, seed):
    rng, root = np.random.default_rng(seed), copy.deepcopy(fast.checkpoint.network)
    places = [place for _, module in walk(root) for place in (module.attrs, module.arrays, module.children) if place]
    place = places[rng.integers(len(places))]
    key = list(place)[rng.integers(len(place))]
    old = place.pop(key)
    if isinstance(old, np.ndarray):
        place[key] = [old[1:], old.astype(np.float64), old.astype(np.int16), -old, old[None]][rng.integers(5)]
    elif not hasattr(old, "kind"):
        place[key] = [0, -1, 7, 2**40, "x", None, [], [0], [1, 2], [[1]], 1.5, True][rng.integers(12)]
    try:
        network = from_tree(root)
    except ModelError:
        return
    model = copy.copy(fast)
    vars(model).update(network=network, _runners={})
    assert model.runner.bare().run({network.input: np.zeros((1, 3, 64, 64), np.float32)}, network.head.maps)


@pytest.mark.parametrize(
    "name, most, warns", [("yolov8n", 0.03, [0]), ("yolo26n", 0.035, [0, 1]), ("yolo11n-dequantised", 0.05, [1])]
)
def test_real_models_stay_close_to_float32(shared, name, most, warns):
    exact = YOLO(shared / "models" / f"{name}.pt")
    photos = sorted((shared / "coco128" / "images" / "val").iterdir())[::8]
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        found = drift(exact.quantize().loaded(), exact.loaded(), (exact.preprocess(p, rect=False) for p in photos))
    assert found.anchors > 300 and 0 < found.score <= most
    assert len(said) in warns, "the model whose BatchNorm misleads needs second runs, and says so once"


@pytest.mark.parametrize("name", ["yolov8n", "yolo26n"])
def test_clipping_costs_a_small_vivid_object_little_of_its_score(shared, name, monkeypatch):
    """To judge clipping alone, the reference clips its maps here but does not round them."""

    def unrounded(grid, x):
        levels = x / grid.step[:, None, None] + grid.zero[:, None, None]
        return levels.clip(0, 255), np.abs(levels - levels.clip(0, 255)).round()

    monkeypatch.setattr(Grid, "levels", unrounded)
    exact, losses = YOLO(shared / "models" / f"{name}.pt", verbose=False), []
    things = {
        shared / "images" / "bus.jpg": (50, 398, 247, 903),
        shared / "coco128" / "images" / "val" / "000000000724.jpg": (115, 65, 260, 230),
    }
    for (photo, box), size, ground in product(things.items(), (40, 48), ("blue", "#727272", "white")):
        thing, picture = PIL.Image.open(photo).crop(box), PIL.Image.new("RGB", (320, 256), ground)
        thing.thumbnail((size, size))
        picture.paste(ImageEnhance.Contrast(ImageEnhance.Color(thing).enhance(4)).enhance(2), (140, 108))
        for found in exact(picture, imgsz=320, conf=0.4)[0].boxes[:1]:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "a picture's values")
                ours = exact(picture, imgsz=320, conf=0.01, int8=True, device="numpy", classes=int(found.cls[0]))[
                    0
                ].boxes.conf
            losses.append(found.conf[0] - max(ours, default=0))
    assert len(losses) >= 4 and max(losses) < 0.2


def test_yolov8n_takes_about_a_byte_a_weight_and_an_arena_of_5_mb(shared, tmp_path):
    fast = YOLO(shared / "models" / "yolov8n.pt").quantize()
    fast.save(tmp_path / "a.npz")
    assert (tmp_path / "a.npz").stat().st_size < 1.1 * fast.info(verbose=False).parameters
    assert fast.runner.prepare_head(fast.network.input, fast.network.head, (640, 640), False).plan.arena <= 5e6


def test_maps_too_faint_for_bytes_stay_float32():
    model = YOLO(MODEL)
    modules = dict(walk(model.checkpoint.network))
    for key in ("weight", "bias"):
        modules["model.3.bn."].arrays[key] = modules["model.3.bn."].arrays[key] / 1000
    fast = model.load(state_dict(model.checkpoint.network)).quantize()
    grids = {op.name: bool(op.grid) for op in fast.network.ops}
    assert grids["model.2.cv2.act"] and not grids["model.3.act"] and grids["model.4.cv1.act"]


def test_compare_shows_noise_and_clipping_and_names_a_wrong_kernel(exact, fast, monkeypatch):
    report = compare(exact, PICTURES[0], int8=True)
    assert report.passed and "SNR, dB" in str(report) and "clipped" in str(report)
    x = exact.preprocess(PICTURES[0])
    ours, theirs = fast.trace(x)[4], exact.trace(x)[4]
    assert report.checks[4].snr == pytest.approx(
        10 * np.log10((theirs**2).sum() / ((ours - theirs) ** 2).sum()), abs=0.1
    )
    assert compare(fast, PICTURES[0]).checks[4].snr > report.checks[4].snr - 1
    assert "run it again" in str(compare(exact, 3 * x, int8=True))
    monkeypatch.setattr("npyolo_kernels.cpu.families.levels.ROUNDER", 1.5 * 2**23 + 2)
    assert compare(exact.quantize(), PICTURES[0]).first_wrong_op == "model.0.act"


@pytest.mark.parametrize("data", ["", 8, True])
def test_data_that_names_no_pictures_is_refused(exact, data):
    with pytest.raises(ValueError, match="data takes"):
        exact.quantize(data)


def test_int8_in_a_call_keeps_the_numpy_device_and_its_functions():
    seen = []
    model = YOLO(MODEL, device="numpy", ops={"silu": lambda x: seen.append(1) or reference.silu(x)})
    model(PICTURES[0], imgsz=64, int8=True)
    assert seen


def test_benchmark_says_when_the_picture_needs_float32(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("npyolo.quantize.recipe.SIGMAS", 1)
    monkeypatch.chdir(tmp_path)
    Path("json.py").write_text("raise SystemExit('the working folder is no place to import from')")
    PIL.Image.fromarray(SCENES[0].image).save("a.png")
    assert main(["benchmark", str(MODEL), "a.png", "--imgsz", "64", "--threads", "1", "--seconds", "0"]) == 0
    assert "| int8, run in float32 | 64 | 1 |" in capsys.readouterr().out
