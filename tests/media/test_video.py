import base64
import re
import sys
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npyolo.media.files import GrowingFile
from npyolo.media.frame import VideoInfo
from npyolo.media.sources import Frames
from npyolo.media.video.reader import read_video
from npyolo.media.video.writer import VideoWriter
from npyolo.predict.options import Options
from npyolo.predict.output import Output
from npyolo.results.results import Results
from tests.browser import chromium
from tests.media.clips import av, counting_clip, number_of, numbered, write_clip

KINDS = [
    ("a.mp4", "libx264"),
    ("a.mov", "libx265"),
    ("a.mkv", "libx264"),
    ("a.webm", "libvpx-vp9"),
    ("a.avi", "mpeg4"),
    ("a.avi", "mjpeg"),
    ("a.avi", "libx264"),
    ("a.ts", "libx264"),
    ("a.mpg", "mpeg2video"),
    ("a.flv", "libx264"),
    ("a.wmv", "wmv2"),
    ("a.h264", "libx264"),
    ("a.gif", "gif"),
]


def read_until_error(path):
    frames = []
    with pytest.raises(ValueError) as caught:
        for frame in read_video(path):
            frames.append(frame)
    return frames, str(caught.value)


def noisy(count):
    rng = np.random.default_rng(0)
    return [np.vstack([numbered(n, 48), rng.integers(0, 256, (16, 64, 3), np.uint8)]) for n in range(count)]


@pytest.mark.parametrize("name, codec", KINDS)
def test_every_frame_comes_with_its_number_and_time(tmp_path, name, codec):
    frames = list(read_video(counting_clip(tmp_path / name, codec=codec)))
    assert [number_of(frame.image) for frame in frames] == [frame.video.index for frame in frames] == list(range(20))
    np.testing.assert_allclose([frame.video.time for frame in frames], np.arange(20) / 25, atol=1e-6)
    assert {(frame.video.fps, frame.video.live, frame.path) for frame in frames} == {(25, False, str(tmp_path / name))}
    assert frames[0].image.flags.c_contiguous and frames[0].image.flags.writeable


def test_a_stride_keeps_the_numbers_and_times_of_the_source(tmp_path):
    frames = list(read_video(counting_clip(tmp_path / "a.mp4"), vid_stride=6))
    assert [number_of(frame.image) for frame in frames] == [0, 6, 12, 18]
    assert [frame.video for frame in frames] == [VideoInfo(n, n / 25, 25, False, 20) for n in (0, 6, 12, 18)]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_rotation_tag_is_applied(tmp_path, degrees, mirrored):
    stored = np.zeros((48, 64, 3), np.uint8)
    stored[:16, :32] = 255
    upright = np.rot90(stored, degrees // 90)[:, :: -1 if mirrored else 1]
    for frame in read_video(write_clip(tmp_path / "a.mp4", [stored] * 3, turn=(degrees, mirrored))):
        np.testing.assert_array_equal(frame.image > 127, upright > 127)


@settings(max_examples=15)
@given(st.lists(st.sampled_from([17, 33, 34, 500, 3000]), min_size=2, max_size=20), st.sampled_from(KINDS[:3:2]))
def test_an_uneven_rate_is_no_damage_and_keeps_its_times(tmp_path_factory, gaps, kind):
    times = np.cumsum(gaps)
    path = counting_clip(tmp_path_factory.mktemp("phone") / kind[0], len(gaps), times=times.tolist(), turn=(90, False))
    np.testing.assert_allclose([frame.video.time for frame in read_video(path)], (times - times[0]) / 1000, atol=1e-6)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_longer_sound_track_is_no_damage(tmp_path, name):
    assert len(list(read_video(counting_clip(tmp_path / name, sound=3)))) == 20


def test_a_clip_that_was_trimmed_without_encoding_is_no_damage(tmp_path):
    path = counting_clip(tmp_path / "a.mp4", 40, times=[40 * n for n in range(-15, 25)])
    assert [number_of(frame.image) for frame in read_video(path)] == list(range(15, 40))


def test_time_goes_on_where_recordings_were_joined(tmp_path):
    path = counting_clip(tmp_path / "a.ts", 10)
    path.write_bytes(path.read_bytes() * 2)
    np.testing.assert_allclose([frame.video.time for frame in read_video(path)], np.arange(20) / 25, atol=1e-6)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no colon in a name")
def test_a_name_is_only_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    counting_clip(tmp_path / "door 12:30 %d é.mp4", 3).rename("concat:12 %d é.mp4")
    assert len(list(read_video("concat:12 %d é.mp4"))) == 3


@pytest.mark.parametrize("share", [0.35, 0.6, 0.9])
@pytest.mark.parametrize("name, codec", [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4")])
def test_a_file_that_was_cut_short_gives_its_frames_and_then_says_where(tmp_path, name, codec, share):
    opening = {"container_options": {"movflags": "faststart"}} if name == "a.mp4" else {}
    path = write_clip(tmp_path / name, noisy(100), codec=codec, options={"bf": "0"}, **opening)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    frames, message = read_until_error(path)
    assert 0 < len(frames) < 100
    assert [number_of(frame.image) for frame in frames[:-1]] == list(range(len(frames) - 1))
    assert any(f"{path} is damaged at frame {n} ({n / 25:.2f} s)" in message for n in (len(frames) - 1, len(frames)))


@pytest.mark.parametrize(
    "name, codec, options",
    [
        ("a.mp4", "libx264", {"movflags": "frag_keyframe+empty_moov"}),
        ("a.mkv", "libx264", {}),
        ("a.mkv", "libx264", {"live": "1"}),
        ("a.ts", "libx264", {}),
        ("a.m2ts", "mpeg2video", {}),
        ("a.flv", "libx264", {}),
        ("a.wmv", "wmv2", {}),
        ("a.gif", "gif", {}),
        ("a.mjpeg", "mjpeg", {}),
        ("a.y4m", "rawvideo", {}),
        ("a.mxf", "mpeg2video", {}),
        ("a.ogv", "libvpx", {}),
    ],
)
def test_no_cut_that_loses_a_frame_goes_unnoticed(tmp_path, name, codec, options):
    path = write_clip(tmp_path / name, noisy(40), codec=codec, container_options=options)
    whole = path.read_bytes()
    assert len(list(read_video(path))) == 40
    for size in np.random.default_rng(1).integers(len(whole) // 4, len(whole) * 0.95, 8).tolist():
        path.write_bytes(whole[:size])
        assert re.search(r"damaged at frame \d+", read_until_error(path)[1]), size


@pytest.mark.parametrize("name", ["a.ts", "a.flv", "a.mkv"])
def test_a_recorders_padding_is_no_damage(tmp_path, name):
    path = write_clip(tmp_path / name, noisy(40))
    path.write_bytes(path.read_bytes() + bytes(5000))
    assert len(list(read_video(path))) == 40


def test_two_videos_that_grow_at_once_never_share_a_file(tmp_path):
    first, second = GrowingFile(tmp_path / "a.mp4"), GrowingFile(tmp_path / "a.mp4")
    assert (first.path.name, second.path.name) == ("a.mp4", "a.2.mp4")


def test_the_frames_after_a_hole_are_read_too(tmp_path):
    path = write_clip(tmp_path / "a.mp4", noisy(60), options={"g": "10", "bf": "0"})
    with av.open(path) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux()][25]
    data = bytearray(path.read_bytes())
    data[start : start + size] = b"\xff" * size
    path.write_bytes(data)
    frames, message = read_until_error(path)
    assert "damaged at frame 25 (1.00 s)" in message
    assert [(number_of(frame.image), frame.video.time) for frame in frames[-30:]] == [
        (n, n / 25) for n in range(30, 60)
    ]


@pytest.mark.parametrize(
    "name, codec, lost",
    [("a.avi", "mjpeg", 20), ("a.mkv", "mjpeg", 20), ("a.ts", "libx264", 20), ("a.ts", "libx264", 120)],
)
def test_a_hole_that_ffmpeg_skips_in_silence_is_reported(tmp_path, name, codec, lost):
    options = {"g": "10", "bf": "0", "qp": "5"} if codec == "libx264" else {}
    opening = {"container_options": {"cluster_time_limit": "0"}} if name == "a.mkv" else {}
    path = write_clip(tmp_path / name, noisy(200), codec=codec, options=options, **opening)
    with av.open(path) as container:
        places = [packet.pos for packet in container.demux()]
    start, stop = places[30] - 30, places[30 + lost] - 30
    data = bytearray(path.read_bytes())
    data[start:stop] = bytes(stop - start)
    path.write_bytes(data)
    frames, message = read_until_error(path)
    assert any(f"damaged at frame {n} " in message for n in range(27, 32)), message
    assert [number_of(frame.image) for frame in frames[-30:]] == list(range(170, 200))


def test_an_avi_that_ends_between_two_frames_is_reported(tmp_path):
    path = counting_clip(tmp_path / "a.avi", 60, codec="mjpeg")
    with av.open(path) as container:
        chunk = [packet.pos for packet in container.demux()][30] - 8
    path.write_bytes(path.read_bytes()[:chunk])
    frames, message = read_until_error(path)
    assert len(frames) == 30 and "frame 30 (1.20 s): it ends early, and should last 2.40 s" in message


def test_a_pause_in_a_padded_stream_is_no_damage(tmp_path):
    times = [40 * n + 2000 * (n >= 10) for n in range(20)]
    path = counting_clip(tmp_path / "a.ts", times=times, container_options={"muxrate": "2000000"})
    np.testing.assert_allclose([frame.video.time * 1000 for frame in read_video(path)], times, atol=1e-3)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv", "a.ts", "a.m2ts", "a.h264"])
def test_a_video_with_an_unknown_suffix_is_known_by_its_start(tmp_path, name):
    path = counting_clip(tmp_path / name).rename(tmp_path / "a.LRV")
    assert [number_of(frame.image) for frame in Frames(path)] == list(range(20))


def test_motion_jpeg_is_a_video_though_it_starts_as_a_picture(tmp_path):
    path = counting_clip(tmp_path / "a.mjpeg", codec="mjpeg")
    assert [number_of(frame.image) for frame in Frames(path)] == list(range(20))


def test_a_frame_that_the_decoder_patches_up_is_reported(tmp_path):
    path = write_clip(tmp_path / "a.avi", noisy(30), codec="mpeg4")
    with av.open(path) as container:
        start, size = [(packet.pos, packet.size) for packet in container.demux()][14]
    data = bytearray(path.read_bytes())
    data[start + size // 2 : start + size] = bytes(size - size // 2)
    path.write_bytes(data)
    frames, message = read_until_error(path)
    assert len(frames) == 30 and "damaged at frame 14" in message


@settings(max_examples=30)
@given(st.integers(0, 2**32 - 1), st.sampled_from(KINDS[:1] + KINDS[2:3] + KINDS[4:5]))
def test_any_damage_is_survived_or_named(tmp_path_factory, seed, kind):
    path = counting_clip(tmp_path_factory.mktemp("fuzz") / kind[0], 5, codec=kind[1])
    data, rng = np.frombuffer(path.read_bytes(), np.uint8).copy(), np.random.default_rng(seed)
    data[rng.integers(len(data), size=20)] = rng.integers(256, size=20)
    path.write_bytes(data.tobytes())
    try:
        assert list(read_video(path))
    except (ValueError, OSError) as error:
        assert str(path) in str(error) and not isinstance(error, av.FFmpegError)


def test_what_is_no_video_is_named(tmp_path):
    for content in (b"", b"hello\n" * 99):
        (tmp_path / "a.mp4").write_bytes(content)
        with pytest.raises(ValueError, match=r"a\.mp4: it is no video"):
            next(read_video(tmp_path / "a.mp4"))
    with pytest.raises(OSError, match=r"b\.mp4: No such file"):
        next(read_video(tmp_path / "b.mp4"))


def test_without_pyav_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    for name in [name for name in sys.modules if name.startswith("npyolo.media.video")]:
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(ImportError, match="pip install av"):
        next(Frames(0))


def test_a_tag_that_is_not_utf8_does_no_harm(tmp_path):
    path = counting_clip(tmp_path / "a.avi", 3, codec="mpeg4")
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"Caf\xe9"))
    assert len(list(read_video(path))) == 3


def encoded(path, codec, frame, **settings):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25)
        settings |= {"width": frame.width, "height": frame.height, "pix_fmt": frame.format.name}
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        container.mux(stream.encode(frame) + stream.encode(None))
    return path


def test_colours_that_ffmpeg_cannot_convert_are_named(tmp_path):
    frame = av.VideoFrame.from_ndarray(numbered(5), "bgr24").reformat(format="yuv420p")
    with pytest.raises(ValueError, match=r"a\.mp4: .*BT\.2020 with constant luminance"):
        next(read_video(encoded(tmp_path / "a.mp4", "libx264", frame, colorspace=10)))


def test_a_sensors_twelve_bits_in_sixteen_need_bits(tmp_path):
    grey = noisy(1)[0][..., 0]
    path = encoded(tmp_path / "a.mkv", "ffv1", av.VideoFrame.from_ndarray(grey.astype(np.uint16) * 16, "gray16le"))
    with pytest.raises(ValueError, match=r"a\.mkv: .*bits=12"):
        next(read_video(path))
    np.testing.assert_array_equal(next(read_video(path, bits=12)).image[..., 1], grey)


def write(path, images, times, fps=25):
    infos = [VideoInfo(index, time, fps) for index, time in enumerate(times)]
    writer = VideoWriter(path, infos[0])
    for image, info in zip(images, infos, strict=True):
        writer.write(image, info)
    writer.close()
    return list(read_video(path))


@pytest.mark.parametrize(
    "stored, degrees, saved", [(None, 0, "1"), ("2", 0, "2"), ("64/45", 180, "64/45"), ("12/11", 90, "11/12")]
)
def test_a_saved_video_keeps_the_shape_of_its_pixels(tmp_path, stored, degrees, saved):
    source = counting_clip(tmp_path / "a.mp4", 3, aspect=stored and Fraction(stored), turn=(degrees, False))
    with Output("detect", Options(save=True, project=tmp_path)) as output:
        for frame in read_video(source):
            output.write(Results(frame.image, frame.path, {}, video=frame.video))
    with av.open(output.folder / "a.mp4") as container:
        assert container.streams.video[0].sample_aspect_ratio == Fraction(saved)


@pytest.mark.parametrize("height, width", [(48, 64), (47, 65), (1, 1)])
def test_the_written_file_is_what_browsers_play(tmp_path, height, width):
    colour = np.full((height, width, 3), (30, 160, 220), np.uint8)
    frames = write(tmp_path / "a.mp4", [colour] * 3, [0, 0.04, 0.08])
    with av.open(tmp_path / "a.mp4") as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.colorspace) == ("h264", "yuv420p", 1)
    data = (tmp_path / "a.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")
    assert [frame.image.shape for frame in frames] == [(height + height % 2, width + width % 2, 3)] * 3
    assert np.abs(frames[0].image - np.array([30, 160, 220])).max() <= 4
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]


PLAY = """async video => {
    await new Promise(done => { video.onended = video.onerror = done; video.play().catch(done) });
    const canvas = new OffscreenCanvas(1, 1).getContext("2d");
    canvas.drawImage(video, 0, 0);
    return [video.ended, video.duration, video.videoHeight, video.videoWidth, ...canvas.getImageData(0, 0, 1, 1).data];
}"""


def test_a_browser_plays_an_odd_sized_video_that_ctrl_c_cut_short(tmp_path):
    colour = np.full((47, 65, 3), (30, 160, 220), np.uint8)
    with pytest.raises(KeyboardInterrupt), Output("detect", Options(save=True, project=tmp_path)) as output:
        for index in range(5):
            output.write(Results(colour, "a.avi", {}, video=VideoInfo(index, index / 25, 25, total=100)))
        raise KeyboardInterrupt
    video = base64.b64encode((output.folder / "a.mp4").read_bytes()).decode()
    with chromium() as browser:
        tab = browser.new_page(offline=True)
        tab.set_content(f'<video muted src="data:video/mp4;base64,{video}"></video>')
        *facts, red, green, _, _ = tab.eval_on_selector("video", PLAY)
    assert facts == [True, 0.2, 48, 66]
    assert abs(red - 220) <= 4 and abs(green - 160) <= 4  # These show a wrong matrix. Chromium's blue is less exact.


@settings(max_examples=15)
@given(st.lists(st.integers(1, 3000), min_size=2, max_size=40))
def test_uneven_times_are_kept(tmp_path_factory, gaps):
    times = np.cumsum(gaps) / 1000
    frames = write(tmp_path_factory.mktemp("uneven") / "a.mp4", map(numbered, range(len(gaps))), times)
    assert [number_of(frame.image) for frame in frames] == list(range(len(gaps)))
    np.testing.assert_allclose([frame.video.time for frame in frames], times - times[0], atol=1e-6)


@pytest.mark.parametrize("stride", [1, 3])
def test_a_copy_lasts_as_long_as_its_source(tmp_path, stride):
    rate = Fraction(30000, 1001)
    source = list(read_video(counting_clip(tmp_path / "a.mp4", 30, fps=rate), vid_stride=stride))
    writer = VideoWriter(tmp_path / "b.mp4", source[0].video)
    for frame in source:
        writer.write(frame.image, frame.video)
    writer.close()
    with av.open(tmp_path / "b.mp4") as container:
        stream = container.streams.video[0]
        assert (stream.duration * stream.time_base, stream.average_rate) == (30 / rate, rate / stride)


def test_a_pause_before_the_last_frame_is_not_repeated_after_it(tmp_path):
    write(tmp_path / "a.mp4", map(numbered, range(3)), [0, 0.04, 10])
    with av.open(tmp_path / "a.mp4") as container:
        assert container.duration == 10_040_000


def test_a_pause_too_long_for_mp4_is_shortened(tmp_path):
    frames = write(tmp_path / "a.mp4", map(numbered, range(4)), [0, 1, 86_400, 86_401])
    np.testing.assert_allclose([frame.video.time for frame in frames], [0, 1, 5401, 5402], atol=1e-6)


def test_a_stream_may_change_its_size_or_repeat_a_time(tmp_path):
    frames = write(tmp_path / "a.mp4", [numbered(1), numbered(2, 96, 128), numbered(3)], [0, 0, 0.04])
    assert [(number_of(frame.image), frame.image.shape) for frame in frames] == [(n, (48, 64, 3)) for n in (1, 2, 3)]
