"""Opening a file, a camera, a stream or a web address with FFmpeg."""

import errno
import math
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import av
from av.container import InputContainer

from npyolo.media.video.endings import Ends, file_ends
from npyolo.web.address import Address

DEFAULT_TIMEOUT = 10.0
SYSTEM_LISTS = ("/etc/ssl/cert.pem", "/etc/ssl/certs/ca-certificates.crt")  # Of certificate authorities.
OFFLINE = {"protocol_whitelist": "none"}  # Whatever the bytes say, FFmpeg itself connects to nothing.
STUDY = 1.0  # Seconds of a stream that FFmpeg studies before the first frame.
# Before PyAV 19, a tag that is not UTF-8 is otherwise an error.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


@dataclass
class Opened:
    """A container, and what is known of the source behind it."""

    container: InputContainer
    name: str
    seconds: float  # That it took to open.
    is_recording: bool = False  # It has a stated end.
    is_camera: bool = False  # Each frame replaces the one before, whatever its time.
    may_be_recording: bool = False  # A web server may send one without saying so.
    head_start: float = 0  # See `Pace`.
    has_ended: Callable[[], bool] = bool  # Whether a live playlist has since said that it is complete.
    failure: Callable[[], str] = str  # Why bytes were lost on their way, or nothing.
    ends: Callable[[], Ends | None] = lambda: None
    closing: ExitStack = field(default_factory=ExitStack)

    def close(self) -> None:
        with self.closing:
            self.container.close()


def stream_timeout() -> float:
    """Seconds for which a camera or a stream may give no frame."""
    text = os.environ.get("NPYOLO_STREAM_TIMEOUT") or DEFAULT_TIMEOUT
    try:
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise ValueError(f"NPYOLO_STREAM_TIMEOUT must be a number of seconds above 0, not {text!r}")


def open_file(path: str) -> Opened:
    # With "file:" a colon in the name is no protocol. The list keeps a disguised playlist off the network.
    opened = open_container(f"file:{path}", path, None, {"protocol_whitelist": "file"})
    opened.is_recording, opened.ends = True, lambda: file_ends(path)
    return opened


def open_stream(address: Address, timeout: float) -> Opened:
    """RTSP and the other protocols but HTTP."""
    import ssl

    # UDP loses packets, and with them parts of the picture. FFmpeg checks no certificate unless it is told to.
    options = {"rtsp_flags": "prefer_tcp", "tls_verify": "1"}
    # Python names SSL_CERT_FILE or its own list. That of python.org for macOS has none.
    if authorities := ssl.get_default_verify_paths().cafile or next(filter(os.path.isfile, SYSTEM_LISTS), None):
        options["ca_file"] = authorities
    url = address.scheme + address.url[len(address.scheme) :]
    # A link may die without a word: give it up in time to try another.
    opened = open_container(url, str(address), None, options, address.hint, timeout=(timeout, timeout / 2))
    opened.is_recording = (opened.container.duration or 0) > 0
    return opened


def open_camera(camera: int | str, timeout: float) -> Opened:
    name = f"camera {camera}"
    options: dict[str, str]
    if isinstance(camera, str):
        device, driver, options = camera, "v4l2", {}
    elif sys.platform == "darwin":
        device, driver, options = f"{camera}:none", "avfoundation", {"framerate": "30"}
    elif sys.platform == "win32":
        from av.device import enumerate_input_devices

        cameras = [device.name for device in enumerate_input_devices("dshow") if "video" in device.media_types]
        if not 0 <= camera < len(cameras):
            raise OSError(f"cannot open {name}: this computer has {len(cameras)}")
        device, driver, options = f"video={cameras[camera]}", "dshow", {}
    else:
        device, driver, options = f"/dev/video{camera}", "v4l2", {}
        name += f" ({device})"
    opened = open_container(device, name, driver, options, timeout=timeout)
    opened.name, opened.is_camera = str(camera), True
    return opened


def open_container(
    source: Any, name: str, format: str | None, options: dict[str, str], hint: str = "", **others: Any
) -> Opened:
    began = monotonic()
    if not str(source).startswith("file:"):
        options = {"analyzeduration": str(int(STUDY * av.time_base)), **options}
    try:
        container = av.open(source, "r", format, container_options=options, **others, **ANY_TAGS)
        return Opened(container, name, monotonic() - began)
    except av.FFmpegError as error:
        failure: Exception = OSError(f"cannot open {name}: {reason(error)}{hint}")
        if isinstance(error, av.InvalidDataError | av.EOFError):
            failure = ValueError(f"cannot read {name}: it is no video, or its header is damaged or missing")
        elif isinstance(error, av.ExitError):
            failure = TimeoutError(*failure.args)
        elif name.lower().startswith(("rtsps:", "rtmps:")) and error.errno == errno.EIO:
            failure = OSError(f"{failure}. If its certificate is your own, name that file in SSL_CERT_FILE")
    raise failure  # Out here it has no context: PyAV's error holds the whole address.


def reason(error: av.FFmpegError) -> str:
    """What went wrong, without the address, which may hold a password."""
    return "no answer in time" if isinstance(error, av.ExitError) else str(error.strerror)
