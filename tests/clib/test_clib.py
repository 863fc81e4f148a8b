"""`npyolo export --format c`: a library that gives `predict`'s answers, and is a good guest."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npyolo import YOLO
from npyolo.cli import main
from npyolo.demo import MODEL, make_scene
from npyolo_convert import ModelError
from tests.clib.binding import MODELS, Handle, Library, Picture, Result, model_for, seeded
from tests.needs import need

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the library is for Linux")
SCENE, SIZE = make_scene(0).image, (96, 128)


def exported(model, folder, name="npyolo", **arguments):
    return Library(model.export(folder, format="c", name=name, **arguments), name)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "my library"
    assert main(["export", str(MODEL), "--format", "c", "--out", str(folder), "--imgsz", "128"]) == 0
    return Library(folder)


@pytest.fixture(scope="module")
def handle(library):
    with Handle(library) as opened:
        yield opened


@pytest.fixture(scope="module")
def bus(shared):
    return np.ascontiguousarray(np.asarray(PIL.Image.open(shared / "images" / "bus.jpg"))[..., ::-1])


def boxes(model, picture, imgsz=128, **arguments):
    return model(picture, rect=False, imgsz=imgsz, **arguments)[0].boxes.data


@pytest.mark.parametrize("task", MODELS)
def test_every_task_gives_pythons_bits(task, shared, bus, tmp_path):
    model, size = model_for(task, shared), 96 if task == "classify" else SIZE
    with Handle(library := exported(model, tmp_path, imgsz=size), threads=3) as handle:
        assert (library.info.task.decode(), library.info.height, library.info.nc) == (task, 96, len(model.names))
        for picture in (bus, bus[300:700:3], bus[:, 200:240], bus[:96, :128]):
            ours = handle.detect(picture, conf=0.02, iou=0.6, max_det=20)
            (theirs,) = model(picture, rect=False, imgsz=size, conf=0.02, iou=0.6, max_det=20)
            assert picture is not bus or len(theirs)
            if task == "classify":
                np.testing.assert_allclose(ours["probs"], theirs.probs.data, rtol=0, atol=1e-6)
            elif task == "obb":
                np.testing.assert_array_equal(np.c_[ours["rotated"], ours["boxes"][:, 4:]], theirs.obb.data)
                np.testing.assert_allclose(ours["boxes"][:, :4], theirs.obb.xyxy, rtol=0, atol=1e-3)
            else:
                np.testing.assert_array_equal(ours["boxes"], theirs.boxes.data)
                np.testing.assert_allclose(ours["rotated"][:, :4], theirs.boxes.xywh, rtol=0, atol=1e-3)
            if task == "pose":
                np.testing.assert_array_equal(ours["keypoints"].ravel(), np.ravel(theirs.keypoints.data))
            if task == "segment" and picture is bus:
                (fine,) = model(picture, rect=False, imgsz=size, conf=0.02, iou=0.6, max_det=20, retina_masks=True)
                np.testing.assert_array_equal(fine.boxes.data, ours["boxes"])
                masks = [handle.mask(i, picture.shape) for i in range(len(fine))]
                np.testing.assert_array_equal(masks, fine.masks.data)
                with pytest.raises(ValueError, match="no such mask"):
                    handle.mask(len(fine), picture.shape)
                with pytest.raises(ValueError, match="stride"):
                    handle.mask(0, (len(picture), 10))


def test_a_head_that_needs_no_nms(shared, bus, tmp_path):
    model = YOLO(shared / "models" / "yolo26n.pt", verbose=False)
    with Handle(exported(model, tmp_path, imgsz=128, nms=False)) as handle:
        for conf, most in (0.1, 300), (0, 10**6):
            ours = handle.detect(bus, conf=conf, max_det=most)["boxes"]
            np.testing.assert_array_equal(ours, boxes(model, bus, conf=conf, max_det=most, nms=False))


def test_the_earliest_classifiers_cut_a_square_and_normalise(shared, bus, tmp_path):
    model = model_for("classify", shared)
    steps = [{"kind": "CenterCrop", "h": 64}, {"kind": "Normalize", "mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}]
    model.checkpoint.network.attrs["transforms"] = steps
    with Handle(exported(model, tmp_path, imgsz=64)) as handle:
        for picture in (bus[:400, :806], bus[:806, :400]):  # The square starts within a pair of pixels.
            array, fields, seen = laid_out(picture, "nv12", 0)
            expected = model(seen, imgsz=64)[0].probs.data
            np.testing.assert_allclose(handle.detect(array, "nv12", **fields)["probs"], expected, rtol=0, atol=1e-6)


def test_int8_and_its_guard_need_the_weights_once(shared, bus, tmp_path):
    model = model_for("detect", shared).quantize()
    stripes = bus.copy()
    stripes[:300] = 255 * (np.arange(300) // 7 % 2)[:, None, None]  # Too harsh for a photo's ranges.
    library = exported(model, tmp_path, imgsz=160)
    assert library.path.stat().st_size < 5e6
    with Handle(library) as handle, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "a picture's values did not fit")
        for picture, ran_twice in [(bus, 0), (stripes, 1)] * 2:
            found = handle.detect(picture, conf=0.1)
            assert found["ran_twice"] == ran_twice and len(found["boxes"])
            np.testing.assert_array_equal(found["boxes"], boxes(model, picture, 160, conf=0.1))


def laid_out(bgr, format, gap):
    """The picture in that format with gaps between its rows, the fields that say so, and the BGR that it stands for."""
    if format in ("nv12", "i420"):  # Any bytes are a picture. What they mean is BT.601's formula, in 20 bits.
        luma, chroma = bgr[: len(bgr) & ~1, : bgr.shape[1] & ~1, 1], bgr[1::2, 1::2, ::2]
        y, (u, v) = np.maximum(luma.astype(int) - 16, 0), (chroma.repeat(2, 0).repeat(2, 1) - 128.0).transpose(2, 0, 1)
        factors = np.trunc(np.array([1.164, 2.018, -0.391, -0.813, 1.596]) * 2**20)
        terms = [factors[1] * u, factors[2] * u + factors[3] * v, factors[4] * v]
        seen = np.floor((np.dstack(terms) + (y * factors[0])[..., None]) / 2**20 + 0.5).clip(0, 255).astype(np.uint8)
        planes = [chroma.reshape(len(chroma), -1)] if format == "nv12" else [chroma[..., 0], chroma[..., 1]]
        padded = [
            np.pad(luma, ((0, 0), (0, 2 * gap))),
            *(np.pad(x, ((0, 0), (0, 2 * gap // len(planes)))) for x in planes),
        ]
        array = np.concatenate([x.ravel() for x in padded])[None]
        return array, {"height": len(luma), "width": luma.shape[1], "stride": padded[0].shape[1]}, seen
    order = {"bgr": [0, 1, 2], "rgb": [2, 1, 0], "bgra": [0, 1, 2, 1], "rgba": [2, 1, 0, 1], "grey": [1]}[format]
    array = np.ascontiguousarray(np.pad(bgr[..., order], ((0, 0), (0, gap), (0, 0))))
    return array, {"width": bgr.shape[1], "stride": array[0].size}, bgr[..., [1, 1, 1]] if format == "grey" else bgr


@pytest.mark.parametrize("format", ["bgr", "rgb", "bgra", "rgba", "grey", "nv12", "i420"])
@settings(max_examples=10)
@given(st.integers(2, 400), st.integers(2, 400), st.integers(0, 9))
def test_every_format_at_any_size_and_stride(handle, model, format, height, width, gap):
    array, fields, seen = laid_out(np.asarray(PIL.Image.fromarray(SCENE).resize((width, height))), format, gap)
    np.testing.assert_array_equal(
        handle.detect(array, format, 0.001, **fields)["boxes"], boxes(model, seen, conf=0.001)
    )


def test_chroma_may_lie_apart(handle):
    array, fields, _ = laid_out(SCENE, "i420", 0)
    luma, size = array[:, : SCENE[..., 0].size].copy(), (len(SCENE) // 2, SCENE.shape[1] // 2)
    u, v = (np.pad(plane, ((0, 0), (0, 5))) for plane in array[0, luma.size :].reshape(2, *size))
    apart = handle.detect(luma, "i420", 0.01, **fields, u=u.ctypes.data, v=v.ctypes.data, chroma=u.strides[0])
    assert len(apart["boxes"])
    np.testing.assert_equal(apart, handle.detect(array, "i420", 0.01, **fields))


@pytest.mark.parametrize("shape", [(1, 1), (1, 2**18), (2**18, 1)])
def test_the_smallest_and_the_thinnest_pictures(handle, model, shape):
    picture = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    ours = handle.detect(picture, "rgb", conf=0)["boxes"]
    np.testing.assert_array_equal(ours, boxes(model, picture[..., ::-1], conf=0))


@pytest.mark.parametrize(
    "wrong, message",
    [
        ({"pixels": None}, "NULL"),
        *(({"format": number}, "format") for number in (0, 8, -1)),
        *(({side: n}, "sides") for side in ("width", "height") for n in (0, -1, 2**18 + 1, 2**31 - 1)),
        ({"width": 2**15, "height": 2**15, "stride": 2**17}, "2\\^28 pixels"),
        ({"format": "nv12", "width": 5}, "even"),
        *(({"stride": n}, "stride") for n in (0, -30, 29, 2**31 - 1)),
        ({"format": "rgba"}, "stride"),
        ({"format": "i420", "stride": 11}, "stride"),
        ({"format": "nv12", "chroma": 9}, "stride"),
        *(({name: x}, "conf and iou") for name in ("conf", "iou") for x in (-0.1, 1.1, np.nan)),
        ({"max_det": 0}, "max_det"),
    ],
)
def test_a_wrong_argument_is_an_error_and_the_handle_goes_on(handle, wrong, message):
    with pytest.raises(ValueError, match=message):
        handle.detect(np.zeros((10, 10, 3), np.uint8), **wrong)
    assert len(handle.detect(SCENE)["boxes"])


def test_null_pointers_and_wrong_counts(library, handle):
    out, result, picture = ctypes.c_void_p(1), Result(count=3), Picture(SCENE.ctypes.data, 1, 1, 3, 1)
    settings, at = (0.25, 0.7, 300), ctypes.byref
    statuses = [
        library.open(1, None),
        library.detect(None, at(picture), *settings, at(result)),
        library.detect(handle.pointer, None, *settings, at(result)),
        library.detect(handle.pointer, at(picture), *settings, None),
        library.mask(None, 0, SCENE.ctypes.data, 1),
        library.mask(handle.pointer, 0, None, 1),
    ]
    assert set(map(library.message, statuses)) == {b"a pointer is NULL"} and result.count == 0
    assert all(b"threads" in library.message(library.open(n, at(out))) and not out for n in (-1, 257))
    with pytest.raises(ValueError, match="no segmenter"):
        handle.mask(0, SCENE.shape)
    library.close(None)
    assert library.message(-5) == b"unknown status"


def test_two_models_and_many_handles_work_side_by_side(library, model, tmp_path):
    other = exported(model, tmp_path, "door_2", imgsz=96)
    for one in library, other:  # As a program's own libraries are: each would now find the other's symbols.
        ctypes.CDLL(str(one.path), ctypes.RTLD_GLOBAL)
    scenes = [make_scene(seed).image for seed in range(6)]

    def work(job):
        with Handle(*job) as handle:
            return [handle.detect(scene)["boxes"] for scene in scenes]

    jobs = [(library, 0), (library, 1), (other, 3), (other, 16)]
    for (one, _), found in zip(jobs, ThreadPoolExecutor(4).map(work, jobs), strict=True):
        np.testing.assert_equal(found, [boxes(model, scene, one.info.width) for scene in scenes])


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_child_can_use_and_close_a_handle(handle):
    expected = handle.detect(SCENE)["boxes"]
    if not (child := os.fork()):
        try:
            signal.alarm(60)
            with handle:
                is_right = np.array_equal(handle.detect(SCENE)["boxes"], expected)
            os._exit(not is_right)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_a_handle_that_is_in_use_says_so(handle):
    seen = threading.Event()

    def until_refused(_):
        for _ in range(10_000):
            if seen.is_set():
                return None
            try:
                handle.detect(SCENE)
            except ValueError as error:
                seen.set()
                return str(error)

    assert "another thread" in "".join(filter(None, ThreadPoolExecutor(2).map(until_refused, range(2))))


def test_it_shows_only_its_functions_and_needs_only_the_c_library(library):
    need(shutil.which("nm"), "binutils")
    listed = [line.split()[-2:] for line in subprocess.check_output(["nm", "-D", library.path], text=True).splitlines()]
    functions = {f"npyolo_{name}" for name in ("describe", "open", "detect", "mask", "close", "message")}
    assert {name for kind, name in listed if kind != "U"} == functions
    allowed = (
        "calloc",
        "free",
        "mem",
        "madvise",
        "pthread_",
        "sem_",
        "sched_",
        "sigfillset",
        "getpid",
        "getauxval",
        "usleep",
    )
    assert not [name for kind, name in listed if kind == "U" and not name.startswith(allowed)]


@pytest.mark.parametrize("compiler", ["cc -std=c99", "c++ -x c++"])
def test_the_example_builds_and_prints_the_boxes(library, model, compiler, tmp_path):
    need(shutil.which(compiler.split()[0]), "a C and a C++ compiler")
    folder, photo = library.path.parent, tmp_path / "scene.ppm"
    warnings = "-Wall", "-Wextra", "-pedantic", "-Werror"
    subprocess.run(
        [*compiler.split(), *warnings, "example.c", "-L.", "-lnpyolo", "-o", tmp_path / "a"], cwd=folder, check=True
    )

    def run(limit=""):
        command = ["sh", "-c", f'{limit} "$0" "$1"', tmp_path / "a", photo]
        return subprocess.run(
            command, env=os.environ | {"LD_LIBRARY_PATH": str(folder)}, capture_output=True, text=True
        )

    photo.write_bytes(b"P6\n# A comment: 12\n%d %d\n255\n" % SCENE.shape[1::-1] + SCENE[..., ::-1].tobytes())
    done = run()
    assert (done.returncode, done.stderr) == (0, "")
    np.testing.assert_allclose(np.loadtxt(done.stdout.splitlines()), boxes(model, SCENE), rtol=0, atol=1e-3)
    if compiler.startswith("cc"):  # C++'s own library would not fit either.
        done = run("ulimit -v 7000;")
        assert done.returncode == 1 and "too little memory" in done.stderr
    photo.write_bytes(photo.read_bytes()[:-1])
    assert "cannot read" in run().stderr


def test_class_names_stay_text(tmp_path):
    model, names = YOLO(MODEL), ['"}; #error \\ ??/ */\n%s', "猫 npyolo_1\0", ""]
    model.names = dict(zip(model.names, names + ["x"] * len(model.names), strict=False))
    info = exported(model, tmp_path, "cat", imgsz=32).info
    assert [name.decode() for name in info.names[:3]] == [name.replace("\0", "\ufffd") for name in names]


def test_a_c_compiler_can_stand_in_for_the_extra(model, tmp_path):
    need(shutil.which("cc"), "a C compiler")
    with Handle(exported(model, tmp_path, cc="cc", imgsz=128)) as handle:
        np.testing.assert_array_equal(handle.detect(SCENE)["boxes"], boxes(model, SCENE))


def test_exporting_again_replaces_only_its_own_files(model, tmp_path):
    def export(name):
        model.export(tmp_path, format="c", name=name, imgsz=32)
        return (tmp_path / "example.c").read_text()

    assert '"one.h"' in export("one") and "-ltwo" in export("two")
    (tmp_path / "example.c").write_text(mine := export("two") + "// Mine.\n")
    assert export("one") == mine
    for theirs in "mine.h", "libmine.so":
        (tmp_path / theirs).write_text("precious")
        with pytest.raises(FileExistsError, match=theirs):
            export("mine")
        assert (tmp_path / theirs).read_text() == "precious"
        (tmp_path / theirs).unlink()
    assert sorted(os.listdir(tmp_path)) == ["example.c", "libone.so", "libtwo.so", "one.h", "two.h"]


@pytest.mark.parametrize("name", ["", "my-model", "../up", "2nd", "c", "a;b"])
def test_a_name_must_suit_c(model, tmp_path, name):
    with pytest.raises(ValueError, match="C identifier"):
        model.export(tmp_path / "out", format="c", name=name)
    assert not os.listdir(tmp_path)


def with_bands(bands, folder):
    config = folder / "net.yaml"
    config.write_text(
        f"{{nc: 2, channels: {bands}, backbone: [[-1, 1, Conv, [16, 3, 8]]], head: [[[0], 1, Detect, [nc]]]}}"
    )
    return seeded(config)


def test_a_grey_model_takes_colour_too(tmp_path):
    model = with_bands(1, tmp_path)
    with Handle(exported(model, tmp_path, imgsz=64)) as handle:
        for format in "bgr", "grey", "i420":
            array, fields, seen = laid_out(SCENE, format, 1)
            np.testing.assert_array_equal(
                handle.detect(array, format, 0, **fields)["boxes"], boxes(model, seen, 64, conf=0)
            )


def test_a_model_that_it_cannot_hold_is_refused_by_name(tmp_path):
    with pytest.raises(ModelError, match="takes 5 bands"):
        with_bands(5, tmp_path).export(tmp_path / "out", format="c")
    with pytest.raises(ModelError, match=r"Python, as model\.\d+"):
        YOLO(MODEL, ops={"max_pool2d": lambda x, *_, **__: x}).export(tmp_path / "out", format="c")
    assert not (tmp_path / "out").exists()
