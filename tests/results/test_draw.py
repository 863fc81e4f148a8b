import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFont

from npyolo.drawing import fonts, tags
from npyolo.drawing.palette import PALETTE, colour_of
from npyolo.drawing.pixels import stroke
from npyolo.drawing.tags import Layout
from npyolo.results.containers import Patches
from npyolo.results.results import Results

GREY = 128
BOX = [40, 50, 140, 120, 0.9, 0]


def make(shape=(160, 240), names=("cat", "dog"), **parts):
    return Results(np.full((*shape, 3), GREY, np.uint8), "a.jpg", dict(enumerate(names)), **parts)


def drawn(picture):
    return (picture != GREY).any(axis=2)


def extent(mask):
    rows, columns = np.nonzero(mask)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def test_a_box_is_a_line_centred_on_its_edge_in_a_new_bgr_picture():
    results = make(boxes=[BOX])
    picture = results.plot(labels=False, line_width=4)
    expected = results.orig_img.copy()
    expected[48:122, 38:142] = PALETTE[0]
    expected[52:118, 42:138] = GREY
    np.testing.assert_array_equal(picture, expected, strict=True)
    assert not drawn(results.orig_img).any() and picture.flags.writeable
    np.testing.assert_array_equal(np.asarray(results.plot(labels=False, line_width=4, pil=True)), expected[..., ::-1])


def test_switches_and_another_background():
    results = make(boxes=[BOX])
    assert not drawn(results.plot(boxes=False)).any()
    assert drawn(results.plot()).sum() > drawn(results.plot(conf=False)).sum() > drawn(results.plot(labels=False)).sum()
    assert results.plot(img=np.zeros((160, 240, 3), np.uint8))[0, 0].tolist() == [0, 0, 0]
    assert (results.plot(txt_color=(255, 0, 0), font_size=30) == (255, 0, 0)).all(axis=2).any()


def ink(results, **options):
    """How many pixels are letters. On the first class's tags those are black."""
    return (results.plot(**options).max(axis=2) < 100).sum()


@given(st.integers(0, 235), st.integers(0, 155), st.integers(1, 240), st.integers(1, 160))
def test_a_label_is_whole_wherever_its_box_is(x, y, width, height):
    box = [x, y, min(x + width, 240), min(y + height, 160), 0.9, 0]
    assert ink(make(boxes=[box])) == ink(make(boxes=[BOX])) > 0


def test_labels_of_boxes_at_one_place_do_not_hide_each_other():
    assert ink(make(boxes=[BOX] * 3)) == 3 * ink(make(boxes=[BOX]))


def test_a_long_label_is_cut_to_the_picture():
    picture = make((60, 90), ["a very long name " * 50], boxes=[[5, 30, 80, 55, 0.9, 0]]).plot()
    left, _, right, _ = extent(picture.max(axis=2) < 100)
    assert 0 < left < 15 and 60 < right < 90


def test_labels_grow_with_the_picture():
    assert ink(make((1600, 2400), boxes=[BOX])) > 9 * ink(make(boxes=[BOX]))


@given(
    st.sampled_from([(1, 1), (1, 2000), (2000, 1), (7, 9)]), st.lists(st.floats(-3000, 3000), min_size=5, max_size=5)
)
def test_any_shape_can_be_drawn_on_any_picture(shape, numbers):
    points = np.resize(np.array(numbers), (1, 17, 2))
    masks = Patches((32, 32), np.array([[3, 14]]), [np.ones((4, 4), np.uint8)])
    for parts in ({"boxes": [[*numbers[:4], 1, 0]], "keypoints": points, "masks": masks}, {"obb": [[*numbers, 1, 0]]}):
        assert make(shape, **parts).plot().shape == (*shape, 3)
    assert make(shape, probs=[0.4, 0.6]).plot().shape == (*shape, 3)


def test_a_mask_tints_its_own_pixels_and_no_others():
    inside = np.hypot(*np.ogrid[-80:80, -100:140]) < 30
    picture = make(boxes=[BOX], masks=inside[None]).plot(boxes=False)
    np.testing.assert_array_equal(drawn(picture), inside)
    assert GREY < picture[80, 100, 1] < PALETTE[0][1]


def test_a_mask_sheds_the_letterbox():
    masks = Patches((64, 64), np.array([[10, 24]]), [np.ones((8, 20), np.uint8)])
    assert extent(drawn(make((128, 256), masks=masks).plot())) == (40, 32, 120, 64)


def test_a_skeleton_joins_only_points_that_are_seen():
    points = np.zeros((1, 17, 3))
    points[0, [5, 7, 9]] = [(20, 40, 0.9), (120, 40, 0.9), (120, 140, 0.1)]  # The left shoulder, elbow and wrist.
    results = make(keypoints=points)
    assert drawn(results.plot())[40, 20:120].all() and not drawn(results.plot())[50:].any()
    dots = drawn(results.plot(kpt_line=False, kpt_radius=5))
    assert not dots[40, 70] and extent(dots) == (15, 35, 125, 45)


def test_other_keypoints_are_dots():
    marks = drawn(make(keypoints=[[[20, 40], [120, 40]]]).plot())
    assert marks[40, 20] and marks[40, 120] and not marks[40, 70]


def test_a_rotated_box_is_drawn_turned():
    side = 40 * 2**0.5
    marks = drawn(make(obb=[[100, 80, side, side, np.pi / 4, 0.9, 0]]).plot(labels=False))
    assert marks[60, 120] and marks[100, 80] and not marks[80, 100] and not marks[45, 135]
    np.testing.assert_allclose(extent(marks), (60, 40, 140, 120), atol=2)


def test_a_trail_has_its_tracks_colour():
    results = make(boxes=[[*BOX[:4], 7, *BOX[4:]]])
    results.trails = {7: np.array([[10.0, 140], [200, 140]]), 8: np.array([[10.0, 150], [200, 150]])}
    picture = results.plot(color_mode="instance", line_width=4)
    assert tuple(picture[140, 100]) == colour_of(7) and not drawn(picture)[150].any()
    assert not drawn(results.plot(trails=False))[140].any()


def test_a_classifier_lists_its_best_classes():
    results = make(names="abcdefg", probs=np.arange(7) / 21)
    two = make(probs=[0.5, 0.5])
    assert drawn(results.plot()).any(axis=1).sum() == 2.5 * drawn(two.plot()).any(axis=1).sum() > 0
    assert not drawn(results.plot(probs=False)).any()


@pytest.mark.parametrize(
    "options, cause",
    [({"color_mode": "x"}, "instance"), ({"line_width": -1}, "line_width"), ({"font": "missing.ttf"}, "missing.ttf")],
)
def test_a_wrong_style_is_an_error(options, cause):
    with pytest.raises(ValueError, match=cause):
        make(boxes=[BOX]).plot(**options)


@pytest.fixture
def no_system_fonts(monkeypatch):
    monkeypatch.delenv("NPYOLO_FONT", raising=False)
    monkeypatch.setattr(fonts, "_SYSTEM_FONTS", ())
    fonts.font_for.cache_clear()
    yield
    fonts.font_for.cache_clear()


@pytest.fixture
def chinese_font():
    try:
        return Path(ImageFont.truetype("wqy-microhei.ttc").path)
    except OSError:
        (pytest.fail if os.environ.get("NPYOLO_REQUIRE_ALL") else pytest.skip)("needs Debian's fonts-wqy-microhei")


def test_chinese_names_in_a_named_font(chinese_font, no_system_fonts, monkeypatch):
    one, three = (make(names=[name], boxes=[BOX]) for name in "一三")  # One stroke, and three.
    options = {"conf": False, "font_size": 40}
    assert ink(three, font=chinese_font, **options) > 2 * ink(one, font=chinese_font, **options) > 0
    expected = three.plot(font=chinese_font)
    monkeypatch.setenv("NPYOLO_FONT", chinese_font.name)
    np.testing.assert_array_equal(three.plot(), expected)


@pytest.mark.filterwarnings("error")
def test_a_system_font_is_found_for_chinese_names(chinese_font):
    assert ink(make(names=["三"], boxes=[BOX]), conf=False, font_size=40) > 0


def test_with_no_font_for_a_name_its_number_is_drawn(no_system_fonts):
    with pytest.warns(UserWarning, match="NPYOLO_FONT"):
        picture = make(names=["三"], boxes=[BOX]).plot()
    np.testing.assert_array_equal(picture, make(names=["class 0"], boxes=[BOX]).plot())


def test_the_bitmap_font_of_an_old_pillow_grows_with_the_label(no_system_fonts, monkeypatch, request):
    monkeypatch.setattr(fonts, "_BITMAP", ImageFont.load_default_imagefont())
    for cached in (fonts.text_mask, fonts.text_width, tags._painted):
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    results = make(boxes=[BOX])
    assert ink(results, font_size=36) > 5 * ink(results, font_size=12) > 0
    with pytest.warns(UserWarning, match="NPYOLO_FONT"):
        assert ink(make(names=["三"], boxes=[BOX])) > 0


@given(st.lists(st.floats(-20, 60), min_size=4, max_size=4), st.floats(1, 14))
def test_a_stroke_covers_each_pixel_by_its_distance(numbers, width):
    start, stop = segment = np.reshape(numbers, (2, 2))
    picture = np.zeros((30, 45, 3), np.uint8)
    stroke(picture, segment[None], np.array([[255, 0, 255]]), width)
    centres = np.stack(np.meshgrid(np.arange(45), np.arange(30)), axis=2) + 0.5 - start
    share = (centres @ (stop - start) / max((stop - start) @ (stop - start), 1e-30)).clip(0, 1)
    distance = np.linalg.norm(centres - share[..., None] * (stop - start), axis=2)
    expected = (width / 2 + 0.5 - distance).clip(0, 1)[..., None] * [255, 0, 255]
    np.testing.assert_allclose(picture, expected, atol=1.01)  # Coverage is a whole number.


def test_a_line_of_many_segments_has_no_seams():
    whole, pieces = np.zeros((2, 60, 200, 3), np.uint8)
    points = np.linspace((5, 7.3), (190, 48), 40)
    stroke(whole, points[None, [0, -1]], np.full((1, 3), 255), 2)
    stroke(pieces, np.stack([points[:-1], points[1:]], axis=1), np.full((39, 3), 255), 2)
    np.testing.assert_allclose(pieces, whole, atol=1)


@given(st.integers(0, 2**32))
def test_in_a_crowd_a_tag_keeps_to_its_own_box_and_off_its_neighbours_tops(seed):
    corners = np.random.default_rng(seed).integers((0, 30, 15, 20), (200, 200, 60, 120), (25, 4))
    boxes = [(x, y, x + width, y + height) for x, y, width, height in corners.tolist()]
    layout = Layout((400, 400), 15)
    for box in boxes:
        layout.add_box(box, PALETTE[0])
    for box in boxes:
        x, y = layout.place((20, 70), box, PALETTE[0])
        assert x == box[0] and y in (box[1] - 20, box[1], box[3] - 20, box[3])
        if y != box[1] - 20:
            assert not [b for b in boxes if b[0] < x + 70 and x < b[2] and max(y, box[1] + 3) <= b[1] <= y + 26]


def test_the_best_label_lies_on_top():
    alone, crowd = make(boxes=[BOX]), make(boxes=[BOX, *[[*BOX[:4], 0.3, 1]] * 9])
    tag = drawn(alone.plot()) & ~drawn(alone.plot(labels=False))
    np.testing.assert_array_equal(crowd.plot()[tag], alone.plot()[tag])


@given(st.sampled_from([(1, 1), (1, 90_000), (400, 300), (7, 9)]), st.integers(1, 256))
def test_a_png_holds_every_pixel(tmp_path, shape, levels):
    picture = np.random.default_rng(levels).integers(0, levels, (*shape, 3), np.uint8)
    with Image.open(Results(picture, "a.jpg", {}).save(tmp_path / "new" / "a.png")) as image:
        np.testing.assert_array_equal(np.asarray(image), picture[..., ::-1], strict=True)
    with Image.open(tmp_path / "new" / "a.png") as image:
        image.verify()  # The checksums.
