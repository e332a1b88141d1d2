"""The operations under /v1. Their signatures and docstrings make the OpenAPI description."""

import asyncio
import os
import tempfile
import time
from annotationlib import get_annotations
from collections.abc import AsyncIterator, Awaitable, Callable
from itertools import batched
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from litestar.response.base import ASGIResponse
from litestar.response.streaming import ASGIStreamingResponse
from msgspec.structs import asdict

from slatestream.engine.results import ItemView, Slate, Stats, UserView
from slatestream.errors import UnavailableError
from slatestream.server.http import schemas
from slatestream.server.http.responses import RequestError
from slatestream.server.http.routing import Method
from slatestream.server.reports import Report
from slatestream.server.service import Service
from slatestream.server.worker import SLATES_PER_YIELD

_SNAPSHOT_CHUNK_BYTES = 2**20


class Operation(NamedTuple):
    """An API route. GET and DELETE read the query from the URL, and POST from the body."""

    method: Method
    path: str
    handler: Callable[[Service, Any], Awaitable[Any]]

    @property
    def query_type(self) -> Any:
        """A `Query` class, or `bytes` for a body of events."""
        return get_annotations(self.handler)["query"]

    @property
    def result_type(self) -> Any:
        """The type of the response body, or `ASGIResponse` for a file."""
        return get_annotations(self.handler)["return"]


async def post_events(server: Service, query: bytes) -> schemas.Accepted:
    """Learn from a JSON array or JSON Lines of events. If one is invalid, none is applied."""
    return schemas.Accepted(*await server.worker.submit_body(query))


async def recommend_slate(server: Service, query: schemas.RecommendQuery) -> Slate:
    """Make a slate for a user."""
    start_time = time.perf_counter()
    slate = server.recommend(**asdict(query))
    server.worker.meters.latency["request"].add(time.perf_counter() - start_time)
    return slate


async def recommend_slates(server: Service, query: schemas.RecommendManyQuery) -> list[Slate]:
    """Make a slate for each user, in their order."""
    options, slates = asdict(query), []
    for users in batched(options.pop("users"), SLATES_PER_YIELD, strict=False):
        slates += server.worker.recommend_many(users, **options)
        await asyncio.sleep(0)
    return slates


async def recommend_complements(server: Service, query: schemas.ComplementsQuery) -> Slate:
    """Make a slate of what is bought together with `items`."""
    return server.worker.recommend_complements(**asdict(query))


async def rerank_items(server: Service, query: schemas.RerankQuery) -> Slate:
    """Rank your own candidates for a user."""
    return server.recommender.rerank(**asdict(query) | server.worker.get_user_arguments(query.user))


async def find_similar(server: Service, query: schemas.SimilarQuery) -> Slate:
    """Find the items most similar to `item`."""
    await get_item(server, schemas.ItemQuery(item=query.item))
    return server.recommender.similar(**asdict(query))


async def list_trending(server: Service, query: schemas.TrendingQuery) -> Slate:
    """List the items that are popular now."""
    return server.recommender.trending(**asdict(query))


async def predict_rating(server: Service, query: schemas.PredictQuery) -> schemas.Prediction:
    """Predict a user's rating of an item."""
    return schemas.Prediction(server.recommender.predict(query.user, query.item))


async def get_user(server: Service, query: schemas.UserQuery) -> UserView:
    """Return the model's state for a user."""
    return _require_found(server.recommender.user(query.user), "user")


async def forget_user(server: Service, query: schemas.UserQuery) -> schemas.Accepted:
    """Forget a user, as a `forget` event does."""
    await server.submit_events([{"type": "forget", "user": query.user}])
    return schemas.Accepted(1)


async def get_item(server: Service, query: schemas.ItemQuery) -> ItemView:
    """Return the model's state for an item."""
    return _require_found(server.recommender.item(query.item), "item")


async def search_items(server: Service, query: schemas.SearchQuery) -> list[ItemView]:
    """Find items by title."""
    return server.recommender.search(query.text, query.k)


async def get_vectors(server: Service, query: schemas.VectorsQuery) -> schemas.Vectors:
    """Return the learned embeddings of `items`."""
    return schemas.Vectors(server.recommender.vectors(query.items).tolist())


async def get_diffusion(server: Service, query: schemas.Query) -> schemas.Diffusion:
    """Return the category diffusion matrix."""
    return schemas.Diffusion(*server.recommender.diffusion())


async def get_stats(server: Service, query: schemas.Query) -> Stats:
    """Return totals since the first event."""
    return server.recommender.stats()


async def list_workers(server: Service, query: schemas.Query) -> list[Report]:
    """Return the latest report of each worker."""
    return server.workers


async def download_snapshot(server: Service, query: schemas.Query) -> ASGIResponse:
    """Download the model, for `Recommender.load` or `serve --load`. Learning waits meanwhile."""
    try:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "model"
            await server.worker.save_snapshot(path)
            file = path.open("rb")  # it is unlinked now, so closing it frees the space
    except OSError as error:
        raise UnavailableError(f"cannot write a snapshot: {error.strerror}") from None
    headers = {"Content-Length": str(os.fstat(file.fileno()).st_size)}
    return ASGIStreamingResponse(
        iterator=_read_chunks(file), headers=headers, media_type="application/octet-stream"
    )


async def _read_chunks(file: BinaryIO) -> AsyncIterator[bytes]:
    with file:
        while chunk := await asyncio.to_thread(file.read, _SNAPSHOT_CHUNK_BYTES):
            yield chunk


def _require_found[T](view: T | None, field: str) -> T:
    if view is None:
        raise RequestError(404, f"no such {field}", field)
    return view


OPERATIONS = [
    Operation("GET", "/v1/recommend", recommend_slate),
    Operation("POST", "/v1/recommend", recommend_slate),
    Operation("POST", "/v1/events", post_events),
    Operation("POST", "/v1/recommend-many", recommend_slates),
    Operation("POST", "/v1/recommend-complements", recommend_complements),
    Operation("POST", "/v1/rerank", rerank_items),
    Operation("GET", "/v1/similar", find_similar),
    Operation("POST", "/v1/similar", find_similar),
    Operation("GET", "/v1/trending", list_trending),
    Operation("POST", "/v1/trending", list_trending),
    Operation("GET", "/v1/predict", predict_rating),
    Operation("GET", "/v1/user", get_user),
    Operation("DELETE", "/v1/user", forget_user),
    Operation("GET", "/v1/item", get_item),
    Operation("GET", "/v1/search", search_items),
    Operation("POST", "/v1/vectors", get_vectors),
    Operation("GET", "/v1/diffusion", get_diffusion),
    Operation("GET", "/v1/stats", get_stats),
    Operation("GET", "/v1/workers", list_workers),
    Operation("GET", "/v1/snapshot", download_snapshot),
]
