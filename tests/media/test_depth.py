"""Pictures of more than 8 bits, and TIFF's many layouts: each is read as a viewer shows it, or refused by name."""

import io
import itertools
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from npyolo import YOLO
from npyolo.cli import main
from npyolo.demo import MODEL, make_scene
from npyolo.media.pictures import read_picture

BANDS = np.random.default_rng(0).integers(0, 256, (40, 48, 5), np.uint8)


def bgr(values):
    return np.atleast_3d(values)[..., [2, 1, 0] if values.ndim == 3 and values.shape[2] > 2 else [0, 0, 0]]


def png(values, significant=None):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBB3x", *values.shape[1::-1], 16, 2 if values.ndim == 3 else 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    declared = chunk(b"sBIT", bytes([significant] * (3 if values.ndim == 3 else 1))) if significant else b""
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + declared
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def ppm(values, largest=65535):
    return b"P%d %d %d %d\n" % (values.ndim + 3, *values.shape[1::-1], largest) + values.astype(">u2").tobytes()


UNDECLARED = {
    "array": lambda values: bgr(values),
    "png": png,
    "png in Pillow": lambda values: Image.open(io.BytesIO(png(values))),
    "ppm": ppm,
    "tiff": tiff,
    "big-endian tiff": lambda values: tiff(values, byteorder=">"),
    "packed tiff": lambda values: tiff(values, compression="zlib"),
}
DECLARED = {
    "png": png,
    "stretched png": lambda values, bits: png(values << 16 - bits, bits),
    "ppm": lambda values, bits: ppm(values, 2**bits - 1),
    "tiff": lambda values, bits: tiff(values, extratags=[(281, "H", 1, 2**bits - 1)]),
}


@pytest.fixture(params=[BANDS[..., 0], BANDS[..., :3]], ids=["grey", "colour"])
def picture(request):
    return request.param


@pytest.mark.parametrize("bits", [8, 10, 12])
@pytest.mark.parametrize("store", UNDECLARED.values(), ids=UNDECLARED)
def test_unused_top_bits_need_bits(picture, store, bits):
    values = picture.astype(np.uint16) << bits - 8
    with pytest.raises(ValueError, match=f"bits={bits} "):
        read_picture(store(values))
    np.testing.assert_array_equal(read_picture(store(values), bits=bits), bgr(picture))
    np.testing.assert_array_equal(read_picture(store(values), bits=16), bgr(values >> 8))
    np.testing.assert_array_equal(read_picture(store(values << 16 - bits)), bgr(picture))
    assert not read_picture(store(0 * values)).any()
    with pytest.raises(ValueError, match=f"more than bits={bits} "):
        read_picture(store(values * 2), bits=bits)


@pytest.mark.parametrize("bits", [10, 12])
@pytest.mark.parametrize("store", DECLARED.values(), ids=DECLARED)
@pytest.mark.parametrize("dimming", [1, 32])
def test_a_declared_depth_is_followed_however_dark_the_picture(picture, store, bits, dimming):
    values = (picture // dimming).astype(np.uint16) << bits - 8 | 2
    for given in (None, 14):
        np.testing.assert_allclose(
            read_picture(store(values, bits), bits=given), bgr(picture // dimming).astype(int), atol=1
        )


def test_a_tiff_of_twelve_bit_samples():
    pytest.importorskip("imagecodecs")
    left, right = (BANDS[..., 0].astype(np.uint32) * 16).reshape(-1, 2).T
    packed = np.stack([left >> 4, (left & 15) << 4 | right >> 8, right & 255], 1).astype(np.uint8).reshape(40, 72)
    data = tiff(packed).replace(struct.pack("<HHIH", 258, 3, 1, 8), struct.pack("<HHIH", 258, 3, 1, 12))
    data = data.replace(struct.pack("<HHII", 256, 4, 1, 72), struct.pack("<HHII", 256, 4, 1, 48))
    np.testing.assert_array_equal(read_picture(data), bgr(BANDS[..., 0]))


def test_bits_reaches_the_picture_from_python_and_the_command(tmp_path, capsys):
    scene, model = make_scene(0).image, YOLO(MODEL, verbose=False)
    (path := tmp_path / "a.png").write_bytes(png(scene[..., ::-1].astype(np.uint16) * 16))
    assert model(path, bits=12)[0].to_json() == model(scene)[0].to_json() != "[]"
    np.testing.assert_array_equal(model.preprocess(path, bits=12), model.preprocess(scene))
    assert [main(["predict", str(MODEL), str(path), *bits]) for bits in ([], ["--bits", "12"])] == [1, 0]
    assert "--bits" in capsys.readouterr().err


LAYOUTS = [
    *(("minisblack", 1, None), ("miniswhite", 1, None), ("minisblack", 2, [2]), ("minisblack", 3, [0, 0])),
    *(("rgb", 3, None), ("rgb", 4, [2]), ("rgb", 4, [0]), ("rgb", 5, [0, 0]), ("separated", 4, None)),
]


@pytest.mark.parametrize("colours, bands, extra", LAYOUTS)
@pytest.mark.parametrize("dtype", ["u1", "u2", "i1", "i2", "u4", "f4"])
def test_no_layout_is_misread(colours, bands, extra, dtype):
    values = BANDS[..., :bands] * np.array([1, 1, 1, colours != "separated", 1], np.uint8)[:bands]
    expected = bgr(255 - values if colours in ("miniswhite", "separated") else values)
    values = values.astype(dtype) * np.array(257 if dtype == "u2" else 1, dtype)
    for planar, packing, order, tile in itertools.product(
        [False, True][:bands], [None, "zlib"], "<>", [None, (16, 16)]
    ):
        planes = {"planarconfig": "separate" if planar else "contig"} if bands > 1 else {}
        stored = np.squeeze(values.transpose(2, 0, 1) if planar else values)
        data = tiff(
            stored, photometric=colours, extrasamples=extra, compression=packing, byteorder=order, tile=tile, **planes
        )
        try:
            np.testing.assert_array_equal(read_picture(data), expected)
        except ValueError as error:
            is_negative, is_odd_ink = "outside 0..65535" in str(error), "only in 8 or 16 bits" in str(error)
            assert (is_negative and dtype == "i1") or (is_odd_ink and dtype not in ("u1", "u2"))


@pytest.mark.parametrize("compression", ["lzw", "packbits", "zstd", "lzma", "lerc", "png", "jpegxl", "webp"])
@pytest.mark.parametrize("options", [{}, {"bigtiff": True, "byteorder": ">"}])
def test_what_pillow_cannot_read_goes_to_tifffile(compression, options):
    pytest.importorskip("imagecodecs")
    exact = {"compressionargs": {"lossless": True}} if compression in ("jpegxl", "webp") else {}
    data = tiff(BANDS[..., :3].copy(), photometric="rgb", compression=compression, **exact, **options)
    np.testing.assert_array_equal(read_picture(data), bgr(BANDS[..., :3]))


@pytest.mark.parametrize("scale", [1, 257])
@pytest.mark.parametrize("compression", [None, "lzma"])
def test_a_palette_of_8_or_16_bit_colours(scale, compression):
    colours = BANDS[..., :3].reshape(-1, 3)[:256]
    data = tiff(BANDS[..., 0], colormap=colours.T.astype(np.uint16) * scale, compression=compression)
    np.testing.assert_array_equal(read_picture(data), bgr(colours[BANDS[..., 0]]))


@pytest.mark.parametrize("writer", ["imagej", "ome"])
def test_pages_that_are_declared_as_channels_are_one_picture(writer):
    def stack(planes, axes):
        return tiff(planes, photometric="minisblack", metadata={"axes": axes}, **{writer: True})

    planes = BANDS.transpose(2, 0, 1)
    np.testing.assert_array_equal(read_picture(stack(planes[:3], "CYX")), bgr(BANDS))
    np.testing.assert_array_equal(read_picture(stack(planes[:3], "TYX")), bgr(BANDS[..., 0]))
    for unclear in (stack(planes[:2], "CYX"), stack(np.stack([planes[:3]] * 2), "TCYX")):
        with pytest.raises(ValueError, match=r"stack of \d channels"):
            read_picture(unclear)


def test_a_picture_that_has_lost_its_low_bytes_is_refused(tmp_path):
    (tmp_path / "deep.png").write_bytes(png(BANDS[..., :3].astype(np.uint16) << 4))
    Image.fromarray(BANDS[..., :3] >> 4).save(tmp_path / "dark.png")
    with Image.open(tmp_path / "deep.png") as deep, Image.open(tmp_path / "dark.png") as dark:
        deep.load(), dark.load()
    for source, bits in ((deep, None), (deep, 12), (deep.convert("RGB"), 12), (np.asarray(deep), 12)):
        with pytest.raises(ValueError, match="lost its low bytes"):
            read_picture(source, bits=bits)
    for source, bits in ((dark, None), (deep, 16), (tmp_path / "dark.png", 12)):
        np.testing.assert_array_equal(read_picture(source, bits=bits), bgr(BANDS >> 4))


def test_a_preview_is_never_taken_for_the_picture():
    preview, photo = BANDS[::4, ::4, :3], BANDS[..., :3]
    with tifffile.TiffWriter(pages := io.BytesIO()) as writer:
        writer.write(preview, subfiletype=1), writer.write(photo)
    np.testing.assert_array_equal(read_picture(pages), bgr(photo))
    with tifffile.TiffWriter(nested := io.BytesIO()) as writer:
        writer.write(preview, subfiletype=1, subifds=1), writer.write(photo)
    for raw in (nested, tiff(preview, extratags=[(50706, "B", 4, (1, 4, 0, 0))])):
        with pytest.raises(ValueError, match="raw file"):
            read_picture(raw)
