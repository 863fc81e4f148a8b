"""A picture from an http or https address."""

import base64
import http.client
import urllib.parse
import urllib.request

from npyolo.net.graph import Array
from npyolo.vision.inputs.pictures import HEAD_BYTES, decode, picture_format, read_stream
from npyolo.vision.text import printable, without_password

TIMEOUT = 30  # Seconds that a server may stay silent.


def fetch_picture(url: str, grey: bool = False) -> Array | None:
    """The picture at `url`, or None if what the server sends may be a video or a stream."""
    name = without_password(url)
    malformed = OSError(printable(f"cannot fetch {name}: the address is malformed"))
    try:
        request = _request(url)
    except ValueError:  # Its text, like InvalidURL's, quotes a part of the address, which may be the password.
        raise malformed from None
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT) as response:
            head, content_type = response.read(HEAD_BYTES), response.headers.get("Content-Type", "")
            if picture_format(head) and not content_type.startswith("video/"):  # Motion JPEG starts as a JPEG does.
                file = read_stream(response, head)
            elif content_type.startswith(("image/", "text/html", "application/json")):
                raise ValueError(f"the server sent {content_type}, which is no picture that npyolo can read")
            else:
                return None
    except http.client.InvalidURL:
        raise malformed from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise OSError(printable(f"cannot fetch {name}: {error}")) from None
    return decode(file, name, grey)


def _request(url: str) -> urllib.request.Request:
    """A request for `url` as a browser would send it: spaces and other scripts escaped, the login in a header."""
    parts = urllib.parse.urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    path, query = (urllib.parse.quote(part, safe="%/:=&?~+!$,;'@()*[]") for part in (parts.path, parts.query))
    request = urllib.request.Request(urllib.parse.urlunsplit((parts.scheme, host, path, query, "")))
    request.add_header("User-Agent", "npyolo")
    if login:
        secret = base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()
        request.add_unredirected_header("Authorization", f"Basic {secret}")
    return request
