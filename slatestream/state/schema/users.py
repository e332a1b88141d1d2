"""Per-user records, which are kept apart from shared ones so that users can be partitioned."""

from typing import Annotated

from slatestream.jit import Array, Float32, Int8, Int32, Record, UInt8, UInt16
from slatestream.limits import MAX_ATTRIBUTES
from slatestream.state.schema.common import ExpiringRow, Gaussian, KalmanState, Row
from slatestream.state.schema.sizes import ATTRIBUTE_ITEM_COUNT, LATENT_DIM, MAX_HISTORY_LENGTH

LAST_CHANGED_VERSION = 2

UNKNOWN_USER_ROW = 0
"""It stays blank, and serves every unknown user."""
RATED, PURCHASED, AWAITS_PURCHASE = 1, 2, 4
"""Flags of a `SeenItem`. The last says that it was clicked, and not bought since."""


class Segment(Record):
    """Where one user's hash map lies in its arena."""

    start: int
    capacity: Int32
    count: Int32


class MapEntry(Record):
    key: Int32
    """The row of an item or category plus one, or 0 in an empty slot."""


class SeenItem(MapEntry):
    """An item that the user has clicked or rated."""

    time: float
    count: Float32
    """Of interactions, or -1 if the last was a dislike."""
    interaction_index: Int32
    """Of the last, among all the user's interactions."""
    session: UInt16
    """The low bits of the user's `session_count` at the last."""
    interval_code: UInt8
    """See `statistics/sessions.py`."""
    flags: UInt8
    """Of `RATED`, `PURCHASED` and `AWAITS_PURCHASE`."""


class ClickedItem(MapEntry):
    """The latest impression of an item that the user clicked, which a purchase is attributed to."""

    time: float
    slate: Int32
    scenario: UInt16


class ShownItem(MapEntry):
    """An item of the user's impressions."""

    time: float
    last_unsampled: int
    """The sequence number of the pair's latest unsampled impression, or 0."""
    short_exposure: Float32
    long_exposure: Float32
    last_pending: Int32
    """The row of the pair's latest pending impression plus one, or 0."""


class CategoryAffinity(MapEntry):
    count: Float32
    """Of clicks, in units of the user's `affinity_scale`."""
    ctr_bias: Gaussian
    rating_bias: Gaussian
    stated_sign: Int8
    """1 for a stated like, and -1 for a stated dislike."""
    is_liked: bool
    """Whether the user's clicks favor it, for diffusion."""


class Interaction(Record):
    """A click or a rating."""

    time: float
    item: Int32
    awaited_slate: Int32
    """The digest of its slate id, while that impression has not arrived."""
    feedback_weight: Float32
    """A click's weight, 1 for a good rating, and 0 for a dislike."""
    rating: Float32
    """As a share of the scale, or -1 for a click."""


class UserRecord(ExpiringRow):
    history: Annotated[Array[Interaction], MAX_HISTORY_LENGTH]
    """A ring, indexed by `interaction_count`."""
    long_term_state: Annotated[Array[Float32], LATENT_DIM]
    """The recurrence over the interactions that have left `history`."""
    rating_state: KalmanState
    seen_items: Segment
    shown_items: Segment
    category_affinities: Segment
    clicked_items: Segment
    interaction_count: int
    session_count: Int32
    session_start_index: Int32
    """`interaction_count` when the latest session began."""
    list_sequences: Annotated[Array[int], 2]
    """Of the user's latest candidate list of each kind, or 0."""
    instant_sequence: int
    """Of the first training example of the user's latest instant, or 0."""
    event_count: int
    unlearned_count: int
    """Events that changed no shared weight."""
    stated_at_interaction: int
    """`interaction_count` when the user last stated likes or dislikes."""
    first_log_sequence: int
    last_log_sequence: int
    last_basket_sequence: int
    last_basket_at: float
    last_active_at: float
    """The time of the click, rating or impression that arrived last."""
    last_rated_at: float
    repeat_count: Float32
    """Of interactions with an item that they liked in an earlier session."""
    daily_event_rate: Float32
    affinity_total: Float32
    affinity_scale: Float32
    """What a click now adds to a category's count. It grows, so that earlier clicks decay."""
    ctr_bias: Gaussian
    attributes: Annotated[Array[Int32], MAX_ATTRIBUTES]
    attribute_count: Int32
    first_alias: Int32
    """Its row in `aliases` plus one, or 0."""
    has_stated: bool


class AttributeGroup(Row):
    """The items chosen most by the users who share an attribute value. Its id is a digest."""

    keys: Annotated[Array[Int32], ATTRIBUTE_ITEM_COUNT]
    weights: Annotated[Array[Float32], ATTRIBUTE_ITEM_COUNT]
    total: Float32
    user_count: Int32


class Alias(Row):
    """Its id was merged into a user's."""

    merged_at: float
    user: Int32
    next_alias: Int32
    """The row of the same user's next one plus one, or 0."""


class ForgottenUser(Row):
    """A tombstone. Its id is a salted digest of the user's."""

    time: float
