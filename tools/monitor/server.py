"""The HTTP server of the browser monitor. It listens on loopback only, and every request needs a random token."""

import hmac
import secrets
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from urllib.parse import parse_qs, urlsplit

import msgspec

from thigmo.realtime.errors import ThigmoError
from thigmo.tools.monitor.telemetry_subscriber import TelemetrySubscriber

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'; "
    "frame-ancestors 'none'"
)
_SECURITY_HEADERS = {
    "Content-Security-Policy": _CONTENT_SECURITY_POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _MonitorServer(ThreadingHTTPServer):
    def __init__(self, port: int, subscriber: TelemetrySubscriber) -> None:
        super().__init__(("127.0.0.1", port), _MonitorRequestHandler)
        self.subscriber = subscriber
        self.token = secrets.token_urlsafe(24)
        page, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.html", "page.js"))
        self.page = f"{page}<script>{script}</script>".encode()

    def handle_error(self, *_: object) -> None:
        """Print no traceback, because a browser may disconnect at any time."""


class _MonitorRequestHandler(BaseHTTPRequestHandler):
    server: _MonitorServer
    protocol_version = "HTTP/1.1"
    timeout = 10
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        subscriber = self.server.subscriber
        path = urlsplit(self.path).path
        if not self._is_authorized():
            self._send_forbidden()
        elif path == "/":
            self._send(HTTPStatus.OK, self.server.page, "text/html; charset=utf-8")
        elif path == "/state":
            state = subscriber.get_state() | {"images": subscriber.encode_images()}
            self._send(HTTPStatus.OK, msgspec.json.encode(state), "application/json")
        else:
            self._send(HTTPStatus.NOT_FOUND, b"there is no such page")

    def do_POST(self) -> None:
        # The request's body is never read, so the connection cannot be reused.
        self.close_connection = True
        if not self._is_authorized():
            self._send_forbidden()
        elif urlsplit(self.path).path == "/stop":
            try:
                self.server.subscriber.stop_arm()
                self._send(HTTPStatus.OK, b"stopped")
            except ThigmoError as error:
                self._send(HTTPStatus.BAD_GATEWAY, str(error).encode())
        else:
            self._send(HTTPStatus.NOT_FOUND, b"the only command here is stop")

    def log_message(self, *_: object, **__: object) -> None:
        """Log nothing, because each request's URL contains the token."""

    def _is_authorized(self) -> bool:
        """Check the token, and reject cross-site requests and DNS rebinding by the Origin and Host headers."""
        host = self.headers.get("Host", "")
        # Any port is accepted, because an SSH tunnel may forward from another.
        hostname, _, _ = host.partition(":")
        token = parse_qs(urlsplit(self.path).query).get("token", [""])[0]
        return (
            hostname in ("127.0.0.1", "localhost")
            and self.headers.get("Origin") in (None, f"http://{host}")
            and hmac.compare_digest(token.encode(), self.server.token.encode())
        )

    def _send_forbidden(self) -> None:
        self._send(HTTPStatus.FORBIDDEN, b"open the address that `thigmo monitor` printed, with its token")

    def _send(self, status: HTTPStatus, content: bytes, content_type: str = "text/plain; charset=utf-8") -> None:
        self.send_response(status)
        headers = _SECURITY_HEADERS | {"Content-Type": content_type, "Content-Length": str(len(content))}
        for name, value in headers.items():
            self.send_header(name, value)
        with suppress(OSError):
            self.end_headers()
            self.wfile.write(content)


@contextmanager
def serve_monitor(endpoint: str | None, port: int) -> Iterator[str]:
    """Serve the monitor of the daemon at `endpoint` on `port`, or on a free port if it is 0. Yield the page's URL."""
    with (
        closing(TelemetrySubscriber(endpoint, include_images=True)) as subscriber,
        _MonitorServer(port, subscriber) as server,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/?token={server.token}"
        finally:
            server.shutdown()
