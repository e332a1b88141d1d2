"""The schemas of the requests, and of the responses that the engine has no type for."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from slatestream import limits
from slatestream.config import Boost, Objective, Pin, RankingWeight, ScenarioName
from slatestream.events import Categories, Context, Id, Time
from slatestream.server.reports import Status

MAX_USERS = 1_000

SlateSize = Annotated[int, Meta(ge=1, le=limits.MAX_K, description="How many items to return.")]
RequestSize = Annotated[
    int, Meta(ge=1, le=limits.MAX_K, description="How many items: 10, or the scenario's `k`.")
]
Filter = Annotated[dict[str, Any], Meta(description="A MongoDB-style filter on item properties.")]
Boosts = Annotated[list[Boost], Meta(max_length=limits.MAX_BOOSTS)]
Pins = Annotated[list[Pin], Meta(max_length=limits.MAX_PINS)]
Caps = Annotated[
    dict[Id, Annotated[int, Meta(ge=1, le=2**31 - 1)]],
    Meta(max_length=limits.MAX_CAPS, description="The most items per value of each property."),
]
ItemIds = Annotated[list[Id], Meta(max_length=limits.MAX_LISTED_ITEMS)]
Cursor = Annotated[str, Meta(description="The cursor of the previous page.")]


JSON_PARAMETERS = ("filter", "boosts", "pins", "max_per", "context")
"""The parameters whose value in a query string is JSON text."""


class Query(Struct, kw_only=True, forbid_unknown_fields=True):
    """A request with no parameters, and the base class of all requests."""


class _FilterOptions(Query, kw_only=True):
    exclude: Annotated[ItemIds, Meta(description="Items to exclude.")] = []
    categories: Annotated[
        Categories, Meta(description="Return only items in these categories.")
    ] = []
    filter: Filter | None = None
    boosts: Boosts | None = None
    pins: Pins | None = None
    max_per: Caps | None = None
    objective: Objective | None = None
    repeats: Annotated[bool, Meta(description="Allow items that the user has seen.")] | None = None
    context: Context | None = None
    scenario: ScenarioName | None = None


class _PageOptions(_FilterOptions, kw_only=True):
    k: RequestSize | None = None
    user: Annotated[Id, Meta(description="Exclude the items this user has seen.")] | None = None
    after: Cursor | None = None


class _RankingOptions(_FilterOptions, kw_only=True):
    time: Time | None = None
    diversity: RankingWeight | None = None
    exploration: RankingWeight | None = None
    novelty: RankingWeight | None = None


class _UserOptions(_RankingOptions, kw_only=True):
    user: Annotated[Id, Meta(description="Omit it for an anonymous visitor.")] | None = None
    after: Cursor | None = None
    history: Annotated[ItemIds, Meta(description="Items just clicked, oldest first.")] = []
    explain: Annotated[bool, Meta(description="Give a reason for each item.")] = False


class RecommendQuery(_UserOptions, kw_only=True):
    """A request for a slate."""

    k: RequestSize | None = None


class RecommendManyQuery(_RankingOptions, kw_only=True):
    """A request for a slate for each of these users."""

    users: Annotated[list[Id], Meta(max_length=MAX_USERS)]
    k: RequestSize | None = None


class ComplementsQuery(_UserOptions, kw_only=True):
    """A request for what is bought together with `items`: one product, or a basket."""

    items: ItemIds
    k: RequestSize | None = None


class RerankQuery(_UserOptions, kw_only=True):
    """A request to rank your own candidates."""

    items: ItemIds
    k: SlateSize | None = None


class TrendingQuery(_PageOptions, kw_only=True):
    """A request for the items that are popular now."""


class SimilarQuery(_PageOptions, kw_only=True):
    """A request for the items similar to `item`."""

    item: Id


class UserQuery(Query, kw_only=True):
    """A request about one user."""

    user: Id


class ItemQuery(Query, kw_only=True):
    """A request about one item."""

    item: Id


class PredictQuery(Query, kw_only=True):
    """A request for a user's predicted rating of an item."""

    user: Id
    item: Id


class SearchQuery(Query, kw_only=True):
    """A search of titles."""

    text: Annotated[str, Meta(max_length=limits.MAX_TITLE_LENGTH)]
    k: SlateSize = 20


class VectorsQuery(Query, kw_only=True):
    """A request for the embeddings of `items`."""

    items: Annotated[list[Id], Meta(max_length=limits.MAX_K)]


class Accepted(Struct, omit_defaults=True):
    """The events are durable. A retry is accepted, and then not applied again."""

    accepted: int
    ignored: int = 0
    """Events of a type that means `ignore`, which are not among the accepted."""


class Prediction(Struct):
    """The rating that a user is expected to give."""

    rating: float


class Diffusion(Struct):
    """The category diffusion matrix."""

    categories: list[str]
    matrix: list[list[float]]


class Vectors(Struct):
    """Each item's unit-length embedding, or zeros if it is unknown."""

    vectors: list[list[float]]


class Liveness(Struct):
    """The health status. `degraded` is an outage that the server tolerates."""

    status: Status
    problems: list[str]
