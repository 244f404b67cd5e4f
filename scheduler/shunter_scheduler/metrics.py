"""A scheduler's HTTP endpoints. They read Redis when asked, so a standby answers as well."""

import logging
import socket
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from shunter_protocol.errors import ShunterError
from shunter_protocol.redis.address import Address
from shunter_protocol.redis.link import Link

log = logging.getLogger(__name__)
TEXT = "text/plain; version=0.0.4; charset=utf-8"


def serve(address: Address, host: str, port: int, name: str) -> None:
    """Returns once the port is bound. `name` is this scheduler's."""
    try:
        server = _Server(address, host, port, name)
    except (OSError, OverflowError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ShunterError(
            f"can't listen on {host}:{port}: {cause}; give --http another HOST:PORT"
        ) from None
    threading.Thread(target=server.serve_forever, name="http", daemon=True).start()
    log.info("serving /metrics, /healthz and /readyz on %s:%d", host, server.server_address[1])


def _leader(link: Link) -> str | None:
    name: bytes | None = link.call("HGET", link.keys.leader, "name")
    return name.decode() if name else None


def _metrics(link: Link, name: str) -> str:
    registry = CollectorRegistry()
    leads = Gauge("shunter_leading", "1 if this scheduler leads.", registry=registry)
    leads.set(_leader(link) == name)
    return generate_latest(registry).decode()


class _Server(ThreadingHTTPServer):
    def __init__(self, address: Address, host: str, port: int, name: str) -> None:
        self.redis, self.scheduler = address, name
        host = host.strip("[]")
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # without HTTPServer's reverse look-up, which can take seconds

    def answer(self, path: str) -> tuple[HTTPStatus, str]:
        if path == "/healthz":
            return HTTPStatus.OK, "ok\n"
        if path not in ("/metrics", "/readyz"):
            return HTTPStatus.NOT_FOUND, "there are /metrics, /healthz and /readyz\n"
        try:
            with Link(self.redis) as link:
                if path == "/metrics":
                    return HTTPStatus.OK, _metrics(link, self.scheduler)
                if leader := _leader(link):
                    return HTTPStatus.OK, f"{leader} leads\n"
                return HTTPStatus.SERVICE_UNAVAILABLE, "no scheduler leads\n"
        except ShunterError as error:
            return HTTPStatus.SERVICE_UNAVAILABLE, f"{error}\n"


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def handle(self) -> None:
        with suppress(ConnectionError):  # a probe that gave up
            super().handle()

    def do_GET(self) -> None:
        status, text = self.server.answer(urlsplit(self.path).path)
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", TEXT)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        log.debug(format, *args)
