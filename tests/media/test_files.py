"""Picture files that we write."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from npyolo.media.files import write_picture


@given(st.integers(1, 20), st.integers(1, 20), st.integers(0, 2**32 - 1))
def test_a_jpeg_is_the_one_that_pillow_writes(tmp_path_factory, height, width, seed):
    folder = tmp_path_factory.mktemp("jpeg")
    crop = np.random.default_rng(seed).integers(0, 256, (height + 1, width + 2, 3), np.uint8)[1:, 1:-1]
    write_picture(crop, folder / "ours.jpg")
    Image.fromarray(crop[..., ::-1].copy()).save(folder / "theirs.jpg", quality=95)
    assert (folder / "ours.jpg").read_bytes() == (folder / "theirs.jpg").read_bytes()
