"""URLs hold passwords and tokens. Each becomes an Address where it enters, and only that is passed on."""

import os
import re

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
_URL = r"(?i)(?!file:)[a-z][a-z0-9+]+://"
# What is no file was meant as an address if it has a broken scheme, a login before a host, a port, or a query.
_MISTYPED = (
    r"(?i)[\s'\"<]*(?!file:|[a-z]:[/\\])"
    r"([a-z0-9+]+:/|(\w*//)?[^/\\]*:.*@(?![^/:]*\.[a-z]\w{1,4}$)|[\w-]*[a-z.][\w.-]*:[0-9]+/|.*/.*\?[\w.-]+=)"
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


def is_url(text: str) -> bool:
    return re.match(_URL, text) is not None


def as_typed(text: str) -> str:
    """An Address if the text is a URL, or was meant as one. A path stays as it is."""
    if isinstance(text, Address):
        return text
    return Address(text) if is_url(text) or (not os.path.lexists(text) and re.match(_MISTYPED, text)) else text


def _shown(url: str) -> str:
    """The URL without its login, its parameters' values, and all that follows a : or = in its path."""
    parts = re.fullmatch(r"(\W*\w[\w+]*(?::?//+|:/)|/*)([^/?#]*)([^?#]*)(\?[^#]*)?(#.*)?", url, re.DOTALL)
    assert parts
    scheme, authority, path, query, _ = parts.groups("")
    host = re.fullmatch(r"(\[[\w:.%]+\]|[^:]*)(:[0-9]+)?", authority.rpartition("@")[2])
    # A password with a bare /, ? or # ends the authority early, and its start then poses as a host or a port.
    may_be_login = ":" in authority and "@" in re.sub(r"\?[^@]*=.*", "", url[parts.end(2) :])
    if not host or (may_be_login and not re.search(r"^\[|^localhost$|\..+\.", host[1])):
        return scheme + HIDDEN
    path = re.sub(r"(?is)([:=]|%3[ad]).*", rf"\1{HIDDEN}", path)
    names = re.findall(r"[?&]([\w.\[\]-]+)=(?!=*(?:&|$))", query)  # Not a bare token that ends in base64's padding.
    return scheme + host[0] + path + ("?" + ("&".join(f"{name}={HIDDEN}" for name in names) or HIDDEN) if query else "")
