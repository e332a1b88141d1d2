"""Records of the shared weights, of the buffers that feed them, and of the stream's totals."""

from typing import Annotated

from slatestream.jit import Array, Float32, Int8, Int32, Matrix, Record, UInt8, UInt16, UInt32
from slatestream.state.schema.common import ContextSlots, Gaussian, Ratio, Row
from slatestream.state.schema.sizes import (
    BASIS_SIZE,
    CALIBRATION_BIN_COUNT,
    CANDIDATE_LIST_LENGTH,
    CLOCK_QUORUM,
    EMBEDDING_DIM,
    FEATURE_COUNT,
    IMPRESSION_PAGE_SIZE,
    LATENT_DIM,
    MAX_HISTORY_LENGTH,
    NETWORK_SIZE,
    POSITION_COUNT,
    RANKER_CONTEXT_DIM,
    RANKER_UNIT_COUNT,
    RATING_TERM_COUNT,
    RECENT_ITEM_COUNT,
    REPORTED_USER_COUNT,
    RETRY_PAGE_SIZE,
)

LAST_CHANGED_VERSION = 2

DROP_REASONS = ("retry", "forgotten")
UNLEARNED_REASONS = ("bot", "repeated_item", "unsampled_impression")


class LogEntry(Row):
    """An interaction or a basket's line. Row 0 stays blank, and a link to it ends a chain."""

    item_key: UInt32
    """The item's row plus one."""
    previous: UInt32
    """The row of the same user's previous entry."""
    next: UInt32
    previous_of_item: UInt32
    sequence_id: UInt32
    """The same in all of one user's entries or, in the basket log, of one basket's."""


class History(Record):
    """A user's interactions as they stand at one time."""

    items: Annotated[Array[UInt32], MAX_HISTORY_LENGTH]
    """`length` liked items, newest first; and from the end, the disliked ones."""
    ages: Annotated[Array[Float32], MAX_HISTORY_LENGTH]
    feedback_weights: Annotated[Array[Float32], MAX_HISTORY_LENGTH]
    """Negative for a dislike."""
    long_term_state: Annotated[Array[Float32], LATENT_DIM]
    length: Int32
    interaction_count: Int32
    gap: Float32
    """Seconds since the last interaction."""


class TrainingExample(History, Row):
    """A history, and the item that its user chose next."""

    time: float
    user: Int32
    target: Int32
    weight: Float32
    context_slots: ContextSlots


class CandidateList(Row):
    """The best candidates of a request, and which of them the user went on to choose."""

    time: float
    context: Annotated[Array[Float32], RANKER_CONTEXT_DIM]
    items: Annotated[Array[Int32], CANDIDATE_LIST_LENGTH]
    labels: Annotated[Array[Float32], CANDIDATE_LIST_LENGTH]
    features: Annotated[Matrix[UInt8], CANDIDATE_LIST_LENGTH, FEATURE_COUNT]
    user: Int32
    count: Int32
    interaction_count: Int32
    """The user's, at the request."""
    step_count: Int32
    """Of the training steps that it has served."""
    has_label: bool


class ItemImpression(Record):
    """One item of an impression, or a click that arrived before its impression."""

    time: float
    slate: Int32
    position: Int8
    """Negative for such a click; see `ranking/join.py`."""
    is_clicked: bool
    """A good rating counts too."""
    scenario: UInt16
    """Its row in `scenarios`, or 0."""


class PendingImpression(Row):
    """A sampled item impression with its features, which waits for its label."""

    impression: ItemImpression
    opened_at: float
    """On the join clock's `elapsed`."""
    user: Int32
    item: Int32
    previous: Int32
    """The row of the pair's previous one, or -1."""
    base_score: Float32
    is_open: bool
    context_slots: ContextSlots
    features: Annotated[Array[UInt8], FEATURE_COUNT]


class ImpressionPage(Row):
    """Item impressions that were not sampled, kept so that their clicks are counted."""

    impressions: Annotated[Array[ItemImpression], IMPRESSION_PAGE_SIZE]
    previous_distances: Annotated[Array[UInt32], IMPRESSION_PAGE_SIZE]
    """How many sequence numbers back each pair's previous one lies, or 0."""


class RetryPage(Row):
    digests: Annotated[Matrix[int], 2, RETRY_PAGE_SIZE]
    """Of each event, and of its id."""
    owners: Annotated[Array[int], RETRY_PAGE_SIZE]
    """A digest of each event's user."""
    sequence: int
    closed_at: float
    """On the watermark's `elapsed`."""
    count: Int32


class NetworkWeights(Row):
    """The projection's parameters, and AdamW's moments."""

    parameters: Annotated[Array[Float32], NETWORK_SIZE]
    first_moment: Annotated[Array[Float32], NETWORK_SIZE]
    second_moment: Annotated[Array[Float32], NETWORK_SIZE]


class ContextWeights(Row):
    """What one value of a context does to a query. See `embeddings/latent_cross.py`."""

    gates: Annotated[Array[Float32], EMBEDDING_DIM]
    biases: Annotated[Array[Float32], EMBEDDING_DIM]
    squared_gradients: Annotated[Array[Float32], 2]


class ContextCross(Row):
    """The click ranker's weight for a category in a context."""

    ctr_bias: Gaussian


class ScenarioCounts(Row):
    """Its id is the scenario's name."""

    impression_count: int
    shown_count: int
    click_count: int
    purchase_count: int
    revenue: float


class RankerLayers(Record):
    feature_weights: Annotated[Matrix[Float32], FEATURE_COUNT, RANKER_UNIT_COUNT]
    context_weights: Annotated[Matrix[Float32], RANKER_CONTEXT_DIM, RANKER_UNIT_COUNT]
    output_weights: Annotated[Matrix[Float32], 1, RANKER_UNIT_COUNT]


class ImplicitRanker(Row):
    trained: RankerLayers
    averaged: RankerLayers
    """The moving average of `trained`, which scores the slates."""
    squared_gradients: RankerLayers
    feature_means: Annotated[Array[Float32], FEATURE_COUNT]
    step_count: int
    drift_step: int
    """The step at which `averaged` last started again."""


class RankerWeights(Row):
    ctr_weights: Annotated[Array[Gaussian], BASIS_SIZE]
    position_biases: Annotated[Array[Gaussian], POSITION_COUNT]
    base_score_weight: Gaussian
    """The click ranker's weight on the implicit ranker's score."""
    intercept: Gaussian
    rating_weights: Annotated[Array[Float32], RATING_TERM_COUNT]


class Clock(Record):
    """See `state/watermark.py`."""

    time: float
    elapsed: float
    """The sum of its forward moves."""
    mean_gap: float
    votes: Annotated[Array[float], CLOCK_QUORUM]
    """The times of the events that ask for a jump."""
    event_count: int
    confirmation_count: int
    user_run: int
    """Consecutive events of `last_user`."""
    last_user: Int32
    vote_count: Int32


class CategoryTotals(Record):
    """Sums over all categories, which `preferences.dirichlet` refreshes every few events."""

    credit: int
    weight_total: float
    like_total: float
    unreached_total: float
    """Of each global weight times the lift of a category that no click has spread to."""
    weighting: Int8


class Totals(Row):
    """Counters and cursors, grouped by the stage that writes them."""

    # Ingestion
    watermark: Clock
    event_count: int
    click_count: int
    """With the purchases."""
    rating_count: int
    impression_count: int
    dropped_counts: Annotated[Array[int], len(DROP_REASONS)]
    unlearned_counts: Annotated[Array[int], len(UNLEARNED_REASONS)]
    reported_users: Annotated[Array[Int32], REPORTED_USER_COUNT]
    category_count: int
    """Rows in use."""
    vector_length: int
    has_properties: bool
    tombstone_salt: Annotated[Array[UInt8], 16]
    has_bare_ids: bool
    """Format version 1 left digests of event ids, without their events."""
    bare_ids_time: float
    # Stream statistics
    activity: float
    """Interactions, each by its influence. Trends decay by this, and not by time."""
    returning_activity: float
    """The part of `activity` after each user's first session."""
    item_count: int
    """Rows in use."""
    initialized_item_count: int
    head_cursor: int
    max_weighted_count: float
    recent_items: Annotated[Array[Int32], RECENT_ITEM_COUNT]
    category_click_weight: float
    category_totals: CategoryTotals
    interaction_mass: float
    repeat_mass: float
    """The decayed count of interactions that returned to an item, beside that of all."""
    users_repeat: bool
    log_sequence: int
    basket_sequence: int
    # Purchases
    purchase_count: int
    revenue: float
    attributed_purchase_count: int
    attributed_revenue: float
    conversion: Ratio
    log_purchase_value: Ratio
    log_quantity: Ratio
    # Training of the embeddings
    example_credit: float
    example_count: int
    trained_example_count: int
    training_step_count: int
    oldest_untrained_at: float
    refresh_cursor: int
    encoding_count: int
    prior_due_step: int
    # Rankers
    candidate_list_credits: Annotated[Array[float], 2]
    candidate_list_counts: Annotated[Array[int], 2]
    implicit_losses: Annotated[Array[float], 2]
    """A fast and a slow moving average of the loss on lists that are not yet trained on."""
    implicit_calibration: Annotated[Matrix[float], CALIBRATION_BIN_COUNT, 3]
    ctr_calibration: Annotated[Matrix[float], CALIBRATION_BIN_COUNT, 3]
    rating_squared_error: float
    # The join
    join_clock: Clock
    """It also follows a long backfill of impressions."""
    late_impression_run: int
    opened_count: int
    closed_count: int
    sampling_debt: float
    """Pending impressions opened beyond the rate that their ring can sustain."""
    sampling_debt_at: float
    unsampled_sequence: int
    shown_by_position: Annotated[Array[int], POSITION_COUNT]
    clicked_by_position: Annotated[Array[int], POSITION_COUNT]
    # Expiry
    expired_at: float
    """The watermark's `elapsed` at the last check."""
    expired_at_time: float
    """The same, as an event time."""
    sweep_count: int
    """In this round of purging."""
    remaining_sweep_count: int
    purging_item_count: int
