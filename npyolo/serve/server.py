"""The routes, on a thread of their own. They only look at the monitor, so no client can hold up a camera."""

import asyncio
import io
import json
import logging
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from npyolo.drawing.style import Style
from npyolo.media.files import to_pillow
from npyolo.results.draw import draw
from npyolo.results.results import Results
from npyolo.serve.access import Access
from npyolo.serve.detection import Detection
from npyolo.track.monitor import Monitor, Record

MAX_BEHIND = 1000  # Records that may wait for one client of /events.
HEARTBEAT = 15.0  # Seconds. Without one, a proxy closes a quiet stream.
SHOWN_SIDE = 1280  # A frame of twice this or more is shrunk for the page.
FILES = {"/": ("page.html", "text/html"), "/page.js": ("page.js", "text/javascript")}
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src blob: data:; style-src 'unsafe-inline'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",  # Another site's <img> sends no Origin.
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Server:
    def __init__(self, access: Access, detection: Detection, monitor: Monitor, style: Style) -> None:
        self._access, self._detection, self._monitor, self._style = access, detection, monitor, style
        self._followers: dict[asyncio.Queue[Record], web.Request] = {}  # The clients of /events.
        self._painter = ThreadPoolExecutor(1, "npyolo-draw")
        self._jpegs: WeakKeyDictionary[Results, bytes] = WeakKeyDictionary()  # Several may watch one camera.

    @contextmanager
    def listening(self, port: int) -> Iterator[int]:
        """Serve while the block runs. Yields the port, which for 0 is any free one."""
        loop = asyncio.new_event_loop()
        runner = loop.run_until_complete(self._start(port))
        thread = threading.Thread(target=loop.run_forever, name="npyolo-serve", daemon=True)
        thread.start()

        def listener(record: Record) -> None:
            loop.call_soon_threadsafe(self._pass_on, record)

        self._monitor.listeners.append(listener)
        try:
            yield runner.addresses[0][1]
        finally:
            self._monitor.listeners.remove(listener)
            asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    async def _start(self, port: int) -> web.AppRunner:
        app = web.Application(middlewares=[self._guard])
        app.router.add_post("/v1/vision/detection", self._detection.answer, name="detection")
        app.router.add_get("/health", self._health, name="health")
        app.router.add_get("/counts", self._counts)
        app.router.add_get("/events", self._events, allow_head=False)
        app.router.add_get("/cameras/{source:[0-9]{1,9}}.jpg", self._frame)
        for path in FILES:
            app.router.add_get(path, self._file)
        log = logging.Logger("npyolo")
        log.addFilter(_is_our_fault)
        # A client that hangs up leaves the queue. A packed body would unpack past the limit.
        settings: dict[str, Any] = {"handler_cancellation": True, "auto_decompress": False, "keepalive_timeout": 75}
        runner = web.AppRunner(app, access_log=None, logger=log, shutdown_timeout=0.5, **settings)
        await runner.setup()
        await web.TCPSite(runner, self._access.host, port).start()
        return runner

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            self._access.check_origin(request)
            if request.match_info.route.name not in ("detection", "health"):  # These two see to the key themselves.
                self._access.check_key(request)
            response = await handler(request)
        except web.HTTPException as refusal:
            response = web.json_response({"success": False, "error": refusal.text}, status=refusal.status)
            response.headers.update({k: v for k, v in refusal.headers.items() if not k.startswith("Content-")})
        response.headers.update(HEADERS)
        return response

    async def _file(self, request: web.Request) -> web.Response:
        name, kind = FILES[request.path]
        return web.Response(text=Path(__file__).with_name(name).read_text("utf-8"), content_type=kind)

    async def _health(self, request: web.Request) -> web.Response:
        cameras = self._monitor.cameras()
        health: Record = {"status": "degraded" if any(one["status"] == "down" for one in cameras) else "ok"}
        return web.json_response(health | {"cameras": cameras} if self._access.admits(request) else health)

    async def _counts(self, _: web.Request) -> web.Response:
        return web.json_response(self._monitor.counts())

    async def _events(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={**HEADERS, "Content-Type": "text/event-stream"})
        records = asyncio.Queue[Record](MAX_BEHIND)
        self._followers[records] = request
        try:
            with suppress(ConnectionError):
                await response.prepare(request)
                text = ": npyolo"
                while True:
                    await response.write(f"{text}\n\n".encode())
                    text = ":"
                    with suppress(asyncio.TimeoutError):
                        text = f"data: {json.dumps(await asyncio.wait_for(records.get(), HEARTBEAT))}"
        finally:
            del self._followers[records]
        return response

    def _pass_on(self, record: Record) -> None:
        """A client that falls too far behind is cut off, and so learns that it has missed something."""
        for records, request in self._followers.items():
            if not records.full():
                records.put_nowait(record)
            elif request.transport:
                request.transport.abort()

    async def _frame(self, request: web.Request) -> web.Response:
        jpeg = await asyncio.wrap_future(self._painter.submit(self._jpeg, int(request.match_info["source"])))
        return web.Response(body=jpeg, content_type="image/jpeg")

    def _jpeg(self, source: int) -> bytes:
        if (result := self._monitor.latest(source)) is None:
            raise web.HTTPNotFound(text=f"there is no frame of source {source}")
        if result not in self._jpegs:
            image = to_pillow(draw(result, self._style, None))
            image.reduce(max(max(image.size) // SHOWN_SIDE, 1)).save(file := io.BytesIO(), "JPEG", quality=80)
            self._jpegs[result] = file.getvalue()
        return self._jpegs[result]


def _is_our_fault(entry: logging.LogRecord) -> bool:
    """For a request that is no HTTP, aiohttp would log its text, which may hold the key."""
    return not (entry.exc_info and isinstance(entry.exc_info[1], HttpProcessingError | web.RequestPayloadError))
