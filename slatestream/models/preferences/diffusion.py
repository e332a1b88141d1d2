"""Click diffusion, after Teo et al. (RecSys 2016).

M_ij is the share of category i among the categories that are liked together with j. A user's
clicks c_u spread to M·c_u, and to M·M·c_u, which pools the evidence of a whole family of sparse
categories. That is divided by each category's share of all likes, since what everybody likes, or
is shown, says nothing about one user.
"""

from typing import NamedTuple

from slatestream.jit import float32, kernel
from slatestream.models.preferences.categories import (
    DENSE_CATEGORY_COUNT,
    get_listed_rows,
    list_category,
)
from slatestream.models.statistics import neighbor_lists
from slatestream.state import hash_map
from slatestream.state.dirty import edit
from slatestream.state.model_state import ModelState
from slatestream.state.schema.users import CategoryAffinity, UserRecord
from slatestream.state.user_context import Preferences


class Hyperparameters(NamedTuple):
    like_ratio: float = 1.2
    """A user likes a category that they click this many times as often as others do."""
    like_margin: float = 0.75
    """It must also be more by this many clicks."""
    max_affinity_capacity: int = 512
    """A user with a larger map of categories adds no more likes to M."""
    second_step_weight: float = 2.5
    """Of M·M·c_u, in the categories that the user has no clicks in."""
    min_share: float = 0.005
    """A category with less of M·c_u is left out of the second step."""
    min_term_share: float = 0.001
    """With many categories, a term of either product is dropped below this share of its input."""
    lift_smoothing: float = 0.3
    """Added to both shares of a lift, in units of an average category's share."""


PARAMS = Hyperparameters()
_MIN_SOURCE_TERMS = 8  # a category with less than so many minimal terms is not spread


@kernel
def update_likes(state: ModelState, user: UserRecord, affinity: CategoryAffinity) -> None:
    """Add a category to the user's likes, and so to M, once their clicks favor it."""
    category_row = affinity.key - 1
    click_weight = state.categories[category_row].click_weight
    expected_count = user.affinity_total * click_weight / state.totals.category_click_weight
    threshold = PARAMS.like_ratio * expected_count + PARAMS.like_margin * user.affinity_scale
    if affinity.is_liked or affinity.count <= threshold:
        return
    if user.category_affinities.capacity <= PARAMS.max_affinity_capacity:
        coliked = state.coliked_categories
        for other in hash_map.get_slots(state.category_affinities, user.category_affinities):
            if other.is_liked:
                neighbor_lists.add_weight(edit(coliked[other.key - 1]), category_row, 1.0)
                neighbor_lists.add_weight(edit(coliked[category_row]), other.key - 1, 1.0)
        edit(state.categories[category_row]).liker_count += 1
    affinity.is_liked = True


@kernel
def spread_clicks(state: ModelState, preferences: Preferences) -> None:
    """Write the `reach` of each category that the user's clicks diffuse to, and their total."""
    categories = preferences.categories
    first_total = _apply_matrix(state, preferences, False, 0.0, preferences.click_total)
    _apply_matrix(state, preferences, True, PARAMS.min_share * first_total, first_total)
    preferences.reach_total = 0
    for row in get_listed_rows(preferences):
        entry = categories[row]
        second_reach = PARAMS.second_step_weight * entry.reach * (entry.click_count == 0)
        entry.reach = entry.first_reach + second_reach
        preferences.reach_total += entry.reach


@kernel
def compute_lift(state: ModelState, row: int, reach_share: float) -> float:
    """Return how many times its usual share a category gets, with `reach_share` of the clicks."""
    smoothing = PARAMS.lift_smoothing / state.totals.category_count
    usual_share = state.coliked_categories[row].total / state.totals.category_totals.like_total
    return (reach_share + smoothing) / (usual_share + smoothing)


@kernel
def _apply_matrix(
    state: ModelState,
    preferences: Preferences,
    is_second: bool,
    min_count: float,
    input_total: float,
) -> float:
    """Multiply the clicks, or their first product, by M, and return the sum of the result."""
    min_term = PARAMS.min_term_share * input_total
    min_term *= state.totals.category_count > DENSE_CATEGORY_COUNT
    total = float32(0)
    for row in get_listed_rows(preferences):
        source = preferences.categories[row]
        count = source.first_reach if is_second else source.click_count
        if count <= max(min_count, _MIN_SOURCE_TERMS * min_term):
            continue
        coliked = state.coliked_categories[row]
        scale = count / (coliked.total + float32(1))
        for slot in range(len(coliked.keys)):
            term = scale * coliked.weights[slot]
            if term > min_term:
                target = list_category(preferences, coliked.keys[slot])
                target.reach += term * is_second
                target.first_reach += term * (not is_second)
                total += term
    return total
