"""Small videos whose frames show their own numbers."""

import os
from fractions import Fraction
from importlib.util import find_spec

import numpy as np

from tests.needs import need

need(find_spec("av"), "the video extra")
import av  # noqa: E402


def numbered(number, height=48, width=64):
    """Eight upright bars, one for each bit."""
    bits = (number >> np.arange(8)) & 1
    return np.tile((bits * 255).astype(np.uint8)[np.arange(width) * 8 // width, None], (height, 1, 3))


def number_of(image):
    bars = image[image.shape[0] // 2, (np.arange(8) * 2 + 1) * image.shape[1] // 16, 1]
    return int((bars > 127) @ (1 << np.arange(8)))


def write_clip(
    path, images, *, fps=25, times=None, codec="libx264", turn=None, aspect=None, sound=0, options=None, **opening
):
    """`times` are in milliseconds, `turn` is (degrees anticlockwise, mirrored), and `sound` is in seconds."""
    target = f"file:{path}" if isinstance(path, os.PathLike) else path
    with av.open(target, "w", **opening) as container:
        stream = container.add_stream(codec, fps, options or {})
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        stream.codec_context.pix_fmt = {"mjpeg": "yuvj420p", "gif": "rgb8"}.get(codec, "yuv420p")
        stream.codec_context.thread_count = 1
        if times:
            stream.codec_context.time_base = Fraction(1, 1000)
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        if turn:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        track = container.add_stream("aac", 8000, layout="mono") if sound else None
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts = times[index] if times else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if track:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux(track.encode(silence) + track.encode(None))
    return path


def counting_clip(path, count=20, **settings):
    return write_clip(path, [numbered(number) for number in range(count)], **settings)
