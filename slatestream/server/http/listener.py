"""Runs the HTTP application under uvicorn, inside the server's own event loop."""

import asyncio
import resource
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import ClassVar

import uvicorn
from litestar.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from slatestream.errors import InputError
from slatestream.server.http.request_limits import ConcurrencyLimitMiddleware

MAX_REQUESTS = 1_000
"""The most requests in progress at once. Further requests get 503, except for `/healthz`."""
MAX_CONNECTIONS = 1_100
"""Beyond this, the longest-idle connection is closed. One exists, given `MAX_REQUESTS`."""
MAX_HEAD_BYTES = 2**20

_BACKLOG = 2_048
_RESERVED_DESCRIPTORS = 256  # for the journal, the store and Kafka


@contextmanager
def bind_socket(host: str, port: int) -> Iterator[socket.socket]:
    """Bind the port without listening, so that connections are refused until `serve_http`."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # asyncio turns off Nagle's algorithm only on sockets that name their protocol.
    with socket.socket(family, proto=socket.IPPROTO_TCP) as server_socket:
        server_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            server_socket.bind((host, port))
        except OSError as error:
            raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        yield server_socket


class _BoundedProtocol(HttpToolsProtocol):
    """Limits the connection count and the header size, which uvicorn leaves unbounded."""

    max_connections: ClassVar[int]
    idle_connections: ClassVar[dict[_BoundedProtocol, None]]
    """The connections with no request in progress, longest idle first."""
    _head_bytes: int | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.idle_connections[self] = None
        if len(self.connections) > self.max_connections:
            oldest = next(iter(self.idle_connections))
            del self.idle_connections[oldest]
            self.connections.discard(oldest)
            oldest.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.idle_connections.pop(self, None)
        super().connection_lost(exc)

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.cycle.response_complete and self in self.connections:
            self.idle_connections[self] = None

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self.idle_connections.pop(self, None)
        super().on_headers_complete()

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self.transport.close()


def _reserve_connections() -> int:
    """Raise the soft limit on open files, and return how many connections it allows."""
    required = MAX_CONNECTIONS + _BACKLOG + _RESERVED_DESCRIPTORS
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft, hard = (required if limit == resource.RLIM_INFINITY else limit for limit in limits)
    if soft < required:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(required, hard), limits[1]))
            soft = min(required, hard)
    return min(MAX_CONNECTIONS, max(soft - _RESERVED_DESCRIPTORS, soft // 2))


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the server, which has a checkpoint to write."""
        yield


@asynccontextmanager
async def serve_http(app: ASGIApp, server_socket: socket.socket) -> AsyncIterator[str]:
    """Serve `app` on `server_socket` until the block exits, and yield its URL."""
    host, port = server_socket.getsockname()[:2]

    class Protocol(_BoundedProtocol):
        max_connections = _reserve_connections()
        idle_connections: ClassVar[dict[_BoundedProtocol, None]] = {}

    config = uvicorn.Config(
        ConcurrencyLimitMiddleware(app, Protocol.max_connections * MAX_REQUESTS // MAX_CONNECTIONS),
        http=Protocol,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=_BACKLOG,
        timeout_keep_alive=75,  # longer than the usual load balancer's
        timeout_graceful_shutdown=5,
    )
    try:
        server_socket.listen()
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    server = _Uvicorn(config)
    server_task = asyncio.create_task(server.serve([server_socket]))
    try:
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        server.should_exit = True
        await server_task
