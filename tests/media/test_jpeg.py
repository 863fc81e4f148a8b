"""The extra `jpeg` changes the time that a JPEG takes, and not what is read from it."""

import io
import os
import sys
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from npyolo.media import jpeg
from npyolo.media.files import write_picture
from npyolo.media.pictures import read_picture

if not os.environ.get("NPYOLO_REQUIRE_ALL"):
    pytest.importorskip("simplejpeg")

sides, seeds = st.integers(1, 70), st.integers(0, 2**32 - 1)
options = st.fixed_dictionaries(
    {
        "quality": st.integers(1, 100),
        "subsampling": st.sampled_from([0, 1, 2]),
        "progressive": st.booleans(),
        "restart_marker_rows": st.integers(0, 2),
    }
)


def noise(height, width, seed, **options):
    values = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    Image.fromarray(values).save(file := io.BytesIO(), "JPEG", **options)
    return file


def outcome(data):
    try:
        picture = read_picture(data)
    except ValueError as error:
        return str(error)
    return picture.shape, picture.tobytes()


@given(sides, sides, seeds, options | st.just({"keep_rgb": True}))
def test_it_reads_pillows_pixels(height, width, seed, options):
    file = noise(height, width, seed, **options)
    np.testing.assert_array_equal(jpeg.decode(file, height, width), np.asarray(Image.open(file))[..., ::-1])


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(seeds, options, st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_a_damaged_byte_has_the_same_outcome_without_it(seed, options, place, value):
    data = bytearray(noise(24, 40, seed, **options).getvalue())
    data[int(place * len(data))] = value
    with mock.patch.object(jpeg, "_library", lambda: None):
        without = outcome(data)
    is_same = outcome(data) == without  # Outside the assert, which would print both pictures.
    assert is_same


@pytest.mark.parametrize("source", ["raise ValueError('numpy.dtype size changed')", "__version__ = '1.6.6'"])
def test_a_broken_or_old_copy_is_passed_over(tmp_path, monkeypatch, source):
    (tmp_path / "simplejpeg.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(jpeg, "_library", jpeg._library.__wrapped__)
    with mock.patch.dict(sys.modules):
        sys.modules.pop("simplejpeg", None)
        assert jpeg.decode(noise(8, 8, 0), 8, 8) is None


def test_it_reads_no_more_of_a_long_trailer_than_the_picture_could_need():
    file = noise(8, 8, 0)
    file.write(bytes(40 << 20))
    assert jpeg.decode(file, 8, 8).shape == (8, 8, 3)
    assert file.tell() < 20 << 20


def test_a_large_picture_is_written_at_pillows_quality(tmp_path):
    colours = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    rgb = Image.fromarray(colours).resize((2501, 1701))
    write_picture(np.asarray(rgb)[..., ::-1], tmp_path / "ours.jpg")
    rgb.save(tmp_path / "theirs.jpg", quality=95)
    with Image.open(tmp_path / "ours.jpg") as ours, Image.open(tmp_path / "theirs.jpg") as theirs:
        assert ours.quantization == theirs.quantization
        assert 0 < np.abs(np.asarray(ours, int) - np.asarray(theirs)).mean() < 1
