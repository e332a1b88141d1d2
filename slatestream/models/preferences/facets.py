"""A user's taste in the items' properties, such as a brand or a price range.

A facet is one value of a property, or one range of a number. Each property has a loyalty λ:

    P(the next item has facet f) = λ · u_f + (1 - λ) · g_f

where u_f is f's share of the user's earlier items and g_f its share of all interactions. λ is
learned by online EM, so a brand can come to count and a stock level not. An item's score is the sum
over its properties of the log of that probability, against a facet that the user has never chosen.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import xxhash

from slatestream.filters import Scalar
from slatestream.jit import Array, entry, float32, inline_kernel, kernel
from slatestream.models.numerics import add_scaled, fast_log, update_moving_average
from slatestream.models.statistics import ratios
from slatestream.state.dirty import edit
from slatestream.state.history import get_interaction
from slatestream.state.model_state import ModelState
from slatestream.state.schema.items import Facet, ItemFacets, PropertyRecord
from slatestream.state.schema.sizes import FACETS_PER_PROPERTY, LATENT_DIM, MAX_FACETS
from slatestream.state.schema.users import UserRecord
from slatestream.state.user_context import FacetProfile, LongTermState


class Hyperparameters(NamedTuple):
    max_list_facets: int = 6
    """The first elements of a list that are facets."""
    history_length: int = 12
    """The user's latest items from which λ is learned."""
    prior_loyalty: float = 0.2
    prior_count: float = 5.0
    loyalty_decay: float = 0.998
    share_smoothing: float = 10.0
    """Interactions added to a property's total, one of them with each facet."""
    half_weight_age: float = 50.0
    """Interactions after which an item counts half in u."""
    max_lift: float = 4.0
    min_state_rate: float = 0.005
    """Of the moving average of a facet's item states."""


PARAMS = Hyperparameters()


def compute_slots(property_row: int, value: Scalar | list[Scalar] | None) -> Sequence[int]:
    """Return the rows in `facets` of a value. A number has two overlapping ranges of one octave."""
    if type(value) is list:
        elements = value[: PARAMS.max_list_facets]
        return [*{_hash_to_slot(property_row, element): None for element in elements}]
    if value and (type(value) is int or type(value) is float):
        return _hash_range(property_row, math.floor(2 * math.log2(abs(value))), value > 0)
    return () if value is None else (_hash_to_slot(property_row, value),)


@lru_cache(maxsize=1 << 12)
def _hash_range(property_row: int, half_octave: int, is_positive: bool) -> Sequence[int]:
    return compute_slots(property_row, [f"{is_positive} {half_octave + n}" for n in range(2)])


def _hash_to_slot(property_row: int, scalar: Any) -> int:
    text = scalar if type(scalar) is str else repr(float(scalar))
    digest = xxhash.xxh3_64_intdigest(text.encode())
    return property_row * FACETS_PER_PROPERTY + digest % FACETS_PER_PROPERTY


@entry
def replace_facets(records: Array[ItemFacets], row: int, changes: Array[int]) -> None:
    """`changes` holds, for each property, its row, its number of slots, and those slots.

    Facets past `MAX_FACETS` are dropped.
    """
    item, start = edit(records[row]), 0
    while start < len(changes):
        kept_count, slots = 0, changes[start + 2 : start + 2 + changes[start + 1]]
        for index in range(item.count):
            item.facets[kept_count] = item.facets[index]
            kept_count += item.facets[index].slot // FACETS_PER_PROPERTY != changes[start]
        item.count = kept_count
        for slot in slots[: MAX_FACETS - kept_count]:
            item.facets[item.count].slot, item.facets[item.count].share = slot, 1 / len(slots)
            item.count += 1
        start += 2 + len(slots)


@inline_kernel
def get_facets(state: ModelState, item: int) -> Array[Facet]:
    return state.item_facets[item].facets[: state.item_facets[item].count]


@kernel
def count_click(state: ModelState, user: UserRecord, item: int, weight: float) -> None:
    """Update the shares and loyalties of an item's facets. Call it before it joins the history."""
    for facet in get_facets(state, item):
        record, source = edit(state.facets[facet.slot]), edit(_get_property(state, facet.slot))
        match_count, earlier_count = _count_matches(state, user, item, facet.slot)
        if earlier_count:
            loyalty, site_share = _get_loyalty(source), _get_site_share(state, facet.slot)
            explained = loyalty * (match_count + site_share) / (earlier_count + 1)
            share = facet.share * explained / (explained + (1 - loyalty) * site_share)
            ratios.add(source.loyalty, share, facet.share, PARAMS.loyalty_decay)
        rate = max(1 / (1 + record.click_weight), PARAMS.min_state_rate)
        vector = state.item_embeddings[item].vector
        update_moving_average(record.mean_state, 1 - rate, rate, vector, LATENT_DIM)
        record.click_weight += weight
        source.click_weight += weight * facet.share


@kernel
def build_profile(state: ModelState, summary: LongTermState, profile: FacetProfile) -> None:
    """Write the log lift of each facet of the user's liked items."""
    lifts, total = profile.lifts, 0.0
    for slot in profile.listed_slots[: profile.listed_count]:
        lifts[slot] = 0
    profile.listed_count = 0
    for index in range(summary.count if state.totals.has_properties else 0):
        weight = summary.weights[index] / (1 + summary.ages[index] / PARAMS.half_weight_age)
        if weight > 0:
            total += weight
            for facet in get_facets(state, summary.items[index]):
                if lifts[facet.slot] == 0:
                    profile.listed_slots[profile.listed_count] = facet.slot
                    profile.listed_count += 1
                lifts[facet.slot] += weight
    for slot in profile.listed_slots[: profile.listed_count]:
        loyalty = _get_loyalty(_get_property(state, slot))
        unchosen = _get_site_share(state, slot) * ((total + 1) * (1 - loyalty) + loyalty)
        lifts[slot] = min(fast_log(1 + loyalty * lifts[slot] / unchosen), PARAMS.max_lift)


@kernel
def score_item(state: ModelState, profile: FacetProfile, item: int) -> float:
    score = float32(0)
    for facet in get_facets(state, item):
        score += facet.share * profile.lifts[facet.slot]
    return score


@kernel
def add_mean_state(state: ModelState, item: int, vector: Array[float]) -> None:
    """Add the mean states of an item's facets, each by its property's loyalty."""
    weight_total = 0.0
    for facet in get_facets(state, item):
        weight_total += facet.share * _get_loyalty(_get_property(state, facet.slot))
    for facet in get_facets(state, item):
        weight = facet.share * _get_loyalty(_get_property(state, facet.slot))
        add_scaled(
            vector, weight / max(weight_total, 1), state.facets[facet.slot].mean_state, LATENT_DIM
        )


@kernel
def _count_matches(state: ModelState, user: UserRecord, item: int, slot: int) -> tuple[int, int]:
    """Count the user's latest other items that have a facet, and all of those items."""
    match_count = earlier_count = 0
    for steps_back in range(min(user.interaction_count, PARAMS.history_length)):
        earlier = get_interaction(user, steps_back)
        if earlier.feedback_weight > 0 and earlier.item != item:
            earlier_count += 1
            for facet in get_facets(state, earlier.item):
                match_count += facet.slot == slot
    return match_count, earlier_count


@kernel
def _get_property(state: ModelState, slot: int) -> PropertyRecord:
    return state.properties[slot // FACETS_PER_PROPERTY]


@kernel
def _get_loyalty(source: PropertyRecord) -> float:
    return ratios.get_mean(source.loyalty, PARAMS.prior_loyalty, PARAMS.prior_count)


@kernel
def _get_site_share(state: ModelState, slot: int) -> float:
    total = _get_property(state, slot).click_weight + PARAMS.share_smoothing
    return (state.facets[slot].click_weight + 1) / total
