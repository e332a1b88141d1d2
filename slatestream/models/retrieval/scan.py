"""Lists the eligible items, scores them against a query, and selects the top of any scores."""

import math

from slatestream.jit import Array, float32, kernel, uint32
from slatestream.models.numerics import dot
from slatestream.models.retrieval.eligibility import is_available, is_eligible
from slatestream.state.model_state import ModelState
from slatestream.state.schema.items import ItemEmbedding
from slatestream.state.schema.sizes import EMBEDDING_DIM, HEAD_SIZE, NEWEST_ITEM_COUNT
from slatestream.state.user_context import UserQuery
from slatestream.state.workspace import (
    BUCKET_COUNT,
    Eligibility,
    Histogram,
    Scan,
    clear_positions,
    get_position,
    set_position,
)

_LOWEST_SCORE = float32(-1e30)


@kernel
def list_eligible_items(
    state: ModelState, eligibility: Eligibility, is_exhaustive: bool, found: Array[int], scan: Scan
) -> None:
    """List all the eligible items, or those that are in the head, new, or `found` by search."""
    item_count, items, is_filtered = state.totals.item_count, scan.items, eligibility.is_filtered
    is_exhaustive |= item_count <= HEAD_SIZE
    count = 0
    for slot in range(item_count if is_exhaustive else HEAD_SIZE):
        item = slot if is_exhaustive else state.head_items[slot].item
        items[uint32(count)] = item
        if is_filtered:
            count += is_eligible(state, eligibility, item)
        else:
            count += is_available(state, eligibility, item)
    if not is_exhaustive:
        clear_positions(scan.tail_positions)
        for index in range(NEWEST_ITEM_COUNT + len(found)):
            is_new = index < NEWEST_ITEM_COUNT
            item = state.newest_items[index].item if is_new else found[index - NEWEST_ITEM_COUNT]
            is_listed = state.item_embeddings[item].is_in_head or (
                get_position(scan.tail_positions, item) >= 0
            )
            if not is_listed and is_eligible(state, eligibility, item):
                items[count] = item
                set_position(scan.tail_positions, item, count)
                count += 1
    scan.count, scan.has_lifts = count, False


@kernel
def score_items(embeddings: Array[ItemEmbedding], query: UserQuery, scan: Scan) -> None:
    """Score the listed items, and write what turns a score into a rank and a log probability."""
    items, scores, histogram = scan.items, scan.scores, scan.histogram
    for index in range(scan.count):
        embedding = embeddings[items[index]]
        scores[index] = dot(embedding.vector, query.vector, EMBEDDING_DIM)
        scan.category_masks[index] = embedding.category_mask
    build_histogram(scores, scan.count, histogram)
    rank, total, weight, decay_factor = 0, 1e-9, 1.0, math.exp(-histogram.bucket_width)
    for bucket in range(BUCKET_COUNT):
        scan.bucket_ranks[bucket] = rank
        rank += histogram.counts[bucket]
        total += histogram.counts[bucket] * weight
        weight *= decay_factor
    scan.log_total = math.log(total)


@kernel
def build_histogram(scores: Array[float], count: int, histogram: Histogram) -> None:
    best, worst = _LOWEST_SCORE, -_LOWEST_SCORE
    for index in range(count):
        best = scores[index] if scores[index] > best else best
        worst = scores[index] if scores[index] < worst else worst
    width = float32(max(best - worst, 1e-6) / (BUCKET_COUNT - 1.5))
    for bucket in range(BUCKET_COUNT):
        histogram.counts[bucket] = 0
    for index in range(count):
        histogram.counts[_get_bucket(scores[index], best, width)] += 1
    histogram.best_score, histogram.bucket_width = best if count else float32(0), width


@kernel
def select_top_k(
    items: Array[int],
    scores: Array[float],
    count: int,
    histogram: Histogram,
    k: int,
    top_items: Array[int],
) -> int:
    """Write the `k` best of `count` items, in no order, and return how many there are.

    `histogram` must be that of `scores`. Within its last needed bucket, any item will do.
    """
    best, width = histogram.best_score, histogram.bucket_width
    last_bucket, top_count = 0, 0
    while last_bucket < BUCKET_COUNT - 1 and histogram.counts[last_bucket] < k:
        k -= histogram.counts[last_bucket]
        last_bucket += 1
    for index in range(count):
        bucket = _get_bucket(scores[index], best, width)
        if bucket < last_bucket + (k > 0):
            top_items[top_count] = items[index]
            top_count, k = top_count + 1, k - (bucket == last_bucket)
    return top_count


@kernel
def _get_bucket(score: float, best: float, width: float) -> int:
    return uint32((best - score) * (float32(1) / width))
