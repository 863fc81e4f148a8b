"""Drawing one's own labels."""

import numpy as np
import pytest
from PIL import Image

from npyolo import Annotator, Boxes, Masks, colors
from npyolo.results.containers import Patches
from tests.results.test_draw import BOX, GREY, drawn, extent, make

RED = (0, 0, 255)


def blank():
    return make().orig_img


def test_it_draws_in_place_what_plot_draws():
    points = np.random.default_rng(0).uniform(0, (240, 160, 1), (1, 17, 3))
    masks = Patches((64, 96), np.array([[20, 24]]), [np.ones((18, 30), np.uint8)])
    result, picture = make(boxes=[[*BOX[:5], 1]], keypoints=points, masks=masks), blank()
    annotator = Annotator(picture)
    annotator.masks(result.masks.data, [colors(1, True)], alpha=0.42)
    annotator.box_label(result.boxes.xyxy[0], color=colors(result.boxes.cls[0], True))
    annotator.kpts(result.keypoints.data[0], result.orig_shape, conf_thres=0.5)
    assert annotator.result() is annotator.im is picture
    np.testing.assert_array_equal(picture, result.plot(labels=False))
    np.testing.assert_array_equal(np.asarray(annotator.result(pil=True)), picture[..., ::-1])


@pytest.mark.parametrize("parts", [{"boxes": [BOX]}, {"obb": [[100, 80, 60, 30, 0.5, 0.9, 0]]}])
def test_a_label_is_that_of_plot(parts):
    result, annotator = make(**parts), Annotator(blank(), line_width=3)
    box = result.obb.xyxyxyxy[0] if result.obb else result.boxes[0].xyxy
    annotator.box_label(box, "cat 0.90", colors(0, bgr=True))
    np.testing.assert_array_equal(annotator.result(), result.plot(line_width=3))


@pytest.mark.parametrize("bands", [4, 7])
def test_further_bands_are_left_alone(bands, tmp_path):
    result = make(obb=[[100, 80, 60, 30, 0.5, 0.9, 0]])
    further = np.random.default_rng(0).integers(0, 256, (*result.orig_shape, bands - 3), np.uint8)
    picture = np.dstack([blank(), further])
    np.testing.assert_array_equal(result.plot(img=picture), result.plot())
    annotator = Annotator(picture)
    annotator.box_label(result.obb.xyxyxyxy[0], "cat 0.90", colors(0, bgr=True))
    assert annotator.result() is picture
    np.testing.assert_array_equal(picture, np.dstack([result.plot(), further]))
    annotator.save(tmp_path / "a.png")
    np.testing.assert_array_equal(np.asarray(Image.open(tmp_path / "a.png"))[..., ::-1], result.plot())
    with pytest.raises(ValueError, match="shape"):
        Annotator(picture.transpose(2, 0, 1))


def test_text_stands_on_its_baseline_or_with_pil_hangs_from_its_top():
    def place(text, anchor="top", **options):
        annotator = Annotator(blank(), font_size=20, **options)
        annotator.text((30, 80), text, RED, anchor)
        return extent(drawn(annotator.result()))

    assert place("H")[3] == 80 and 30 <= place("H")[0] <= 33
    assert place("H\nH")[3] == 106 and place("H", pil=True)[3] == 100 and place("H", "bottom", pil=True)[3] == 74


@pytest.mark.parametrize("xy", [(-9, 3), (235, 165), (-500, -500), (900, 20)])
def test_text_is_cut_at_the_edge_and_a_boxed_one_moves_inside(xy):
    small, large = Annotator(blank(), font_size=20), Annotator(make((1360, 1440)).orig_img, font_size=20)
    small.text(xy, "Hello", RED)
    large.text(np.add(xy, 600), "Hello", RED)
    np.testing.assert_array_equal(small.result(), large.result()[600:760, 600:840])
    small.text(xy, "Hello", box_color=(1, 2, 3))
    assert (small.result() == (1, 2, 3)).all(axis=2).any(axis=1).sum() == 26


def test_a_pillow_image_is_drawn_on_in_rgb_and_keeps_its_alpha(tmp_path):
    image = Image.new("RGBA", (60, 40), (9, 9, 9, 200))
    annotator = Annotator(image)
    image.putpixel((0, 0), (1, 2, 3, 4))
    annotator.rectangle((10, 10, 19, 29), fill=(255, 0, 0), outline=(0, 255, 0))
    expected = np.full((40, 60, 4), (9, 9, 9, 200))
    expected[0, 0], expected[10:30, 10:20, :3], expected[11:29, 11:19, :3] = (1, 2, 3, 4), (0, 255, 0), (255, 0, 0)
    np.testing.assert_array_equal(np.asarray(image), expected)
    annotator.save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as saved:
        np.testing.assert_array_equal(np.asarray(saved), annotator.result()[..., :3])


def test_an_array_that_cannot_be_drawn_on_is_copied():
    frozen = blank()
    frozen.flags.writeable = False
    for picture in (frozen, blank()[..., 0], blank()[:, ::2]):
        annotator = Annotator(picture)
        annotator.box_label(Boxes([BOX], (160, 240)).xyxy, "a", RED)
        assert drawn(annotator.result()).any() and (picture == GREY).all()


def test_a_keypoint_at_the_origin_was_not_found():
    annotator = Annotator(blank())
    annotator.kpts([[0, 0], [50, 60]], radius=4, kpt_color=RED)
    assert extent(drawn(annotator.im)) == (46, 56, 54, 64) and tuple(annotator.im[60, 50]) == RED


@pytest.mark.parametrize(
    "call, cause",
    [
        (lambda a: a.box_label(BOX), "x1, y1, x2, y2"),
        (lambda a: a.box_label(BOX[:4], color="red"), "color must be three numbers"),
        (lambda a: a.text((0, 0), "a", (0, 0, 256)), "txt_color"),
        (lambda a: a.masks(Masks(np.ones((2, 4, 4)), (160, 240)), [RED]), "2 masks, but 1 colors"),
        (lambda a: a.kpts(np.ones(5)), "Keypoints need"),
    ],
)
def test_a_wrong_argument_is_named_and_nothing_is_drawn(call, cause):
    annotator = Annotator(blank())
    with pytest.raises(ValueError, match=cause):
        call(annotator)
    assert not drawn(annotator.im).any()
