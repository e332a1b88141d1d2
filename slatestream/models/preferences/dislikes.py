"""Dislikes repel what is like them. The rankers predict attention, which a dislike also draws.

    by category   r_c = d_c / (d_c + k·l_c + a)
    by state      r_i = how much nearer item i is to the disliked items than to the liked ones

d_c and l_c are the user's decayed dislikes and likes in category c. An item loses probit score by
the cube of its highest r_c, and by r_i times the cube of that ratio over all of the user's items.
So an occasional poor rating among many good ones changes little.
"""

from typing import NamedTuple

from slatestream.jit import kernel
from slatestream.models.preferences import dirichlet
from slatestream.models.preferences.categories import get_listed_rows
from slatestream.state.model_state import ModelState
from slatestream.state.schema.users import UserRecord
from slatestream.state.user_context import LongTermState, Preferences, UserContext


class Hyperparameters(NamedTuple):
    half_weight_age: float = 50.0
    """Interactions after which a dislike counts half."""
    like_weight: float = 7.0
    """k. A like is shared among its item's categories, and a dislike counts in each."""
    smoothing: float = 1.7
    """a."""
    category_penalty: float = 4.0
    state_penalty: float = 7.0
    state_like_weight: float = 3.0
    """k, over all of the user's items."""
    min_cosine: float = 0.1
    """An item that is less like the disliked ones is not repelled by its state."""


PARAMS = Hyperparameters()


@kernel
def infer_repulsions(
    state: ModelState, user: UserRecord, summary: LongTermState, preferences: Preferences
) -> None:
    """Write the penalty of each category, and the scale of the penalty by state."""
    like_total = dislike_total = 0.0
    for index in range(summary.count):
        weight = summary.weights[index] / (1 + summary.ages[index] / PARAMS.half_weight_age)
        like_total += max(weight, 0)
        if weight < 0:
            dislike_total -= weight
            item = state.items[summary.items[index]]
            for category in item.categories[: item.category_count]:
                dirichlet.get_preference(state, user, category, preferences).repulsion -= weight
    ratio = dislike_total / (
        dislike_total + PARAMS.state_like_weight * like_total + PARAMS.smoothing
    )
    summary.repulsion = PARAMS.state_penalty * ratio**3
    for row in get_listed_rows(preferences):
        entry = preferences.categories[row]
        if entry.repulsion:
            evidence = entry.repulsion + PARAMS.like_weight * entry.click_count
            ratio = entry.repulsion / (evidence + PARAMS.smoothing)
            entry.repulsion = PARAMS.category_penalty * ratio**3


@kernel
def compute_penalty(disliked_cosine: float, liked_cosine: float, context: UserContext) -> float:
    """Return what the item of `item_mean` loses in probit score for being like the dislikes."""
    if context.long_term.repulsion == 0:
        return 0.0
    nearness = max(disliked_cosine - max(liked_cosine, PARAMS.min_cosine), 0)
    return context.preferences.item_mean.repulsion + context.long_term.repulsion * nearness
