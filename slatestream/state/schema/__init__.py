"""The record of every table. This is the stored format.

A module whose layout changes sets its `LAST_CHANGED_VERSION` to the next format version.
Loading matches fields by name, and gives a new field zeros. Anything else needs a migration.
"""

from slatestream.jit import Record
from slatestream.state.schema import features, items, learning, users

FORMAT_VERSION = max(module.LAST_CHANGED_VERSION for module in (features, items, learning, users))

TABLES: dict[str, type[Record]] = {
    "users": users.UserRecord,
    "forgotten_users": users.ForgottenUser,
    "aliases": users.Alias,
    "attributes": users.AttributeGroup,
    "items": items.ItemRecord,
    "item_embeddings": items.ItemEmbedding,
    "item_contents": items.ItemContent,
    "item_facets": items.ItemFacets,
    "properties": items.PropertyRecord,
    "facets": items.FacetRecord,
    "hidden_items": items.HiddenItem,
    "head_items": items.ItemReference,
    "cooccurrences": items.CooccurringItems,
    "newest_items": items.ItemReference,
    "categories": items.CategoryRecord,
    "coliked_categories": items.ColikedCategories,
    "interaction_log": learning.LogEntry,
    "basket_log": learning.LogEntry,
    "examples": learning.TrainingExample,
    "candidate_lists": learning.CandidateList,
    "pending_impressions": learning.PendingImpression,
    "impression_pages": learning.ImpressionPage,
    "retry_pages": learning.RetryPage,
    "network": learning.NetworkWeights,
    "contexts": learning.ContextWeights,
    "context_crosses": learning.ContextCross,
    "implicit_ranker": learning.ImplicitRanker,
    "rankers": learning.RankerWeights,
    "scenarios": learning.ScenarioCounts,
    "totals": learning.Totals,
}
"""The stored name and the record of each table."""
USER_MAPS: dict[str, type[Record]] = {
    "seen_items": users.SeenItem,
    "shown_items": users.ShownItem,
    "category_affinities": users.CategoryAffinity,
    "clicked_items": users.ClickedItem,
}
"""The entry of each hash map that a user has."""
RECORDS = TABLES | {f"users.{name}": entry for name, entry in USER_MAPS.items()}
FEATURE_AXES = {
    "rankers.ctr_weights": -1,
    "pending_impressions.features": -1,
    "candidate_lists.features": -1,
    "implicit_ranker.feature_means": -1,
    "implicit_ranker.trained.feature_weights": -2,
    "implicit_ranker.averaged.feature_weights": -2,
    "implicit_ranker.squared_gradients.feature_weights": -2,
}
"""The axis of each of these fields that cycles through `features.FEATURES`."""
