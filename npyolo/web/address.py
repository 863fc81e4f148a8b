"""URLs hold passwords and tokens. Each becomes an Address where it enters, and only that is passed on."""

import os
import re
from urllib.parse import unquote

PICTURE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".avif", ".heic", ".heif", ".hif", ".jp2", ".pbm", ".pgm", ".pnm", ".ppm"),
}
MOTION_JPEG = (".mjpeg", ".mjpg")  # Only the suffix tells these from a JPEG.
VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".f4v", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv"),
    *(".mpg", ".mpeg", ".m2v", ".vob", ".ts", ".mts", ".m2t", ".m2ts", ".mxf", ".dv", ".dav", ".y4m"),
    *(".h264", ".264", ".h265", ".265", ".hevc", *MOTION_JPEG),
}
HIDDEN = "***"
_URL = r"(?!file:)[a-z][a-z0-9+]+://"
_SUFFIX = "|".join(map(re.escape, sorted(PICTURE_SUFFIXES | VIDEO_SUFFIXES)))
# What is no file was meant as an address if it holds a URL, or has a broken scheme, a login, a port or a query.
_MISTYPED = (
    rf"(?is)(?!file:).*\b{_URL}|[\s'\"<]*(?!file:|[a-z]:[/\\])"
    rf"([a-z0-9+]+:/|\w*//[^/\\]*:|[^/\\]*:.*@(?![^/:]*({_SUFFIX})$)|[\w-]*[a-z.][\w.-]*:[0-9]+/"
    r"|[0-9]+(\.[0-9]+){3}(:[0-9]+)?/|.*/.*\?[\w.-]+=)"
)


class Address(str):
    """The text of a URL that is safe to show. Only `url` has the whole of it, for whoever connects."""

    url: str

    def __new__(cls, url: str) -> "Address":
        address = super().__new__(cls, _shown(url))
        address.url = url
        return address

    @property
    def scheme(self) -> str:
        """In lower case, or empty if it is mistyped."""
        return self.partition("://")[0].lower() if is_url(self) else ""

    @property
    def hint(self) -> str:
        """The end of an error's message, if it is not clear where the login ends."""
        return ". In a login, write @ / ? and # as %40 %2F %3F and %23" if f"//{HIDDEN}" in self else ""


def is_url(text: str) -> bool:
    return re.match(_URL, text, re.IGNORECASE) is not None


def as_typed(text: str) -> str:
    """An Address if the text is a URL, or was meant as one. A path stays as it is."""
    if isinstance(text, Address):
        return text
    return Address(text) if is_url(text) or (not os.path.lexists(text) and re.match(_MISTYPED, text)) else text


def quoted(value: object) -> str:
    """`repr` for a message about an argument, which may be a URL in the wrong place."""
    return repr(as_typed(os.fsdecode(value)) if isinstance(value, str | os.PathLike) else value)


def _shown(url: str) -> str:
    """The scheme, the host and the port, and the last segment if that is a picture's or a video's file name."""
    parts = re.fullmatch(r"(?:\W*([A-Za-z][\w+]*(?::?//+|:/))|/*)([^/?#]*)([^?#]*)(.*)", url, re.DOTALL)
    assert parts
    scheme, authority, path, query = parts.groups("")
    folders, _, name = path.rpartition("/")
    is_name = re.fullmatch(rf"(?i)[^=:;&/\\]+({_SUFFIX})", unquote(name))  # Cameras also put their settings there.
    if not is_name or "@" in query:
        folders, name = path, ""
    # A password with a bare /, ? or # ends the authority early, and its start then poses as a host or a port.
    host = authority.rpartition("@")[2]
    if "@" in folders + query or not re.fullmatch(r"(\[[\w:.%]+\]|[\w.-]+)(:[0-9]{1,5})?", host):
        host = HIDDEN
    return scheme + host + (name and f"/{name}")
