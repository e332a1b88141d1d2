"""Records of items and categories."""

from typing import Annotated, Any

from slatestream.jit import (
    Array,
    Float32,
    Int8,
    Int32,
    Record,
    UInt8,
    UInt16,
    UInt32,
    register_jitable,
)
from slatestream.limits import MAX_CATEGORIES
from slatestream.state.schema.common import ExpiringRow, Gaussian, KalmanState, Ratio, Row
from slatestream.state.schema.sizes import (
    CATEGORY_MASK_BITS,
    COLIKED_CATEGORY_COUNT,
    CONTENT_DIM,
    COOCCURRING_ITEM_COUNT,
    EMBEDDING_DIM,
    HORIZON_COUNT,
    LATENT_DIM,
    MAX_FACETS,
)

LAST_CHANGED_VERSION = 2

TOMBSTONED, PURGING = 1, 2
"""An expired item waits for a round of purging, and is then in one."""


@register_jitable
def get_category_bits(row: Any) -> Any:
    """Return the two bits of a category's row, or of an array of rows. The first rows have one."""
    return (
        1 << row % CATEGORY_MASK_BITS | 1 << (row + row // CATEGORY_MASK_BITS) % CATEGORY_MASK_BITS
    )


class ItemEmbedding(Row):
    """What a scan reads of an item, in five cache lines."""

    vector: Annotated[Array[Float32], EMBEDDING_DIM]
    """The learned state, and then the traits."""
    code: Annotated[Array[UInt8], EMBEDDING_DIM // 2]
    """`vector` at four bits a value, for approximate search."""
    squared_gradient: Float32
    weight_scale: Float32
    """The factor that turns the state back into the weights that are trained."""
    norm: Float32
    """Of the state."""
    head_slot: UInt16
    """Its index in `head_items` and `cooccurrences`, if `is_in_head`."""
    is_hidden: bool
    is_in_head: bool
    category_mask: int
    """A Bloom filter of its categories: the union of their `get_category_bits`."""
    padding: Annotated[Array[UInt8], 7]


class ItemRecord(ExpiringRow):
    log_counts: Annotated[Array[float], HORIZON_COUNT]
    """For each horizon, log(decayed count) + activity / horizon."""
    returning_log_count: float
    """The same for the interactions after a user's first session."""
    basket_log_counts: Annotated[Array[float], 2]
    """The same for its lines in baskets, over two horizons. Both are 0 until it has one."""
    first_seen_at: float
    last_clicked_at: float
    refreshed_at: float
    weighted_count: float
    """Of interactions, each by its weight and its user's influence."""
    last_log_sequence: int
    last_basket_sequence: int
    click_count: int
    """Of clicks and ratings."""
    purchase_count: int
    rating_count: int
    shown_count: int
    exposure_count: int
    """`shown_count` without bots."""
    ctr_bias: Gaussian
    conversion: Ratio
    """Purchases over clicks."""
    purchase_value: Ratio
    quantity: Ratio
    """The mean of a purchase's value over the price at that time."""
    price: Float32
    """The `price` property, or 0."""
    static_ctr_score: Float32
    """What its own features and its categories' shared biases add to its click score."""
    log_prior_ratio: Float32
    """log(centrality / indegree), under a centrality prior."""
    rating_bias: Float32
    """In stars."""
    release_year: Float32
    repeat_count: Float32
    """The part of `weighted_count` from users who liked it in an earlier session."""
    first_word_digest: Int32
    category_count: Int32
    categories: Annotated[Array[Int32], MAX_CATEGORIES]
    audience_state: Annotated[Array[Float32], LATENT_DIM]
    """The moving average of the states of the users who chose it."""
    rating_state: KalmanState
    is_initialized: bool
    tombstone_stage: UInt8
    """0, `TOMBSTONED` or `PURGING`. Its id is gone, but other tables may point to the row."""
    has_own_vector: bool


class ItemContent(Row):
    vector: Annotated[Array[Int8], CONTENT_DIM]
    is_present: bool


class Facet(Record):
    """One value of an item's property, or one range of a number."""

    slot: UInt32
    """Its row in `facets`."""
    share: Float32
    """1 over the number of the item's facets from the same property."""


class ItemFacets(Row):
    count: Int32
    facets: Annotated[Array[Facet], MAX_FACETS]


class FacetRecord(Row):
    """Each property has `FACETS_PER_PROPERTY` of these rows, in the order of `properties`."""

    click_weight: float
    conversion: Ratio
    mean_state: Annotated[Array[Float32], LATENT_DIM]


class PropertyRecord(Row):
    """Its id is the property's name."""

    click_weight: float
    """Of interactions with items that have it."""
    loyalty: Ratio
    """The share of choices that a user's earlier values of it explain."""
    kind: UInt8
    """An index in `properties.KIND_NAMES`, or 0 while only empty lists were given."""


class ItemReference(Row):
    item: UInt32


class CooccurringItems(Row):
    """For the item of one head slot, the items that are chosen close to it most."""

    keys: Annotated[Array[Int32], COOCCURRING_ITEM_COUNT]
    weights: Annotated[Array[Float32], COOCCURRING_ITEM_COUNT]
    total: Float32


class HiddenItem(Row):
    """Its id is that of a hidden item that has expired."""


class CategoryRecord(Row):
    click_weight: float
    """Of interactions with its items."""
    view_count: float
    """Of shown items that the click ranker has learned from."""
    viewed_click_count: float
    liker_count: Float32
    ctr_bias: Gaussian
    conversion: Ratio
    mean_state: Annotated[Array[Float32], LATENT_DIM]
    statement_count: Int32
    """Of users who state a like or dislike of it."""
    has_items: bool
    """Until it has, only those users see its name."""


class ColikedCategories(Row):
    """For one category, the number of users who also like each of the others."""

    keys: Annotated[Array[Int32], COLIKED_CATEGORY_COUNT]
    weights: Annotated[Array[Float32], COLIKED_CATEGORY_COUNT]
    total: Float32
