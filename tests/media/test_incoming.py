"""A pipe gives every frame that is in it, and a photo on a pipe stays one photo."""

import io
import os
import threading
from contextlib import suppress

import pytest
from PIL import Image

from npyolo.media import incoming
from npyolo.media.sources import Frames
from tests.media.clips import av, counting_clip, number_of, numbered

FORMATS = ["JPEG", "PNG", "PPM", "BMP", "WEBP", "JPEG2000", "GIF", "TIFF", "AVIF"]


def encoded(number, format, **options):
    Image.fromarray(numbered(number)).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def tiff_frame():
    codec = av.CodecContext.create("tiff", "w")
    codec.width, codec.height, codec.pix_fmt = 64, 48, "rgb24"
    return bytes(codec.encode(av.VideoFrame.from_ndarray(numbered(1), "rgb24"))[0])


def piped(data):
    reading, writing = os.pipe()

    def write():
        with suppress(BrokenPipeError), open(writing, "wb") as pipe:
            pipe.write(data)

    threading.Thread(target=write, daemon=True).start()
    with open(reading, "rb") as pipe:
        frames = list(Frames(pipe))
        assert not pipe.closed
    return [(number_of(frame.image), frame.video and frame.video.index) for frame in frames]


@pytest.mark.parametrize("count", [2, 40])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "PPM", "BMP", "WEBP", "JPEG2000"])
def test_pictures_that_follow_one_another_are_a_video(format, count):
    assert piped(encoded(7, format)) == [(7, None)]
    assert piped(b"".join(encoded(number, format) for number in range(count))) == [(n, n) for n in range(count)]


@pytest.mark.filterwarnings("ignore:.* is damaged")
@pytest.mark.parametrize("first", FORMATS)
def test_pictures_of_mixed_formats_are_never_dropped_without_a_word(first):
    assert piped(encoded(7, first)) == [(7, None)]
    for other in set(FORMATS) - {first}:
        for formats in ([first, other], [first, first, other, first]):
            with pytest.raises(ValueError, match=r"damaged|cannot read|no frames"):
                piped(b"".join(encoded(number, format) for number, format in enumerate(formats)))


@pytest.mark.parametrize("gap", [b"frame done\n", bytes(20_000)], ids=["a printed line", "padding"])
def test_a_gap_between_jpegs_does_not_make_them_one_photo(gap):
    assert piped(b"".join(encoded(number, "JPEG") + gap for number in range(3))) == [(n, n) for n in range(3)]


@pytest.mark.filterwarnings("ignore:.* is damaged")
@pytest.mark.parametrize("format, gap", [("PNG", b"frame done\n"), ("TIFF", b"")])
def test_a_run_that_cannot_be_read_is_not_taken_for_its_first_picture(format, gap):
    Image.new("RGB", (32, 32), "white").save(file := io.BytesIO(), format)
    with pytest.raises(ValueError, match="damaged"):
        piped((file.getvalue() + gap) * 3)


def test_a_pipe_tells_of_damage_before_its_end():
    with pytest.warns(UserWarning, match="must all have one format"), pytest.raises(ValueError):
        piped(encoded(1, "JPEG") + encoded(2, "PNG") + encoded(3, "JPEG"))


def test_a_gif_is_a_video_if_it_moves():
    assert piped(encoded(7, "GIF", loop=0, duration=40)) == [(7, None)]
    others = [Image.fromarray(numbered(number)) for number in (2, 3)]
    assert piped(encoded(1, "GIF", save_all=True, append_images=others, duration=40)) == [(1, 0), (2, 1), (3, 2)]


def test_a_photos_thumbnails_and_further_views_are_no_frames():
    assert piped(encoded(7, "JPEG", comment=encoded(1, "JPEG") * 2)) == [(7, None)]
    assert piped(encoded(7, "MPO", save_all=True, append_images=[Image.fromarray(numbered(1))])) == [(7, None)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.h264"])
def test_a_pipe_may_hold_any_video(tmp_path, name):
    assert piped(counting_clip(tmp_path / name, 30).read_bytes()) == [(n, n) for n in range(30)]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_and_a_redirected_file(tmp_path):
    data = b"".join(encoded(number, "JPEG") for number in range(5))
    os.mkfifo(pipe := tmp_path / "camera.jpg")
    threading.Thread(target=pipe.write_bytes, args=(data,), daemon=True).start()
    assert [number_of(frame.image) for frame in Frames(pipe)] == list(range(5))
    (tmp_path / "frames").write_bytes(data)
    with open(tmp_path / "frames", "rb") as file:
        assert [number_of(frame.image) for frame in Frames(f"/dev/fd/{file.fileno()}")] == list(range(5))


@pytest.mark.parametrize(
    "data, cause",
    [
        (b"", "it is empty"),
        (b"some words", "no video"),
        ((encoded(1, "JPEG") * 3)[:-99], "damaged"),
        ((encoded(1, "PNG") * 3)[:-40], "damaged"),
        (tiff_frame() * 3, "cannot read|damaged"),
        (encoded(1, "JPEG") + bytes(20_000), "longer than the limit"),
    ],
    ids=range(6),
)
def test_what_cannot_be_read_whole_is_an_error(monkeypatch, data, cause):
    monkeypatch.setattr(incoming, "MAX_STREAM_BYTES", 10_000)
    with pytest.raises(ValueError, match=cause):
        piped(data)
