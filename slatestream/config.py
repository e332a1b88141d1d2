"""The engine's settings, each with its one default."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from slatestream import limits
from slatestream.errors import InputError
from slatestream.events import Context, Id
from slatestream.filters import parse_filter

RankingWeight = Annotated[float, Meta(ge=0, le=limits.MAX_RANKING_WEIGHT)]
Duration = Annotated[float, Meta(gt=0, le=1e9)]
Prior = Literal[
    "indegree", "pagerank", "katz", "eigenvector", "hits", "closeness", "uniform", "complement"
]
CategoryWeights = Literal["fixed", "global", "personal"]
Objective = Literal["click", "purchase", "revenue"]
ScenarioName = Annotated[str, Meta(pattern=r"^[\w.-]{1,64}$")]


class _Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Boost(_Options, frozen=True):
    """Multiplies the score of the items that pass `filter` by `factor`, and by their `property`."""

    filter: dict[str, Any] | None = None
    factor: Annotated[float, Meta(ge=0, le=limits.MAX_BOOST_FACTOR)] | None = None
    property: Id | None = None

    def __post_init__(self) -> None:
        if self.property is None and (self.filter is None or self.factor is None):
            raise InputError("a boost needs a `filter` and a `factor`, or a `property`")
        parse_filter(self.filter or {})


class Pin(_Options, frozen=True):
    """Holds an item at a position, which counts from 0 over all pages."""

    item: Id | int
    position: Annotated[int, Meta(ge=0, lt=limits.MAX_LISTED_ITEMS)]


class Rules(_Options, frozen=True):
    """What a request or a scenario asks of a slate's items."""

    filter: dict[str, Any] | None = None
    """Only items that pass this MongoDB-style filter are eligible."""
    boosts: Annotated[list[Boost], Meta(max_length=limits.MAX_BOOSTS)] | None = None
    """Factors on the scores of some items."""
    pins: Annotated[list[Pin], Meta(max_length=limits.MAX_PINS)] | None = None
    """Items that hold fixed positions, if they are eligible."""
    max_per: (
        Annotated[
            dict[Id, Annotated[int, Meta(ge=1, le=2**31 - 1)]], Meta(max_length=limits.MAX_CAPS)
        ]
        | None
    ) = None
    """The most items of a slate that may share a value of each property."""
    objective: Objective | None = None
    """What to maximize: clicks, which is the default, purchases or revenue."""
    repeats: bool | None = None
    """Whether the user may be offered an item again. The default is the engine's setting."""
    context: Context | None = None
    """Where the slate is shown, such as the device, store or page."""

    def __post_init__(self) -> None:
        for field in ("item", "position") if self.pins else ():
            values = [str(getattr(pin, field)) for pin in self.pins or ()]
            if repeated := next((value for value in values if values.count(value) > 1), None):
                raise InputError(f"pins: two have the {field} {repeated}")


class Scenario(Rules, frozen=True):
    """A named set of request options, for one row of a site."""

    k: Annotated[int, Meta(ge=1, le=limits.MAX_K)] | None = None
    diversity: RankingWeight | None = None
    exploration: RankingWeight | None = None
    novelty: RankingWeight | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_filter(self.filter or {})
        msgspec.json.encode(self)  # it is saved with the state, so a NumPy number is refused now


class Settings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What `Recommender` takes as keyword arguments."""

    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0
    """The same seed and events give the same state and slates."""
    repeats: bool | None = None
    """Whether a user may be offered an item again. By default, that is learned from the events."""
    diversity: RankingWeight = 1.0
    """The weight of the submodular term, which calibrates a slate to the user's categories."""
    exploration: RankingWeight = 0.25
    """The size of the Thompson draw, as a share of the posterior deviation."""
    novelty: RankingWeight = 0.02
    """How far popularity is replaced by `prior`: 0 is not at all, and 1 is wholly."""
    prior: Prior = "uniform"
    """The item prior that `novelty` moves towards."""
    category_weights: CategoryWeights = "personal"
    """Whether category weights are equal, learned from all users, or each user's posterior."""
    diffusion: Annotated[float, Meta(ge=0, le=1)] = 0.3
    """The share of a user's preferences that spreads to categories liked by the same people."""
    rating_scale: Annotated[float, Meta(gt=0, le=1e6)] = 5.0
    """The highest rating. Two fifths of it or less is a dislike."""
    join_window: Duration = 1800.0
    """Seconds of event time for which an impression waits for its clicks."""
    purchase_window: Duration = 604_800.0
    """Seconds of event time after an impression in which a purchase is attributed to it."""
    retry_window: Duration = 3600.0
    """Seconds of event time for which a retry of an event is recognized, at least."""
    effort: Annotated[float, Meta(ge=0.01, le=4)] = 1.0
    """Training per event, relative to the default. Less is faster, and less accurate."""
    user_expiry: Duration | None = None
    """Seconds of event time after which a user with no event is forgotten."""
    item_expiry: Duration | None = None
    """Seconds of event time after which an item with no event is removed. Hidden stays hidden."""
    text_model: str | None = None
    """A sentence-transformers model, by hub name or directory, for titles and descriptions."""
    scenarios: Annotated[dict[ScenarioName, Scenario], Meta(max_length=limits.MAX_SCENARIOS)] = {}
    """Named sets of request options, one for each row of a site. They have no flag."""


def parse_settings(values: dict[str, Any]) -> Settings:
    """Validate settings; an unknown name is an error."""
    try:
        return msgspec.convert(values, Settings)
    except msgspec.ValidationError as error:
        raise InputError(f"invalid setting: {str(error).replace('$.', '')}") from None
