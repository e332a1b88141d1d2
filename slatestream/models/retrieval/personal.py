"""Candidates from a user's whole history: the items to choose again, and their favorite tastes.

Each function lists items in `candidates.source_items`, scores them in `source_scores`, and returns
how many there are.
"""

from typing import NamedTuple

from slatestream.jit import kernel
from slatestream.models.numerics import dot, fast_log
from slatestream.models.retrieval.eligibility import is_eligible
from slatestream.models.statistics import sessions, trends
from slatestream.state import hash_map
from slatestream.state.model_state import ModelState
from slatestream.state.schema.items import get_category_bits
from slatestream.state.schema.sizes import CATEGORY_MASK_BITS, LATENT_DIM
from slatestream.state.schema.users import UserRecord
from slatestream.state.user_context import Directions
from slatestream.state.workspace import Candidates, Eligibility, Scan


class Hyperparameters(NamedTuple):
    trend_weight: float = 0.6
    """Of an item's count this season, as its embedding holds it, beside the user's log count."""
    age_weight: float = 0.5
    """Of the log of the sessions since the user chose it."""
    cluster_cosine: float = 0.6
    """An item that is this like a cluster's center surely belongs to it."""
    max_slot_count: int = 8192
    """Of a larger map of seen items, such as a bot's, only these are read."""


PARAMS = Hyperparameters()


@kernel
def list_repeats(
    state: ModelState, user: UserRecord, eligibility: Eligibility, candidates: Candidates
) -> int:
    """List the user's liked items, scored by how often and how lately they chose each."""
    items, scores, count = candidates.source_items, candidates.source_scores, 0
    for seen in hash_map.get_slots(state.seen_items, user.seen_items)[: PARAMS.max_slot_count]:
        if seen.count > 0 and is_eligible(state, eligibility, seen.key - 1):
            trend = state.item_embeddings[seen.key - 1].vector[LATENT_DIM + trends.SEASON]
            log_age = fast_log(1.0 + sessions.count_sessions_since(seen, user.session_count))
            items[count] = seen.key - 1
            scores[count] = fast_log(seen.count) + PARAMS.trend_weight * trend
            scores[count] -= PARAMS.age_weight * log_age
            count += 1
    return count


@kernel
def list_category(state: ModelState, scan: Scan, category: int, candidates: Candidates) -> int:
    """List the scanned items of a category, with their retrieval scores."""
    items, scores, count = candidates.source_items, candidates.source_scores, 0
    bits = get_category_bits(category)
    for index in range(scan.count):
        items[count], scores[count] = scan.items[index], scan.scores[index]
        count += scan.category_masks[index] & bits == bits
    if state.totals.category_count > CATEGORY_MASK_BITS:
        masked_count, count = count, 0
        for index in range(masked_count):
            item = state.items[items[index]]
            items[count], scores[count] = items[index], scores[index]
            count += category in item.categories[: item.category_count]
    return count


@kernel
def list_cluster(
    state: ModelState, scan: Scan, centers: Directions, cluster: int, candidates: Candidates
) -> int:
    """List the scanned items that are near a cluster's center, with their retrieval scores."""
    items, scores, count = candidates.source_items, candidates.source_scores, 0
    for index in range(LATENT_DIM):
        candidates.cluster_center[index] = centers.columns[index, cluster]
    for index in range(scan.count):
        embedding = state.item_embeddings[scan.items[index]]
        items[count], scores[count] = scan.items[index], scan.scores[index]
        product = dot(embedding.vector, candidates.cluster_center, LATENT_DIM)
        count += product > PARAMS.cluster_cosine * embedding.norm
    return count
