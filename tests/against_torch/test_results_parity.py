"""Results answer as Ultralytics' do, given the same arrays, and pictures decode as OpenCV's do."""

import csv
import io
import json
import math

import cv2
import numpy as np
import pytest
import supervision
import torch
from ultralytics.engine.results import Results as TheirResults

from npyolo.media.pictures import read_picture
from npyolo.media.sources import Frames
from npyolo.results.results import Results

NAMES = dict(enumerate(["cat", "dog", "stop sign", "d", "e", "f", "g"]))
PICTURE = np.random.default_rng(0).integers(0, 256, (203, 331, 3), np.uint8)
TASKS = ["detect", "segment", "pose", "pose-xy", "obb"]


def parts(task, tracked=False, count=5):
    rng = np.random.default_rng(1)
    if task == "classify":
        return {"probs": rng.dirichlet(np.ones(len(NAMES))).astype(np.float32)}
    corner, size = rng.uniform(0, 120, (count, 2)), rng.uniform(10, 80, (count, 2))
    last = [np.arange(count) + 3] * tracked + [rng.uniform(0.25, 1, count), rng.integers(0, 3, count)]
    if task == "obb":
        return {"obb": np.column_stack([corner + 40, size, rng.uniform(-1, 2, count), *last]).astype(np.float32)}
    found = {"boxes": np.column_stack([corner, corner + size, *last]).astype(np.float32)}
    if task == "segment" and count:
        rows, columns = np.ogrid[:96, :128]
        discs = [np.hypot(rows - y, columns - x) < radius for x, y, radius in rng.uniform(5, [120, 90, 25], (count, 3))]
        found["masks"] = np.array(discs, np.uint8)
    if task.startswith("pose"):
        points = rng.uniform(0, [331, 203, 1], (count, 17, 3)).astype(np.float32)
        found["keypoints"] = points if task == "pose" else points[..., :2].copy()
    return found


def both(*args, **options):
    found = parts(*args, **options)
    tensors = {name: torch.from_numpy(array.copy()) for name, array in found.items()}
    return Results(PICTURE, "a.jpg", NAMES, **found), TheirResults(PICTURE, "a.jpg", NAMES, **tensors)


def assert_alike(ours, theirs):
    """The same structure and types, and numbers that agree to the rounding of float32 or of five decimals."""
    if hasattr(theirs, "tolist"):
        ours, theirs = ours.tolist(), theirs.tolist()
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert_alike(list(ours.values()), list(theirs.values()))
    elif isinstance(theirs, list | tuple):
        for one, other in zip(ours, theirs, strict=True):
            assert_alike(one, other)
    elif isinstance(theirs, float):
        assert type(ours) is float and ours == pytest.approx(theirs, rel=1e-6, abs=2e-5)
    else:
        assert ours == theirs and type(ours) is type(theirs)


CASES = [("classify", False, 5), *((task, *rest) for task in TASKS for rest in [(False, 5), (True, 5), (False, 0)])]
MEMBERS = {
    "boxes": "data shape orig_shape xyxy xywh xyxyn xywhn conf cls id is_track",
    "obb": "data shape xywhr xyxyxyxy xyxyxyxyn xyxy conf cls id is_track",
    "masks": "data shape xy xyn",
    "keypoints": "data shape xy xyn conf has_visible",
    "probs": "data shape top1 top5 top1conf top5conf",
}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_members(case):
    ours, theirs = both(*case)
    assert (len(ours), ours.verbose(), ours.orig_shape) == (len(theirs), theirs.verbose(), theirs.orig_shape)
    for part, members in MEMBERS.items():
        assert (getattr(ours, part) is None) == (getattr(theirs, part) is None)
        for member in members.split() if getattr(theirs, part) is not None else []:
            assert_alike(getattr(getattr(ours, part), member), getattr(getattr(theirs, part), member))


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("normalize", [False, True])
def test_json_and_tables(case, normalize):
    ours, theirs = both(*case)
    assert_alike(json.loads(ours.to_json(normalize)), json.loads(theirs.to_json(normalize)))
    assert ours.to_df(normalize).schema == theirs.to_df(normalize).schema
    tables = [list(csv.reader(io.StringIO(results.to_csv(normalize)))) for results in (ours, theirs)]
    assert tables[0][0] == tables[1][0] and [row[:3] for row in tables[0]] == [row[:3] for row in tables[1]]


@pytest.mark.parametrize("task", ["detect", "classify"])
def test_text_is_the_same_to_the_byte(task):
    ours, theirs = both(task, tracked=True)
    assert (ours.to_json(), ours.to_csv()) == (theirs.to_json(), theirs.to_csv())


@pytest.mark.parametrize("case", [case for case in CASES if case[2]], ids=str)
@pytest.mark.parametrize("save_conf", [False, True])
def test_label_files(tmp_path, case, save_conf):
    for name, results in zip("ab", both(*case), strict=True):
        results.save_txt(tmp_path / name, save_conf)
    ours, theirs = ((tmp_path / name).read_text() for name in "ab")
    if case[0] == "obb":  # The sines of NumPy and torch may differ in the last bit.
        assert_alike(np.loadtxt(io.StringIO(ours)), np.loadtxt(io.StringIO(theirs)))
    else:
        assert ours == theirs


def test_crops(tmp_path):
    shapes = []
    for name, results in zip("ab", both("detect"), strict=True):
        results.save_crop(tmp_path / name, "photo.png")
        paths = (tmp_path / name).rglob("*.jpg")
        shapes.append({path.relative_to(tmp_path / name): read_picture(path).shape for path in paths})
    assert shapes[0] == shapes[1] and len(shapes[0]) == 5


@pytest.mark.parametrize(
    "idiom",
    [
        lambda r: r.boxes.xyxy.cpu().detach().numpy(),
        lambda r: r.boxes.id.int().cpu().tolist(),
        lambda r: r.boxes[r.boxes.conf > 0.5].data,
        lambda r: r.boxes[(r.boxes.cls == 0) | ~(r.boxes.conf < 0.6)].xywh,
        lambda r: r[r.boxes.conf.argmax()].boxes.xyxy,
        lambda r: r.boxes[r.boxes.conf.argsort(descending=True)[:2]].conf,
        lambda r: [(int(b.cls), float(b.conf), b.conf.item(), f"{b.conf[0]:.2f}", int(b.id[0])) for b in r.boxes],
        lambda r: [(b.conf[0].cpu().numpy(), math.ceil(b.conf[0] * 100), *map(int, b.xyxy[0])) for b in r.boxes],
        lambda r: [(r.names[int(c)], (r.boxes.cls == c).sum().item()) for c in r.boxes.cls.unique()],
        lambda r: [((x1 + x2) / 2).int().cpu().item() for x1, _, x2, _ in r.boxes.xyxy],
        lambda r: (r.boxes.xyxy.size(0), tuple(r.boxes.xyxy.size()), r.boxes.cls.numel(), r.boxes.data.dim()),
        lambda r: r.boxes.xyxy.to("cpu").to(torch.int64).data.cpu().numpy(),
        lambda r: r.boxes.xyxy.clone().clamp(min=20, max=90).round().long().unsqueeze(0).squeeze(),
        lambda r: r.to("cpu").cpu().numpy().boxes[1].xyxy[0].astype(int),
        lambda r: (r.masks.data.any(dim=0).int() * 255).permute(1, 0),
        lambda r: r.masks[0].cpu().data.numpy().transpose(1, 2, 0),
        lambda r: torch.any(r.masks.data[torch.where(r.boxes.data[:, -1] == r.boxes.cls[0])], dim=0),
        lambda r: r.boxes[torch.tensor([1])].data,
        lambda r: r.boxes.xyxy[torch.tensor([1])],
        lambda r: torch.cat([r.boxes.xyxy, r.boxes.conf.unsqueeze(1)], dim=1),
        lambda r: np.array([np.asarray(b.xyxy[0]) for b in r.boxes]),
        lambda r: np.array([[b.conf[0], b.cls[0]] for b in r.boxes]),
        lambda r: cv2.fillPoly(PICTURE[:60, :90].copy(), np.int32([r.masks.xy[0]]), (1, 2, 3)),
        lambda r: cv2.resize(r.masks.data[0].cpu().numpy(), (20, 10)),
        lambda r: cv2.rectangle(PICTURE[:60].copy(), *r.numpy().boxes.xyxy[0].astype(int).reshape(2, 2), (1, 2, 3)),
        lambda r: PICTURE[r.boxes.xyxy.int()[0, 1] : r.boxes.xyxy.int()[0, 3], 0],
    ],
)
def test_idioms_of_scripts(idiom):
    ours, theirs = both("segment", tracked=True)
    assert_alike(idiom(ours), idiom(theirs))


def test_opencv_takes_integer_elements_as_coordinates():
    ours, _ = both("detect")
    x1, y1, x2, y2 = ours.boxes.xyxy[0].int()
    assert cv2.rectangle(0 * PICTURE, (x1, y1), (x2, y2), (1, 2, 3))[y2, x2].tolist() == [1, 2, 3]


@pytest.mark.parametrize("case", CASES[1:], ids=str)
def test_supervision_takes_results(case):
    ours, theirs = map(supervision.Detections.from_ultralytics, both(*case))
    for member in ("xyxy", "confidence", "class_id", "tracker_id"):
        assert_alike(getattr(ours, member), getattr(theirs, member))
    np.testing.assert_array_equal(ours.mask, theirs.mask)
    assert_alike(ours.data, theirs.data)


def test_photos_decode_as_opencv_decodes_them(shared):
    paths = [*(shared / "images").rglob("*.jpg"), *sorted((shared / "coco128").rglob("*.jpg"))[:16]]
    for path in paths:
        assert np.array_equal(read_picture(path), cv2.imread(str(path))), path.name


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("channels", [3, 4])
def test_sixteen_bit_colour_keeps_its_high_byte(suffix, channels):
    deep = np.random.default_rng(0).integers(0, 65536, (9, 11, channels), np.uint16)  # Pillow cannot write these.
    np.testing.assert_array_equal(read_picture(cv2.imencode(suffix, deep)[1].tobytes()), deep[..., :3] >> 8)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_tensor_keeps_its_values_and_gives_a_bgr_picture(dtype):
    tensor = torch.rand(2, 3, 8, 12, generator=torch.Generator().manual_seed(0)).to(dtype).requires_grad_()
    for frame, planes in zip(Frames(tensor), tensor.detach().float(), strict=True):
        np.testing.assert_array_equal(frame.tensor, planes.numpy(), strict=True)
        np.testing.assert_array_equal(frame.image, (planes * 255).round().flip(0).permute(1, 2, 0))
    assert Frames([tensor, tensor[0]]).total == 3


@pytest.mark.parametrize(
    "tensor, advice",
    [(torch.full((1, 3, 8, 8), 255), "divide"), (-torch.ones(3, 8, 8), "normalise"), (torch.ones(8, 8, 3), "permute")],
)
def test_a_wrong_tensor_says_how_to_mend_it(tensor, advice):
    with pytest.raises(ValueError, match=advice):
        Frames(tensor)


@pytest.mark.parametrize(
    "script",
    [
        lambda r: r.boxes.xyxy.max(dim=0),
        lambda r: r.boxes.xyxy.min(dim=1, keepdim=True).indices,
        lambda r: r.boxes.conf.topk(2),
        lambda r: r.boxes.xywh[:, 2:].prod(dim=1),
        lambda r: r.boxes.xyxy.type(torch.int32),
        lambda r: r.boxes.cls.eq(1).nonzero(as_tuple=True),
        lambda r: r.boxes.cls.eq(1).nonzero(as_tuple=False).squeeze(dim=1),
        lambda r: (r.boxes.xyxy.squeeze(0), r.boxes[0].xyxy.squeeze(0), r.boxes.xyxy.is_cuda),
        lambda r: r.masks.data.amax(0).sum(),
        lambda r: [cv2.pointPolygonTest(r.masks.xy[0], tuple(box.xywh[0][:2]), True) for box in r.cpu().numpy().boxes],
        lambda r: [type(score).__name__ for score in r.boxes.numpy()[1:].conf],
    ],
)
def test_tensor_methods_and_numpy_elements(script):
    ours, theirs = map(script, both("segment"))
    assert_alike(ours, theirs)
