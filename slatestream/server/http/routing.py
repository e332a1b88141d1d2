"""Builds Litestar routes from typed functions, and an application from routes."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, Literal, cast

from litestar import Litestar, Request, Response, route
from litestar.exceptions.http_exceptions import RequestEntityTooLarge
from litestar.handlers import HTTPRouteHandler
from litestar.params import JSONBody, RawBody
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, ControllerRouterHandler, Receive, Scope, Send

from slatestream.server.http.auth import AuthMiddleware
from slatestream.server.http.request_limits import MAX_BODY_BYTES, BodyLimitMiddleware
from slatestream.server.http.requests import parse_json_body, parse_query_string
from slatestream.server.http.responses import RequestError, describe_error, make_json_response

_Request = Request[Any, Any, Any]

type Method = Literal["GET", "POST", "DELETE"]


def create_route(
    method: Method,
    path: str,
    query_type: Any,
    handler: Callable[[Any], Awaitable[Any]],
    **options: Any,
) -> HTTPRouteHandler:
    """Return a route that calls `handler` with a `query_type`, and sends its result as JSON.

    `query_type` is a `Query` class, or `bytes` for an unparsed body. A POST request has it in its
    body, and any other in its URL. `options` are passed to `litestar.route`.
    """

    class ValidatingRequest(_Request):
        async def json(self) -> Any:
            return parse_json_body(await self.body(), query_type)

    async def handle_json_body(data: JSONBody[query_type]) -> ASGIResponse:
        return _to_response(await handler(data))

    async def handle_raw_body(body: RawBody) -> ASGIResponse:
        return _to_response(await handler(body))

    async def handle_query_string(request: _Request) -> ASGIResponse:
        query = parse_query_string(request.scope["query_string"], query_type)
        return _to_response(await handler(query))

    decorate = partial(route, path, http_method=method, status_code=200, **options)
    if method != "POST":
        return decorate()(handle_query_string)
    return decorate(middleware=[BodyLimitMiddleware], request_class=ValidatingRequest)(
        handle_raw_body if query_type is bytes else handle_json_body
    )


def create_app(routes: Sequence[ControllerRouterHandler], api_key: str | None) -> ASGIApp:
    """Return an application that serves `routes` behind `AuthMiddleware`."""
    app = Litestar(
        routes,
        exception_handlers={Exception: _handle_exception},
        request_max_body_size=MAX_BODY_BYTES,
        openapi_config=None,
        logging_config=None,
        debug=False,  # or Litestar would read these two from the environment
        pdb_on_exception=False,
    )

    async def serve_head_as_get(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") == "HEAD":
            # uvicorn omits the response body according to the original scope.
            scope = cast("Scope", {**scope, "method": "GET"})
        await app(scope, receive, send)

    return AuthMiddleware(serve_head_as_get, api_key)


def _to_response(result: Any) -> ASGIResponse:
    return result if isinstance(result, ASGIResponse) else make_json_response(result)


def _handle_exception(_: _Request, error: Exception) -> Response[Any]:
    if isinstance(error, RequestEntityTooLarge):
        error = RequestError(413, f"a body may hold at most {MAX_BODY_BYTES} bytes")
    problem, status, headers = describe_error(error)
    return Response(problem, status_code=status, headers=headers, media_type="application/json")
