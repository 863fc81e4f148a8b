"""DeepStack's protocol: a form with a picture comes in, and its boxes go out."""

import asyncio
import io
import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from aiohttp import BodyPartReader, web
from aiohttp.http import HttpProcessingError
from PIL import Image

from npyolo.media.pictures import HEAD_BYTES, picture_format
from npyolo.media.pillow import open_image
from npyolo.model import YOLO
from npyolo.serve.access import Access

MAX_BODY = 16 << 20
MAX_HELD = 256 << 20  # Bytes of all requests together.
MAX_FIELDS = 16
MAX_PIXELS = 1 << 26
MAX_WAITING = 32  # Pictures that have arrived and are not yet answered.
UPLOAD_SECONDS = 30.0
FRIGATES_ROOM = 20  # It fails on more predictions.
FORMATS = ("Jpeg", "Png", "WebP", "Bmp")
# Those of the command's options that hold for a request too. The others are about cameras and saving.
OPTIONS = ("conf", "iou", "max_det", "classes", "agnostic_nms", "nms", "tile", "overlap", "imgsz", "rect", "bits")


class Detection:
    """Pictures run one at a time, on a thread of their own. One joins the queue only when all of it has arrived."""

    def __init__(self, model: YOLO, arguments: Mapping[str, Any], access: Access) -> None:
        if model.task == "classify":
            raise ValueError("serve gives boxes, and a classifier finds none: use predict")
        self._model, self._access = model, access
        self._arguments: dict[str, Any] = {"max_det": FRIGATES_ROOM, "verbose": False}
        self._arguments |= {name: arguments[name] for name in OPTIONS if name in arguments}
        self._thread = ThreadPoolExecutor(1, "npyolo-detect")
        self._held = self._waiting = 0
        Image.new("RGB", (320, 320)).save(blank := io.BytesIO(), "JPEG")
        self._predictions(blank.getvalue(), 0.0)  # Frigate would not wait for a first call's costs.

    async def answer(self, request: web.Request) -> web.Response:
        sizes: list[int] = []
        try:
            form = await asyncio.wait_for(self._read_form(request, sizes), UPLOAD_SECONDS)
            self._access.check_key(request, form.get("api_key", b""))
            if "image" not in form:
                raise web.HTTPBadRequest(text="send a picture's bytes as the field `image` of a multipart form")
            predictions = await self._in_turn(form["image"], _confidence(form.get("min_confidence", b"")))
        except asyncio.TimeoutError:
            raise web.HTTPRequestTimeout(text=f"the request did not arrive within {UPLOAD_SECONDS:g} s") from None
        except ValueError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        finally:
            self._held -= sum(sizes)
        return web.json_response({"success": True, "predictions": predictions})

    async def _read_form(self, request: web.Request, sizes: list[int]) -> dict[str, bytes]:
        """In memory, where `request.post` would use files. `sizes` gets the size of each piece that is held."""
        _check_length(request.content_length or 0)
        form: dict[str, bytes] = {}
        if request.content_type != "multipart/form-data":
            return form
        with suppress(ValueError, AssertionError, RuntimeError, HttpProcessingError):  # How aiohttp refuses a form.
            parts = await request.multipart()
            for _ in range(MAX_FIELDS + 1):
                if (part := await parts.next()) is None:
                    return form
                if not isinstance(part, BodyPartReader):
                    break
                value = bytearray()
                while not part.at_eof():
                    value += (piece := await part.read_chunk(1 << 16))
                    sizes.append(len(piece))
                    self._held += len(piece)
                    _check_length(request.content.total_bytes)
                    _check_room(self._held <= MAX_HELD)
                form[part.name or ""] = bytes(value)
        raise ValueError(f"the form is damaged, or has more than {MAX_FIELDS} fields")

    async def _in_turn(self, picture: bytes, conf: float | None) -> list[dict[str, Any]]:
        _check_room(self._waiting < MAX_WAITING)
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._thread.submit(self._predictions, picture, conf))
        finally:
            self._waiting -= 1

    def _predictions(self, picture: bytes, conf: float | None) -> list[dict[str, Any]]:
        """Best first. A rotated box is given as its upright hull."""
        _check_picture(picture)
        job = self._model.job("predict", picture, self._arguments | ({} if conf is None else {"conf": conf}))
        [found] = job.results()
        assert found.objects is not None
        objects, (height, width) = found.objects, found.orig_shape
        boxes = objects.xyxy.numpy().clip(0, (width, height) * 2).round().astype(int).tolist()
        rows = sorted(zip(objects.conf.tolist(), objects.cls.tolist(), boxes, strict=True), key=lambda row: -row[0])
        return [
            {"label": found.class_name(cls), "confidence": score, "x_min": x1, "y_min": y1, "x_max": x2, "y_max": y2}
            for score, cls, (x1, y1, x2, y2) in rows
        ]


def _check_length(length: int) -> None:
    if length > MAX_BODY:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY, length, text=f"a request may have {MAX_BODY >> 20} MiB at most")


def _check_room(has_room: bool) -> None:
    if not has_room:
        raise web.HTTPServiceUnavailable(text="the queue is full: try again later", headers={"Retry-After": "1"})


def _check_picture(picture: bytes) -> None:
    """By its header: a small file may unpack to a picture that holds up everyone else."""
    if (kind := picture_format(picture[:HEAD_BYTES])) not in FORMATS:
        raise ValueError("the image must be the bytes of a JPEG, PNG, WebP or BMP file")
    try:
        width, height = open_image(io.BytesIO(picture), kind).size
    except Exception as error:  # Pillow's plug-ins report damage with exceptions of many kinds.
        raise ValueError(f"cannot read the image: {error}") from None
    if width * height > MAX_PIXELS:
        raise ValueError(f"the image has {width}x{height} pixels, and the limit is {MAX_PIXELS:,}: scale it down")


def _confidence(text: bytes) -> float | None:
    if not text.strip():
        return None
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value <= 1:
        raise ValueError("min_confidence must be a number from 0 to 1")
    return value
