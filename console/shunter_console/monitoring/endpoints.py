"""What `--http` serves for a scheduler or a worker: /metrics, /healthz and /readyz."""

import logging
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Protocol

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import Metric

from shunter_protocol.errors import InvalidInput, ShunterError, shown
from shunter_protocol.metrics import gauge

log = logging.getLogger(__name__)
TEXT = "text/plain; version=0.0.4; charset=utf-8"
STUCK_S = 120  # twice the longest that a loop sleeps


class Monitor(Protocol):
    @property
    def turned_at(self) -> float:
        """When the process's loop last went round, by `time.monotonic`."""

    def readiness(self) -> tuple[bool, str]: ...

    def collect(self) -> Iterable[Metric]: ...


def serve(where: str, monitor: Monitor) -> None:
    """Returns once the port is bound."""
    host, _, port = where.rpartition(":")
    if not (host and port.isdecimal() and len(port) <= 5 and int(port) < 2**16):
        raise InvalidInput(
            f"--http {shown(where)} is not valid: write HOST:PORT, "
            "such as 127.0.0.1:9400, or 0.0.0.0:9400 for every interface"
        )
    try:
        server = _Server(host.strip("[]"), int(port), monitor)
    except (OSError, TypeError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ShunterError(
            f"can't listen on {shown(where)}: {cause}; give --http another HOST:PORT"
        ) from None
    threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
    log.info(
        "serving /metrics, /healthz and /readyz at http://%s:%d", host, server.server_address[1]
    )


class _Server(ThreadingHTTPServer):
    def __init__(self, host: str, port: int, monitor: Monitor) -> None:
        self._monitor = monitor
        self._process = ProcessCollector(registry=None)
        self._scraping = threading.Lock()  # many at once would starve the process's own loop
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # without HTTPServer's reverse look-up, which can take seconds

    def collect(self) -> Iterable[Metric]:
        yield gauge("ready", "1 if /readyz says so.", self._monitor.readiness()[0])
        yield from self._monitor.collect()
        yield from self._process.collect()

    def answer(self, path: str) -> tuple[HTTPStatus, str]:
        if path == "/metrics":
            with self._scraping:
                return HTTPStatus.OK, generate_latest(self).decode()
        if path == "/readyz":
            is_well, text = self._monitor.readiness()
        elif path == "/healthz":
            is_well = time.monotonic() - self._monitor.turned_at < STUCK_S
            text = "ok" if is_well else "its loop is stuck"
        else:
            return HTTPStatus.NOT_FOUND, "there are /metrics, /healthz and /readyz\n"
        return HTTPStatus.OK if is_well else HTTPStatus.SERVICE_UNAVAILABLE, f"{text}\n"


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def handle(self) -> None:
        with suppress(ConnectionError):  # a probe that gave up
            super().handle()

    def do_GET(self) -> None:
        status, text = self.server.answer(self.path.partition("?")[0])
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", TEXT)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        log.debug(format, *args)
