"""Pictures of 2, 4 or more bands, and the TIFFs that only tifffile reads."""

import io
import sys

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from npyolo import YOLO
from npyolo.cli import main
from npyolo.demo import MODEL, make_scene
from npyolo.media.pictures import picture_size, read_picture
from npyolo_convert import load, save

BANDS = np.random.default_rng(0).integers(0, 256, (20, 36, 9), np.uint8)


def tiff(values, layout="contig", **options):
    planes = {} if layout == "pages" else {"planarconfig": layout}
    values = values if layout == "contig" else values.transpose(2, 0, 1)
    tifffile.imwrite(file := io.BytesIO(), values, photometric="minisblack", **planes, **options)
    return file.getvalue()


@given(
    st.sampled_from([2, 4, 5, 9]),
    st.sampled_from(["contig", "separate", "pages"]),
    st.sampled_from(["u1", "u2", "i2", "u4", "f2", "f4", "f8"]),
    st.fixed_dictionaries(
        {
            "compression": st.sampled_from([None, "zlib"]),
            "byteorder": st.sampled_from("<>"),
            "tile": st.sampled_from([None, (16, 16)]),
        }
    ),
)
def test_every_layout_gives_the_bands(bands, layout, dtype, options):
    expected = BANDS[..., :bands]
    data = tiff(expected.astype(dtype) * np.array(257 if dtype == "u2" else 1, dtype), layout, **options)
    if bands == 4 and layout != "pages":
        expected = expected[..., [2, 1, 0, 3]]
    np.testing.assert_array_equal(read_picture(data, bands=bands), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_tifffiles_pictures_are_turned_as_pillows_are(tmp_path, orientation):
    options = {"photometric": "rgb", "extratags": [(274, "H", 1, orientation)]}
    for dtype in ("u1", "f4"):
        tifffile.imwrite(tmp_path / f"{dtype}.tif", BANDS[..., :3].astype(dtype), **options)
    np.testing.assert_array_equal(upright := read_picture(tmp_path / "f4.tif"), read_picture(tmp_path / "u1.tif"))
    assert picture_size(tmp_path / "f4.tif") == upright.shape[:2]


def test_all_bands_have_one_depth():
    values = BANDS[..., :5].astype(np.uint16) << np.uint16([8, 8, 8, 0, 8])
    np.testing.assert_array_equal(read_picture(tiff(values, "pages"), bands=5), values >> 8)
    twelve = BANDS[..., :5].astype(np.uint16) << 4
    with pytest.raises(ValueError, match="bits=12"):
        read_picture(tiff(twelve), bands=5)
    np.testing.assert_array_equal(read_picture(tiff(twelve), bands=5, bits=12), BANDS[..., :5])
    np.testing.assert_array_equal(read_picture(tiff(twelve, extratags=[(281, "H", 1, 4095)]), bands=5), BANDS[..., :5])


def test_only_some_layouts_need_tifffile(monkeypatch):
    pages, bands = (tiff(BANDS[..., :5], layout) for layout in ("pages", "contig"))
    monkeypatch.setitem(sys.modules, "tifffile", None)
    np.testing.assert_array_equal(read_picture(pages, bands=5), BANDS[..., :5])
    with pytest.raises(ValueError, match=r"5 grey bands.*npyolo\[tiff\]"):
        read_picture(bands, bands=5)


@pytest.mark.parametrize("layout", ["contig", "pages"])
@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_truncated_tiff_is_refused(layout, compression):
    data = tiff(BANDS, layout, compression=compression)
    for share in (0.1, 0.5, 0.9):
        with pytest.raises(ValueError, match="cannot read the bytes"):
            read_picture(data[: int(len(data) * share)], bands=9)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (BANDS[..., :3], "takes 4 channels, and the picture has 3"),
        (BANDS[..., 0], "the picture has 1"),
        (BANDS[..., :4].transpose(2, 0, 1), "channels first"),
        (Image.fromarray(BANDS[..., :3]), "the picture has 3"),
        (Image.fromarray(BANDS[..., :3]).convert("CMYK"), "the picture has 3"),
        (tiff(BANDS[..., :5], "pages"), "the picture has 5"),
        (tiff(BANDS[..., :4] / 255), "floats in 0..1"),
    ],
    ids=range(7),
)
def test_another_count_is_refused(source, cause):
    with pytest.raises(ValueError, match=cause):
        read_picture(source, bands=4)


def test_rgba_is_the_same_from_an_array_and_from_pillow():
    rgba = BANDS[..., :4]
    for source in (rgba, Image.fromarray(rgba)):
        np.testing.assert_array_equal(read_picture(source, "rgb", bands=4), rgba[..., [2, 1, 0, 3]])


def test_a_model_of_five_bands_predicts_draws_and_validates(model, tmp_path, monkeypatch):
    """It is the demo's, with red, green and blue as bands 4, 0 and 2."""
    monkeypatch.chdir(tmp_path)
    checkpoint, scene = load(MODEL), make_scene(0).image
    stem = checkpoint.network.children["model"].children["0"].children["conv"].arrays
    weight = np.zeros((len(stem["weight"]), 5, 3, 3), np.float32)
    weight[:, [4, 0, 2]], stem["weight"] = stem["weight"], weight
    save(checkpoint, "five.npz")
    five, bands, expected = YOLO("five.npz", verbose=False).warmup(), scene[..., [1, 0, 0, 1, 2]], model(scene)[0]
    (tmp_path / "images").mkdir()
    (tmp_path / "images" / "a.tif").write_bytes(tiff(bands))
    for result in five([bands, "images/a.tif"], save=True, save_crop=True):
        np.testing.assert_allclose(result.boxes.data, expected.boxes.data, atol=1e-3)
        np.testing.assert_array_equal(result.orig_img, bands)
        assert result.plot().shape == scene.shape
    assert len(five.track([bands, bands], tracker="botsort.yaml")[1].boxes.id) == len(expected)
    expected.save_txt("labels/a.txt")
    (tmp_path / "data.yaml").write_text(f"val: images\nnames: {list(model.names.values())}")
    assert five.val("data.yaml").box.map50 > 0.99
    assert main(["profile", "five.npz", "images/a.tif", "--imgsz", "32", "--html", "page.html"]) == 0
