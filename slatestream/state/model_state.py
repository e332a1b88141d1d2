"""All that the engine has learned, as kernels see it."""

from slatestream.jit import Array, Int8, Int32, Record, Ref, Struct, entry
from slatestream.state.schema.items import (
    CategoryRecord,
    ColikedCategories,
    CooccurringItems,
    FacetRecord,
    ItemContent,
    ItemEmbedding,
    ItemFacets,
    ItemRecord,
    ItemReference,
    PropertyRecord,
)
from slatestream.state.schema.learning import (
    CandidateList,
    ContextCross,
    ContextWeights,
    ImplicitRanker,
    ImpressionPage,
    LogEntry,
    NetworkWeights,
    PendingImpression,
    RankerWeights,
    ScenarioCounts,
    Totals,
    TrainingExample,
)
from slatestream.state.schema.users import (
    AttributeGroup,
    CategoryAffinity,
    ClickedItem,
    SeenItem,
    ShownItem,
    UserRecord,
)

LEARNED_REPEATS = -1


class KernelSettings(Record):
    """The `Settings` that kernels read."""

    seed: int
    rating_scale: float
    join_window: float
    purchase_window: float
    diffusion: float
    effort: float
    prior_kind: Int32
    repeats: Int8
    """0, 1 or `LEARNED_REPEATS`."""
    has_adaptive_weights: bool
    has_personal_weights: bool


class ModelState(Struct):
    """Each field but the last two is the stored table, or the arena, of that name."""

    users: Array[UserRecord]
    seen_items: Array[SeenItem]
    shown_items: Array[ShownItem]
    category_affinities: Array[CategoryAffinity]
    clicked_items: Array[ClickedItem]
    attributes: Array[AttributeGroup]
    items: Array[ItemRecord]
    item_embeddings: Array[ItemEmbedding]
    item_contents: Array[ItemContent]
    item_facets: Array[ItemFacets]
    properties: Array[PropertyRecord]
    facets: Array[FacetRecord]
    head_items: Array[ItemReference]
    cooccurrences: Array[CooccurringItems]
    newest_items: Array[ItemReference]
    categories: Array[CategoryRecord]
    coliked_categories: Array[ColikedCategories]
    interaction_log: Array[LogEntry]
    basket_log: Array[LogEntry]
    examples: Array[TrainingExample]
    candidate_lists: Array[CandidateList]
    pending_impressions: Array[PendingImpression]
    impression_pages: Array[ImpressionPage]
    contexts: Array[ContextWeights]
    context_crosses: Array[ContextCross]
    scenarios: Array[ScenarioCounts]
    network: Ref[NetworkWeights]
    implicit_ranker: Ref[ImplicitRanker]
    rankers: Ref[RankerWeights]
    totals: Ref[Totals]
    settings: Ref[KernelSettings]
    is_index_stale: Array[bool]
    """For each item, whether the search index lacks its current code."""


@entry
def count_map_entries(state: ModelState, user_rows: Array[int]) -> tuple[int, int, int, int]:
    """Count the entries that these users have in each of their hash maps."""
    seen_count = shown_count = affinity_count = clicked_count = 0
    for row in user_rows:
        user = state.users[row]
        seen_count += user.seen_items.count
        shown_count += user.shown_items.count
        affinity_count += user.category_affinities.count
        clicked_count += user.clicked_items.count
    return seen_count, shown_count, affinity_count, clicked_count
