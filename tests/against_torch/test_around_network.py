"""Letterbox, crop, NMS, masks and outlines, each against Ultralytics, OpenCV or Pillow on generated input."""

import cv2
import numpy as np
import pytest
import torch
import torchvision  # With it loaded, Ultralytics also breaks score ties by index, as we do.
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image
from ultralytics.data import augment
from ultralytics.utils import metrics, ops
from ultralytics.utils.nms import non_max_suppression

from npyolo import nms
from npyolo.vision.contours import outer_borders, outlines
from npyolo.vision.crop import Recipe
from npyolo.vision.letterbox import Letterbox, for_channels, network_input
from npyolo.vision.masks import canvas_masks, picture_masks
from npyolo.vision.overlap import probiou
from npyolo_convert import Checkpoint, Module
from npyolo_kernels import reference
from npyolo_kernels.cpu.backend import CpuBackend
from npyolo_kernels.reference.pictures import resize

shapes = st.tuples(st.integers(1, 300), st.integers(1, 300))
targets = st.tuples(st.integers(1, 6), st.integers(1, 6)).map(lambda size: (32 * size[0], 32 * size[1]))
seeds = st.integers(0, 2**32 - 1)


def noise(shape, channels=3):
    return np.random.default_rng(shape).integers(0, 256, (*shape, channels), dtype=np.uint8)


@settings(max_examples=150)
@given(shapes, shapes, st.sampled_from([1, 3]))
@example((200, 120), (100, 60), 3)  # OpenCV has a path of its own for an exact half.
@example((200, 120), (100, 60), 1)
@example((300, 90), (100, 30), 3)
@example((50, 60), (100, 120), 3)
def test_resize_has_opencvs_bits(shape, size, channels):
    picture, out = noise(shape, channels), np.empty((*size, channels), np.uint8)
    resize(picture, out)
    np.testing.assert_array_equal(out, cv2.resize(picture, size[::-1]).reshape(out.shape))


@given(shapes, targets, st.booleans())
@example((1080, 810), (640, 640), True)
@example((1, 2000), (640, 640), True)
def test_letterbox_has_ultralytics_bits(shape, target, rect):
    picture, letterbox = noise(shape), Letterbox.fit(shape, target, 32 if rect else None)
    canvas = np.empty((*letterbox.canvas, 3), np.uint8)
    letterbox.paint(picture, canvas, resize)
    theirs = augment.LetterBox(target, auto=rect, stride=32)(image=picture)
    np.testing.assert_array_equal(canvas, theirs)
    np.testing.assert_array_equal(
        network_input(canvas[None])[0], torch.from_numpy(theirs).permute(2, 0, 1).flip(0) / 255
    )


@given(shapes, targets, seeds)
def test_points_map_back_as_in_ultralytics(shape, target, seed):
    points = np.random.default_rng(seed).uniform(-20, 220, (9, 2)).astype(np.float32)
    theirs = ops.scale_coords(target, torch.tensor(points), shape)
    np.testing.assert_allclose(Letterbox.fit(shape, target).to_picture(points), theirs, atol=1e-4)


def test_grey_has_opencvs_bits():
    picture = noise((300, 300))
    np.testing.assert_array_equal(for_channels(picture, 1)[..., 0], cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY))


def recipe(*steps):
    return Recipe.of(Checkpoint(Module("ClassificationModel", {"transforms": list(steps)}), {}))


@given(shapes, st.sampled_from([(32, 32), (64, 64), (224, 224), (32, 96)]))
@example((1080, 810), (224, 224))
@example((900, 100), (64, 64))
def test_classifier_crop_is_ultralytics(shape, size):
    picture = noise(shape)
    theirs = augment.classify_transforms(size)(Image.fromarray(picture[..., ::-1]))
    for tools in (reference, CpuBackend(2)):
        np.testing.assert_array_equal(network_input(recipe().crop(picture, size, tools)[None])[0], theirs)


@given(shapes)
def test_classifier_crop_of_release_8_0(shape):
    picture, mean, std = noise(shape), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    old = recipe({"kind": "CenterCrop", "h": 64, "w": 64}, {"kind": "Normalize", "mean": mean, "std": std})
    theirs = augment.ToTensor()(augment.CenterCrop(64)(picture[..., ::-1].copy()))
    theirs = torchvision.transforms.Normalize(mean, std)(theirs)
    np.testing.assert_array_equal(old.normalise(network_input(old.crop(picture, (64, 64))[None]))[0], theirs)


def test_classifier_crop_that_stretches():
    picture = noise((90, 200))
    theirs = Image.fromarray(picture).resize((64, 64), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(recipe({"kind": "Resize", "size": [64, 64]}).crop(picture, (64, 64)), theirs)


def crowd(seed, nc, extra, anchors=400):
    """A head's output whose boxes overlap a lot."""
    rng = np.random.default_rng(seed)
    parts = rng.uniform(0, 90, (2, 2, anchors)), rng.uniform(20, 60, (2, 2, anchors)), rng.random((2, nc, anchors)) ** 6
    return np.concatenate([*parts, rng.uniform(-0.7, 2.3, (2, extra, anchors))], axis=1).astype(np.float32)


@given(
    seeds,
    st.sampled_from([1, 3, 80]),
    st.sampled_from([(0, False), (5, False), (1, True)]),
    st.fixed_dictionaries(
        {
            "classes": st.sampled_from([None, [0], [0, 2]]),
            "agnostic": st.booleans(),
            "multi_label": st.booleans(),
            "max_det": st.sampled_from([7, 300]),
        }
    ),
    st.sampled_from([0.3, 0.7]),
)
def test_nms_keeps_what_ultralytics_keeps(seed, nc, kind, options, iou):
    extra, rotated = kind
    y, conf = crowd(seed, nc, extra), 0.85 if nc == 80 else 0.25
    theirs = non_max_suppression(torch.tensor(y), conf, iou, nc=nc, rotated=rotated, max_time_img=99, **options)
    for our_rows, their_rows in zip(nms(y, conf, iou, nc=nc, rotated=rotated, **options), theirs, strict=True):
        np.testing.assert_array_equal(our_rows, their_rows)


def test_probiou_is_ultralytics():
    boxes = crowd(0, 0, 1)[0].T
    np.testing.assert_allclose(
        probiou(boxes[:50, None], boxes[50:]), metrics.batch_probiou(boxes[:50], boxes[50:]), atol=1e-5
    )


@given(shapes, targets, seeds)
@example((1500, 1100), (192, 160), 0)  # Boxes of several bands.
def test_masks_are_ultralytics(shape, canvas, seed):
    rng = np.random.default_rng(seed)
    protos = rng.normal(size=(8, canvas[0] // 4, canvas[1] // 4)).astype(np.float32)
    coefficients = rng.normal(size=(4, 8)).astype(np.float32)
    corners = np.sort(rng.uniform(-0.2, 1.2, (4, 2, 2)), axis=1)
    for size, ours, theirs in (
        (canvas, canvas_masks, lambda *arguments: ops.process_mask(*arguments, upsample=True)),
        (shape, picture_masks, ops.process_mask_native),
    ):
        boxes = (corners * size[::-1]).reshape(4, 4).astype(np.float32)
        expected = theirs(*map(torch.tensor, (protos, coefficients, boxes)), size).numpy()
        wrong = ours(protos, coefficients, boxes, size).dense() != expected
        assert wrong.sum() <= 1 + wrong.size * 1e-5  # A logit within rounding of zero may fall either way.


@settings(max_examples=200)
@given(st.tuples(st.integers(1, 24), st.integers(1, 24)), st.floats(0, 1), seeds)
def test_outlines_are_ultralytics(shape, density, seed):
    rng = np.random.default_rng(seed)
    masks = [(rng.random(size) < density).astype(np.uint8) for size in (shape, rng.integers(1, 9, 2), shape[::-1])]
    for mask, rings, outline in zip(masks, outer_borders(masks), outlines(masks), strict=True):
        contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        assert [ring.tolist() for ring in rings] == [ring[:, 0].tolist() for ring in contours]
        np.testing.assert_array_equal(outline.astype(np.float32), ops.masks2segments(mask[None])[0], strict=True)


@pytest.mark.parametrize("thickness", [1, 2])
def test_a_piece_inside_a_hole_has_no_outline(thickness):
    mask = np.zeros((20, 30), np.uint8)
    cv2.rectangle(mask, (2, 2), (16, 16), 1, thickness)
    mask[8:10, 8:10] = mask[8:10, 24:27] = 1
    assert len(outer_borders([mask])[0]) == 2
    np.testing.assert_array_equal(outlines([mask])[0], ops.masks2segments(mask[None])[0])
