"""The inputs and outputs of the pipeline's stages. Nothing here outlives a request or an event.

Each type names the stage that writes it; later stages only read it. Per-item scratch carries an
epoch, and is blank unless that is its owner's, so clearing it costs nothing.
"""

from typing import Annotated

from slatestream import limits
from slatestream.jit import (
    Array,
    Float32,
    Int32,
    Matrix,
    RawArray,
    Record,
    Struct,
    UInt32,
    get_dtype,
    kernel,
)
from slatestream.state.memory import allocate_zeros
from slatestream.state.schema.items import ItemRecord
from slatestream.state.schema.learning import RankerLayers
from slatestream.state.schema.sizes import (
    BASIS_SIZE,
    CANDIDATE_LIST_LENGTH,
    FACETS_PER_PROPERTY,
    FEATURE_COUNT,
    LATENT_DIM,
    RANKER_UNIT_COUNT,
    RATING_STATE_DIM,
    RATING_TERM_COUNT,
)
from slatestream.state.user_context import (
    DIRECTION_COUNT,
    CategoryPreference,
    FacetProfile,
    Neighbors,
    NeighborScore,
    Preferences,
    UserContext,
)

MAX_CANDIDATES = limits.MAX_LISTED_ITEMS + 1024
MAX_PICKS = 1 << 14  # of all the slates of one call
BUCKET_COUNT = 128
MAX_BASKET_LINES = 512  # that are read of one basket


class ItemSlot(Record):
    epoch: int
    position: Int32


class ItemPositions(Struct):
    """A map from item rows to their positions in some list."""

    slots: Array[ItemSlot]
    """By item row plus one, so that the key of an empty hash slot has one too."""
    epoch: int


@kernel
def clear_positions(positions: ItemPositions) -> None:
    positions.epoch += 1


@kernel
def get_position(positions: ItemPositions, item: int) -> int:
    """Return the item's position, or -1 if it has none."""
    slot = positions.slots[item + 1]
    return slot.position if slot.epoch == positions.epoch else -1


@kernel
def set_position(positions: ItemPositions, item: int, position: int) -> None:
    slot = positions.slots[item + 1]
    slot.epoch, slot.position = positions.epoch, position


class Eligibility(Struct):
    """What a user and a request rule out. Written by `retrieval.eligibility`."""

    excluded_epochs: Array[int]
    """By item row plus one."""
    is_allowed: Array[bool]
    """By item row, if `is_filtered`."""
    epoch: int
    is_filtered: bool


class Histogram(Record):
    """Of scores, in equal buckets from the best down."""

    counts: Annotated[Array[Int32], BUCKET_COUNT]
    best_score: Float32
    bucket_width: Float32


class Scan(Struct):
    """The eligible items and their retrieval scores. Written by `retrieval.scan`."""

    items: Array[UInt32]
    scores: Array[Float32]
    category_masks: Array[int]
    lifts: Array[Float32]
    """If `has_lifts`, what boosts and the objective add to each log score."""
    has_lifts: bool
    tail_positions: ItemPositions
    count: int
    histogram: Histogram
    bucket_ranks: Annotated[Array[Int32], BUCKET_COUNT]
    """How many items score above each bucket."""
    log_total: Float32
    """Of the exponentiated scores, less the best."""


class Candidate(Record):
    """Each stage from `retrieval.candidates` on fills in the fields under its name."""

    # ranking.features
    features: Annotated[Array[Float32], FEATURE_COUNT]
    """In knots, from 0 to `KNOT_COUNT - 1`."""
    dislike_score: Float32
    stated_score: Float32
    category_score: Float32
    category_draw: Float32
    # retrieval.candidates
    item: UInt32
    sources: Int32
    # ranking.implicit_ranker
    base_score: Float32
    # ranking.ctr_ranker
    score: Float32
    relevance: Float32
    # ranking.complements
    basket_score: Float32
    # ranking.thompson
    exploration: Float32
    is_lifted: bool
    # ranking.objectives
    objective: Float32
    boost: Float32
    # reranking.priors
    novelty: Float32
    # reranking.submodular
    is_pinned: bool
    diversity: Float32
    taste_bonus: Float32
    group_share: Float32
    group_count: Int32
    groups: Annotated[Array[UInt32], limits.MAX_CATEGORIES]


class Candidates(Struct):
    """Written by `retrieval.candidates`. The fields after `count` are its own scratch."""

    records: Array[Candidate]
    positions: ItemPositions
    count: int
    source_items: Array[UInt32]
    source_scores: Array[Float32]
    category_scores: Array[Float32]
    """All 0 between uses."""
    group_weights: Array[Float32]
    top_items: Array[UInt32]
    cluster_center: Annotated[Array[Float32], LATENT_DIM]
    histogram: Histogram


class BasketVote(Record):
    item: Int32
    score: Float32
    share: Float32
    """Of the current anchor's baskets."""
    best_share: Float32
    best_anchor: Int32
    """The held item whose baskets hold it most often."""
    basket_number: Int32
    is_held: bool


class BasketVotes(Struct):
    """What is bought with a request's basket. Written by `retrieval.baskets`."""

    votes: Array[BasketVote]
    positions: ItemPositions
    count: int
    lines: Annotated[Array[Int32], MAX_BASKET_LINES]
    """The positions in `votes` of one basket's items."""
    basket_count: int


class RankerScratch(Record):
    basis: Annotated[Array[Float32], BASIS_SIZE]
    features: Annotated[Array[Float32], FEATURE_COUNT]
    biases: Annotated[Array[Float32], RANKER_UNIT_COUNT]
    unit_weights: Annotated[Array[Float32], RANKER_UNIT_COUNT]
    inputs: Annotated[Matrix[Float32], CANDIDATE_LIST_LENGTH, FEATURE_COUNT]
    activations: Annotated[Matrix[Float32], CANDIDATE_LIST_LENGTH, RANKER_UNIT_COUNT]
    errors: Annotated[Array[Float32], CANDIDATE_LIST_LENGTH]
    error_inputs: Annotated[Matrix[Float32], FEATURE_COUNT, CANDIDATE_LIST_LENGTH]
    unit_errors: Annotated[Matrix[Float32], CANDIDATE_LIST_LENGTH, RANKER_UNIT_COUNT]
    gradients: RankerLayers


class RatingScratch(Record):
    terms: Annotated[Array[Float32], RATING_TERM_COUNT]
    jacobians: Annotated[Matrix[Float32], 2, RATING_STATE_DIM]
    gains: Annotated[Matrix[Float32], 2, RATING_STATE_DIM]
    unknown_item: ItemRecord


class Group(Record):
    """A category, or a cluster of items that have none."""

    weight: Float32
    selected_mass: Float32
    selected_count: Float32


class Selection(Struct):
    """Written by `reranking.submodular`."""

    groups: Array[Group]
    gains: Array[Float32]
    max_gain: Float32
    redundancy_penalty: Float32


class SlateRequest(Record):
    user: int
    time: float
    seed: int
    pick_count: int
    """Written by the pipeline."""


class Pick(Record):
    item: Int32
    candidate: Int32
    probability: float


class Workspace(Struct):
    """One thread's buffers. Only `pipeline`, `updates` and `lookups` take the whole of it."""

    context: UserContext
    eligibility: Eligibility
    scan: Scan
    candidates: Candidates
    basket_votes: BasketVotes
    selection: Selection
    requests: Array[SlateRequest]
    picks: Array[Pick]
    item_categories: Array[Float32]
    """Counts by category: of an impression so far, or of the item that others are compared to."""
    ranker_scratch: RankerScratch
    rating_scratch: RatingScratch


def allocate(element_type: object, length: int) -> RawArray:
    return allocate_zeros(get_dtype(element_type), length)


def create_item_positions(item_capacity: int) -> ItemPositions:
    return ItemPositions(slots=allocate(ItemSlot, item_capacity + 1))


def create_workspace(item_capacity: int, category_capacity: int) -> Workspace:
    scan_capacity = item_capacity + MAX_CANDIDATES
    return Workspace(
        context=UserContext(
            preferences=Preferences(
                categories=allocate(CategoryPreference, category_capacity),
                listed_rows=allocate(UInt32, category_capacity),
            ),
            facet_profile=FacetProfile(
                lifts=allocate(Float32, limits.MAX_PROPERTIES * FACETS_PER_PROPERTY)
            ),
            neighbors=Neighbors(scores=allocate(NeighborScore, item_capacity + 1)),
        ),
        eligibility=Eligibility(
            excluded_epochs=allocate(int, item_capacity + 1),
            is_allowed=allocate(bool, item_capacity + 1),
        ),
        scan=Scan(
            items=allocate(UInt32, scan_capacity),
            scores=allocate(Float32, scan_capacity),
            category_masks=allocate(int, scan_capacity),
            lifts=allocate(Float32, scan_capacity),
            tail_positions=create_item_positions(item_capacity),
        ),
        candidates=Candidates(
            records=allocate(Candidate, MAX_CANDIDATES),
            positions=create_item_positions(item_capacity),
            source_items=allocate(UInt32, scan_capacity),
            source_scores=allocate(Float32, scan_capacity),
            category_scores=allocate(Float32, category_capacity),
            group_weights=allocate(Float32, category_capacity + DIRECTION_COUNT),
            top_items=allocate(UInt32, MAX_CANDIDATES),
        ),
        basket_votes=BasketVotes(
            votes=allocate(BasketVote, item_capacity),
            positions=create_item_positions(item_capacity),
        ),
        selection=Selection(
            groups=allocate(Group, category_capacity + MAX_CANDIDATES),
            gains=allocate(Float32, MAX_CANDIDATES),
        ),
        requests=allocate(SlateRequest, MAX_PICKS),
        picks=allocate(Pick, MAX_PICKS),
        item_categories=allocate(Float32, category_capacity),
    )
