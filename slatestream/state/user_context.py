"""The part of a workspace that describes one user at one time. Each type names its writer."""

from typing import Annotated

from slatestream import limits
from slatestream.jit import (
    Array,
    Float32,
    Int8,
    Int32,
    Matrix,
    Record,
    Struct,
    UInt32,
)
from slatestream.state.schema.common import ContextSlots
from slatestream.state.schema.learning import History
from slatestream.state.schema.sizes import (
    ATTRIBUTE_ITEM_COUNT,
    CONTENT_DIM,
    CONTEXT_DIM,
    EMBEDDING_DIM,
    LATENT_DIM,
    MAX_FACETS,
    MAX_HISTORY_LENGTH,
    RANKER_CONTEXT_DIM,
    RECURRENCE_COUNT,
)

MAX_PATHS = 128  # other users' sequences through the items of a history
STEPS_BEFORE, STEPS_AFTER = 12, 8  # that are read on each side of such an item
MAX_OLDER_ITEMS = 256  # slots of a user's map of seen items that stand for all of it
MAX_ANCHORS = 16
DIRECTION_COUNT = 16
_MAX_SAMPLED_ITEMS = MAX_HISTORY_LENGTH + MAX_OLDER_ITEMS + 1
_MAX_VOTED_ITEMS = (
    MAX_PATHS * (STEPS_BEFORE + STEPS_AFTER) + ATTRIBUTE_ITEM_COUNT * limits.MAX_ATTRIBUTES + 1
)


class UserQuery(Record):
    """Written by `embeddings.recurrences`."""

    vector: Annotated[Array[Float32], EMBEDDING_DIM]
    context_shift: Annotated[Array[Float32], EMBEDDING_DIM]
    """The part of `vector` that `embeddings.latent_cross` added."""
    recurrent_states: Annotated[Array[Float32], RECURRENCE_COUNT * LATENT_DIM]
    context: Annotated[Array[Float32], CONTEXT_DIM]
    history_weights: Annotated[Matrix[Float32], RECURRENCE_COUNT, MAX_HISTORY_LENGTH]


class Directions(Record):
    """See `embeddings.directions`."""

    columns: Annotated[Matrix[Float32], LATENT_DIM, DIRECTION_COUNT]
    cosines: Annotated[Array[Float32], DIRECTION_COUNT]


class LongTermState(Record):
    """Written by `embeddings.long_term`."""

    lifetime_state: Annotated[Array[Float32], LATENT_DIM]
    liked_state: Annotated[Array[Float32], LATENT_DIM]
    disliked_state: Annotated[Array[Float32], LATENT_DIM]
    items: Annotated[Array[UInt32], _MAX_SAMPLED_ITEMS]
    """A sample of the user's whole history."""
    weights: Annotated[Array[Float32], _MAX_SAMPLED_ITEMS]
    """How many items each stands for. It is negative for a dislike."""
    ages: Annotated[Array[Float32], _MAX_SAMPLED_ITEMS]
    """In interactions."""
    count: int
    repulsion: Float32
    """The scale of the penalty by `disliked_state`. Written by `preferences.dislikes`."""


class Anchors(Record):
    """Written by `statistics.cooccurrence`."""

    slots: Annotated[Array[UInt32], MAX_ANCHORS]
    recent_weights: Annotated[Array[Float32], MAX_ANCHORS]
    latest_weights: Annotated[Array[Float32], MAX_ANCHORS]
    count: int


class ContentProfile(Record):
    """Written by `embeddings.content`."""

    vector: Annotated[Array[Int8], CONTENT_DIM]
    weighted_sum: Annotated[Array[Float32], CONTENT_DIM]
    squared_norm: Float32
    """0 if the user's items have no vectors."""


class TraitSummary(Record):
    """Of the popularity, rating and age of a history's items. Written by `ranking.features`."""

    means: Annotated[Array[Float32], 3]
    inverse_deviations: Annotated[Array[Float32], 3]


class CategoryPreference(Record):
    """A user's weights for one category. Written by `preferences.dirichlet`."""

    epoch: int
    click_count: Float32
    first_reach: Float32
    reach: Float32
    """What diffusion spreads to it in one step, and in both."""
    global_weight: Float32
    posterior: Float32
    """The Dirichlet posterior mean."""
    spread_posterior: Float32
    """The same, had each click gone to the categories that are liked with its own."""
    diffused: Float32
    """The blend of those two that slates use."""
    ctr_mean: Float32
    """The click ranker's weights for it with this user and context, without its shared one."""
    ctr_draw: Float32
    """An upward Thompson draw around that."""
    stated_sign: Float32
    rating_bias: Float32
    recent_share: Float32
    """The decayed share of the latest items that have it."""
    repulsion: Float32
    """Written by `preferences.dislikes`."""
    slate_weight: Float32
    """Written by `reranking.calibration`."""


class Preferences(Struct):
    """Only the categories that a request meets are listed, so their total number costs nothing."""

    categories: Array[CategoryPreference]
    """By row. An entry is valid if it has this `epoch`."""
    listed_rows: Array[UInt32]
    listed_count: int
    epoch: int
    blank: CategoryPreference
    item_mean: CategoryPreference
    """Over the categories of one item. Its `repulsion` is their highest."""
    seed: int
    context_slots: ContextSlots
    click_total: Float32
    reach_total: Float32
    spread_scale: Float32
    recent_focus: Float32
    """The sum of the cubes of the recent shares."""


class FacetProfile(Struct):
    """Written by `preferences.facets`."""

    lifts: Array[Float32]
    """By facet slot. Only the listed ones are not 0."""
    listed_slots: Annotated[Array[Int32], _MAX_SAMPLED_ITEMS * MAX_FACETS]
    listed_count: int


class NeighborScore(Record):
    epoch: int
    recency: Float32
    """Of the item in the user's history."""
    match_weight: Float32
    """What it says of another sequence that it holds the item too."""
    transition_score: Float32
    knn_score: Float32


class Neighbors(Struct):
    """Written by `retrieval.sequence_knn`."""

    scores: Array[NeighborScore]
    """By item row plus one."""
    epoch: int
    path_count: int
    path_items: Annotated[Matrix[UInt32], STEPS_BEFORE + STEPS_AFTER, MAX_PATHS]
    """Item rows plus one."""
    path_starts: Annotated[Array[UInt32], MAX_PATHS]
    path_cursors: Annotated[Array[UInt32], MAX_PATHS]
    path_anchors: Annotated[Array[UInt32], MAX_PATHS]
    """The index in the user's history of the item that each path goes through."""
    path_weights: Annotated[Array[Float32], MAX_PATHS]
    voted_count: int
    voted_items: Annotated[Array[UInt32], _MAX_VOTED_ITEMS]


class Clusters(Record):
    """Written by `reranking.clusters`."""

    centers: Directions
    shares: Annotated[Array[Float32], DIRECTION_COUNT + 1]
    slate_weights: Annotated[Array[Float32], DIRECTION_COUNT + 1]
    """Written by `reranking.calibration`."""
    count: int


class UserContext(Struct):
    """All that is known of a user at `time`. Written by `pipeline.build_user_context`."""

    query: UserQuery
    history: History
    long_term: LongTermState
    anchors: Anchors
    directions: Directions
    attention_weights: Annotated[Array[Float32], DIRECTION_COUNT]
    request_features: Annotated[Array[Float32], RANKER_CONTEXT_DIM]
    session: int
    """The number of the session that the request belongs to."""
    content_profile: ContentProfile
    traits: TraitSummary
    preferences: Preferences
    facet_profile: FacetProfile
    clusters: Clusters
    """Written for a request alone, by `reranking.calibration`."""
    neighbors: Neighbors
    allows_repeats: bool
    time: float
    seed: int
    """Of this request's random draws."""
