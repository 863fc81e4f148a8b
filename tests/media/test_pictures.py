"""Every way to store and pass a picture gives its clean twin, and every damaged one an error."""

import io
import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps

from npyolo.media import jpeg, pictures, pillow
from npyolo.media.frame import MAX_PIXELS
from npyolo.media.pictures import picture_size, read_picture

pytestmark = pytest.mark.filterwarnings("error")

RGB = np.random.default_rng(0).integers(0, 256, (23, 37, 3), np.uint8)
BGR = RGB[..., ::-1]
GREY = RGB[..., 0]
GREY_BGR = np.dstack([GREY] * 3)
DEEP = GREY.astype(np.uint16) * 256 + RGB[..., 1]

# What a camera stores for each EXIF orientation, given the upright picture.
STORED = {
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def encode(image, kind, **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def pillow_twin(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))[..., ::-1]


class Pipe:
    """A file object that can only be read, a little at a time."""

    def __init__(self, data):
        self.file = io.BytesIO(data)

    def read(self, size):
        return self.file.read(min(size, 1000))


def assert_every_way_gives(expected, data, folder):
    path = folder / "照片 [1].PNG"  # The suffix is mostly wrong.
    path.write_bytes(data)
    just_written = io.BytesIO()
    just_written.write(data)
    with path.open("rb") as file, Image.open(io.BytesIO(data)) as image:
        for source in (path, str(path), data, bytearray(data), file, just_written, Pipe(data), image):
            picture = read_picture(source)
            np.testing.assert_array_equal(picture, expected, strict=True)
            assert picture.flags.c_contiguous and picture.flags.writeable
    assert picture_size(path) == expected.shape[:2]


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize(
    "kind, options", [("PNG", {}), ("TIFF", {}), ("TIFF", {"compression": "tiff_lzw"}), ("WEBP", {"lossless": True})]
)
def test_each_orientation_comes_upright(tmp_path, monkeypatch, orientation, kind, options):
    monkeypatch.setattr(pillow, "_STRIP_PIXELS", 200)  # Several strips, the last one short.
    data = encode(STORED[orientation](RGB), kind, exif=exif(orientation), **options)
    assert_every_way_gives(BGR, data, tmp_path)


@pytest.fixture(params=["as installed", "without the extra jpeg"])
def either_decoder(request, monkeypatch):
    if request.param != "as installed":
        monkeypatch.setattr(jpeg, "_library", lambda: None)


@pytest.mark.parametrize("orientation", STORED)
def test_real_photos_come_upright(shared, orientation, either_decoder):
    path = shared / "images" / "exif" / f"Landscape_{orientation}.jpg"
    np.testing.assert_array_equal(read_picture(path), pillow_twin(path.read_bytes()))


def test_a_sideways_grey_tiff_that_pillow_opened_by_name(tmp_path):
    Image.fromarray(STORED[6](GREY)).save(tmp_path / "scan.tif", exif=exif(6))
    with Image.open(tmp_path / "scan.tif") as image:
        np.testing.assert_array_equal(read_picture(image), GREY_BGR)


@pytest.mark.parametrize("tags, orientation", [({}, 1), ({"exif": exif(3)}, 3)])
def test_an_orientation_left_over_in_xmp_does_not_count(tmp_path, tags, orientation):
    data = encode(STORED[orientation](RGB), "WEBP", lossless=True, xmp=b'<x tiff:Orientation="6"/>', **tags)
    assert_every_way_gives(BGR, data, tmp_path)


def test_a_closed_pillow_image_is_an_error_that_says_so(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image:
        pass
    with pytest.raises(ValueError, match=r"a\.png: it was closed"):
        read_picture(image)


@pytest.mark.parametrize("tags", [exif(0).tobytes(), exif(99).tobytes(), b"Exif\0\0not a TIFF header"])
def test_a_senseless_orientation_counts_as_upright(tags):
    np.testing.assert_array_equal(read_picture(encode(RGB, "PNG", exif=tags)), BGR)


@pytest.mark.parametrize(
    "stored, kind, expected",
    [
        *[(RGB, kind, BGR) for kind in ("PNG", "BMP", "TIFF", "PPM", "JPEG2000")],
        *[(GREY, kind, GREY_BGR) for kind in ("PNG", "BMP", "TIFF", "GIF")],
        *[(np.dstack([RGB, GREY]), kind, BGR) for kind in ("PNG", "TIFF")],
        (RGB[..., :2], "PNG", GREY_BGR),
        *[(GREY > 99, kind, (GREY_BGR > 99) * np.uint8(255)) for kind in ("PNG", "BMP", "TIFF")],
        *[(DEEP, kind, GREY_BGR) for kind in ("PNG", "TIFF", "PPM")],
        (DEEP.astype(">u2"), "TIFF", GREY_BGR),
        (DEEP.astype(np.int32), "TIFF", GREY_BGR),
        (0 * DEEP, "PNG", 0 * GREY_BGR),
        (GREY.astype(np.float32), "TIFF", GREY_BGR),
        (Image.fromarray(RGB).convert("CMYK"), "TIFF", BGR),
        (RGB[:1, :1], "PNG", BGR[:1, :1]),
    ],
)
def test_lossless_kinds(tmp_path, stored, kind, expected):
    assert_every_way_gives(expected, encode(stored, kind), tmp_path)


def test_a_palette_with_transparency(tmp_path):
    palette = RGB.reshape(-1, 3)[:256]
    image = Image.fromarray(GREY)
    image.putpalette(palette.tobytes())
    assert_every_way_gives(palette[GREY][..., ::-1], encode(image, "PNG", transparency=bytes(range(256))), tmp_path)


@pytest.mark.parametrize(
    "mode, kind, options",
    [
        ("RGB", "JPEG", {"exif": exif(6)}),
        ("RGB", "JPEG", {"progressive": True}),
        ("CMYK", "JPEG", {}),
        ("L", "JPEG", {}),
        ("RGB", "MPO", {"save_all": True, "append_images": [Image.new("RGB", (8, 8))]}),
        ("RGBA", "WEBP", {}),
        ("RGB", "AVIF", {"exif": exif(6), "speed": 10}),
    ],
)
def test_lossy_kinds(tmp_path, mode, kind, options, either_decoder):
    data = encode(Image.fromarray(RGB).convert(mode), kind, **options)
    assert_every_way_gives(pillow_twin(data), data, tmp_path)


def test_bytes_after_the_end_of_a_jpeg(tmp_path, either_decoder):
    data = encode(RGB, "JPEG")
    assert_every_way_gives(pillow_twin(data), data + b"\0\0\0\x18ftypmp42 a motion photo", tmp_path)


@pytest.mark.parametrize("mode, options", [("RGB", {"exif": exif(6)}), ("RGB", {"subsampling": 0}), ("L", {})])
@pytest.mark.parametrize("lacking", [1, 2])
def test_a_jpeg_without_its_end_marker(tmp_path, mode, options, lacking, either_decoder):
    for width in range(30, 38):  # Whether the decoder misses the marker depends on where the last byte falls.
        data = encode(Image.fromarray(RGB[:, :width]).convert(mode), "JPEG", **options)
        assert_every_way_gives(pillow_twin(data), data[:-lacking], tmp_path)


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": True}])
def test_a_jpeg_that_lacks_any_of_its_pixels_is_an_error(options, either_decoder):
    data = encode(RGB[:16, :32], "JPEG", **options)  # Whole blocks, so that every byte shows.
    for lacking in range(4, len(data) - data.rindex(b"\xff\xda") - 14):
        with pytest.raises(ValueError, match="truncated"):
            read_picture(data[:-lacking])


def test_a_jpeg_with_an_impossible_table_is_called_broken(either_decoder):
    data = bytearray(encode(RGB, "JPEG"))
    data[data.index(b"\xff\xc4") + 5] = 200
    with pytest.raises(ValueError, match="broken data stream"):
        read_picture(data)


def test_a_long_jpeg_with_arithmetic_coding(either_decoder):
    """Pillow cannot write one. But almost any bytes are valid in that coding, so another file's will do."""
    data = encode(np.tile(RGB, (30, 20, 1)), "JPEG", quality=95).replace(b"\xff\xc0", b"\xff\xc9", 1)
    with Image.open(io.BytesIO(data)) as image:
        assert len(data) > image.decodermaxblock
        image.decodermaxblock = len(data)
        np.testing.assert_array_equal(read_picture(data), np.asarray(image)[..., ::-1])


def test_heic_works_through_its_extra(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pillow_heif", None)
        with pytest.raises(ValueError, match=r"npyolo\[heic\]: pip install pillow-heif"):
            read_picture(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    heif = __import__("pillow_heif") if os.environ.get("NPYOLO_REQUIRE_ALL") else pytest.importorskip("pillow_heif")
    ramps = np.dstack([*np.mgrid[:64, :96] * 2, np.full((64, 96), 200)]).astype(np.uint8)
    stored = heif.from_pillow(Image.fromarray(STORED[6](ramps)))
    stored.save(tmp_path / "a.heic", exif=exif(6).tobytes(), quality=95)
    np.testing.assert_allclose(read_picture(tmp_path / "a.heic"), ramps[..., ::-1].astype(int), atol=8)
    assert picture_size(tmp_path / "a.heic") == (64, 96)


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow remarks on a TIFF's missing tags.
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.9])
def test_a_truncated_picture_is_an_error_that_names_it(tmp_path, kind, share):
    data = encode(RGB, kind)
    (tmp_path / "cut.jpg").write_bytes(data[: int(len(data) * share)])
    with pytest.raises(ValueError, match=r"cannot read .*cut\.jpg: .+"):
        read_picture(tmp_path / "cut.jpg")


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.sampled_from(["JPEG", "PNG", "WEBP", "BMP", "GIF"]), st.integers(0, 400), st.integers(0, 255))
def test_a_damaged_byte_gives_a_picture_or_a_value_error(kind, place, value):
    data = bytearray(encode(RGB, kind))
    data[place] = value
    try:
        picture = read_picture(data)
    except ValueError as error:
        assert str(error).startswith("cannot read the bytes: ")
    else:
        assert picture.dtype == np.uint8 and picture.shape[2] == 3


def test_a_header_past_the_limit_is_refused_before_decoding():
    data = bytearray(encode(RGB, "PNG"))
    data[16:24] = struct.pack(">II", MAX_PIXELS // 1024 + 1, 1024)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(ValueError, match="limit is 268,435,456"):
        read_picture(data)


def test_an_endless_stream_is_refused(monkeypatch):
    monkeypatch.setattr(pictures, "MAX_STREAM_BYTES", 2000)
    with pytest.raises(ValueError, match="longer than the limit"):
        read_picture(Pipe(bytes(5000)))


def test_a_hundred_megapixels_need_no_warning_and_no_setting():
    limit = Image.MAX_IMAGE_PIXELS
    picture = read_picture(encode(Image.new("L", (12000, 8400), 90), "JPEG"))
    assert picture.shape == (8400, 12000, 3) and (picture[::97, ::89] == 90).all()
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "AVIF"])
def test_no_format_meets_pillows_warning(monkeypatch, kind):
    data = encode(RGB, kind)
    monkeypatch.setattr(pillow, "_STRIP_PIXELS", 100)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 23 * 37 - 1)
    assert read_picture(data).shape == RGB.shape


def test_a_jpeg_loads_one_plug_in_and_nothing_slow(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encode(RGB, "JPEG"))
    script = (
        "import sys, npyolo.results.results; from npyolo.media import sources;"
        "assert 'PIL' not in sys.modules; next(sources.Frames(sys.argv[1])); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.jpg"], text=True).split()
    assert [name for name in loaded if name.endswith("ImagePlugin")] == ["PIL.JpegImagePlugin"]
    assert not {"urllib.request", "csv", "av", "torch", "PIL.ImageDraw"} & set(loaded)


def test_a_clean_array_is_not_copied():
    array = BGR.copy()
    array.flags.writeable = False
    assert read_picture(array) is array


@pytest.mark.parametrize(
    "array, channels, expected",
    [
        (RGB, "rgb", BGR),
        (BGR, "bgr", BGR),
        (np.dstack([RGB, GREY]), "rgb", BGR),
        (np.dstack([BGR, GREY]), "bgr", BGR),
        (np.dstack([BGR, GREY])[..., :3], "bgr", BGR),
        (np.asfortranarray(BGR), "bgr", BGR),
        (BGR.copy()[::-2, 3:9], "bgr", BGR[::-2, 3:9]),
        (BGR.copy()[:, ::-3], "bgr", BGR[:, ::-3]),
        *[(grey, "bgr", GREY_BGR) for grey in (GREY, RGB[..., :1], RGB[..., :2], DEEP, DEEP.astype(">u2"))],
        (BGR.astype(np.float32), "bgr", BGR),
        (BGR - 0.4, "bgr", BGR),
        (BGR[:1], "bgr", BGR[:1]),
        (BGR[:3, :3], "bgr", BGR[:3, :3]),
    ],
)
def test_arrays(array, channels, expected):
    picture = read_picture(array, channels)
    np.testing.assert_array_equal(picture, expected, strict=True)
    assert picture.flags.c_contiguous


@pytest.mark.parametrize(
    "source, error, advice",
    [
        (BGR / 255, ValueError, r"array \* 255"),
        (BGR / 50 - 2, ValueError, "0..255"),
        (BGR * np.nan, ValueError, "nan"),
        (BGR.astype(np.int64), TypeError, "astype"),
        (BGR.transpose(2, 0, 1), ValueError, "channels first: transpose"),
        (BGR[5:5], ValueError, "empty"),
        (BGR.ravel(), ValueError, "tobytes"),
        (np.zeros((9, 9, 5), np.uint8), ValueError, "1 to 4"),
        (np.broadcast_to(np.uint8(0), (20000, 20000, 3)), ValueError, "limit"),
        (Image.new("RGB", (0, 4)), ValueError, "empty"),
        (None, TypeError, "imread"),
        (1.5, TypeError, "float"),
        (io.StringIO("text"), TypeError, '"rb"'),
        (b"<html>", ValueError, "not a picture"),
    ],
)
def test_a_mistake_says_how_to_mend_it(source, error, advice):
    with pytest.raises(error, match=advice):
        read_picture(source)


def test_a_deep_tiff_whose_white_is_zero_is_no_negative():
    data, black_is_zero = encode(~DEEP, "TIFF"), struct.pack("<HHIH", 262, 3, 1, 1)
    assert data.count(black_is_zero) == 1
    np.testing.assert_array_equal(
        read_picture(data.replace(black_is_zero, struct.pack("<HHIH", 262, 3, 1, 0))), GREY_BGR
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "GIF"])
def test_a_truncated_picture_is_an_error_whatever_pillow_was_told(monkeypatch, kind):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    data = encode(RGB, kind)
    with pytest.raises(ValueError, match="truncated"):
        read_picture(data[: len(data) * 3 // 4])


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("kind, start", [(b"iCCP", b"p\0\0"), (b"zTXt", b"k\0\0"), (b"iTXt", b"k\0\1\0\0\0")])
def test_a_png_with_large_metadata(kind, start, at_end):
    data, body = encode(STORED[6](RGB), "PNG", exif=exif(6)), kind + start + zlib.compress(bytes(70 << 20), 1)
    chunk, place = struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body)), -12 if at_end else 33
    np.testing.assert_array_equal(read_picture(data[:place] + chunk + data[place:]), BGR)
