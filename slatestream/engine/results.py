"""What a `Recommender` returns. All of it converts to JSON with msgspec."""

from typing import Any

from msgspec import Struct


class Reason(Struct, frozen=True):
    """Why an item holds its position. `gain` is the sum of its six terms."""

    item: str
    relevance: float
    """The log of the probability that the ranker gives the item."""
    exploration: float
    """What the Thompson draw added to that."""
    novelty: float
    diversity: float
    """What the item added to the submodular term when it was picked."""
    gain: float
    signals: dict[str, float]
    """Each feature's share of the ranker's probit score, against the average candidate."""
    sources: list[str]
    """The candidate sources that proposed the item."""
    because: list[str]
    """The user's recent items that lead to this one most strongly."""
    explored: bool
    """Whether the item would be missing from this slate without the Thompson draw."""
    summary: str
    objective: float = 0.0
    """The weighted log of the purchases or the revenue that a click is expected to bring."""
    boost: float = 0.0
    """The log of the product of the boosts."""
    pinned: bool = False


class Slate(Struct, frozen=True):
    """Items in the order to show them."""

    id: str
    """Send it back in the `impression` event, and with clicks."""
    items: list[str]
    scores: list[float]
    """The ranker's probability for each item, before diversity, exploration and novelty."""
    cursor: str
    """Pass it as `after` to get the next page."""
    reasons: list[Reason] | None = None


class Attribution(Struct, frozen=True):
    """An item of an impression that was labeled as clicked, or that a purchase is attributed to."""

    user: str
    item: str
    slate_digest: int
    """`events.digest_slate` of the impression's slate id."""
    time: float
    """The time of the impression."""
    purchase_value: float | None = None
    """None for a click. A purchase that has no value has 0."""


class Interaction(Struct, frozen=True):
    """A click, or a rating if it has a `value`."""

    item: str
    time: float
    value: float | None


class UserView(Struct, frozen=True):
    """What is known of a user."""

    user: str
    events: int
    history: list[Interaction]
    """The latest clicks and ratings, newest first."""
    preferences: dict[str, float]
    """The Dirichlet posterior mean over categories."""
    diffused: dict[str, float]
    """The same after click diffusion."""
    likes: list[str]
    dislikes: list[str]
    aliases: list[str]
    """The ids that were merged into `user`."""


class ItemView(Struct, frozen=True):
    """What is known of an item."""

    item: str
    title: str
    categories: list[str]
    hidden: bool
    first_seen: float
    clicks: int
    """Clicks, purchases and ratings, ever."""
    recent_clicks: float
    """The same, decayed over the last thousand or so of all clicks and ratings."""
    shown: int
    appeal: float
    """The posterior mean of the item's own probit weight."""
    appeal_deviation: float
    rating: float | None
    """The expected rating from an unknown user, if the item was ever rated."""
    properties: dict[str, Any]
    purchases: int
    conversion: float
    """The expected purchases for each click."""
    purchase_value: float
    """The expected value of one."""


class CalibrationBin(Struct, frozen=True):
    """Labelled examples in one range of predicted probability."""

    count: float
    predicted: float
    """The sum of the probabilities, each predicted before its label was learned."""
    observed: float
    """The sum of the labels."""


class ScenarioStats(Struct, frozen=True):
    """Totals of the impressions of one scenario's slates, and of what they led to."""

    impressions: int
    shown: int
    clicks: int
    purchases: int
    revenue: float


class Stats(Struct, frozen=True):
    """Totals since the first event. Subtract two of them to get the counts of a span."""

    events: int
    """Events applied, of every type."""
    dropped: dict[str, int]
    """Events that were not applied, by reason."""
    unlearned: dict[str, int]
    """Events that were applied and counted, but trained no shared weight, by reason."""
    unlearned_by_user: dict[str, int]
    """The users with the most such events as a bot or on a repeated item."""
    repeats: bool
    """Whether slates may now hold an item that their user has clicked or rated."""
    clicks: int
    purchases: int
    revenue: float
    attributed_purchases: int
    """Those within `purchase_window` of their slate."""
    attributed_revenue: float
    ratings: int
    impressions: int
    scenarios: dict[str, ScenarioStats]
    users: int
    items: int
    hidden: int
    categories: int
    properties: dict[str, str]
    """What each property holds: "numbers", "text", "booleans", or "nothing" yet."""
    vector_length: int
    """The length of the items' vectors, or 0 while there are none."""
    time: float
    """The watermark: the event time that the stream has reached."""
    training_steps: int
    shown_by_position: list[int]
    """The last entry holds all later positions too."""
    clicked_by_position: list[int]
    click_calibration: list[CalibrationBin]
    """The calibration of the ranker that learns from impressions."""
    choice_calibration: list[CalibrationBin]
    """The calibration of the ranker that learns from clicks against sampled negatives."""
    rating_squared_error: float
    """Summed over `ratings`, each predicted before it was learned."""
