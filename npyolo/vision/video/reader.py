"""Frames from video files, cameras and streams."""

from __future__ import annotations

import math
import os
import re
import sys
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from npyolo.vision.inputs.listing import CAMERA_PATHS, is_url
from npyolo.vision.inputs.sources import Frame
from npyolo.vision.text import without_password

if TYPE_CHECKING:
    from av.container import InputContainer

DEFAULT_TIMEOUT = 10.0


def read_video(
    source: str | int | os.PathLike[str], *, vid_stride: int = 1, stream_buffer: bool = False
) -> Iterator[Frame]:
    """Every `vid_stride`-th frame of a file, a camera (by its index) or a URL, starting with the first.

    A live source gives its newest frame each time, or with `stream_buffer` all of them.
    """
    require_pyav()
    from npyolo.vision.video.live import read_live
    from npyolo.vision.video.recording import read_recording

    location = str(source) if isinstance(source, int) else os.fspath(source)
    name = without_password(location)
    timeout = _timeout()
    if isinstance(source, int) or location.startswith(CAMERA_PATHS):
        connect = partial(_open_camera, source if isinstance(source, int) else location, timeout)
    elif is_url(location):
        connect = partial(_open_url, location, timeout)
    else:
        yield from read_recording(_open_file(location), location, vid_stride)
        return
    container = connect()
    if _has_an_end(container):
        yield from read_recording(container, name, vid_stride)
    else:
        yield from read_live(container, connect, name, vid_stride, stream_buffer, timeout)


def require_pyav() -> None:
    if find_spec("av") is None:
        raise ModuleNotFoundError("video needs the extra npyolo[video]: pip install av", name="av")


def _timeout() -> float:
    """Seconds for which a camera or a stream may give no frame."""
    text = os.environ.get("NPYOLO_STREAM_TIMEOUT") or DEFAULT_TIMEOUT
    try:
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise ValueError(f"NPYOLO_STREAM_TIMEOUT must be a number of seconds above 0, not {text!r}")


def _has_an_end(container: InputContainer) -> bool:
    """Whether this is a recording that a server merely hands over, so that no frame may be dropped."""
    from npyolo.vision.video.decoder import has_size

    is_playlist = container.format.name in ("hls", "dash")  # Its size is that of the list.
    return (container.duration or 0) > 0 or (has_size(container) and not is_playlist)


def _open_file(path: str) -> InputContainer:
    # With "file:" a colon in the name is no protocol. The list keeps a disguised playlist off the network.
    return _open(f"file:{path}", path, None, {"protocol_whitelist": "file"}, None)


def _open_url(url: str, timeout: float) -> InputContainer:
    scheme, rest = url.split("://", 1)
    scheme = scheme.lower()
    options = {"analyzeduration": "1000000"}  # Microseconds of a stream to study before the first frame.
    if scheme == "rtsp":
        options["rtsp_flags"] = "prefer_tcp"  # UDP loses packets, and with them parts of the picture.
    if scheme == "https":
        import ssl

        options["tls_verify"] = "1"  # FFmpeg checks no certificate unless it is told to.
        if authorities := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = authorities
    # A link may die without a word: give it up in time to try another. But a playlist rests between its segments.
    silence = timeout if re.search(r"\.(m3u8|mpd)\b", rest) else timeout / 2
    return _open(f"{scheme}://{rest}", without_password(url), None, options, (timeout, silence))


def _open_camera(camera: int | str, timeout: float) -> InputContainer:
    name = f"camera {camera}"
    if isinstance(camera, str):
        return _open(camera, name, "v4l2", {}, timeout)
    if sys.platform == "darwin":
        return _open(f"{camera}:none", name, "avfoundation", {"framerate": "30"}, timeout)
    if sys.platform == "win32":
        from av.device import enumerate_input_devices

        cameras = [device.name for device in enumerate_input_devices("dshow") if "video" in device.media_types]
        if not 0 <= camera < len(cameras):
            raise OSError(f"cannot open {name}: this computer has {len(cameras)}")
        return _open(f"video={cameras[camera]}", name, "dshow", {}, timeout)
    return _open(f"/dev/video{camera}", f"{name} (/dev/video{camera})", "v4l2", {}, timeout)


def _open(
    address: str, name: str, driver: str | None, options: dict[str, str], timeout: float | tuple[float, float] | None
) -> InputContainer:
    import av

    from npyolo.vision.video.decoder import reason

    try:
        return av.open(address, "r", driver, container_options=options, metadata_errors="replace", timeout=timeout)
    except av.FFmpegError as error:
        failure: Exception = OSError(f"cannot open {name}: {reason(error)}")
        if isinstance(error, av.InvalidDataError | av.EOFError):
            failure = ValueError(f"cannot read {name}: it is no video, or its header is damaged or missing")
        elif isinstance(error, av.ExitError):
            failure = TimeoutError(*failure.args)
    raise failure  # Out here it has no context: PyAV's error holds the whole address.
