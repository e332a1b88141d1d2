"""Rejects requests that lack the API key, and cross-site requests from browsers."""

import base64
import hmac
from urllib.parse import urlsplit

from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, Receive, Scope, Send

from slatestream.server.http.responses import Problem, make_json_response
from slatestream.server.settings import is_loopback

type _Headers = dict[bytes, bytes]

# Basic, because a browser then asks for the key and sends it with the page's own requests.
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="slatestream", charset="UTF-8"'}


class AuthMiddleware:
    """ASGI middleware in front of every route."""

    def __init__(self, app: ASGIApp, api_key: str | None) -> None:
        self._app, self._api_key = app, api_key.encode() if api_key else None
        self._trusted_host: bytes | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._check_request(scope) or self._app)(scope, receive, send)

    def _check_request(self, scope: Scope) -> ASGIResponse | None:
        headers: _Headers = dict(scope["headers"])
        if _is_cross_site(scope, headers):
            return make_json_response(
                Problem("a page from another site may not use this server"), 403
            )
        if self._api_key is None:
            # DNS rebinding: a site whose name resolves to 127.0.0.1 is same-origin to a browser.
            if not self._is_loopback_host(headers.get(b"host", b"localhost")):
                return make_json_response(
                    Problem("without an API key, the Host must be localhost"), 403
                )
        elif scope["path"] != "/healthz" and not hmac.compare_digest(
            _extract_api_key(headers), self._api_key
        ):
            return make_json_response(
                Problem("send the API key as 'Authorization: Bearer KEY'"), 401, _CHALLENGE
            )
        return None

    def _is_loopback_host(self, host: bytes) -> bool:
        if host != self._trusted_host:
            try:
                if not is_loopback(urlsplit("//" + host.decode()).hostname or ""):
                    return False
            except ValueError:
                return False
            self._trusted_host = host
        return True


def _is_cross_site(scope: Scope, headers: _Headers) -> bool:
    if site := headers.get(b"sec-fetch-site"):
        follows_link = (
            scope.get("method") == "GET" and headers.get(b"sec-fetch-dest") == b"document"
        )
        return site not in (b"same-origin", b"none") and not (follows_link and scope["path"] == "/")
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2] != headers.get(b"host")


def _extract_api_key(headers: _Headers) -> bytes:
    scheme, _, credentials = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"bearer":
        return credentials.strip()
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return headers.get(b"x-api-key", b"")
