"""The page, its files, its stream of updates and its lookups, as HTTP routes."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from litestar import Response, get
from litestar.response import File
from litestar.response.base import ASGIResponse
from litestar.response.streaming import ASGIStreamingResponse
from litestar.static_files import create_static_files_router
from msgspec import Meta

from slatestream.dashboard import feed, lookups
from slatestream.dashboard.site import Site
from slatestream.server.extension import Routes
from slatestream.server.http.responses import Problem
from slatestream.server.http.routing import create_route
from slatestream.server.http.schemas import ItemQuery, Query, UserQuery

STATIC = Path(__file__).parent / "static"

# Without `no-cache`, a browser could mix the modules of two releases after an upgrade.
_COMMON_HEADERS = {"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff"}
_CONTENT_SECURITY_POLICY = (
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_LOOKUPS: dict[str, tuple[type[Query], Callable[[Site, Any], object]]] = {
    "user": (UserQuery, lookups.describe_user),
    "item": (ItemQuery, lookups.describe_item),
    "similar": (ItemQuery, lookups.find_similar_items),
    "search": (lookups.SearchQuery, lookups.search_items),
    "diffusion": (Query, lookups.get_diffusion_matrix),
    "playground": (lookups.PlaygroundQuery, lookups.preview_slate),
}


class _FeedQuery(Query, kw_only=True):
    span: Annotated[float, Meta(ge=1, le=sys.float_info.max)] = 300


def build_page_routes(site: Site) -> Routes:
    """Return the route of the page at `/`, and its other routes under `/dashboard`."""

    @get("/")
    async def get_page() -> File:
        headers = _COMMON_HEADERS | {"Content-Security-Policy": _CONTENT_SECURITY_POLICY}
        return File(
            STATIC / "index.html",
            headers=headers,
            media_type="text/html",
            content_disposition_type="inline",
        )

    async def stream_updates(query: _FeedQuery) -> ASGIResponse:
        return ASGIStreamingResponse(
            iterator=feed.stream_updates(site, query.span),
            headers=_COMMON_HEADERS
            | {"X-Accel-Buffering": "no"},  # or nginx would buffer the events
            media_type="text/event-stream",
        )

    async def run_lookup(lookup: Callable[[Site, Any], object], query: Query) -> object:
        return lookup(site, query)

    return [
        get_page,
        create_route("GET", "/dashboard/updates", _FeedQuery, stream_updates),
        *(
            create_route("POST", f"/dashboard/{name}", query_type, partial(run_lookup, lookup))
            for name, (query_type, lookup) in _LOOKUPS.items()
        ),
        create_static_files_router(
            "/dashboard/static",
            [STATIC],
            after_request=_add_headers,
            # Litestar raises these for a path that the file system rejects, such as one with a NUL.
            exception_handlers=dict.fromkeys([ValueError, 500], _respond_not_found),
        ),
    ]


async def _add_headers(response: Any) -> Any:
    response.headers.update(_COMMON_HEADERS)
    return response


def _respond_not_found(*_: object) -> Response[Problem]:
    return Response(Problem("Not Found"), status_code=404, media_type="application/json")
