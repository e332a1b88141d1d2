"""Limits on the requests in progress and on their bodies."""

import asyncio

from litestar.types import ASGIApp, Receive, ReceiveMessage, Scope, Send

from slatestream.errors import OverloadedError, UnavailableError
from slatestream.server.http.responses import RequestError, describe_error, make_json_response

MAX_BODY_BYTES = 16 * 2**20
MAX_BODY_BYTES_IN_FLIGHT = 4 * MAX_BODY_BYTES
BODY_TIMEOUT = 30.0


class ConcurrencyLimitMiddleware:
    """Answers 503 beyond `max_requests`. uvicorn's own limit counts idle connections too."""

    def __init__(self, app: ASGIApp, max_requests: int) -> None:
        self._app, self._max_requests, self._request_count = app, max_requests, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if self._request_count >= self._max_requests and scope["path"] != "/healthz":
            error = UnavailableError(f"{self._request_count} requests are in progress")
            app = make_json_response(*describe_error(error))
        self._request_count += 1
        try:
            await app(scope, receive, send)
        finally:
            self._request_count -= 1


class BodyLimitMiddleware:
    """Limits the time to receive one body, and the total size of the bodies in progress."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._bytes_in_flight = app, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        deadline, byte_count = asyncio.get_running_loop().time() + BODY_TIMEOUT, 0

        async def receive_within_limits() -> ReceiveMessage:
            nonlocal byte_count
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                message = {"type": "http.disconnect"}
            if message["type"] != "http.request":
                raise RequestError(408, "the body did not arrive in time")
            byte_count += len(message["body"])
            self._bytes_in_flight += len(message["body"])
            if self._bytes_in_flight > MAX_BODY_BYTES_IN_FLIGHT:
                raise OverloadedError("too many large requests are being handled")
            return message

        try:
            await self._app(scope, receive_within_limits, send)
        finally:
            self._bytes_in_flight -= byte_count
