"""Serves the web UI's static files, status, preview and actions, on a dedicated thread."""

import asyncio
import socket
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from steadyedge.live.session import Live
from steadyedge.live.status import LiveStatus, encode_stats
from steadyedge.live.status_text import format_status_fields
from steadyedge.live.web import auth
from steadyedge.live.web.preview import encode_preview_jpeg
from steadyedge.runtime.threads import start_daemon_thread
from steadyedge_bridge.diagnostics import Level
from steadyedge_bridge.errors import ConfigError, SteadyEdgeError

_STATIC_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_ACTIONS: dict[str, Callable[[Live, str], object]] = {
    "record": lambda live, _: live.start_recording(),
    "stop": lambda live, _: live.stop_recording(),
    "mark": lambda live, text: live.mark(text),
    "snap": lambda live, _: live.snap(),
}
"""The handlers of `POST /do/NAME`, given the request body. They may block or raise `SteadyEdgeError`."""
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_PREVIEW_INTERVAL_S = 1 / 15
_MAX_BODY_BYTES = 2000
_COOKIE_MAX_AGE_S = 365 * 86_400
_CLOSE_TIMEOUT_S = 5.0


class WebServer:
    """The web UI's HTTP server. The constructor binds `address`, and `start` begins request handling."""

    def __init__(self, address: str) -> None:
        host, port = auth.parse_address(address)
        self._token, self._token_source = auth.load_token(host)
        try:
            self._socket = socket.create_server(
                (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            )
        except OSError as error:
            cause = (error.strerror or str(error)).partition(" (while")[0]
            raise ConfigError(
                f"--listen {address}: cannot bind: {cause}. Choose another address.", code="web.bind_failed"
            ) from error
        port = self._socket.getsockname()[1]
        self.url = f"http://{_format_url_host(host)}:{port}/"
        self._cookie_name = f"steadyedge-{port}"
        self._loop, self._close_event = asyncio.new_event_loop(), asyncio.Event()
        self._thread_future: Future[None] | None = None
        self._preview_jpeg, self._preview_frame_ns, self._preview_update_s = b"", 0, 0.0

    def format_url_message(self, *, show_token: bool) -> str:
        """Return a message with the web UI's URL.

        Set `show_token` only for a terminal, so that the token is not written to system logs.
        """
        if self._token is None:
            return f"Web UI: {self.url}"
        if show_token:
            return f"Web UI: {self.url}?token={self._token}"
        return f"Web UI: {self.url}?token=TOKEN with the token from {self._token_source}"

    def start(self, live: Live) -> None:
        self._live = live
        app = web.Application(middlewares=[self._apply_access_control], client_max_size=_MAX_BODY_BYTES)
        app.add_routes(web.get(path, self._handle_static_file) for path in _STATIC_FILES)
        app.add_routes(
            [
                web.get("/status", self._handle_status),
                web.get("/preview.jpg", self._handle_preview),
                web.post("/do/{name}", self._handle_action),
            ]
        )
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)

        def run_event_loop() -> None:
            self._loop.run_until_complete(serve_until_closed())
            self._loop.close()

        async def serve_until_closed() -> None:
            await runner.setup()
            await web.SockSite(runner, self._socket).start()
            await self._close_event.wait()
            await runner.cleanup()

        self._thread_future = start_daemon_thread("web server", run_event_loop)

    def close(self) -> None:
        if self._thread_future is None:
            self._loop.close()
        elif not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._close_event.set)
            wait([self._thread_future], _CLOSE_TIMEOUT_S)
        self._socket.close()

    @web.middleware
    async def _apply_access_control(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        response = self._intercept_request(request) or await handler(request)
        response.headers.update(_SECURITY_HEADERS)
        return response

    def _intercept_request(self, request: web.Request) -> web.Response | None:
        """Return a rejection or the login redirect, or None if the request may proceed."""
        if self._token is None:
            if not auth.has_loopback_host_header(request.headers):
                return web.Response(status=403, text="Open the web UI at localhost or 127.0.0.1.")
        elif request.path == "/" and auth.is_valid_token(request.query.get("token"), self._token):
            # The redirect removes the token from the address bar, which appears in links and screenshots.
            response = web.Response(status=303, headers={"Location": "/"})
            response.set_cookie(
                self._cookie_name, self._token, max_age=_COOKIE_MAX_AGE_S, httponly=True, samesite="Lax"
            )
            return response
        else:
            bearer_token = request.headers.get("Authorization", "").removeprefix("Bearer ")
            provided_tokens = request.cookies.get(self._cookie_name), bearer_token
            if not any(auth.is_valid_token(token, self._token) for token in provided_tokens):
                return web.Response(status=403, text="A token is required: add ?token=TOKEN to the URL.")
        if request.method not in ("GET", "HEAD") and not auth.is_same_origin_action(request.headers):
            return web.Response(
                status=403, text=f"An action requires the {auth.ACTION_HEADER} header and the same origin."
            )
        return None

    async def _handle_static_file(self, request: web.Request) -> web.Response:
        name, content_type = _STATIC_FILES[request.path]
        text = files(__package__).joinpath(name).read_text("utf-8")
        return web.Response(text=text, content_type=content_type)

    async def _handle_status(self, _: web.Request) -> web.Response:
        live, status = self._live, self._live.get_status()
        body = {
            "camera": live.board.camera.info.name,
            "readings": format_status_fields(status),
            "notices": [
                {"text": diagnostic.text, "level": diagnostic.level}
                for diagnostic in live.get_recent_diagnostics()
            ],
            "gyro": live.get_gyro_trace(),
            "stats": encode_stats(status),
        }
        return web.json_response(body, headers={"X-Health": _classify_health(status)})

    async def _handle_preview(self, _: web.Request) -> web.Response:
        """Serve the preview JPEG.

        All clients share one cached JPEG, so the encoding rate is independent of the client count.
        """
        await asyncio.sleep(self._preview_update_s + _PREVIEW_INTERVAL_S - time.monotonic())
        frames = self._live.get_preview_frames()
        if not frames:
            await asyncio.sleep(_PREVIEW_INTERVAL_S)
            return web.Response(status=204)
        if time.monotonic() - self._preview_update_s > _PREVIEW_INTERVAL_S / 2:
            self._preview_update_s = time.monotonic()
            if frames[0].time_ns != self._preview_frame_ns:
                self._preview_jpeg, self._preview_frame_ns = encode_preview_jpeg(frames), frames[0].time_ns
        return web.Response(
            body=self._preview_jpeg, content_type="image/jpeg", headers={"X-Views": str(len(frames))}
        )

    async def _handle_action(self, request: web.Request) -> web.Response:
        action = _ACTIONS.get(request.match_info["name"])
        if action is None:
            return web.Response(status=404, text=f"Unknown action. Use one of: {', '.join(_ACTIONS)}.")
        text = (await request.read()).decode(errors="replace")
        # The text is also printed, so remove control characters that the terminal would interpret.
        text = "".join(character if character.isprintable() else " " for character in text).strip()
        try:
            await asyncio.to_thread(action, self._live, text)
        except SteadyEdgeError as error:
            return web.Response(status=409, text=str(error))
        return web.Response(status=204)


def _classify_health(status: LiveStatus) -> Level:
    if status.fault_messages:
        return "error"
    return "warning" if status.shedding_level.is_shedding or status.system.throttle_reasons else "ok"


def _format_url_host(host: str) -> str:
    if host in ("0.0.0.0", "::"):
        return f"{socket.gethostname()}.local"
    return f"[{host}]" if ":" in host else host
